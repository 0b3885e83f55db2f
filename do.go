package distlock

import (
	"context"
	"errors"
	"slices"
)

// FromContext returns the lock of that name under which ctx's function runs, or
// whose [Lock.Context] ctx derives from, until that lock is unlocked or detached.
// Locks are not re-entrant: this is how a function tells that its caller holds one.
func FromContext(ctx context.Context, name string) (*Lock, bool) {
	lock, ok := ctx.Value(lockKey(name)).(*Lock)
	if !ok {
		return nil, false
	}
	lock.mu.Lock()
	defer lock.mu.Unlock()
	if lock.stopped {
		return nil, false
	}
	return lock, true
}

type lockKey string

// A lockContext carries a lock under each of its names.
type lockContext struct {
	context.Context
	lock *Lock
}

func (c lockContext) Value(key any) any {
	if name, ok := key.(lockKey); ok {
		named := func(c claim) bool { return c.name == string(name) }
		if named(c.lock.claim) || slices.ContainsFunc(c.lock.others, named) {
			return c.lock
		}
	}
	return c.Context.Value(key)
}

// runContext returns the context for a function that runs under the lock. The
// lock cancels it directly, with no goroutine between that could be late.
func (l *Lock) runContext(ctx context.Context) context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.checkLease()
	ctx, l.cancelRun = context.WithCancelCause(lockContext{ctx, l})
	if l.cause != nil {
		l.cancelRun(l.cause)
	}
	return ctx
}

// run calls fn, and unlocks when it returns or panics.
func (l *Lock) run(ctx context.Context, fn func(context.Context) error) (err error) {
	defer func() {
		switch unlockErr := l.unlock(ctx); {
		case unlockErr == nil:
		case !errors.Is(unlockErr, ErrLost):
			// Returning it would make the caller repeat work that was done.
			l.locker.logger().WarnContext(ctx, "distlock: could not release a lock; it may last until its lease ends",
				"name", l.Name(), "error", unlockErr)
		case err == nil:
			err = unlockErr
		case !errors.Is(err, ErrLost):
			err = errors.Join(err, unlockErr)
		}
	}()
	return fn(l.runContext(ctx))
}
