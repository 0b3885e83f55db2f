package integration

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/distlock/distlock"
	"github.com/distlock/distlock/internal/redistest"
	"github.com/distlock/distlock/internal/slot"
)

// shortTTL has a lock renewed several times within a test.
const shortTTL = 3 * time.Second

func TestAFrozenNodeDelaysOnlyItsOwnLocks(t *testing.T) {
	t.Parallel()
	const sick, well = "{a}", "{b}"
	d, ctx := newCluster(t, 0).steady(t), bounded(t)
	frozen := d.primaryOf(sick)
	require.NotSame(t, frozen, d.primaryOf(well))
	l := newLocker(t, d.connect(t))
	sickLock, wellLock := l.mustLock(t, sick), l.mustLock(t, well, distlock.WithTTL(shortTTL))
	sickWaiter := l.enqueue(t, sick)

	frozen.Freeze()
	for i := range int64(1000) { // more than its batches and connections hold
		go func() { _ = l.Do(ctx, sick+lockName(i), nothing) }()
	}
	for since := time.Now(); time.Since(since) < 2*shortTTL; time.Sleep(50 * time.Millisecond) {
		started := time.Now()
		held := l.mustLock(t, well+"turn")
		waiter := l.enqueue(t, well+"turn")
		require.NoError(t, held.Unlock(ctx))
		awaitAndUnlock(t, waiter)
		require.Less(t, time.Since(started), time.Second)
	}
	assert.NoError(t, wellLock.Unlock(ctx))

	frozen.Thaw()
	require.NoError(t, sickLock.Unlock(ctx))
	awaitAndUnlock(t, sickWaiter)
}

func TestReshardingLosesNoLockAndStrandsNoWaiter(t *testing.T) {
	t.Parallel()
	for name, target := range map[string]func(*deployment) (*redistest.Server, error){
		"to another primary": func(d *deployment) (*redistest.Server, error) { return d.otherPrimary("app"), nil },
		"to an empty node":   func(d *deployment) (*redistest.Server, error) { return d.cluster.AddPrimary() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, ctx := newCluster(t, 1), bounded(t)
			to, err := target(d)
			require.NoError(t, err)
			d.steady(t)
			l := newLocker(t, d.connect(t), distlock.WithPrefix(oneSlot), distlock.WithTTL(shortTTL))
			kept, passed := l.mustLock(t, "kept"), l.mustLock(t, "passed")
			afterKept, readerAfterKept, afterPassed := l.enqueue(t, "kept"), l.enqueue(t, "kept", distlock.Shared()), l.enqueue(t, "passed")
			load := startLoad(t, d)

			migration, err := redistest.Migrate(slot.Of(oneSlot), d.primaryOf(oneSlot), to)
			require.NoError(t, err)
			// The slot stays half moved for longer than a lease, in every state that its keys go through.
			for more := true; more; {
				awaitRenewal(t, kept, shortTTL)
				load.awaitTurn(t)
				more, err = migration.MoveKey()
				require.NoError(t, err)
			}
			require.NoError(t, passed.Unlock(ctx))
			awaitAndUnlock(t, afterPassed)

			require.NoError(t, migration.Finish())
			awaitRenewal(t, kept, shortTTL)
			load.awaitTurn(t)
			require.NoError(t, kept.Unlock(ctx))
			reader := inBackground(func() (any, error) { // the two may have changed places
				lock, err := readerAfterKept()
				if err != nil {
					return nil, err
				}
				return nil, lock.Unlock(ctx)
			})
			awaitAndUnlock(t, afterKept)
			assert.NoError(t, errOf(reader()))
			assert.NoError(t, load.stop())
		})
	}
}

// A load is several Lockers that take turns at one name, and put up with no error.
type load struct {
	turns atomic.Int64
	stop  func() error
}

func startLoad(t *testing.T, d *deployment) *load {
	var inside, stopped atomic.Bool
	var results []func() (any, error)
	ld, ctx := new(load), bounded(t)
	turn := func(context.Context) error {
		if inside.Swap(true) {
			return errTwoHolders
		}
		time.Sleep(5 * time.Millisecond)
		inside.Store(false)
		ld.turns.Add(1)
		return nil
	}
	for range 4 {
		l := newLocker(t, d.connect(t), distlock.WithPrefix(oneSlot), distlock.WithTTL(shortTTL))
		results = append(results, inBackground(func() (_ any, err error) {
			for err == nil && !stopped.Load() {
				err = l.Do(ctx, "load", turn)
			}
			return nil, err
		}))
	}
	ld.stop = func() (err error) {
		stopped.Store(true)
		for _, result := range results {
			err = errors.Join(err, errOf(result()))
		}
		return err
	}
	return ld
}

func (ld *load) awaitTurn(t *testing.T) {
	t.Helper()
	before := ld.turns.Load()
	await(t, "the load to go on", func() bool { return ld.turns.Load() > before })
}
