package sender

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxBatch = 256
	// Few batches in flight keep them large, which is what a nearby server
	// needs. More may go if the server is distant, or if they are large anyway.
	narrow, wide = 2, 8
	// minShare is the least that counts as large.
	minShare     = 16
	farRoundTrip = time.Millisecond
	// maxWorkers bounds the connections taken from the client's pool while Redis hangs.
	maxWorkers = 16

	tick       = 50 * time.Millisecond
	stallTicks = 2  // a batch this old stops holding up later ones
	hungTicks  = 20 // a batch this old may be at a primary that has been replaced
	idleTicks  = 2  // a worker this idle leaves
)

// A lane is a queue of calls and the workers that send them in batches.
type lane struct {
	node  *node
	stuck atomic.Bool

	mu       sync.Mutex
	queue    []*call
	workers  []*worker
	summoned bool // a worker is on its way to the queue
	watching bool // the watchdog's timer is set
	// fastest is the shortest round trip since the last tick, which is the
	// link's share of it; the rest grows with load.
	fastest time.Duration
	far     bool
	// A quarter of the most calls that were under way at once is a share. Sending
	// each share as it fills keeps Redis busy while the callers make the next.
	load, peak, share int
}

type worker struct {
	wake  chan bool // false dismisses it
	idle  bool
	eager bool // summoned for a full share
	ticks int  // since it last became busy or idle
}

func (l *lane) push(c *call) {
	l.mu.Lock()
	l.queue = append(l.queue, c)
	l.load++
	l.peak = max(l.peak, l.load)
	l.summon(len(l.queue) == max(l.share, minShare))
	l.mu.Unlock()
}

// summon sends a worker to the queue, if one is needed and allowed.
func (l *lane) summon(eager bool) {
	if l.summoned && !eager || len(l.queue) == 0 {
		return
	}
	width := narrow
	if l.far || eager {
		width = wide
	}
	var spare *worker
	for _, w := range l.workers {
		if w.idle && spare == nil {
			spare = w
		} else if !w.idle && w.ticks < stallTicks {
			width--
		}
	}
	switch {
	case width <= 0:
	case spare != nil:
		l.summoned, spare.idle, spare.eager, spare.ticks = true, false, eager, 0
		spare.wake <- true
	case len(l.workers) < maxWorkers:
		w := &worker{wake: make(chan bool, 1)}
		l.summoned, l.workers = true, append(l.workers, w)
		l.node.Tasks.Go(func() { l.work(w) })
		if !l.watching {
			l.watching = true
			time.AfterFunc(tick, l.watch)
		}
	}
}

func (l *lane) work(w *worker) {
	b := &batch{merged: map[mergeKey]int{}}
	for crowded := false; ; {
		if crowded && !w.eager {
			// Callers woken by the last batch are about to queue again.
			runtime.Gosched()
		}
		l.take(b)
		size := len(b.calls)
		crowded = size != 1
		l.rest(w, size, l.node.flush(b, l == &l.node.acked))
		if !<-w.wake {
			return
		}
	}
}

func (l *lane) take(b *batch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) > maxBatch {
		b.calls, l.queue = append(b.calls, l.queue[:maxBatch]...), l.queue[maxBatch:]
	} else {
		b.calls, l.queue = l.queue, b.calls
	}
	l.summoned = false
	l.summon(false)
}

func (l *lane) rest(w *worker, sent int, roundTrip time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.load -= sent
	if roundTrip > 0 && (l.fastest == 0 || roundTrip < l.fastest) {
		l.fastest = roundTrip
	}
	w.idle, w.ticks = true, 0
	l.summon(false)
	if l.node.closed.Load() {
		l.dismiss(0)
	}
}

// watch ages the workers, so that batches need no timers of their own.
func (l *lane) watch() {
	l.mu.Lock()
	var stalled, hung bool
	for _, w := range l.workers {
		if w.ticks++; !w.idle {
			stalled = stalled || w.ticks >= stallTicks
			hung = hung || w.ticks%hungTicks == 0
		}
	}
	if l.fastest > 0 {
		l.far, l.fastest = l.fastest > farRoundTrip, 0
	}
	l.stuck.Store(stalled && len(l.queue) > maxBatch)
	var stranded []*call
	if hung && l.node.cluster != nil {
		stranded, l.queue, l.load = l.queue, nil, l.load-len(l.queue)
	}
	l.share, l.peak = min(l.peak/4, maxBatch), l.load
	l.summon(false)
	l.dismiss(idleTicks)
	if l.watching = len(l.workers) > 0; l.watching {
		time.AfterFunc(tick, l.watch)
	}
	l.mu.Unlock()

	if hung {
		l.node.reloadSlots()
	}
	for _, c := range stranded {
		l.node.route(c)
	}
}

func (l *lane) dismissIdle() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dismiss(0)
}

func (l *lane) dismiss(afterTicks int) {
	l.workers = slices.DeleteFunc(l.workers, func(w *worker) bool {
		leaves := w.idle && w.ticks >= afterTicks
		if leaves {
			w.wake <- false
		}
		return leaves
	})
}
