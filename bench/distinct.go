package main

import (
	"context"
	"math"
	"time"
)

// distinctNames measures goroutines that share a locker and never meet.
func distinctNames(goroutines int) scenario {
	return func(ctx context.Context, l *lab, s *site, c contender) (sample, error) {
		lockers, err := c.connectAll(s, 2, goroutines)
		if err != nil {
			return nil, err
		}
		var t tally
		err = probed(ctx, lockers[0], lockers[1], func() (err error) {
			t, err = drive(ctx, s, goroutines, l.roundTime, cycleFreshNames(lockers[0], ""))
			return err
		})
		return sample{lockRate: t.perSecond(t.steps), redisCPU: t.serverMicrosPerStep()}, err
	}
}

func cycleFreshNames(lock locker, suffix string) step {
	return func(ctx context.Context, w *worker) error { return cycle(ctx, lock, w.freshName()+suffix) }
}

func cycle(ctx context.Context, lock locker, name string) error {
	unlock, err := lock(ctx, name, true)
	switch {
	case err == nil:
		return unlock(ctx)
	case ctx.Err() != nil:
		return errGaveUp
	default:
		return err
	}
}

// oneGoroutine is distinctNames for one, and also counts its round trips.
func oneGoroutine(ctx context.Context, l *lab, s *site, c contender) (sample, error) {
	measured, err := distinctNames(1)(ctx, l, s, c)
	if err != nil {
		return nil, err
	}
	measured[roundTrips], err = countRoundTrips(ctx, l, c)
	return measured, err
}

// countRoundTrips times a lock and unlock over a link so slow that nothing else
// matters. Counting commands would miss that some travel together.
func countRoundTrips(ctx context.Context, l *lab, c contender) (float64, error) {
	const latency, tries = 5 * time.Millisecond, 5
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	s, err := l.open(ctx, topology{latency: latency})
	if err != nil {
		return 0, err
	}
	defer s.close()
	lock, err := c.connect(s, 1)
	if err != nil {
		return 0, err
	}
	var w worker
	fastest := callTimeout
	for range tries {
		start := time.Now()
		if err := cycle(ctx, lock, w.freshName()); err != nil {
			return 0, err
		}
		fastest = min(fastest, time.Since(start))
	}
	return math.Floor(float64(fastest) / float64(latency)), nil
}
