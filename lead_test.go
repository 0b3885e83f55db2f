package distlock_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/distlock/distlock"
)

// A candidate leads until its term's context ends, and then returns nil.
type candidate struct {
	terms  chan context.Context
	resign context.CancelFunc
	result <-chan error
}

func (e *env) campaign(l *distlock.Locker) candidate {
	ctx, cancel := context.WithCancel(e.t.Context())
	c := candidate{terms: make(chan context.Context, 10), resign: cancel}
	c.result = async(func() error {
		return l.Lead(ctx, name, func(term context.Context) error {
			c.terms <- term
			<-term.Done()
			return nil
		})
	})
	return c
}

func TestLeaderHandsOverWhenItsContextEnds(t *testing.T) {
	eachServer(t, func(t *testing.T, e *env) {
		leader := e.campaign(e.locker())
		receive(t, leader.terms)
		follower := e.campaign(e.locker())
		e.awaitQueued(name, 1)
		assert.Empty(t, follower.terms)
		leader.resign()
		assert.Equal(t, context.Canceled, receive(t, leader.result))
		require.NoError(t, receive(t, follower.terms).Err())
	})
}

func TestLeaderCampaignsAgainAfterALossAndThroughAnOutage(t *testing.T) {
	inBubble(t, func(t *testing.T, e *env) {
		e.memory.SetDown(true)
		l := e.locker()
		c := e.campaign(l)
		for range 3 {
			time.Sleep(time.Minute)
			assert.Empty(t, c.terms)
			e.memory.SetDown(false)
			term := receive(t, c.terms)
			e.memory.SetDown(true)
			<-term.Done()
			require.ErrorIs(t, context.Cause(term), distlock.ErrLost)
		}
		require.NoError(t, l.Close())
		require.ErrorIs(t, receive(t, c.result), distlock.ErrClosed)
	})
}

func TestFollowerRidesOutARefusalOnceRedisHasAnswered(t *testing.T) {
	inBubble(t, func(t *testing.T, e *env) {
		leader := e.take(e.locker(), name)
		follower := e.campaign(e.locker())
		time.Sleep(time.Second)
		e.memory.SetError("NOPERM not for now")
		time.Sleep(time.Second)
		e.memory.SetError("")
		require.NoError(t, leader.Unlock(bg))
		require.NoError(t, receive(t, follower.terms).Err())
	})
}

func TestFailingLeaderBacksOffAndFinishedOneReturns(t *testing.T) {
	inBubble(t, func(t *testing.T, e *env) {
		var starts []time.Time
		require.NoError(t, e.locker().Lead(bg, name, func(context.Context) error {
			if starts = append(starts, time.Now()); len(starts) < 6 {
				return errJob
			}
			return nil
		}))
		assert.GreaterOrEqual(t, starts[1].Sub(starts[0]), 250*time.Millisecond)
		assert.GreaterOrEqual(t, starts[5].Sub(starts[4]), 4*time.Second)
		assert.Equal(t, 5, e.logs.count(errJob.Error()))
		assert.Empty(t, e.keys())
	})
}
