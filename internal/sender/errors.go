package sender

import (
	"errors"
	"net"
	"regexp"

	"github.com/redis/go-redis/v9"
)

var (
	// ErrNotReplicated means that a write ran but too few replicas acknowledged it.
	ErrNotReplicated = errors.New("write was not acknowledged by the replicas")
	// ErrNoAnswer means that Redis stayed silent.
	ErrNoAnswer = errors.New("no answer from Redis")

	errWithdrawn = errors.New("request withdrawn")
)

// An error's code starts its message, or follows the preamble that Redis 6.2 gives a script's.
var (
	notReadyCode  = regexp.MustCompile(`(^|: -)(LOADING|READONLY|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|NOREPLICAS|BUSY|UNBLOCKED|MOVED|ASK|ERR max number of clients)\b`)
	noStorageCode = regexp.MustCompile(`(^|: -)(OOM|MISCONF) `)
)

// Passing reports whether err is an outage that may end by itself, as opposed
// to a closed client or a request that the server will always refuse.
func Passing(err error) bool {
	if fromServer(err) {
		return notReady(err) || says(err, noStorageCode)
	}
	return !errors.Is(err, redis.ErrClosed)
}

func fromServer(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

func notReady(err error) bool { return says(err, notReadyCode) }

func says(err error, code *regexp.Regexp) bool {
	reply, ok := errors.AsType[redis.Error](err)
	return ok && code.MatchString(reply.Error())
}

// rejected reports whether the server will not run a command at all.
func rejected(err error) bool {
	return fromServer(err) && !Passing(err) && !redis.IsAuthError(err)
}

func failedDial(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}
