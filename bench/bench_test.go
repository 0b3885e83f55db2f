package main

import (
	"context"
	"encoding/xml"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/distlock/distlock/internal/redistest"
)

var brief = settings{rounds: 1, roundTime: 50 * time.Millisecond, hold: time.Millisecond}

func newTestLab(t *testing.T) *lab {
	redistest.Require(t)
	l, err := newLab(brief)
	require.NoError(t, err)
	t.Cleanup(l.close)
	return l
}

func TestRunPrintsTablesAndDrawsChart(t *testing.T) {
	redistest.Require(t)
	s := brief
	s.run = regexp.MustCompile(`^(distinct/64|one-name/8x8/hold1|features/do)$`)
	s.only = regexp.MustCompile(`^(distlock|redislock|redsync$)`)
	s.chart = filepath.Join(t.TempDir(), "chart.svg")
	var out strings.Builder

	require.NoError(t, run(t.Context(), s, &out))

	require.Regexp(t, `\| 64 goroutines, distinct names \| locks/s \| [\d,.]+ \| [\d,.]+ \| red`, out.String())
	require.Contains(t, out.String(), "p99 wait")
	require.Contains(t, out.String(), "| features/do |")
	require.NotContains(t, out.String(), "rueidislock")
	svg, err := os.ReadFile(s.chart)
	require.NoError(t, err)
	require.NoError(t, xml.Unmarshal(svg, new(struct{})))
	require.Contains(t, string(svg), "64 goroutines")
}

func TestLockThatDoesNotLockIsCaught(t *testing.T) {
	l := newTestLab(t)
	openDoor := func(context.Context, string, bool) (unlocker, error) { return nothing, nil }
	broken := contender{connect: func(*site, int) (locker, error) { return openDoor, nil }}

	for name, s := range map[string]scenario{
		"distinct names": distinctNames(2),
		"one name":       oneName(2, 2, time.Millisecond),
		"idle waiters":   idleWaiters(2, 2),
		"without probes": func(ctx context.Context, _ *lab, s *site, _ contender) (sample, error) {
			_, err := drive(ctx, s, 2, time.Minute, contend([]locker{openDoor}, 1, time.Millisecond))
			return nil, err
		},
	} {
		_, err := workload{topology: topology{recorded: true}}.measure(t.Context(), l, entrant{broken, s})
		require.ErrorIs(t, err, errNotExclusive, name)
	}
}

func TestUnfinishedWaitsCount(t *testing.T) {
	s, err := newTestLab(t).open(t.Context(), topology{})
	require.NoError(t, err)
	stranded := func(ctx context.Context, _ string, _ bool) (unlocker, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}

	measured, err := drive(t.Context(), s, 1, 100*time.Millisecond, contend([]locker{stranded}, 1, 0))

	require.NoError(t, err)
	require.Zero(t, measured.steps)
	require.Greater(t, contention(measured)[p99Wait], 50.0)
}

func TestRatioIsToBestLibraryInEachColumn(t *testing.T) {
	r := result{
		workload{entrants: enter([]contender{ours, redsyncDefault, rueidisDefault, byHand}, nil)},
		[]sample{{lockRate: 60, p99Wait: 1}, {lockRate: 20, p99Wait: 8}, {lockRate: 10, p99Wait: 4}, {lockRate: 99, p99Wait: 0.1}},
	}
	require.Equal(t, 3.0, r.ratio(lockRate))
	require.Equal(t, 0.25, r.ratio(p99Wait))
}
