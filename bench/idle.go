package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// idleWaiters measures the traffic of goroutines that wait for a held lock.
func idleWaiters(lockerCount, waitersEach int) scenario {
	return func(ctx context.Context, l *lab, s *site, c contender) (sample, error) {
		// Both have to fit in the 8 s lease of redsync, which does not renew.
		window := min(4*l.roundTime, 4*time.Second)
		settle := window / 2
		lockers, err := c.connectAll(s, 1+lockerCount, waitersEach)
		if err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(ctx, settle+window+callTimeout)
		defer cancel()
		unlock, err := lockers[0](ctx, contestedName, false)
		if err != nil {
			return nil, err
		}
		defer func() { _ = unlock(ctx) }()

		waiting, stop := context.WithCancelCause(ctx)
		var (
			waiters  sync.WaitGroup
			intruded atomic.Bool
		)
		for i := range lockerCount * waitersEach {
			waiters.Go(func() {
				_, err := lockers[1+i%lockerCount](waiting, contestedName, true)
				if err == nil {
					intruded.Store(true)
				}
				stop(err)
			})
		}
		// No peer can say when its waiters are all in place.
		pause(waiting, settle)
		s.link.ClearCommands()
		start := time.Now()
		pause(waiting, window)
		rate := float64(len(s.link.Commands())) / time.Since(start).Seconds()
		err = context.Cause(waiting)
		stop(nil)
		waiters.Wait()

		if intruded.Load() {
			return nil, fmt.Errorf("%w: a waiter took a held lock", errNotExclusive)
		}
		return sample{requestRate: rate}, err
	}
}
