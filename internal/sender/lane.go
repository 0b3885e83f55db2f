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
	// needs. With a distant one, waiting for a batch to return costs more.
	nearWidth, farWidth = 2, 8
	farRoundTrip        = time.Millisecond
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
}

type worker struct {
	wake  chan bool // false dismisses it
	idle  bool
	ticks int // since it last became busy or idle
}

func (l *lane) push(c *call) {
	l.mu.Lock()
	l.queue = append(l.queue, c)
	l.summon()
	l.mu.Unlock()
}

// summon sends a worker to the queue, if one is needed and allowed.
func (l *lane) summon() {
	if l.summoned || len(l.queue) == 0 {
		return
	}
	width := nearWidth
	if l.far {
		width = farWidth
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
		l.summoned, spare.idle, spare.ticks = true, false, 0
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
		if crowded {
			// Callers woken by the last batch are about to queue again.
			runtime.Gosched()
		}
		l.take(b)
		crowded = len(b.calls) > 1
		l.rest(w, l.node.flush(b, l == &l.node.acked))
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
	l.summon()
}

func (l *lane) rest(w *worker, roundTrip time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if roundTrip > 0 && (l.fastest == 0 || roundTrip < l.fastest) {
		l.fastest = roundTrip
	}
	w.idle, w.ticks = true, 0
	l.summon()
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
		stranded, l.queue = l.queue, nil
	}
	l.summon()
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
