// Package queue keeps one Locker's waiters in the queues that Redis holds beside
// each lock, and tells them when a release has handed the lock over.
//
// A goroutine for each contended lock sends its waiters' joins and leaves and
// one heartbeat for them all. A subscriber for each node hears of grants at
// once; without it, the heartbeat finds them.
package queue

import (
	"container/list"
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/distlock/distlock/internal/sender"
)

// FirstLease is the longest lease of a hand-over, and so the most that one dead
// waiter delays the next.
const FirstLease = time.Second

// Config is what a Queue needs from its Locker.
type Config struct {
	// Closed ends when the Locker is closed.
	Closed context.Context
	Sender *sender.Sender
	Script *sender.Script
	// Release frees a lock that was granted to a token that nobody waits on.
	Release func(key, token string, limit int)
}

// A Queue serves one Locker.
type Queue struct {
	Config
	id        string
	started   time.Time // stamps count from here
	mailboxes sender.Mailboxes
	contended atomic.Int32 // len(lines), for callers that would rather not lock

	mu sync.Mutex
	// lives counts the times that entries were left behind in Redis. Later lines
	// go by another name, or their heartbeats would bring those back to life.
	lives       int
	lines       map[string]*line
	waiters     map[string]*Waiter     // by token
	subscribers map[string]*subscriber // by address
	warnOnce    sync.Once
}

// New returns an empty Queue.
func New(config Config) *Queue {
	return &Queue{
		Config:      config,
		id:          rand.Text()[:16],
		started:     time.Now(),
		lines:       map[string]*line{},
		waiters:     map[string]*Waiter{},
		subscribers: map[string]*subscriber{},
	}
}

// News is what a waiter is woken for. With no field set, the slot is migrating:
// the queue cannot be reached, but a plain try may work.
type News struct {
	// A grant lasts for Lease, counted from Since.
	Since time.Time
	Lease time.Duration
	// Failure is set if the wait cannot go on: a reply that is no list, or an error.
	Failure *sender.Result
}

// A Waiter is one place in a queue. Its user must call Leave or Accept.
type Waiter struct {
	// Wake signals that there is News.
	Wake chan struct{}

	line   *line
	token  string
	entry  any
	lease  time.Duration
	shared bool

	// Guarded by the Queue's mutex.
	list  *list.List // one of the line's, or nil once it waits no more
	place *list.Element
	sent  bool // Redis may know of it
	news  News
	// early is a grant that came before the reply to the join. It waits for that:
	// a repeat of the join, after a release, would take the lock again.
	early News
}

// Crowded reports whether Redis has only just shown waiters queued for the name,
// so that a newcomer need not try the lock before it joins them.
func (q *Queue) Crowded(name string) bool {
	if q.contended.Load() == 0 {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lines[q.Sender.Prefix+name]
	return l != nil && l.queued.Len() > 0 && l.outage == nil && time.Since(l.answeredAt) < recently
}

// Join queues the token. A limit of 0 asks for an exclusive lock.
func (q *Queue) Join(key, queueKey, token string, ttl time.Duration, limit int) *Waiter {
	w := &Waiter{Wake: make(chan struct{}, 1), token: token, lease: min(ttl, FirstLease), shared: limit > 0}
	q.mu.Lock()
	defer q.mu.Unlock()
	if w.line = q.lines[key]; w.line == nil {
		w.line = &line{
			Queue: q, locker: fmt.Sprint(q.id, ".", q.lives), key: key, keys: []any{key, queueKey},
			kick: make(chan struct{}, 1), answeredAt: time.Now(),
		}
		q.lines[key] = w.line
		q.contended.Add(1)
		q.Sender.Tasks.Go(w.line.run)
	}
	w.entry = fmt.Sprintf("%s %d %d %d %s", w.line.locker, len(q.Sender.Prefix), w.lease.Milliseconds(), limit, token)
	q.waiters[token] = w
	w.line.members++
	w.moveTo(&w.line.joining)
	signal(w.line.kick)
	return w
}

// News returns the latest news.
func (w *Waiter) News() News {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	return w.news
}

// Outage returns the reason why the lock's state is unknown, or nil if the
// latest check found it busy.
func (w *Waiter) Outage() error {
	l := w.line
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.outage == nil && !l.askedAt.IsZero() && time.Since(l.askedAt) > Silence {
		return sender.ErrNoAnswer
	}
	return l.outage
}

// Leave gives up the place, and the lock if it has been granted meanwhile.
func (w *Waiter) Leave() {
	l := w.line
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.waiters, w.token)
	w.moveTo(nil)
	if w.sent {
		l.leaving = append(l.leaving, w.entry)
	}
	w.acknowledge()
}

// Accept says that the waiter now holds the lock that it was granted.
func (w *Waiter) Accept() {
	l := w.line
	l.mu.Lock()
	defer l.mu.Unlock()
	// A message about this grant may still come, and would pass for one that
	// nobody waits on. After a first lease, it is too old to be acted upon.
	time.AfterFunc(FirstLease, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.waiters, w.token)
	})
	w.acknowledge()
}

// acknowledge ends the line's debt to the waiter; until then the line stays, to
// send a leave.
func (w *Waiter) acknowledge() {
	l := w.line
	if l.members--; l.members == 0 || len(l.leaving) > 0 {
		signal(l.kick)
	}
}

func (w *Waiter) moveTo(to *list.List) {
	if w.list != nil {
		w.list.Remove(w.place)
	}
	if w.list = to; to != nil {
		w.place = to.PushBack(w)
	}
}

// settle ends the wait with a grant or a failure, unless it has ended.
func (w *Waiter) settle(news News) {
	if w.list != nil {
		w.moveTo(nil)
		w.news = news
		signal(w.Wake)
	}
}

// granted handles a message that a hand-over published. The stamp is that of
// the last request that Redis had from us, so the lease began after it.
func (q *Queue) granted(stamp time.Duration, limit int, token, key string) {
	since := q.started.Add(stamp)
	q.mu.Lock()
	w := q.waiters[token]
	if w != nil {
		if w.early = (News{Since: since, Lease: w.lease}); w.list == &w.line.queued {
			w.settle(w.early)
		}
	}
	q.mu.Unlock()
	if w == nil && time.Since(since) < FirstLease {
		q.Release(key, token, limit)
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Len counts the lines and tokens that the Queue remembers.
func (q *Queue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.lines) + len(q.waiters)
}
