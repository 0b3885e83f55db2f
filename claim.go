package distlock

import (
	"context"
	"sync"
	"time"

	"github.com/distlock/distlock/internal/sender"
)

// releaseTimeout bounds the calls that go on after their context has ended.
const releaseTimeout = 3 * time.Second

// A claim is one token's stake in one name. It builds the requests about it.
type claim struct {
	name  string
	limit int
	// parts holds the key, the queue's key, the token, and the first lease and
	// the limit that follow it in takeScript. Requests are slices of it.
	parts *[5]any
}

func (l *Locker) newClaim(name string, cfg *config) claim {
	c := makeClaim(name, l.config.prefix+name, newToken(cfg.owner), cfg.limit)
	c.parts[3], c.parts[4] = cfg.firstLease().Milliseconds(), cfg.limit
	return c
}

func makeClaim(name, key, token string, limit int) claim {
	return claim{name: name, limit: limit, parts: &[5]any{key, queueKey(key), token}}
}

func (c claim) key() string   { return c.parts[0].(string) }
func (c claim) queue() string { return c.parts[1].(string) }
func (c claim) token() string { return c.parts[2].(string) }

// request calls the script with the queue's key only for a shared claim.
func (c claim) request(script byKind, effect sender.Effect, args ...any) sender.Request {
	if c.limit == 0 {
		return sender.Request{Script: script.withoutQueue, Keys: c.parts[:1], Args: args, Effect: effect}
	}
	return sender.Request{Script: script.withQueue, Keys: c.parts[:2], Args: args, Effect: effect}
}

// take asks for the lock: if plain, with SET NX where that will do.
func (c claim) take(plain bool) sender.Request {
	req := c.request(takeScript, sender.Takes, c.parts[2:]...)
	req.SetNX = plain && c.limit == 0
	return req
}

// renew gives the claim at least the lease.
func (c claim) renew(lease time.Duration) sender.Request {
	return c.request(renewScript, sender.Keeps, c.parts[2], lease.Milliseconds(), 0)
}

// expire gives the claim exactly the lease. Only a holder that has stopped
// counting on the lock may send it.
func (c claim) expire(lease time.Duration) sender.Request {
	return c.request(renewScript, sender.Frees, c.parts[2], lease.Milliseconds(), 1)
}

// swap puts the claim in the place of the one that has the token old.
func (c claim) swap(old string, lease time.Duration, effect sender.Effect) sender.Request {
	return c.request(swapScript, effect, c.parts[2], old, lease.Milliseconds())
}

func (c claim) withToken(token string) claim { return makeClaim(c.name, c.key(), token, c.limit) }

func (c claim) release() sender.Request {
	req := sender.Request{Script: releaseScript.withQueue, Keys: c.parts[:2], Args: c.parts[2:3], Effect: sender.Frees}
	if c.limit == 0 {
		req.Migrating = releaseScript.withoutQueue
	}
	return req
}

// A grant is Redis's word that a claim holds for the lease, counted from since.
type grant struct {
	claim
	since time.Time
	lease time.Duration
}

// until returns the moment up to which the key is certain to exist. The margin
// covers clock drift, a late timer and Redis's rounding.
func (g grant) until() time.Time {
	margin := g.lease/100 + min(g.lease/20, 50*time.Millisecond) + 2*time.Millisecond
	return g.since.Add(g.lease - margin)
}

// sendAll sends the requests together and calls done with the worst result.
func (l *Locker) sendAll(reqs []sender.Request, done func(sender.Result)) {
	if len(reqs) == 1 {
		l.redis.Send(reqs[0], done)
		return
	}
	var mu sync.Mutex
	var worst sender.Result
	pending, total, sent := len(reqs), len(reqs), time.Now()
	collect := func(r sender.Result) {
		mu.Lock()
		defer mu.Unlock()
		if pending == total || severity(r) > severity(worst) || severity(worst) == 0 && r.Code() > worst.Code() {
			worst = r
		}
		if pending--; pending == 0 {
			worst.Sent, worst.Unsure = sent, worst.Unsure || worst.Err != nil
			done(worst)
		}
	}
	for _, req := range reqs {
		l.redis.Send(req, collect)
	}
}

func severity(r sender.Result) int {
	switch {
	case r.Err != nil: // first, or a release that failed would not be tried again
		return 3
	case r.Refused() && !r.Unsure:
		return 2
	case r.Refused():
		return 1
	}
	return 0
}

// call sends requests that take nothing, and waits for the worst result.
func (l *Locker) call(ctx context.Context, timeout time.Duration, reqs ...sender.Request) sender.Result {
	return l.mailboxes.Await(ctx, timeout, func(done func(sender.Result)) { l.sendAll(reqs, done) })
}

// insist is call for requests that end a hold, and so go out even if ctx has ended.
func (l *Locker) insist(ctx context.Context, reqs ...sender.Request) sender.Result {
	return l.mailboxes.Insist(ctx, releaseTimeout, func(done func(sender.Result)) { l.sendAll(reqs, done) })
}

func (l *Locker) releaseOrphan(key, token string, limit int) {
	l.giveBack(makeClaim("", key, token, limit).release())
}

// giveBack undoes, in the background, what a failed call may have taken.
func (l *Locker) giveBack(undo ...sender.Request) {
	key := undo[0].Key()
	l.sendAll(undo, func(r sender.Result) {
		if r.Err != nil {
			l.warn("distlock: could not give back a lock; if it was taken, it lasts one TTL",
				"key", key, "error", r.Err)
		}
	})
}
