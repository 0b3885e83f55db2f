package distlock

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/distlock/distlock/internal/queue"
	"github.com/distlock/distlock/internal/sender"
)

const (
	firstRetry, slowestRetry = 4 * time.Millisecond, 100 * time.Millisecond
	// maxLateGrants in a row mean that the TTL is too short for the link.
	maxLateGrants = 3
)

var errGrantLapsed = errors.New("a hand-over lapsed before it could be confirmed")

// waitFor gets one name, waiting for as long as ctx allows.
func (l *Locker) waitFor(ctx context.Context, name string, cfg *config) (grant, error) {
	var seen error // by the latest check; nil until Redis has answered
	for tries, late := 0, 0; ; tries++ {
		started := time.Now()
		g, err := l.try(ctx, name, cfg, tries == 0)
		if errors.Is(err, ErrLocked) && l.queue != nil {
			g, seen, err = l.standInLine(ctx, name, cfg)
		} else if time.Since(started) > queue.Silence {
			seen = keepIf(seen != nil, sender.ErrNoAnswer)
		}
		switch stop := l.interrupted(ctx); {
		case err == nil:
			return g, nil
		case stop != nil && errors.Is(err, stop):
			return g, endOfWait(seen, stop)
		case errors.Is(err, errTooLate):
			if late++; late == maxLateGrants {
				return g, err
			}
		case !passing(err), seen == nil && !errors.Is(err, ErrLocked) && !errors.Is(err, ErrNotReplicated):
			return g, err
		}
		seen = err
		if stop := l.pause(ctx, backOff(tries, firstRetry, slowestRetry)); stop != nil {
			return g, endOfWait(seen, stop)
		}
	}
}

func keepIf(keep bool, err error) error {
	if keep {
		return err
	}
	return nil
}

func endOfWait(seen, stop error) error {
	if seen == nil || errors.Is(stop, ErrClosed) {
		return stop
	}
	return fmt.Errorf("%w: %w", seen, stop)
}

// backOff doubles with each try, and is jittered so that rivals fall out of step.
func backOff(tries int, first, slowest time.Duration) time.Duration {
	d := min(first<<min(tries, 20), slowest)
	return d/2 + rand.N(d/2)
}

// standInLine queues for a busy lock. seen is what the latest check found.
func (l *Locker) standInLine(ctx context.Context, name string, cfg *config) (g grant, seen, err error) {
	g.claim = l.newClaim(name, cfg)
	waiter := l.queue.Join(g.key(), g.queue(), g.token(), cfg.firstLease(), cfg.limit)
	for {
		select {
		case <-waiter.Wake:
		case <-ctx.Done():
		case <-l.open.Done():
		}
		if seen = waiter.Outage(); seen == nil {
			seen = ErrLocked
		}
		switch news, stop := waiter.News(), l.interrupted(ctx); {
		case stop != nil:
			err = stop
		case news.Failure != nil:
			err = failure(*news.Failure)
		case news.Lease > 0:
			g.since, g.lease = news.Since, news.Lease
			if seen, err = l.confirm(ctx, &g, cfg); err == nil {
				waiter.Accept()
				return g, seen, nil
			}
		case cfg.limit > 0:
			continue // a shared lock needs the queue's key, so it sits out the migration
		default:
			if g, err := l.try(ctx, name, cfg, true); err == nil {
				waiter.Leave()
				return g, seen, nil
			}
			continue
		}
		waiter.Leave()
		return g, seen, err
	}
}

// confirm turns a hand-over's short first lease into a full one, where the first
// will not do: little of it is certain, nothing will renew it, or replicas have
// yet to acknowledge it. It keeps trying for as long as the key is the waiter's.
func (l *Locker) confirm(ctx context.Context, g *grant, cfg *config) (seen, err error) {
	lease := cfg.firstLease()
	enough := time.Until(g.until()) > min(lease, queue.FirstLease)/2
	if enough && !cfg.fixed && cfg.minHold == 0 && !l.single.NeedsAck(g.key()) {
		return ErrLocked, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.open, cancel)()
	seen = ErrLocked
	for tries := 0; ; tries++ {
		r := l.call(ctx, sender.NoTimeout, g.renew(lease))
		g.since, g.lease = r.Sent, lease
		switch {
		case r.Refused():
			return seen, errGrantLapsed
		case r.Err == nil:
			return seen, keepIf(time.Until(g.until()) <= 0, errTooLate)
		case !passing(r.Err):
			return seen, r.Err
		case ctx.Err() == nil:
			seen = r.Err
		}
		if stop := l.pause(ctx, backOff(tries, firstRetry, slowestRetry)); stop != nil {
			return seen, stop
		}
	}
}
