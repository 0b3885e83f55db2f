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
	client  redis.UniversalClient
	used    time.Time // guarded by the Queue's mutex
}

// listen makes sure of a subscriber at the node that holds key.
func (q *Queue) listen(key string) {
	address, client := q.Sender.Primary(key)
	if client == nil || q.Closed.Err() != nil {
		return
	}
	s := q.subscribers[address]
	if s == nil {
		s = &subscriber{Queue: q, address: address, client: client}
		q.subscribers[address] = s
		q.Sender.Tasks.Go(s.run)
	}
	s.used = time.Now()
}

func (s *subscriber) run() {
	for refused := false; s.needed(); {
		if !refused {
			err := s.receive()
			if refused = err != nil && !sender.Passing(err); refused && redis.IsPermissionError(err) {
				s.warnOnce.Do(func() {
					s.Sender.Warn("distlock: cannot subscribe, so waiters poll; allow the channels "+
						"<prefix>distlock:* for faster hand-overs", "error", err)
				})
			} else if err == nil {
				continue
			}
		}
		select {
		case <-time.After(heartbeat):
		case <-s.Closed.Done():
		}
	}
}

func (s *subscriber) idle() bool { return time.Since(s.used) > linger || s.Closed.Err() != nil }

// needed reports whether the subscriber should go on, and removes it if not.
func (s *subscriber) needed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.idle() {
		delete(s.subscribers, s.address)
		return false
	}
	return true
}

// receive runs one connection until it fails or is no longer needed.
func (s *subscriber) receive() error {
	ctx := s.Closed
	pubsub := s.client.Subscribe(ctx)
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
