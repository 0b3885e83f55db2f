package distlockgocron

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/distlock/distlock"
)

// ErrNotLeader is what [Elector.IsLeader] returns on all but the leader.
var ErrNotLeader = errors.New("distlockgocron: not the leader")

// An Elector is for [gocron.WithDistributedElector]. It leads only while
// [Elector.Run] is running.
type Elector struct {
	locker *distlock.Locker
	name   string
	opts   []distlock.Option
	term   atomic.Pointer[distlock.Lock]
}

var _ gocron.Elector = (*Elector)(nil)

// NewElector returns an Elector among those of the same name. The options are
// those of [distlock.Locker.Lead]. It does no I/O.
func NewElector(locker *distlock.Locker, name string, opts ...distlock.Option) *Elector {
	return &Elector{locker: locker, name: name, opts: opts}
}

// Run campaigns until ctx ends, and returns as [distlock.Locker.Lead] does.
// The next leader takes over at once, so shut the scheduler down first: its
// running jobs then finish under this leadership.
func (e *Elector) Run(ctx context.Context) error {
	return e.locker.Lead(ctx, e.name, func(ctx context.Context) error {
		lock, _ := distlock.FromContext(ctx, e.name)
		e.term.Store(lock)
		defer e.term.Store(nil)
		<-ctx.Done()
		return context.Cause(ctx)
	}, e.opts...)
}

// IsLeader returns nil if this process leads. It does no I/O.
func (e *Elector) IsLeader(context.Context) error {
	// After a pause, a job's timer can fire before the one that ends the term.
	if lock := e.term.Load(); lock != nil && time.Now().Before(lock.Until()) {
		return nil
	}
	return ErrNotLeader
}
