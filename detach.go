package distlock

import (
	"context"
	"time"

	"github.com/distlock/distlock/internal/sender"
)

// Detach leaves the lock in Redis for ttl, so that another process can take it
// over with [Locker.Resume] and the returned token. It stops renewal and ends
// the lock's context. So does a failure to reach Redis; Detach can then be tried
// again, or Unlock can release the lock.
func (l *Lock) Detach(ctx context.Context, ttl time.Duration) (token string, err error) {
	switch err = checkPeriod("the TTL", ttl); {
	case err != nil:
	case l.locker.single == nil:
		err = errNoQuorum
	case len(l.others) > 0:
		err = invalid("a lock on several names cannot be detached")
	case l.config.minHold > 0:
		err = invalid("a lock with WithMinHold cannot be detached, since its next holder would not keep that")
	case ctx.Err() != nil:
		err = ctx.Err()
	default:
		err = l.detach(ctx, ttl)
	}
	if err != nil {
		return "", wrap("detach", l.Name(), err)
	}
	return l.Token(), nil
}

func (l *Lock) detach(ctx context.Context, ttl time.Duration) error {
	if done, err := l.beginExit(errDetached); done {
		if err == nil {
			err = errGivenUp
		}
		return err
	}
	l.mu.Lock()
	// An Unlock that may yet land could release the lock under the next holder.
	r := sender.Result{Err: l.lost}
	if l.unsure {
		r.Err = errGivenUp
	}
	l.mu.Unlock()
	if r.Err == nil {
		parked := l.claim.withToken(detachedToken(l.claim.token(), ttl))
		l.parked.CompareAndSwap(nil, &parked) // an earlier try may have put its own in place
		r = l.locker.call(ctx, releaseTimeout, l.parked.Load().swap(l.claim.token(), ttl, sender.Keeps))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.endExit(r)
}

// Resume takes over a lock by the token that [Lock.Detach] returned, and renews
// it from then on. It swaps in a fresh token, so it succeeds only once; a lapsed,
// used or wrong token gives [ErrLost]. A shared lock stays shared.
func (l *Locker) Resume(ctx context.Context, name, token string, opts ...Option) (*Lock, error) {
	cfg, err := l.prepareSingle(opts, leaseOptions, name)
	_, detachedFor, _ := parseToken(token)
	if err == nil && detachedFor == 0 {
		err = errNotDetached // or a lock could be taken from a holder that is still at work
	}
	if err != nil {
		return nil, wrap("resume", name, err)
	}
	started := l.eventStart()
	g := grant{claim: l.newClaim(name, cfg), lease: cfg.firstLease()}
	g.limit = noLimit // the token may be a shared holder's
	// A failure swaps the old token back, so that the caller can try again.
	undo := g.withToken(token).swap(g.token(), detachedFor, sender.Frees)
	code, err := l.takeOrUndo(ctx, &g, g.swap(token, g.lease, sender.Takes), errRemoved, undo)
	if err != nil {
		err = wrap("resume", name, err)
		l.observe(ctx, Event{Kind: EventRefused, Name: name, Err: err}, started)
		return nil, err
	}
	if exclusive := code == 1; exclusive {
		g.limit = 0
	}
	return l.hold(ctx, cfg, g, nil, false, started), nil
}
