package distlock

import (
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/distlock/distlock/internal/quorum"
	"github.com/distlock/distlock/internal/sender"
)

// NewQuorum returns a Locker that holds each lock on a majority of independent
// primaries, by the Redlock algorithm. It excludes redsync on the same servers.
//
// It serves the exclusive forms of TryLock, Lock, Do, LockAll, DoAll and Lead.
// Waiters retry instead of queueing, so they are not served in order. All else,
// [Lock.Fence] included, returns [errors.ErrUnsupported].
func NewQuorum(clients []redis.UniversalClient, opts ...Option) *Locker {
	l := newLocker(opts)
	if l.err == nil {
		l.redis, l.err = l.newQuorum(clients)
	}
	return l
}

func (l *Locker) newQuorum(clients []redis.UniversalClient) (*quorum.Quorum, error) {
	if len(clients) == 0 {
		return nil, invalid("a quorum needs at least one client")
	}
	var senders []*sender.Sender
	for i, client := range clients {
		s, err := l.newSender(client)
		if err != nil {
			return nil, err
		}
		if twin := slices.IndexFunc(senders, func(t *sender.Sender) bool { return t.Address() == s.Address() }); twin >= 0 {
			return nil, invalid("clients %d and %d use the same server, but a quorum needs independent ones", twin, i)
		}
		senders = append(senders, s)
	}
	return quorum.New(senders), nil
}
