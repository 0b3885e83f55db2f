package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/distlock/distlock"
)

// A line is a fixed number of waiters, each of which queues again after its turn.
type line struct {
	lockers []*distlock.Locker
	leave   []context.CancelFunc
	section room
	turns   atomic.Int64
	running sync.WaitGroup
	fail    context.CancelCauseFunc
}

// longQueue measures a cancellation and a hand-over with length waiters in line.
func longQueue(length int) scenario {
	return func(ctx context.Context, l *lab, s *site, _ contender) (sample, error) {
		ctx, cancel := context.WithTimeout(ctx, time.Minute+2*l.roundTime)
		defer cancel()
		ctx, fail := context.WithCancelCause(ctx)
		q := &line{leave: make([]context.CancelFunc, length), section: room{capacity: 1}, fail: fail}
		defer q.running.Wait()
		defer fail(nil)
		for range 10 {
			q.lockers = append(q.lockers, newLocker(s))
		}

		gate, err := q.lockers[0].TryLock(ctx, contestedName)
		if err != nil {
			return nil, err
		}
		q.section.inside.Add(1)
		if err := q.fill(ctx); err != nil {
			return nil, err
		}
		cancellation, err := q.timeCancellation(ctx, s.servers[0].Client(), l.roundTime)
		if err != nil {
			return nil, err
		}
		q.section.inside.Add(-1)
		if err := gate.Unlock(ctx); err != nil {
			return nil, err
		}

		start := time.Now()
		pause(ctx, l.roundTime)
		handOver := micros(time.Since(start)) / float64(q.turns.Load())
		return sample{handOverCost: handOver, cancelCost: cancellation}, context.Cause(ctx)
	}
}

func (q *line) fill(ctx context.Context) error {
	for i := range q.leave {
		q.join(ctx, i)
	}
	return poll(ctx, func() (bool, error) {
		state, err := q.lockers[0].Inspect(ctx, contestedName)
		return state.Waiters == len(q.leave), err
	})
}

func (q *line) join(ctx context.Context, i int) {
	ctx, q.leave[i] = context.WithCancel(ctx)
	q.running.Go(func() {
		for ctx.Err() == nil {
			err := q.lockers[i%len(q.lockers)].Do(ctx, contestedName, func(context.Context) error {
				q.turns.Add(1)
				return q.section.visit(0)
			})
			if err != nil && (ctx.Err() == nil || errors.Is(err, errNotExclusive)) {
				q.fail(err)
			}
		}
	})
}

// timeCancellation has batches of waiters leave from all along the line, and
// returns the microseconds for each until Redis has forgotten it.
func (q *line) timeCancellation(ctx context.Context, admin *redis.Client, d time.Duration) (float64, error) {
	// Inspect would cost more than what is measured, since it walks the queue.
	keys, err := admin.Keys(ctx, "*:distlock:queue:*").Result()
	if err != nil || len(keys) != 1 {
		return 0, errors.Join(fmt.Errorf("want one queue, found %q", keys), err)
	}
	full, err := admin.ZCard(ctx, keys[0]).Result()
	if err != nil {
		return 0, err
	}
	awaitSize := func(reached func(size int64) bool) error {
		return poll(ctx, func() (bool, error) {
			size, err := admin.ZCard(ctx, keys[0]).Result()
			return reached(size), err
		})
	}

	const batch = 20
	stride := len(q.leave) / batch
	var costs []float64
	for begin := time.Now(); time.Since(begin) < d; {
		// The offsets take a few waiters from every Locker, and all from none.
		chosen := func(n int) int { return n*stride + (len(costs)+n)%stride }
		start := time.Now()
		for n := range batch {
			q.leave[chosen(n)]()
		}
		if err := awaitSize(func(size int64) bool { return size <= full-batch }); err != nil {
			return 0, err
		}
		cost := micros(time.Since(start)) / batch
		for n := range batch {
			q.join(ctx, chosen(n))
		}
		if err := awaitSize(func(size int64) bool { return size >= full }); err != nil {
			return 0, err
		}
		costs = append(costs, cost)
	}
	return median(costs), nil
}

// poll repeats check, which paces itself with a round trip, until it passes.
func poll(ctx context.Context, check func() (bool, error)) error {
	for {
		if done, err := check(); ctx.Err() != nil {
			return context.Cause(ctx)
		} else if done || err != nil {
			return err
		}
	}
}
