package redistest_test

import (
	"net"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/distlock/distlock/internal/redistest"
)

func TestServerFreezesAndRestartsEmpty(t *testing.T) {
	server := redistest.NewServer(t, "--requirepass", "secret")
	server.Freeze()
	set := inBackground(func() error { return server.Client().Set(t.Context(), "k", "v", 0).Err() })
	requireHeld(t, set)
	server.Thaw()
	require.NoError(t, receive(t, set))

	pid := server.Pid()
	require.NoError(t, server.Restart())
	require.NotEqual(t, pid, server.Pid())
	require.ErrorIs(t, server.Client().Get(t.Context(), "k").Err(), redis.Nil)
}

func TestBadSettingIsReported(t *testing.T) {
	redistest.Require(t)
	_, err := redistest.StartServer("--no-such-setting", "1")
	require.ErrorContains(t, err, "no-such-setting")
}

func TestReplicationPassesThroughLink(t *testing.T) {
	primary, replica, link := redistest.NewServer(t), redistest.NewServer(t), redistest.NewLink(t)
	host, port, err := net.SplitHostPort(link.Listen(primary.Addr))
	require.NoError(t, err)
	require.NoError(t, replica.Client().Do(t.Context(), "replicaof", host, port).Err())

	for _, key := range []string{"in the snapshot", "in the stream"} {
		require.NoError(t, primary.Client().Set(t.Context(), key, "v", 0).Err())
		eventually(t, func() bool { return replica.Client().Exists(t.Context(), key).Val() == 1 })
	}
}

func TestSentinelPromotesReplica(t *testing.T) {
	t.Parallel()
	sentinel := redistest.NewSentinel(t, 1)
	client := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: sentinel.MasterName, SentinelAddrs: sentinel.Addrs, Dialer: redistest.NewLink(t).Dial,
	})
	defer func() { _ = client.Close() }()
	require.NoError(t, client.Set(t.Context(), "k", "v", 0).Err())
	require.Same(t, sentinel.Servers[0], sentinel.Primary())

	sentinel.Primary().Kill()
	eventually(t, func() bool { return sentinel.Primary() == sentinel.Servers[1] })
}

func TestClusterPromotesReplica(t *testing.T) {
	t.Parallel()
	cluster := redistest.NewCluster(t, 3, 1)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs, Dialer: redistest.NewLink(t).Dial})
	defer func() { _ = client.Close() }()
	require.NoError(t, client.Set(t.Context(), "k", "v", 0).Err())
	primary := cluster.PrimaryOf("k")
	require.Equal(t, "v", primary.Client().Get(t.Context(), "k").Val())

	primary.Freeze()
	eventually(t, func() bool {
		promoted := cluster.PrimaryOf("k")
		return promoted != nil && promoted != primary
	})
}
