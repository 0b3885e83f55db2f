//go:build unix

package main

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/distlock/distlock"
	"github.com/distlock/distlock/internal/redistest"
)

func TestRunPassesOnArgumentsStreamsAndExitCode(t *testing.T) {
	c, _, locker := standalone(t)
	p := c.start("run", "a", "--", "sh", "-c", `cat; printf '[%s]' "$@" >&2; exit 7`, "sh", "$HOME *", "--wait", "--")
	_, err := p.stdin.Write([]byte("input"))
	require.NoError(t, err)
	require.Equal(t, result{"input", "[$HOME *][--wait][--]"}, p.finish(7))
	require.Equal(t, distlock.KindFree, inspect(t, locker, "a").Kind)
}

func TestRunExportsTheLock(t *testing.T) {
	c, s, _ := standalone(t)
	c.env = []string{"DISTLOCK_TICK=outer"}
	var lastFence int64
	for range 2 {
		p := c.start("run", "--prefix", "p:", "--owner", "me", "--ttl", "1h", "a", "--",
			"sh", "-c", `echo "$DISTLOCK_NAME,$DISTLOCK_TOKEN,$DISTLOCK_FENCE,$DISTLOCK_TICK,ready"; cat`)
		p.await("ready")
		token := s.Client().Get(t.Context(), "p:a").Val()
		require.Greater(t, s.Client().TTL(t.Context(), "p:a").Val(), time.Minute)
		env := strings.Split(p.finish(0).stdout, ",")
		require.Equal(t, []string{"a", token, env[2], "", "ready\n"}, env)
		require.True(t, strings.HasSuffix(token, "~me"))
		fence, _ := strconv.ParseInt(env[2], 10, 64)
		require.Greater(t, fence, lastFence)
		lastFence = fence
	}
}

func TestRunWaitsUnlessToldOtherwise(t *testing.T) {
	c, _, locker := standalone(t)
	holder := c.hold("a")
	for _, wait := range []string{"0", "2s"} {
		r := c.expect(exitBusy, "run", "--wait", wait, "a", "--", "echo", "ran")
		require.Empty(t, r.stdout)
		require.Contains(t, r.stderr, "held by another")
	}
	waiter := c.start("run", "a", "--", "echo", "ran")
	awaitWaiters(t, locker, "a", 1)
	require.Empty(t, waiter.read("stdout"))
	holder.finish(0)
	require.Equal(t, "ran\n", waiter.exits(0).stdout)
}

func TestSharedAndLimit(t *testing.T) {
	c, _, _ := standalone(t)
	c.hold("--limit", "2", "a")
	c.hold("--limit", "2", "a")
	c.expect(exitBusy, "run", "--wait", "0", "--limit", "2", "a", "--", "true")
	c.expect(exitBusy, "run", "--wait", "0", "a", "--", "true")
	c.expect(0, "run", "--wait", "0", "--shared", "a", "--", "true")
}

func TestCommandThatCannotRunUsesNoTick(t *testing.T) {
	c, _, locker := standalone(t)
	dir := t.TempDir()
	plain := filepath.Join(dir, "plain")
	require.NoError(t, os.WriteFile(plain, nil, 0o600))
	for program, code := range map[string]int{
		"no-such-command": exitNotFound, plain + "x": exitNotFound, plain: exitCannotRun, dir: exitCannotRun,
	} {
		require.Contains(t, c.expect(code, "run", "--every", forEver, "job", "--", program).stderr, program)
	}
	require.Nil(t, inspect(t, locker, "job").LastRun)
}

func TestSignalIsPassedOnAndLockHeldUntilExit(t *testing.T) {
	c, _, locker := standalone(t)
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGUSR1} {
		p := c.start("run", "a", "--", "sh", "-c", `trap 'echo caught; cat; exit 3' TERM USR1; echo ready; while :; do sleep 0.05; done`)
		p.await("ready")
		p.signal(sig)
		p.await("caught")
		require.Equal(t, distlock.KindExclusive, inspect(t, locker, "a").Kind)
		p.finish(3)
	}
}

func TestDeathBySignalGives128PlusItsNumber(t *testing.T) {
	c, _, locker := standalone(t)
	holder := c.hold("a")
	waiter := c.start("run", "a", "--", "echo", "ran")
	awaitWaiters(t, locker, "a", 1)

	waiter.signal(syscall.SIGTERM)
	require.Equal(t, result{}, waiter.exits(143))
	require.Zero(t, inspect(t, locker, "a").Waiters)
	holder.signal(syscall.SIGTERM)
	holder.exits(143)
	require.Equal(t, distlock.KindFree, inspect(t, locker, "a").Kind)
}

func TestNohupReachesTheCommand(t *testing.T) {
	c, _, _ := standalone(t)
	p := c.launch(c.command("nohup", binary, "run", "a", "--", "sh", "-c", "kill -HUP $$; echo survived"))
	require.Equal(t, "survived\n", p.finish(0).stdout)
}

func TestLossStopsTheWholeGroup(t *testing.T) {
	c, s, _ := standalone(t)
	p, awaitAllGone := c.startTracked("run", "--ttl", "3s", "--kill-after", "2s", "a", "--", "sh", "-c",
		`trap 'echo terminated; exit 0' TERM; (trap '' TERM; echo ready; exec sleep 100) & wait`)
	p.await("ready")

	require.NoError(t, s.Client().Del(t.Context(), "a").Err())
	r := p.exits(exitLost)
	require.Contains(t, r.stdout, "terminated")
	require.Contains(t, r.stderr, "lock was lost")
	awaitAllGone()
}

func TestLossOutranksTheCommandsExitCode(t *testing.T) {
	c, s, _ := standalone(t)
	for _, code := range []string{"0", "5"} {
		p := c.start("run", "--ttl", "1h", "a", "--", "sh", "-c", "echo ready; cat; exit "+code)
		p.await("ready")
		require.NoError(t, s.Client().Del(t.Context(), "a").Err())
		require.Contains(t, p.finish(exitLost).stderr, "lock was lost")
	}
}

func TestMaxHoldStopsTheCommand(t *testing.T) {
	c, _, _ := standalone(t)
	require.Contains(t, c.expect(exitLost, "run", "--max-hold", "1s", "a", "--", "sleep", "100").stderr, "maximum hold")
}

func TestEveryRunsOnOneHost(t *testing.T) {
	c, _, locker := standalone(t)
	var hosts []*process
	for range 10 {
		hosts = append(hosts, c.start("run", "--every", forEver, "job", "--", "printenv", "DISTLOCK_TICK"))
	}
	var output string
	for _, p := range hosts {
		r := p.finish(0)
		output += r.stdout + r.stderr
	}
	require.Equal(t, "1970-01-01T00:00:00Z\n", output)
	require.Equal(t, result{}, c.expect(0, "run", "--every", forEver, "job", "--", "echo", "late"))
	require.Equal(t, distlock.OutcomeSucceeded, inspect(t, locker, "job").LastRun.Outcome)
}

func TestEveryIsBusyWhileAnEarlierPeriodRuns(t *testing.T) {
	c, _, _ := standalone(t)
	earlier := c.hold("--every", forEver, "job")
	c.expect(exitBusy, "run", "--every", "1h", "job", "--", "true")
	earlier.finish(0)
	require.Equal(t, "ran\n", c.expect(0, "run", "--every", "1h", "job", "--", "echo", "ran").stdout)
}

func TestEveryOutlastsALostReplica(t *testing.T) {
	c, primary, _ := standalone(t)
	replica := redistest.NewServer(t)
	require.NoError(t, redistest.Replicate(primary, replica))
	c.expect(0, "run", "a", "--", "true")
	replica.Kill()
	require.Contains(t, c.expect(exitUnreachable, "run", "--wait", "0", "a", "--", "true").stderr, "replicas")
	require.Equal(t, "ran\n", c.expect(0, "run", "--every", "1h", "job", "--", "echo", "ran").stdout)
}

func TestHostsAgreeOnTheTickDespiteSkew(t *testing.T) {
	three := time.Date(2030, 1, 1, 3, 0, 0, 0, time.UTC)
	for _, tt := range []struct{ period, firesAt, want time.Duration }{
		{time.Hour, 0, 0},
		{time.Hour, 17 * time.Minute, 0},
		{time.Hour, 59 * time.Minute, 0},
		{time.Minute, 0, 0},
		{time.Minute, time.Minute, time.Minute},
		{20 * time.Second, 0, 0},
		{24 * time.Hour, 0, -3 * time.Hour},
	} {
		for _, skew := range []time.Duration{-9 * time.Second, -time.Millisecond, 0, 9 * time.Second} {
			require.Equal(t, three.Add(tt.want), tickAt(three.Add(tt.firesAt+skew), tt.period), "%+v, skew %v", tt, skew)
		}
	}
}
