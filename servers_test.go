package distlock_test

import (
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"sync"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/distlock/distlock/internal/redistest"
)

// topology picks the real deployment for the behaviour tests: standalone (the
// default, beside miniredis), sentinel or cluster.
var topology = os.Getenv("DISTLOCK_TOPOLOGY")

func TestMain(m *testing.M) {
	logging.Disable()
	if role := os.Getenv(childRole); role != "" {
		runChild(role)
	}
	// The tests mostly wait, so more can run at once than there are cores.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(withDeployments{m}, notOurs...)
}

// notOurs are go-redis's goroutines that outlive a closed client for a moment.
var notOurs = []goleak.Option{
	goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"),
	goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9.(*clusterStateHolder).LazyReload.func1"),
}

type withDeployments struct{ *testing.M }

func (m withDeployments) Run() int {
	defer func() {
		for _, d := range spare.deployments {
			d.stop()
		}
	}()
	return m.M.Run()
}

// A deployment is the Redis that one test has to itself.
type deployment struct {
	options   redis.UniversalOptions
	primaries []*redis.Client
	real      bool
	stop      func()
}

type dialer = func(ctx context.Context, network, addr string) (net.Conn, error)

func (d *deployment) connect(t testing.TB, dial dialer) redis.UniversalClient {
	options := d.options
	options.Dialer = dial
	client := redis.NewUniversalClient(&options)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// spare holds real deployments between tests, since a cluster is slow to start.
var spare struct {
	sync.Mutex
	deployments []*deployment
}

func borrowReal(t *testing.T) *deployment {
	redistest.Require(t)
	var d *deployment
	spare.Lock()
	if last := len(spare.deployments) - 1; last >= 0 {
		d, spare.deployments = spare.deployments[last], spare.deployments[:last]
	}
	spare.Unlock()
	if d == nil {
		var err error
		d, err = startReal()
		require.NoError(t, err)
	}
	t.Cleanup(func() {
		spare.Lock()
		defer spare.Unlock()
		spare.deployments = append(spare.deployments, d)
	})
	d.onEachPrimary(t, "flushall")
	return d
}

func startReal() (*deployment, error) {
	switch topology {
	case "", "standalone":
		s, err := redistest.StartServer()
		if err != nil {
			return nil, err
		}
		return standalone(s), nil
	case "sentinel":
		s, err := redistest.StartSentinel(1)
		if err != nil {
			return nil, err
		}
		// By default a failover client takes 25 s to give up on a link that is cut.
		options := redis.UniversalOptions{MasterName: s.MasterName, Addrs: s.Addrs, DialerRetries: 1, MaxRetries: -1}
		return &deployment{options, []*redis.Client{s.Servers[0].Client()}, true, s.Stop}, nil
	case "cluster":
		c, err := redistest.StartCluster(3, 0)
		if err != nil {
			return nil, err
		}
		d := &deployment{options: redis.UniversalOptions{Addrs: c.Addrs}, real: true, stop: c.Stop}
		for _, s := range c.Servers {
			d.primaries = append(d.primaries, s.Client())
		}
		return d, nil
	}
	return nil, fmt.Errorf("DISTLOCK_TOPOLOGY is %q, but must be standalone, sentinel or cluster", topology)
}

func standalone(s *redistest.Server) *deployment {
	return &deployment{redis.UniversalOptions{Addrs: []string{s.Addr}}, []*redis.Client{s.Client()}, true, s.Stop}
}

func startMini(t *testing.T) *deployment {
	m := miniredis.RunT(t)
	m.ClockTTL(true)
	d := &deployment{options: redis.UniversalOptions{Addrs: []string{m.Addr()}}}
	d.primaries = []*redis.Client{d.connect(t, nil).(*redis.Client)}
	return d
}

func (d *deployment) onEachPrimary(t testing.TB, command ...any) {
	for _, primary := range d.primaries {
		require.NoError(t, primary.Do(context.Background(), command...).Err())
	}
}

// eachServer runs a behaviour test on miniredis and on a real deployment.
func eachServer(t *testing.T, test func(*testing.T, *env)) {
	t.Parallel()
	if topology == "" {
		t.Run("miniredis", func(t *testing.T) {
			t.Parallel()
			test(t, newEnv(t, startMini(t)))
		})
	}
	t.Run("redis", func(t *testing.T) { realServer(t, test) })
}

// realServer runs a test that is too heavy for miniredis, or needs what it lacks.
func realServer(t *testing.T, test func(*testing.T, *env)) {
	t.Parallel()
	test(t, newEnv(t, borrowReal(t)))
}

// ownServer starts a standalone server for a test that changes its settings.
func ownServer(t *testing.T) *env {
	t.Parallel()
	return newEnv(t, standalone(redistest.NewServer(t)))
}
