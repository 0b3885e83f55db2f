package distlock

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/distlock/distlock/internal/sender"
)

// exit is the part of a Lock that lets one Unlock or Detach run at a time.
type exit struct {
	leaving bool
	left    chan struct{}         // made by a second caller, closed by the first
	exitErr error                 // of the latest attempt
	settled bool                  // Redis has answered, so there is nothing left to do
	parked  atomic.Pointer[claim] // with the token that Detach swaps in
	unsure  bool                  // an earlier attempt may have released the key
}

// Unlock ends the lock's context and releases the lock, handing it to the next
// waiter. It returns [ErrLost] if the lock had been lost.
//
// It works with a context that has ended, and gives up after three seconds. After
// any other error it can be tried again; once it has worked, or after
// [Lock.Detach], it does nothing.
func (l *Lock) Unlock(_ context.Context) error { return l.unlock(context.Background()) }

// unlock stops waiting for Redis soon after ctx ends.
func (l *Lock) unlock(ctx context.Context) error {
	if done, err := l.beginExit(errUnlocked); done {
		return wrap("unlock", l.Name(), err)
	}
	build := claim.release
	if hold := l.config.minHold; hold > 0 {
		if left := hold - time.Since(l.acquired); left > 0 {
			build = func(c claim) sender.Request { return c.expire(left + time.Millisecond) }
		}
	}
	reqs, parked := l.requests(build), l.parked.Load()
	if parked != nil { // a Detach that failed may have run, so either token may hold
		reqs = append(reqs, parked.release())
	}
	r := l.locker.insist(ctx, reqs...)

	l.mu.Lock()
	defer l.mu.Unlock()
	// A refusal that follows a release whose reply was lost is no loss.
	if l.unsure = l.unsure || r.Unsure || parked != nil; l.unsure && r.Refused() {
		r.Reply = int64(1)
	}
	return wrap("unlock", l.Name(), l.endExit(r))
}

// beginExit stops the lease. If another exit has settled the lock or is under
// way, it returns true and that one's outcome.
func (l *Lock) beginExit(cause error) (done bool, outcome error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.leaving {
		if l.left == nil {
			l.left = make(chan struct{})
		}
		left := l.left
		l.mu.Unlock()
		<-left
		l.mu.Lock()
		return true, l.exitErr
	}
	if l.settled {
		return true, l.exitErr
	}
	l.checkLease()
	l.end(cause)
	l.stopped, l.leaving = true, true
	return false, nil
}

// endExit records the reply to an exit and returns its outcome. It needs the mutex.
func (l *Lock) endExit(r sender.Result) error {
	first := l.lost == nil && l.exitErr == nil
	kind := EventReleased
	if l.lost == nil && r.Refused() {
		l.lost, kind = errRemoved, EventLost
	}
	l.exitErr, l.settled, l.leaving = cmp.Or(l.lost, r.Err), r.Err == nil, false
	if first {
		l.observe(kind, l.acquired, l.exitErr)
	}
	if l.left != nil {
		close(l.left)
		l.left = nil
	}
	return l.exitErr
}
