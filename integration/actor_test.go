package integration

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/distlock/distlock"
)

// A way is how an actor takes its locks.
type way int64

const (
	waiting   way = iota
	trying        // with TryLock
	impatient     // often gives up in the queue
	reading       // with Shared
	limited       // with WithLimit
	gathering     // with LockAll
	// A worker has only one actor of each way from here on.
	lingering // holds past a renewal, so that every fault meets holders and waiters
	detaching
	ticking
	resuming
)

const (
	workerTTL  = time.Second
	permits    = 2
	tickPeriod = 20 * time.Millisecond

	// Of the common names, the even ones have readers and the odd ones permits.
	// On one name, the order in which they noticed their grants would decide
	// whether the limit seems to be kept.
	commonNames            = 512
	firstSlowName, jobName = commonNames, commonNames + slowNames
	slowNames              = 3
)

// An actor is a goroutine that takes locks in one way, turn after turn.
type actor struct {
	*worker
	way       way
	random    *rand.Rand
	succeeded atomic.Int64 // when it last got what it asked for
	failure   atomic.Value // the latest error's text
}

func (a *actor) run() {
	for {
		if err := a.turn(context.Background()); err != nil {
			a.failure.Store(err.Error()) // faults make calls fail; only the history says what is wrong
			time.Sleep(10 * time.Millisecond)
		}
		if a.way != resuming {
			time.Sleep(a.upTo(a.Rest))
		}
	}
}

func (a *actor) upTo(d time.Duration) time.Duration { return time.Duration(a.random.Int64N(int64(d))) }

// pick favours low numbers, so that some names are fought over and others mostly free.
func (a *actor) pick() int64 { return int64(commonNames * math.Pow(a.random.Float64(), 2)) }

func (a *actor) turn(ctx context.Context) error {
	switch name := a.pick(); a.way {
	case trying:
		lock, err := a.locker.TryLock(ctx, lockName(name))
		return a.use(ctx, lock, err, 0, name)
	case impatient:
		return a.lock(ctx, name, 0, distlock.WithMaxWait(a.upTo(50*time.Millisecond)))
	case reading:
		return a.lock(ctx, name/16&^1, math.MaxInt64, distlock.Shared())
	case limited:
		return a.lock(ctx, name/16|1, permits, distlock.WithLimit(permits))
	case gathering:
		second, third := a.pick(), a.pick()
		lock, err := a.locker.LockAll(ctx, []string{lockName(name), lockName(second), lockName(third)})
		return a.use(ctx, lock, err, 0, slices.Compact(slices.Sorted(slices.Values([]int64{name, second, third})))...)
	case lingering:
		return a.lock(ctx, firstSlowName+a.random.Int64N(slowNames), 0)
	case ticking:
		return a.runTick(ctx)
	case resuming:
		name, token, err := a.relay.receive()
		if err != nil {
			return err
		}
		lock, err := a.locker.Resume(ctx, lockName(name), token)
		return a.use(ctx, lock, err, 0, name)
	default:
		return a.lock(ctx, name, 0)
	}
}

func (a *actor) lock(ctx context.Context, name, limit int64, opts ...distlock.Option) error {
	lock, err := a.locker.Lock(ctx, lockName(name), opts...)
	return a.use(ctx, lock, err, limit, name)
}

// use holds and gives up the lock, if there is one.
func (a *actor) use(ctx context.Context, lock *distlock.Lock, err error, limit int64, names ...int64) error {
	if err != nil {
		return err
	}
	a.hold(lock, lease{Limit: limit}, names...)
	if a.way != detaching {
		return lock.Unlock(ctx)
	}
	token, err := lock.Detach(ctx, workerTTL)
	if err != nil {
		return err
	}
	return a.relay.pass(names[0], token)
}

func (a *actor) runTick(ctx context.Context) error {
	tick := time.Now().Truncate(tickPeriod)
	_, err := a.locker.RunTick(ctx, lockName(jobName), tick, func(ctx context.Context) error {
		lock, _ := distlock.FromContext(ctx, lockName(jobName))
		a.hold(lock, lease{Tick: tick.UnixNano()}, jobName)
		return nil
	})
	if err == nil { // even if another ran it
		a.succeeded.Store(time.Now().UnixNano())
	}
	return err
}

// hold keeps the lock for a while and records its lease. Until the last entry,
// the journal has the end that applies if the process is killed.
func (a *actor) hold(lock *distlock.Lock, l lease, names ...int64) {
	l.ID, l.Way, l.Start = a.lastID.Add(1), a.way, time.Now().UnixNano()
	record := func(end int64) {
		leases := make([]lease, len(names))
		for i, name := range names {
			l.Name, l.End = name, end
			leases[i] = l
		}
		a.journal.write(leases)
	}
	record(lock.Until().UnixNano())
	a.succeeded.Store(l.Start)
	a.acquired.Add(1)

	if a.random.IntN(4) == 0 {
		l.Fence, _ = lock.Fence(lock.Context()) // 0 where it fails
	}
	if a.way == lingering {
		time.Sleep(workerTTL * 2 / 5)
		record(lock.Until().UnixNano())
	}
	time.Sleep(a.upTo(2 * time.Millisecond))
	record(endOf(lock))
}
