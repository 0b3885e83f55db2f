package sender

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/distlock/distlock/internal/slot"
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

// A command is one entry of a pipeline, and the calls that it answers.
type command struct {
	*redis.Cmd
	calls  []*call
	script *Script // nil for a plain command
}

// NoRetry turns go-redis's resends off for the whole pipeline.
func (*command) NoRetry() bool { return true }

// A grant is a positive reply that counts only if enough replicas have it.
type grant struct {
	call  *call
	reply any
}

// flush sends the batch as one pipeline, settles every call in it, and returns
// the time that Redis took to answer.
func (n *node) flush(batch []*call, waits bool) time.Duration {
	commands, needsAck := n.group(batch)
	if len(commands) == 0 {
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
	for i := range commands {
		cmd := &commands[i]
		if cmd.calls[0].asking {
			pipe.Do(ctx, "asking")
		}
		cmd.Cmd = redis.NewCmd(ctx, n.arguments(cmd)...)
		_ = pipe.Process(ctx, cmd) // only queues
	}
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
	for i := range commands {
		cmd := &commands[i]
		for j, c := range cmd.calls {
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

// group turns calls into commands, merging those that it can.
func (n *node) group(batch []*call) (commands []command, needsAck bool) {
	type mergeKey struct {
		script *Script
		slot   int
	}
	merged := map[mergeKey]int{}
	commands = make([]command, 0, len(batch))
	for i, c := range batch {
		if p := c.Progress; p != nil {
			// In this order, a caller that withdraws and then sees no start
			// knows that nothing was sent.
			if p.started.Store(true); p.withdrawn.Load() {
				c.finish(Result{Err: errWithdrawn})
				continue
			}
		}
		needsAck = needsAck || c.Effect.needsAck()
		cmd := command{calls: batch[i : i+1 : i+1], script: c.Script}
		if c.Plain != nil && !c.unsure {
			cmd.script = nil
		} else if c.Script.mergeable && !c.alone && !c.asking && len(batch) > 1 {
			key := mergeKey{script: c.Script}
			if n.cluster != nil {
				key.slot = slot.Of(c.Key())
			}
			if at, ok := merged[key]; ok {
				commands[at].calls = append(commands[at].calls, c)
				continue
			}
			merged[key] = len(commands)
		}
		commands = append(commands, cmd)
	}
	return commands, needsAck
}

func (n *node) arguments(cmd *command) []any {
	first := cmd.calls[0]
	if cmd.script == nil {
		return first.Plain
	}
	args := make([]any, 3, 3+len(cmd.calls)*(len(first.Keys)+len(first.Args)))
	_, cached := n.cached.LoadOrStore(cmd.script, true)
	for _, c := range cmd.calls {
		args = append(args, c.Keys...)
		cached = cached && !c.uncache
	}
	args[0], args[1], args[2] = "evalsha", cmd.script.hash, len(args)-3
	if !cached {
		args[0], args[1] = "eval", cmd.script.source
	}
	for _, c := range cmd.calls {
		args = append(args, c.Args...)
	}
	return args
}

var errOddReply = errors.New("unexpected reply from Redis")

// result returns the outcome for the command's i-th call.
func (cmd *command) result(i int, pipelineErr error) Result {
	reply, err := cmd.Result()
	switch {
	case cmd.script == nil && reply == "OK":
		return Result{Reply: int64(1)}
	case cmd.script == nil && errors.Is(err, redis.Nil):
		return Result{Reply: int64(0)}
	case err != nil:
		return Result{Err: err}
	case reply == nil && pipelineErr != nil: // a hook stopped the pipeline
		return Result{Err: pipelineErr}
	case cmd.script != nil && reply != nil && !cmd.script.mergeable:
		return Result{Reply: reply}
	}
	if replies, _ := reply.([]any); len(replies) == len(cmd.calls) {
		return Result{Reply: replies[i]}
	}
	return Result{Err: errOddReply}
}
