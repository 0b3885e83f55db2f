package distlock_test

import (
	"context"
	"flag"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/distlock/distlock"
)

func init() {
	// Seeded and quick, unless flags say otherwise.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "25", "rapid.steps": "40", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

// A party holds or waits for the lock. Its limit is 0 if it wants it alone.
type party struct {
	limit int
	*wait
}

func (p party) options() []distlock.Option {
	switch p.limit {
	case 0:
		return nil
	case math.MaxInt:
		return []distlock.Option{shared}
	}
	return []distlock.Option{distlock.WithLimit(p.limit)}
}

// A model is the rule for one name: strictly first come, first served.
type model struct {
	*env
	name           string
	lockers        []*distlock.Locker
	holders, queue []party
}

func (m *model) fits(p party) bool {
	return len(m.holders) == 0 || m.holders[0].limit > 0 && len(m.holders) < p.limit
}

func (m *model) arrive(t *rapid.T) (party, *distlock.Locker) {
	limit := rapid.SampledFrom([]int{0, 1, 2, 3, math.MaxInt, math.MaxInt}).Draw(t, "limit")
	return party{limit: limit}, m.lockers[rapid.IntRange(0, len(m.lockers)-1).Draw(t, "locker")]
}

func pick(t *rapid.T, from *[]party) party {
	if len(*from) == 0 {
		t.Skip("nobody to pick")
	}
	i := rapid.IntRange(0, len(*from)-1).Draw(t, "index")
	p := (*from)[i]
	*from = slices.Delete(*from, i, i+1)
	return p
}

func (m *model) lock(t *rapid.T) {
	p, l := m.arrive(t)
	p.wait = m.startLock(l, m.name, p.options()...)
	m.queue = append(m.queue, p)
}

func (m *model) tryLock(t *rapid.T) {
	p, l := m.arrive(t)
	lock, err := l.TryLock(bg, m.name, p.options()...)
	if len(m.queue) > 0 || !m.fits(p) {
		require.ErrorIs(t, err, distlock.ErrLocked)
		return
	}
	require.NoError(t, err)
	p.wait = &wait{lock: lock}
	m.holders = append(m.holders, p)
}

func (m *model) unlock(t *rapid.T) { require.NoError(t, pick(t, &m.holders).lock.Unlock(bg)) }

func (m *model) cancel(t *rapid.T) {
	p := pick(t, &m.queue)
	p.cancel()
	require.ErrorIs(t, p.failed(), context.Canceled)
}

func (m *model) passOn(t *rapid.T) {
	p := pick(t, &m.holders)
	token, err := p.lock.Detach(bg, patience)
	require.NoError(t, err)
	p.lock, err = m.lockers[0].Resume(bg, m.name, token)
	require.NoError(t, err)
	m.holders = append(m.holders, p)
}

// check admits whom the rule admits, and compares the outcome with Redis.
func (m *model) check(t *rapid.T) {
	for len(m.queue) > 0 && m.fits(m.queue[0]) {
		m.queue[0].granted()
		m.holders, m.queue = append(m.holders, m.queue[0]), m.queue[1:]
	}
	m.awaitQueued(m.name, len(m.queue))
	state, err := m.lockers[0].Inspect(bg, m.name)
	require.NoError(t, err)
	var want, got []string
	for _, p := range m.holders {
		want = append(want, p.lock.Token())
	}
	for _, holder := range state.Holders {
		got = append(got, holder.Token)
	}
	require.ElementsMatch(t, want, got)
}

func TestMixedHoldersFollowTheModel(t *testing.T) {
	eachServer(t, func(t *testing.T, e *env) {
		lockers := []*distlock.Locker{e.locker(), e.locker(), e.locker()}
		var runs atomic.Int64
		rapid.Check(t, func(t *rapid.T) {
			m := &model{env: e, name: fmt.Sprint("model", runs.Add(1)), lockers: lockers}
			t.Repeat(map[string]func(*rapid.T){
				"lock": m.lock, "try lock": m.tryLock, "unlock": m.unlock, "cancel": m.cancel, "pass on": m.passOn, "": m.check,
			})
			for len(m.holders) > 0 {
				m.unlock(t)
				m.check(t)
			}
		})
		e.awaitNoKeys()
	})
}
