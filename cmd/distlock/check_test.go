//go:build unix

package main

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/distlock/distlock/internal/redistest"
)

func TestCheckPassesASoundServerAndLeavesNoLock(t *testing.T) {
	c, s, _ := standalone(t, "--appendonly", "yes", "--appendfsync", "always")
	report := c.expect(0, "check").stdout
	require.Equal(t, 1, strings.Count(report, "warning"), report)
	require.Contains(t, report, "no replica is connected")
	require.Zero(t, s.Client().DBSize(t.Context()).Val())

	require.NoError(t, redistest.Replicate(s, redistest.NewServer(t)))
	require.NoError(t, s.Client().ConfigSet(t.Context(), "min-replicas-to-write", "1").Err())
	require.NotContains(t, c.expect(0, "check").stdout, "warning")
}

func TestCheckSaysWhatToDo(t *testing.T) {
	for _, tt := range []struct {
		settings, want string
		code           int
	}{
		{"--maxmemory 1gb --maxmemory-policy volatile-lru", `DANGER .*volatile-lru.*\n +Set maxmemory-policy to noeviction`, exitFailed},
		{"--maxmemory-policy allkeys-lru", `warning .*once maxmemory is set`, 0},
		{"--appendonly no", `warning +appendonly is off.*\n +Set appendonly yes`, 0},
		{"--appendonly yes", `warning +appendfsync is everysec`, 0},
		{"--appendonly yes --rename-command config x", `warning .*appendfsync is unknown`, 0},
		{"--rename-command wait x", `DANGER +denied: wait; a failover`, exitFailed},
	} {
		t.Run(tt.settings, func(t *testing.T) {
			c, _, _ := standalone(t, strings.Fields(tt.settings)...)
			require.Regexp(t, tt.want, c.expect(tt.code, "check").stdout)
		})
	}
}

func TestCheckNamesDeniedCommands(t *testing.T) {
	c, s, _ := standalone(t)
	c.url = "redis://app:secret@" + s.Addr
	allow := func(rules ...string) {
		require.NoError(t, s.Client().ACLSetUser(t.Context(), "app", rules...).Err())
	}
	allow("on", ">secret", "~app:*", "resetchannels", "+@all", "-@dangerous", "-zadd", "-hset")
	report := c.expect(exitFailed, "check", "--prefix", "app:").stdout
	require.Regexp(t, `DANGER +denied: hset, zadd;.*\n.*~app:\* &app:\* \+hset \+zadd\n`, report)
	require.Contains(t, report, "denied: publish, subscribe;")
	require.Contains(t, report, "unknown without INFO")

	// What check asks for must be enough.
	allow("-@all", "&app:*")
	for _, n := range needs {
		for _, command := range n.commands {
			allow("+" + strings.Fields(command)[0])
		}
	}
	require.Contains(t, c.expect(0, "check", "--prefix", "app:").stdout, "every command that locks use is allowed")
	allow("~*", "&*")
	c.exercise()
}

func TestCheckFindsALaggingReplica(t *testing.T) {
	info := redis.NewInfoCmd(t.Context())
	info.SetVal(map[string]map[string]string{"Replication": {
		"connected_slaves": "3",
		"slave0":           "port=1,state=online,offset=9,lag=1",
		"slave1":           "port=2,state=online,offset=2,lag=12",
		"slave2":           "port=3,state=wait_bgsave,offset=0,lag=0",
	}})
	f := replication(info, "1")
	require.Equal(t, danger, f.severity)
	require.Contains(t, f.fact, "2 of 3")
}

func TestCheckGradesClockOffset(t *testing.T) {
	for offset, want := range map[time.Duration]severity{50 * time.Millisecond: fine, 3 * time.Second: warning, time.Minute: danger} {
		require.Equal(t, want, clockOffset(offset).severity)
	}
}
