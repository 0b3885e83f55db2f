package distlock

import (
	"context"
	"sync"
	"time"

	"github.com/distlock/distlock/internal/sender"
)

// releaseTimeout bounds the calls that go on after their context has ended.
const releaseTimeout = 3 * time.Second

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
