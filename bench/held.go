package main

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/distlock/distlock"
)

// manyHeld measures what it costs to keep count locks.
func manyHeld(count int) scenario {
	return func(ctx context.Context, l *lab, s *site, _ contender) (sample, error) {
		holder, rival := newLocker(s), adaptDistlock(newLocker(s))
		heapBefore, goroutinesBefore := liveHeap(), runtime.NumGoroutine()
		locks, err := holdMany(ctx, holder, count)
		if err != nil {
			return nil, err
		}
		cpuBefore, err := s.serverCPU(ctx)
		if err != nil {
			return nil, err
		}

		start, goroutines := time.Now(), 0
		for i := 0; time.Since(start) < l.hold; i++ {
			pause(ctx, probeInterval)
			goroutines = max(goroutines, runtime.NumGoroutine()-goroutinesBefore)
			const stride = 7919 // a prime, to spread the probes over all locks
			if err := requireRefused(ctx, rival, locks[i*stride%count].Name()); err != nil {
				return nil, err
			}
		}
		cpuAfter, cpuErr := s.serverCPU(ctx)
		elapsed, heap := time.Since(start), liveHeap()-heapBefore

		stored, err := s.servers[0].Client().DBSize(ctx).Result()
		lost := 0
		for _, lock := range locks {
			if lock.Context().Err() != nil {
				lost++
			}
		}
		return sample{
			locksLost:       float64(max(lost, count-int(stored))),
			heapPerLock:     heap / float64(count),
			goroutinesAdded: float64(goroutines),
			redisLoad:       100 * float64(cpuAfter-cpuBefore) / float64(elapsed),
		}, errors.Join(err, cpuErr, unlockMany(ctx, locks))
	}
}

func liveHeap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func holdMany(ctx context.Context, l *distlock.Locker, count int) ([]*distlock.Lock, error) {
	locks := make([]*distlock.Lock, count)
	return locks, inParallel(ctx, count, func(ctx context.Context, i int) (err error) {
		locks[i], err = l.TryLock(ctx, "held:"+strconv.Itoa(i))
		return err
	})
}

func unlockMany(ctx context.Context, locks []*distlock.Lock) error {
	return inParallel(ctx, len(locks), func(ctx context.Context, i int) error {
		if err := locks[i].Unlock(ctx); !errors.Is(err, distlock.ErrLost) {
			return err
		}
		return nil // a loss is a result, not a failure to measure
	})
}

// inParallel calls do for each i below count, and returns the first error.
func inParallel(ctx context.Context, count int, do func(ctx context.Context, i int) error) error {
	const goroutines = 256
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var running sync.WaitGroup
	for first := range goroutines {
		running.Go(func() {
			for i := first; i < count && ctx.Err() == nil; i += goroutines {
				call, cancel := context.WithTimeout(ctx, callTimeout)
				if err := do(call, i); err != nil {
					fail(err)
				}
				cancel()
			}
		})
	}
	running.Wait()
	return context.Cause(ctx)
}
