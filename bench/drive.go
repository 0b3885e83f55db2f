package main

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// callTimeout is the deadline of every call and so of every wait.
	callTimeout = 5 * time.Second
	// maxWarmUp is enough to fill a large pool over a slow link.
	maxWarmUp = 250 * time.Millisecond
)

// The phases of a drive.
const (
	warmingUp int32 = iota
	measuring
	over
)

// errGaveUp is how a step says that it achieved nothing, though nothing broke.
var errGaveUp = errors.New("gave up waiting")

// A step is one turn of a worker's loop.
type step func(ctx context.Context, w *worker) error

// A worker is one goroutine of a drive.
type worker struct {
	id    int
	phase *atomic.Int32
	names int

	// What follows covers the measuring phase only.
	steps, handOvers int
	waits            []time.Duration
}

// freshName returns a name that no worker has used.
func (w *worker) freshName() string {
	w.names++
	return "lock:" + strconv.Itoa(w.id) + ":" + strconv.Itoa(w.names)
}

// A tally is what a drive measured.
type tally struct {
	workers            []*worker
	steps              int
	elapsed, serverCPU time.Duration
}

func (t tally) perSecond(n int) float64 { return float64(n) / t.elapsed.Seconds() }

func (t tally) serverMicrosPerStep() float64 { return micros(t.serverCPU) / float64(t.steps) }

// drive has that many goroutines repeat do, through a warm-up and then for d.
// It ends the steps that are still under way by cancelling them.
func drive(ctx context.Context, s *site, goroutines int, d time.Duration, do step) (tally, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var (
		t       tally
		phase   atomic.Int32
		running sync.WaitGroup
		stops   []context.CancelFunc
	)
	for id := range goroutines {
		w := &worker{id: id, phase: &phase}
		// One parent each, or all steps would contend for the mutex of one context.
		// Only the end cancels it: some locks are released with their context.
		own, stop := context.WithCancel(context.WithoutCancel(ctx))
		t.workers, stops = append(t.workers, w), append(stops, stop)
		running.Go(func() {
			if err := w.repeat(own, do); err != nil {
				fail(err)
			}
		})
	}

	pause(ctx, min(d/2, maxWarmUp))
	cpuBefore, errBefore := s.serverCPU(ctx)
	start := time.Now()
	phase.Store(measuring)
	pause(ctx, d)
	phase.Store(over)
	t.elapsed = time.Since(start)
	for _, stop := range stops {
		stop()
	}
	cpuAfter, errAfter := s.serverCPU(ctx)
	running.Wait()

	if err := context.Cause(ctx); err != nil {
		return tally{}, err
	}
	t.serverCPU = cpuAfter - cpuBefore
	for _, w := range t.workers {
		t.steps += w.steps
	}
	return t, errors.Join(errBefore, errAfter)
}

func (w *worker) repeat(parent context.Context, do step) error {
	for w.phase.Load() != over {
		ctx, cancel := context.WithTimeout(parent, callTimeout)
		err := do(ctx, w)
		cancel()
		switch phase := w.phase.Load(); {
		case errors.Is(err, errNotExclusive):
			return err
		case phase == over, errors.Is(err, errGaveUp):
		case err != nil:
			return err
		case phase == measuring:
			w.steps++
		}
	}
	return nil
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
