package sender

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// A node is one Redis primary.
type node struct {
	*Sender
	// client is nil for a node that only a redirect has named, such as one
	// that is importing its first slot. Each batch then makes its own.
	client   redis.UniversalClient
	options  *redis.Options // on a cluster
	replicas replicas
	cached   sync.Map // scripts whose source has been sent
	// Only the acked lane waits for replicas, so that releases never do.
	plain, acked lane
}

func (s *Sender) newNode(client redis.UniversalClient) *node {
	n := &node{Sender: s, client: client}
	n.plain.node, n.acked.node, n.replicas.node = n, n, n
	return n
}

func (n *node) push(c *call) {
	if c.Effect.needsAck() && n.replicas.demanded() > 0 {
		n.acked.push(c)
	} else {
		n.plain.push(c)
	}
}

// A grant is a positive reply that counts only if enough replicas have it.
type grant struct {
	call  *call
	reply any
}

// flush sends the batch as one pipeline, settles every call in it, and returns
// the time that Redis took to answer.
func (n *node) flush(b *batch, waits bool) time.Duration {
	defer b.reset()
	needsAck := b.group(n.cluster != nil)
	if len(b.commands) == 0 {
		return 0
	}
	client := n.client
	if client == nil {
		options := *n.options
		client = redis.NewClient(&options)
		defer client.Close()
	}
	ctx := context.Background()
	pipe := client.Pipeline()
	b.queue(ctx, pipe, &n.cached)
	var check ackCheck
	if needsAck {
		check = n.replicas.ask(ctx, pipe, waits)
	}
	sent := time.Now()
	_, err := pipe.Exec(ctx)
	roundTrip := time.Since(sent)
	if errors.Is(err, redis.ErrClosed) && n.options != nil {
		n.nodes.CompareAndDelete(n.options.Addr, n)
	}

	var grants []grant
	for i := range b.commands {
		cmd := &b.commands[i]
		for j, c := range cmd.calls {
			c.spent += roundTrip
			r := cmd.result(j, err)
			switch r.Sent = sent; {
			case r.Err != nil:
				n.fail(c, n, len(cmd.calls) > 1, r.Err)
			case c.Effect.needsAck() && r.Code() > 0 && !check.moot:
				grants = append(grants, grant{c, r.Reply})
			default:
				c.finish(r)
			}
		}
	}
	if len(grants) > 0 {
		n.settle(grants, sent, n.replicas.verify(ctx, client, check))
	}
	return roundTrip
}

func (n *node) settle(grants []grant, sent time.Time, err error) {
	for _, g := range grants {
		if err == nil {
			g.call.finish(Result{Reply: g.reply, Sent: sent})
			continue
		}
		switch g.call.unsure = true; {
		case errors.Is(err, errDemandChanged):
			n.acked.push(g.call)
		case errors.Is(err, ErrNotReplicated):
			g.call.finish(Result{Err: err})
		default:
			n.resend(g.call, err)
		}
	}
}
