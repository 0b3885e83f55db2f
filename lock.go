package distlock

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/distlock/distlock/internal/alarm"
	"github.com/distlock/distlock/internal/sender"
)

// A Lock is one acquisition. It is safe for concurrent use, and cannot be taken
// again once it has ended.
type Lock struct {
	locker *Locker
	config *config
	claim  claim
	others []claim         // the further names of LockAll
	values context.Context // of the call that took it
	// guarding is set if a function runs under the lock, which Close must then keep.
	guarding bool
	observed bool
	acquired time.Time
	alarm    alarm.Alarm[*Lock]

	mu sync.Mutex
	lease
	exit
	cause     error // why the contexts ended
	ctx       context.Context
	cancel    context.CancelCauseFunc
	cancelRun context.CancelCauseFunc
	fence     int64
}

// Name returns the lock's name, without the prefix. For [Locker.LockAll] it is
// the first name in sorted order.
func (l *Lock) Name() string { return l.claim.name }

// Token returns the value stored in Redis under [Lock.Name]: a UUID, "~" and the owner.
// After [Lock.Detach] it is the token that Detach returns.
func (l *Lock) Token() string { return cmp.Or(l.parked.Load(), &l.claim).token() }

// Context returns a context that ends before the key can expire. It has the
// values, but not the deadline, of the context with which the lock was taken.
//
// Its [context.Cause] is [ErrLost], [ErrClosed], or after Unlock or Detach an
// error that says which and matches [context.Canceled].
func (l *Lock) Context() context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.checkLease()
	if l.ctx == nil {
		l.ctx, l.cancel = context.WithCancelCause(lockContext{context.WithoutCancel(l.values), l})
		if l.cause != nil {
			l.cancel(l.cause)
		}
	}
	return l.ctx
}

// Until returns the time up to which the lease is certain. Renewal moves it on.
// Once the lock is lost or given up, it is in the past.
func (l *Lock) Until() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.until
}

// Fence returns a number greater than that of every earlier holder that this one
// excludes, and the same on every call. A store that refuses writes with a lower
// number than it has seen is safe even from a holder that was paused.
//
// Each call asks Redis, and returns [ErrLost] if the lock is no longer held.
func (l *Lock) Fence(ctx context.Context) (int64, error) {
	if l.locker.single == nil {
		return 0, wrap("fence", l.Name(), errNoQuorum)
	}
	issue := func(floor int64) (sender.Result, error) {
		return l.ask(ctx, func(c claim) sender.Request {
			return sender.Request{
				Script: fenceScript, Effect: sender.Keeps,
				Keys: []any{c.parts[0], c.parts[1], l.locker.fenceKey(c.key())},
				Args: []any{c.parts[2], floor},
			}
		})
	}
	r, err := issue(0)
	if err == nil && len(l.others) > 0 && l.locker.single.Clustered() {
		// Each slot has its own counter, and all must reach the highest.
		_, err = issue(r.Code())
	}
	if err != nil {
		return 0, wrap("fence", l.Name(), err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fence = cmp.Or(l.fence, r.Code())
	return l.fence, nil
}

// Extend gives the lock at least ttl from now, within [WithMaxHold], and makes
// that the TTL of later renewals. It never shortens the lease, and returns
// [ErrLost] instead of taking a lapsed lock back.
func (l *Lock) Extend(ctx context.Context, ttl time.Duration) error {
	if err := checkPeriod("the TTL", ttl); err != nil {
		return wrap("extend", l.Name(), err)
	}
	if l.locker.closed() && !l.guarding {
		return wrap("extend", l.Name(), ErrClosed)
	}
	lease := l.withinMaxHold(ttl)
	r, err := l.ask(ctx, func(c claim) sender.Request { return c.renew(lease) })
	if err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.ttl = ttl
		l.renewed(r.Sent, lease)
		err = l.gone()
	}
	return wrap("extend", l.Name(), err)
}

// ask sends a holder's request for each name, provided that the lock is held
// both before and after.
func (l *Lock) ask(ctx context.Context, build func(claim) sender.Request) (sender.Result, error) {
	if err := l.check(); err != nil {
		return sender.Result{}, err
	}
	r := l.locker.call(ctx, sender.NoTimeout, l.requests(build)...)
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.Refused() {
		l.lose(errRemoved)
	}
	return r, cmp.Or(l.gone(), r.Err)
}

func (l *Lock) requests(build func(claim) sender.Request) []sender.Request {
	reqs := []sender.Request{build(l.claim)}
	for _, c := range l.others {
		reqs = append(reqs, build(c))
	}
	return reqs
}
