package integration

import (
	"net"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/distlock/distlock/internal/redistest"
)

// A pair is a primary and a replica, which follows it over a link that can break.
type pair struct {
	primary, replica *redistest.Server
	replication      *redistest.Link
}

// newPair gives the primary the extra settings.
func newPair(t *testing.T, settings ...string) *pair {
	return addReplica(t, redistest.NewServer(t, settings...))
}

func addReplica(t *testing.T, primary *redistest.Server) *pair {
	link, err := redistest.StartLink()
	require.NoError(t, err)
	t.Cleanup(link.Close)
	p := &pair{primary, redistest.NewServer(t), link}
	host, port, err := net.SplitHostPort(link.Listen(primary.Addr))
	require.NoError(t, err)
	do(t, p.replica, "replicaof", host, port)
	// The first write may travel in the snapshot, and the second proves the stream.
	for _, value := range []string{"first", "second"} {
		do(t, primary, "set", "sync", value)
		await(t, "the replica", func() bool { return p.replica.Client().Get(t.Context(), "sync").Val() == value })
	}
	return p
}

// failOver kills the primary, loses what is still on the link, and promotes the replica.
func (p *pair) failOver(t *testing.T) {
	p.primary.Kill()
	p.replication.Cut()
	do(t, p.replica, "replicaof", "no", "one")
}

// connectAs returns a client whose user has every right, less the given rules.
func connectAs(t *testing.T, s *redistest.Server, rules ...any) *redis.Client {
	do(t, s, append([]any{"acl", "setuser", "limited", "on", ">secret", "~*", "allchannels", "+@all"}, rules...)...)
	return closing(t, redis.NewClient(&redis.Options{Addr: s.Addr, Username: "limited", Password: "secret"}))
}

// connectRecorded returns a client, and a function that counts its commands of one name.
func connectRecorded(t *testing.T, s *redistest.Server) (client *redis.Client, count func(name string) int) {
	link := redistest.NewLink(t)
	return closing(t, redis.NewClient(&redis.Options{Addr: s.Addr, Dialer: link.Dial})), func(name string) (n int) {
		for _, args := range link.Commands() {
			if args[0] == name {
				n++
			}
		}
		return n
	}
}
