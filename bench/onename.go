package main

import (
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"
)

const contestedName = "contested"

// oneName measures lockers × goroutinesEach goroutines that all want one lock.
func oneName(lockerCount, goroutinesEach int, hold time.Duration) scenario {
	return func(ctx context.Context, l *lab, s *site, c contender) (sample, error) {
		lockers, err := c.connectAll(s, lockerCount, goroutinesEach)
		if err != nil {
			return nil, err
		}
		var t tally
		err = probed(ctx, lockers[0], lockers[1], func() (err error) {
			// Twice the time, since fairness shows only over many turns each.
			t, err = drive(ctx, s, lockerCount*goroutinesEach, 2*l.roundTime, contend(lockers, 1, hold))
			return err
		})
		if err != nil {
			return nil, err
		}
		return contention(t), nil
	}
}

// contend returns a step that takes contestedName, which admits capacity holders.
func contend(lockers []locker, capacity int, hold time.Duration) step {
	// rueidislock lets go at its context's deadline, so a grant that close to
	// the deadline is of no use.
	const usable = callTimeout * 9 / 10
	section := room{capacity: int64(capacity)}
	var last atomic.Pointer[worker]
	return func(ctx context.Context, w *worker) error {
		start := time.Now()
		unlock, err := lockers[w.id%len(lockers)](ctx, contestedName, true)
		waited, phase := time.Since(start), w.phase.Load()
		if phase != warmingUp {
			// Whether or not it got the lock: leaving out the waits that never
			// ended would reward starving a goroutine.
			w.waits = append(w.waits, waited)
		}
		if err != nil && waited < usable {
			return err
		}
		if err != nil {
			return errGaveUp
		}
		if phase == over || waited >= usable {
			_ = unlock(ctx)
			return errGaveUp
		}
		if last.Swap(w) != w && phase == measuring {
			w.handOvers++
		}
		if err := section.visit(hold); err != nil {
			return err
		}
		return unlock(ctx)
	}
}

func contention(t tally) sample {
	var (
		waits     []time.Duration
		handOvers int
		spread    float64
	)
	fairShare := float64(t.steps) / float64(len(t.workers))
	for _, w := range t.workers {
		waits = append(waits, w.waits...)
		handOvers += w.handOvers
		spread = max(spread, math.Abs(float64(w.steps)/fairShare-1))
	}
	slices.Sort(waits)
	return sample{
		lockRate:     t.perSecond(t.steps),
		handOverRate: t.perSecond(handOvers),
		medianWait:   millis(percentile(waits, 50)),
		p99Wait:      millis(percentile(waits, 99)),
		maxWait:      millis(percentile(waits, 100)),
		shareSpread:  100 * spread,
		redisCPU:     t.serverMicrosPerStep(),
	}
}

// percentile returns the value of nearest rank in sorted.
func percentile(sorted []time.Duration, p int) time.Duration {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[(len(sorted)*p+99)/100-1]
}
