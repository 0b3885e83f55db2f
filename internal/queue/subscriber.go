package queue

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/distlock/distlock/internal/sender"
)

const (
	// glance is how often a quiet subscriber looks up from its connection.
	glance = 500 * time.Millisecond
	// linger keeps the connection through gaps in contention.
	linger = time.Second
	// pingAfter quiet glances a subscriber pings, and as many later it redials:
	// go-redis does not notice a link that has gone silent.
	pingAfter = 6
)

// A subscriber hears the grants that one node publishes to this Locker.
type subscriber struct {
	*Queue
	address string

	// Guarded by the Queue's mutex. A cluster may replace a node's client.
	client redis.UniversalClient
	used   time.Time
}

// listen makes sure of a subscriber at the node that holds key.
func (q *Queue) listen(key string) {
	address, client := q.Sender.Primary(key)
	if client == nil || q.Closed.Err() != nil {
		return
	}
	s := q.subscribers[address]
	if s == nil {
		s = &subscriber{Queue: q, address: address}
		q.subscribers[address] = s
		q.Sender.Tasks.Go(s.run)
	}
	s.client, s.used = client, time.Now()
}

func (s *subscriber) run() {
	for denied := false; ; {
		client := s.needed()
		if client == nil {
			return
		}
		if !denied {
			err := s.receive(client)
			if err == nil {
				continue
			}
			if denied = !sender.Passing(err) && !errors.Is(err, redis.ErrClosed) && !redis.IsAuthError(err); denied {
				s.warnOnce.Do(func() {
					s.Sender.Warn("distlock: cannot subscribe, so waiters poll; allow the channels "+
						"<prefix>distlock:* for faster hand-overs", "error", err)
				})
			}
		}
		select {
		case <-time.After(heartbeat):
		case <-s.Closed.Done():
		}
	}
}

func (s *subscriber) idle() bool { return time.Since(s.used) > linger || s.Closed.Err() != nil }

// needed returns the client to go on with, or else removes the subscriber.
func (s *subscriber) needed() redis.UniversalClient {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.idle() {
		delete(s.subscribers, s.address)
		return nil
	}
	return s.client
}

// receive runs one connection until it fails or is no longer needed.
func (s *subscriber) receive(client redis.UniversalClient) error {
	ctx := s.Closed
	pubsub := client.Subscribe(ctx)
	hangUp := func() { _ = pubsub.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)() // only closing interrupts a read
	err := pubsub.Subscribe(ctx, s.Sender.Prefix+"distlock:"+s.id)
	for quiet := 0; err == nil; {
		var message any
		message, err = pubsub.ReceiveTimeout(ctx, glance)
		switch message := message.(type) {
		case *redis.Message:
			s.deliver(message.Payload)
		case *redis.Subscription:
			s.kickAll() // a grant may have been published just before
		}
		if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() {
			quiet = 0
		} else if quiet++; quiet == pingAfter {
			err = pubsub.Ping(ctx)
		} else if quiet < 2*pingAfter {
			err = nil
		}
		s.mu.Lock()
		idle := s.idle()
		s.mu.Unlock()
		if idle {
			return nil
		}
	}
	return err
}

// deliver reads "<stamp> <limit> <token length> <token><key>".
func (s *subscriber) deliver(payload string) {
	var numbers [3]int
	for i := range numbers {
		field, rest, _ := strings.Cut(payload, " ")
		n, err := strconv.Atoi(field)
		if err != nil || n < 0 {
			return
		}
		numbers[i], payload = n, rest
	}
	if length := numbers[2]; length < len(payload) {
		s.granted(time.Duration(numbers[0])*time.Millisecond, numbers[1], payload[:length], payload[length:])
	}
}

func (s *subscriber) kickAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.lines {
		signal(l.kick)
	}
}
