package main

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/distlock/distlock"
)

// In a rolling deploy, some replicas still use the old library.
func TestRollingDeploy(t *testing.T) {
	l := newTestLab(t)
	for _, deploy := range []struct {
		name     string
		old      contender
		topology topology
	}{
		{"from redsync", redsyncEager, topology{}},
		{"from redislock", redislockEager, topology{}},
		{"from redsync on three servers", redsyncEager, topology{quorum: 3}},
	} {
		t.Run(deploy.name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			s, err := l.open(ctx, deploy.topology)
			require.NoError(t, err)
			defer s.close()
			older, err := deploy.old.connect(s, 4)
			require.NoError(t, err)
			newer := adaptDistlock(newLocker(s))

			t.Run("old excludes new", func(t *testing.T) {
				require.ErrorIs(t, refusalUntilReleased(ctx, t, "first", older, newer), distlock.ErrLocked)
			})
			t.Run("new excludes old", func(t *testing.T) {
				require.Regexp(t, "already taken|not obtained", refusalUntilReleased(ctx, t, "second", newer, older))
			})
			t.Run("no increment is lost", func(t *testing.T) {
				requireExactCount(ctx, t, s.servers[0].Client(), older, newer, older, newer)
			})
		})
	}
}

// refusalUntilReleased returns the error of rival's try while holder has the
// name, and checks that rival gets it afterwards.
func refusalUntilReleased(ctx context.Context, t *testing.T, name string, holder, rival locker) error {
	unlock, err := holder(ctx, name, false)
	require.NoError(t, err)
	_, refusal := rival(ctx, name, false)
	require.Error(t, refusal)

	entered := make(chan error, 1)
	go func() { entered <- cycle(ctx, rival, name) }()
	require.NoError(t, unlock(ctx), "the rival must leave the holder's key alone")
	require.NoError(t, <-entered)
	return refusal
}

func requireExactCount(ctx context.Context, t *testing.T, store *redis.Client, replicas ...locker) {
	const turns = 25
	increment := func(lock locker) error {
		unlock, err := lock(ctx, "counter-lock", true)
		if err != nil {
			return err
		}
		n, err := store.Get(ctx, "counter").Int()
		return errors.Join(err, store.Set(ctx, "counter", n+1, 0).Err(), unlock(ctx))
	}
	require.NoError(t, store.Set(ctx, "counter", 0, 0).Err())

	var running sync.WaitGroup
	for _, lock := range replicas {
		running.Go(func() {
			for range turns {
				if !assert.NoError(t, increment(lock)) {
					return
				}
				// Time outside the lock, or one library would finish before the other starts.
				pause(ctx, time.Millisecond)
			}
		})
	}
	running.Wait()

	total, err := store.Get(ctx, "counter").Int()
	require.NoError(t, err)
	require.Equal(t, turns*len(replicas), total)
}
