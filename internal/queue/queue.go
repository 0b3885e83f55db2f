// Package queue keeps one Locker's waiters in the queues that Redis holds beside
// each lock, and tells them when a release has handed the lock over.
//
// A goroutine for each contended lock sends its waiters' joins and leaves and
// one heartbeat for them all. A subscriber for each node hears of grants at
// once; without it, the heartbeat finds them.
package queue

import (
	"context"
	"crypto/rand"
	"errors"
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

// ErrNotJoined ends the wait of an untried waiter whose join met an outage.
var ErrNotJoined = errors.New("could not join the queue")

// Join queues the token. A limit of 0 asks for an exclusive lock. An untried
// waiter has not reached Redis itself, and so does not ride out an outage.
func (q *Queue) Join(key, queueKey, token string, ttl time.Duration, limit int, untried bool) *Waiter {
	w := &Waiter{Wake: make(chan struct{}, 1), token: token, lease: min(ttl, FirstLease), shared: limit > 0, untried: untried}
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
