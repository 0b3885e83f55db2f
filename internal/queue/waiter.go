package queue

import (
	"container/list"
	"time"

	"github.com/distlock/distlock/internal/sender"
)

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
	list    *list.List // one of the line's, or nil once it waits no more
	place   *list.Element
	sent    bool // Redis may know of it
	untried bool // Redis has not answered for it
	news    News
	// early is a grant that came before the reply to the join. It waits for that:
	// a repeat of the join, after a release, would take the lock again.
	early News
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
