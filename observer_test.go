package distlock_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/distlock/distlock"
)

func TestObserverSeesEachEventWithTheCallersContext(t *testing.T) {
	inBubble(t, func(t *testing.T, e *env) {
		var seen []string
		l := e.locker(distlock.WithObserver(func(ctx context.Context, event distlock.Event) {
			assert.Equal(t, 7, ctx.Value(requestID{}))
			if event.Kind == distlock.EventRenewalFailed {
				event.Duration = 0 // it differs from try to try
			}
			seen = append(seen, fmt.Sprint(event.Kind, " ", event.Name, " ", event.Duration.Round(time.Second), " ", event.Err != nil))
		}))
		ctx := context.WithValue(bg, requestID{}, 7)
		work := func(context.Context) error { time.Sleep(2 * time.Second); return errJob }

		e.take(e.locker(), "a", distlock.WithTTL(3*time.Second), distlock.WithoutRenewal())
		require.Error(t, second(l.TryLock(ctx, "a")))
		require.Error(t, l.DoAll(ctx, []string{"a", "b"}, work))
		tick := recentTick()
		runTick(ctx, l, tick, work)
		runTick(ctx, l, tick, work)
		require.Error(t, l.Do(ctx, "c", func(ctx context.Context) error {
			e.memory.SetDown(true)
			<-ctx.Done()
			return nil
		}))
		require.NoError(t, l.Close())

		assert.Equal(t, []string{
			"refused a 0s true", "acquired a 3s false", "released a 2s false",
			"acquired job 0s false", "job_ran job 2s true", "released job 2s false", "job_skipped job 0s false",
			"acquired c 0s false", "renewal_failed c 0s true", "lost c 15s true",
		}, slices.Compact(seen))
	})
}

func TestBlockedObserverCannotMakeALeaseLapse(t *testing.T) {
	inBubble(t, func(t *testing.T, e *env) {
		l := e.locker(distlock.WithObserver(func(context.Context, distlock.Event) { <-t.Context().Done() }))
		lock := e.take(l, name)
		e.memory.SetDown(true)
		time.Sleep(7 * time.Second)
		e.memory.SetDown(false)
		time.Sleep(time.Minute)
		require.NoError(t, lock.Unlock(bg))
		assert.Equal(t, 1, e.logs.count("could not renew"), "nor does it hold up the log")
	})
}
