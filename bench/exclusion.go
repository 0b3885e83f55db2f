package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"
)

const probeInterval = 50 * time.Millisecond

var errNotExclusive = errors.New("EXCLUSION VIOLATED")

// A room counts those inside a critical section.
type room struct {
	capacity int64
	inside   atomic.Int64
}

// visit stays inside for hold, and fails if the room was full.
func (r *room) visit(hold time.Duration) error {
	inside := r.inside.Add(1)
	defer r.inside.Add(-1)
	if inside > r.capacity {
		return fmt.Errorf("%w: %d holders where %d may be", errNotExclusive, inside, r.capacity)
	}
	time.Sleep(hold)
	return nil
}

// requireRefused fails if rival can take a name that is held.
func requireRefused(ctx context.Context, rival locker, name string) error {
	if unlock, err := rival(ctx, name, false); err == nil {
		_ = unlock(ctx)
		return fmt.Errorf("%w: a rival took %q", errNotExclusive, name)
	}
	return nil
}

// probed runs load while checking, a few times a second and once after it, that
// holder keeps rival out. Without this, a load on distinct names would let a
// lock that does not lock win.
func probed(ctx context.Context, holder, rival locker, load func() error) error {
	done := make(chan error, 1)
	go func() { done <- load() }()
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	for n := 0; ; n++ {
		name := "probe:" + strconv.Itoa(n)
		select {
		case err := <-done:
			return errors.Join(err, probe(ctx, holder, rival, name))
		case <-ticker.C:
			// A library may time out under load: that only costs it speed.
			if err := probe(ctx, holder, rival, name); errors.Is(err, errNotExclusive) {
				return errors.Join(err, <-done)
			}
		}
	}
}

func probe(ctx context.Context, holder, rival locker, name string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	unlock, err := holder(ctx, name, false)
	if err != nil {
		return fmt.Errorf("probe: %w", err)
	}
	return errors.Join(requireRefused(ctx, rival, name), unlock(ctx))
}
