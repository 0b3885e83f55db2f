package integration

import (
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/distlock/distlock/internal/redistest"
)

// A deployment is a Sentinel or a Cluster, as far as the two fail over alike.
type deployment struct {
	options redis.UniversalOptions
	servers []*redistest.Server
	cluster *redistest.Cluster // nil under Sentinel

	primaryOf     func(key string) *redistest.Server
	forceFailover func(primary *redistest.Server) error
	// demote makes a replaced primary, which must be running, a replica.
	demote func(old *redistest.Server) error
	settle func() error
}

func newSentinel(t *testing.T, replicas int) *deployment {
	s := redistest.NewSentinel(t, replicas)
	return &deployment{
		options:       redis.UniversalOptions{MasterName: s.MasterName, Addrs: s.Addrs},
		servers:       s.Servers,
		primaryOf:     func(string) *redistest.Server { return s.Primary() },
		forceFailover: func(*redistest.Server) error { return s.ForceFailover() },
		demote:        s.Demote,
		settle:        s.Settle,
	}
}

func newCluster(t *testing.T, replicasEach int) *deployment {
	c := redistest.NewCluster(t, 3, replicasEach)
	return &deployment{
		options:       redis.UniversalOptions{Addrs: c.Addrs},
		servers:       c.Servers,
		cluster:       c,
		primaryOf:     c.PrimaryOf,
		forceFailover: c.ForceFailover,
		demote:        func(*redistest.Server) error { return nil }, // it finds out by itself
		settle:        c.Settle,
	}
}

// eachDeployment runs a test under Sentinel and on a cluster, with one replica for each primary.
func eachDeployment(t *testing.T, test func(*testing.T, *deployment)) {
	for name, start := range map[string]func(*testing.T, int) *deployment{"sentinel": newSentinel, "cluster": newCluster} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t, 1))
		})
	}
}

func (d *deployment) connect(t *testing.T) redis.UniversalClient {
	options := d.options
	return closing(t, redis.NewUniversalClient(&options))
}

// replace strikes the primary of key, and returns it once another has its place.
func (d *deployment) replace(t *testing.T, key string, strike func(*redistest.Server)) *redistest.Server {
	t.Helper()
	old := d.primaryOf(key)
	strike(old)
	await(t, "a new primary", func() bool {
		primary := d.primaryOf(key)
		return primary != nil && primary != old
	})
	return old
}

// forced is the strike of an operator who orders a failover.
func (d *deployment) forced(t *testing.T) func(*redistest.Server) {
	return func(primary *redistest.Server) { require.NoError(t, d.forceFailover(primary)) }
}

func (d *deployment) onEachServer(t *testing.T, command ...any) {
	t.Helper()
	for _, s := range d.servers {
		do(t, s, command...)
	}
}

// otherPrimary returns a cluster's primary that does not hold key.
func (d *deployment) otherPrimary(key string) *redistest.Server {
	for i, own := 0, d.primaryOf(key); ; i++ {
		if other := d.primaryOf(key + strconv.Itoa(i)); other != own {
			return other
		}
	}
}

// steady keeps a cluster from failing over by itself.
func (d *deployment) steady(t *testing.T) *deployment {
	for _, s := range d.cluster.Servers {
		do(t, s, "config", "set", "cluster-node-timeout", patience.Milliseconds())
	}
	return d
}
