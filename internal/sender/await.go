package sender

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// NoTimeout leaves it to the client's own timeouts to end an Await.
	NoTimeout = time.Duration(math.MaxInt64)
	// firstHedge is how long Await trusts one connection.
	firstHedge = 500 * time.Millisecond
	// bellEvery is how often waits that have no timer yet are woken to set one.
	bellEvery = 50 * time.Millisecond
	// grace is how long Insist waits once its context has ended.
	grace = 400 * time.Millisecond
)

// A Mailbox receives a request's Result.
type Mailbox struct {
	Result chan Result
	// Deliver is the function to give to Send. It drops a second result.
	Deliver func(Result)
}

// Mailboxes recycles them, since they would be a third of what a lock allocates.
// There is no global one, because channels cannot leave a synctest bubble.
type Mailboxes struct {
	pool sync.Pool
	bell atomic.Pointer[chan struct{}]
}

// Get returns an empty Mailbox.
func (m *Mailboxes) Get() *Mailbox {
	if box, ok := m.pool.Get().(*Mailbox); ok {
		return box
	}
	results := make(chan Result, 1)
	return &Mailbox{Result: results, Deliver: func(r Result) {
		select {
		case results <- r:
		default:
		}
	}}
}

// Put recycles a Mailbox to which nothing more can be delivered.
func (m *Mailboxes) Put(box *Mailbox) { m.pool.Put(box) }

// Await calls send and returns its result, or an error when ctx ends or the
// timeout passes. While no answer comes it calls send again, at doubling
// intervals, because the connection that took the request may be hung.
func (m *Mailboxes) Await(ctx context.Context, timeout time.Duration, send func(done func(Result))) Result {
	if ctx.Err() != nil {
		return Result{Err: ctx.Err()}
	}
	return m.await(ctx, timeout, false, send)
}

// Insist is Await for a request that must go out even if ctx has ended. It then
// waits only briefly, and leaves the rest to the sender.
func (m *Mailboxes) Insist(ctx context.Context, timeout time.Duration, send func(done func(Result))) Result {
	return m.await(ctx, timeout, true, send)
}

func (m *Mailboxes) await(ctx context.Context, timeout time.Duration, insist bool, send func(done func(Result))) Result {
	box, ended := m.Get(), ctx.Done()
	send(box.Deliver)
	select { // most answers come too soon to be worth a timer
	case r := <-box.Result:
		m.Put(box)
		return r
	case <-ended:
	case <-m.nextBell():
	}
	timer := time.NewTimer(firstHedge)
	defer timer.Stop()
	for waited, pause := time.Duration(0), firstHedge; waited < timeout; {
		select {
		case r := <-box.Result:
			r.Unsure = r.Unsure || waited > 0
			return r
		case <-ended:
			if !insist {
				return Result{Err: ctx.Err(), Unsure: true}
			}
			ended, timeout = nil, waited+pause
			timer.Reset(grace)
		case <-timer.C:
			waited += pause
			pause = min(waited, timeout-waited)
			timer.Reset(pause)
			send(box.Deliver)
		}
	}
	return Result{Err: ErrNoAnswer, Unsure: true}
}

// nextBell returns a channel, shared by all waits, that closes within bellEvery.
func (m *Mailboxes) nextBell() <-chan struct{} {
	if bell := m.bell.Load(); bell != nil {
		return *bell
	}
	bell := make(chan struct{})
	m.bell.Store(&bell)
	time.AfterFunc(bellEvery, func() {
		m.bell.CompareAndSwap(&bell, nil)
		close(bell)
	})
	return bell
}
