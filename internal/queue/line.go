package queue

import (
	"container/list"
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/distlock/distlock/internal/sender"
)

const (
	// heartbeat also finds a lock that came free without a message, and so
	// leaves room for a round trip within 300 ms.
	heartbeat    = 230 * time.Millisecond
	minHeartbeat = 20 * time.Millisecond
	// Silence is how long a request may go unanswered before it counts as an outage.
	Silence = 500 * time.Millisecond
	// patience bounds a request, and the attempts to deliver a leave. By then
	// Redis has begun to take this Locker for dead.
	patience = 2 * time.Second
	// recently is how long an answer stands in for a newcomer's own try.
	recently = 5 * time.Millisecond
	// maxEntries bounds each part of a request, and so the time its script takes.
	maxEntries = 128
)

var errOvertaken = errors.New("heartbeat overtaken by a later one")

// A line is a Locker's waiters for one lock. It has one request out at a time,
// so they stand in Redis in the order in which they stand here.
type line struct {
	*Queue
	locker string // its name in the queue
	key    string
	keys   []any
	kick   chan struct{}

	// Guarded by the Queue's mutex.
	joining, queued list.List
	leaving         []any
	members         int       // waiters that have not called Leave or Accept
	checkWidely     bool      // the front was granted or missing, so others may be
	askedAt         time.Time // zero unless a request is out
	answeredAt      time.Time
	outage          error
}

// A beat is one request: the entries that it asks about, in order.
type beat struct {
	args    []any
	asked   []*Waiter
	checks  int // the rest of asked are joining
	leaving int
	sent    time.Time
	next    time.Duration
}

func (l *line) run() {
	timer := time.NewTimer(heartbeat)
	defer timer.Stop()
	for {
		b, ok := l.prepare()
		if !ok {
			return
		}
		kick := l.kick
		if b.args != nil {
			req := sender.Request{Script: l.Script, Keys: l.keys, Args: b.args, Hasty: true}
			r := l.mailboxes.Await(context.Background(), patience, func(done func(sender.Result)) { l.Sender.Send(req, done) })
			if !l.apply(b, r) {
				kick = nil // or new work would have it hammer a failing server
			}
		}
		timer.Reset(b.next - time.Since(b.sent))
		select {
		case <-kick:
		case <-timer.C:
		}
	}
}

// prepare builds the next request, if there is anything to say. It returns
// false when the line has ended.
func (l *line) prepare() (b beat, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-l.kick: // whatever it was for is seen below
	default:
	}
	if l.members == 0 && (len(l.leaving) == 0 || l.outage != nil && time.Since(l.answeredAt) > patience) {
		l.contended.Add(-1)
		delete(l.lines, l.key)
		l.lives += min(len(l.leaving), 1)
		return b, false
	}
	b.sent, b.next, b.leaving = time.Now(), heartbeat, min(len(l.leaving), maxEntries)
	checks := 1
	if l.checkWidely {
		checks = maxEntries
	}
	b.asked = front(nil, &l.queued, checks)
	b.checks = len(b.asked)
	if b.asked = front(b.asked, &l.joining, maxEntries); len(b.asked)+b.leaving == 0 {
		return b, true
	}
	b.args = append([]any{l.locker, b.sent.Sub(l.started).Milliseconds(), b.leaving, b.checks}, l.leaving[:b.leaving]...)
	for _, w := range b.asked {
		w.sent, b.args = true, append(b.args, w.entry)
	}
	if len(b.asked) > 0 {
		// A short first lease must not lapse between two heartbeats.
		b.next = max(min(b.asked[0].lease/2, heartbeat), minHeartbeat)
		l.listen(l.key)
	}
	l.askedAt = b.sent
	return b, true
}

func front(to []*Waiter, from *list.List, n int) []*Waiter {
	for e := from.Front(); e != nil && n > 0; e, n = e.Next(), n-1 {
		to = append(to, e.Value.(*Waiter))
	}
	return to
}

// apply passes the reply on to the waiters, and reports whether it was a good one.
func (l *line) apply(b beat, r sender.Result) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.askedAt = time.Time{}
	verdicts, isList := r.Reply.([]any)
	if isList && r.Code() <= 0 {
		r.Err = errOvertaken
	}
	if r.Err != nil || !isList {
		l.failed(b, r)
		return false
	}
	l.answeredAt, l.outage, l.checkWidely, l.leaving = time.Now(), nil, false, l.leaving[b.leaving:]

	var missing []*Waiter
	for i, w := range b.asked {
		w.untried = false
		switch left := verdicts[i+1].(int64); {
		case w.list == nil:
		case left > 0:
			w.settle(News{Since: r.Sent, Lease: time.Duration(left) * time.Millisecond})
			l.checkWidely = l.checkWidely || w.shared
		case left < 0:
			missing, l.checkWidely, w.early = append(missing, w), true, News{}
		case w.early.Lease > 0:
			w.settle(w.early)
		case i >= b.checks:
			w.moveTo(&l.queued)
		}
	}
	// Those whose entries were lost or passed over go ahead of newcomers.
	for i := len(missing) - 1; i >= 0; i-- {
		missing[i].moveTo(&l.joining)
		l.joining.MoveToFront(missing[i].place)
	}
	if l.joining.Len() > 0 || len(l.leaving) > 0 || l.members == 0 || l.checkWidely && l.queued.Len() > 0 {
		signal(l.kick)
	}
	return true
}

func (l *line) failed(b beat, r sender.Result) {
	if r.Err == nil || !sender.Passing(r.Err) {
		for _, w := range front(front(nil, &l.queued, l.queued.Len()), &l.joining, l.joining.Len()) {
			w.settle(News{Failure: &r})
		}
		l.leaving = l.leaving[b.leaving:]
		return
	}
	for _, w := range front(nil, &l.joining, l.joining.Len()) {
		if w.untried {
			w.settle(News{Failure: &sender.Result{Err: ErrNotJoined}})
		}
	}
	migrating := redis.IsTryAgainError(r.Err)
	if migrating && len(b.asked) > 0 {
		signal(b.asked[0].Wake)
	}
	if l.outage == nil && !migrating {
		l.Sender.Warn("distlock: cannot reach a lock's queue; waiters keep trying", "key", l.key, "error", r.Err)
	}
	l.outage = r.Err
}
