package distlockgocron_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/stretchr/testify/require"

	"github.com/distlock/distlock"
	distlockgocron "github.com/distlock/distlock/contrib/gocron"
	"github.com/distlock/distlock/distlocktest"
)

// A journal collects what jobs on several goroutines note down.
type journal[T any] struct {
	mu      sync.Mutex
	entries []T
}

func (j *journal[T]) add(entry T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

func (j *journal[T]) take() (entries []T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	entries, j.entries = j.entries, nil
	return entries
}

func schedule(t *testing.T, sharing gocron.SchedulerOption, when gocron.JobDefinition, job func()) gocron.Scheduler {
	s, err := gocron.NewScheduler(sharing)
	require.NoError(t, err)
	_, err = s.NewJob(when, gocron.NewTask(job), gocron.WithName("report"))
	require.NoError(t, err)
	s.Start()
	return s
}

// lockedRuns starts three schedulers, each a stagger after the last, and returns
// the second at which each run began during ten and a half periods.
func lockedRuns(t *testing.T, when gocron.JobDefinition, period, stagger, work time.Duration, opts ...distlock.Option) (seconds []int) {
	synctest.Test(t, func(t *testing.T) {
		var runs journal[int]
		locker, start := distlocktest.New(t), time.Now()
		over := make(chan struct{})
		for range 3 {
			sharing := gocron.WithDistributedLocker(distlockgocron.NewLocker(distlocktest.Rival(t, locker), opts...))
			s := schedule(t, sharing, when, func() {
				runs.add(int(time.Since(start).Seconds()))
				select {
				case <-time.After(work):
				case <-over:
				}
			})
			defer func() { require.NoError(t, s.Shutdown()) }()
			time.Sleep(stagger)
		}
		time.Sleep(time.Until(start.Add(10*period + period/2)))
		close(over)
		seconds = runs.take()
	})
	return seconds
}

func TestLockerRunsEachPeriodOnce(t *testing.T) {
	want := []int{60, 120, 180, 240, 300, 360, 420, 480, 540, 600}
	for _, when := range []gocron.JobDefinition{gocron.CronJob("* * * * *", false), gocron.DurationJob(time.Minute)} {
		require.Equal(t, want, lockedRuns(t, when, time.Minute, 13*time.Second, time.Millisecond))
	}
}

func TestMinHoldShorterThanTheStaggerRepeatsRuns(t *testing.T) {
	runs := lockedRuns(t, gocron.DurationJob(time.Minute), time.Minute, 13*time.Second, 0, distlock.WithMinHold(time.Second))
	require.Len(t, runs, 30)
}

func TestShortPeriodNeedsItsOwnMinHold(t *testing.T) {
	const period = 8 * time.Second
	when := gocron.DurationJob(period)
	require.Equal(t, []int{8, 40, 72}, lockedRuns(t, when, period, 100*time.Millisecond, 0))
	require.Len(t, lockedRuns(t, when, period, time.Second, 0, distlock.WithMinHold(period/2)), 10)
}

func TestLockerCoversAJobLongerThanItsLease(t *testing.T) {
	runs := lockedRuns(t, gocron.DurationJob(time.Minute), time.Minute, time.Second, 150*time.Second)
	require.Equal(t, []int{60, 240, 420, 600}, runs)
}

func TestElectorRunsJobsOnOneSchedulerAndHandsOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs journal[int]
		var stops []func()
		locker := distlocktest.New(t)
		for i := range 3 {
			elector := distlockgocron.NewElector(distlocktest.Rival(t, locker), "scheduler")
			ctx, cancel := context.WithCancel(t.Context())
			ended := make(chan error)
			go func() { ended <- elector.Run(ctx) }()
			s := schedule(t, gocron.WithDistributedElector(elector), gocron.DurationJob(10*time.Second), func() { runs.add(i) })
			stops = append(stops, func() {
				require.NoError(t, s.Shutdown())
				cancel()
				require.ErrorIs(t, <-ended, context.Canceled)
				require.ErrorIs(t, elector.IsLeader(t.Context()), distlockgocron.ErrNotLeader)
			})
			time.Sleep(3 * time.Second)
		}
		for leader, stop := range stops {
			time.Sleep(50 * time.Second)
			require.Equal(t, slices.Repeat([]int{leader}, 5), runs.take())
			stop()
		}
	})
}

func TestElectorStepsDownInAnOutageAndComesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locker := distlocktest.New(t)
		elector := distlockgocron.NewElector(locker, "scheduler", distlock.WithTTL(3*time.Second))
		require.ErrorIs(t, elector.IsLeader(t.Context()), distlockgocron.ErrNotLeader)
		ended := make(chan error)
		go func() { ended <- elector.Run(t.Context()) }()
		time.Sleep(time.Minute)
		require.NoError(t, elector.IsLeader(t.Context()))

		restore := distlocktest.Outage(t, locker)
		time.Sleep(3 * time.Second)
		require.ErrorIs(t, elector.IsLeader(t.Context()), distlockgocron.ErrNotLeader)
		restore()
		time.Sleep(time.Minute)
		require.NoError(t, elector.IsLeader(t.Context()))

		require.NoError(t, locker.Close())
		require.ErrorIs(t, <-ended, distlock.ErrClosed)
	})
}
