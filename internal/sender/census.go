package sender

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/distlock/distlock/internal/slot"
)

const (
	probeTimeout = 100 * time.Millisecond
	noteLife     = 30 * 24 * time.Hour
)

// census brings the demand up to date.
func (r *replicas) census(ctx context.Context, client redis.UniversalClient, check ackCheck, acks int) error {
	started, info := time.Now(), check.info
	if info == nil && !r.infoRefused.Load() {
		info = client.InfoMap(ctx)
	}
	if info != nil && !rejected(info.Err()) {
		if info.Err() != nil {
			return info.Err()
		}
		return r.review(ctx, client, readRoster(info), acks, started)
	}
	r.infoRefused.Store(true)
	unseen := roster{epoch: unknownEpoch}
	last := r.countedAt.Load()
	if last == nil || acks != noWait && acks < check.waitedFor || r.node.client == nil {
		return r.review(ctx, client, unseen, acks, started)
	}
	// Without INFO each census waits out a probe, which calls must not pay for.
	if check.census && r.countedAt.CompareAndSwap(last, &started) {
		r.node.Tasks.Go(func() { _ = r.review(ctx, client, unseen, acks, started) }) // the next one makes up for a failure
	}
	return nil
}

func (r *replicas) review(ctx context.Context, client redis.UniversalClient, seen roster, acks int, started time.Time) error {
	if !seen.served && seen.epoch != unknownEpoch {
		r.remember(note{demand: seen.presumed()}, started)
		return nil
	}
	key := r.noteKey()
	pipe := client.Pipeline()
	text, clock := pipe.GetEx(ctx, key, noteLife), pipe.Time(ctx)
	_, _ = pipe.Exec(ctx) // without the note, memory serves
	now := time.Now()
	if clock.Err() == nil {
		now = clock.Val()
	}

	noted := parseNote(text.Val())
	before := r.recall(seen, noted).facing(seen, now.UnixMilli())
	d := before.after(acks, now.UnixMilli())
	if seen.live < d.need && seen.live+seen.silent >= d.need {
		d.need, d.shortSince = seen.live, 0 // INFO shows that the hold has passed
	}
	// A replica that is loading its snapshot looks live, so a newcomer must prove itself.
	if seen.live > d.need || seen.epoch == unknownEpoch && d.shortSince == 0 {
		proven, err := r.probe(ctx, client, key, max(seen.live, d.need+1))
		if err != nil {
			return err
		}
		d.need = max(d.need, proven)
	}
	latest := note{d, now.UnixMilli()}
	r.remember(latest, started)
	if d.need < before.need {
		r.node.Warn("distlock: a replica has stopped acknowledging; going on without it", "replicas", d.need)
	}
	// Doubts are noted each time, to show that they are being watched. A server
	// that has never been seen with a replica gets no note.
	if (d != noted.demand || d.doubtful()) && (seen.served || d.need > 0 || noted.epoch == seen.epoch) {
		client.Set(ctx, key, latest.String(), noteLife)
	}
	return nil
}

// probe counts the replicas that acknowledge a write, since WAIT without one proves nothing.
func (r *replicas) probe(ctx context.Context, client redis.UniversalClient, noteKey string, count int) (int, error) {
	key := slot.Sibling(noteKey, ":probe:")
	pipe := client.Pipeline()
	pipe.Set(ctx, key, "", time.Second)
	pipe.Del(ctx, key)
	wait := r.wait(ctx, pipe, count, probeTimeout)
	_, _ = pipe.Exec(ctx) // wait carries the error that matters
	return r.acks(wait)
}

// recall returns the freshest record for this primary: the note if another
// Locker has changed it, and otherwise memory.
func (r *replicas) recall(seen roster, noted note) note {
	r.mu.Lock()
	defer r.mu.Unlock()
	if noted.primary == seen.primary && (noted != r.lastRead || r.memory.primary != seen.primary) {
		r.memory = note{noted.demand, max(noted.seenAt, r.memory.seenAt)}
	}
	r.lastRead = noted
	return r.memory
}

func (r *replicas) remember(n note, at time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.memory = n
	r.need.Store(int64(n.need))
	r.countedAt.Store(&at)
}

func (r *replicas) remembered() demand {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.memory.demand
}

// noteKey returns the note's key; on a cluster, one in a slot of the node. All
// Lockers try the slots in the same order, and so find the same key.
func (r *replicas) noteKey() string {
	const (
		label = "distlock:replicas"
		// stride is odd, so it reaches every slot, and near the golden section,
		// so it reaches any range of slots within a few steps.
		stride = 10125
	)
	n := r.node
	for i := 0; n.cluster != nil && n.client != nil && i < slot.Count; i++ {
		s := i * stride % slot.Count
		key := slot.Place(n.Prefix, label+":", s)
		if slot.Of(key) != s {
			break // a hash tag in the prefix decides the slot
		}
		if owner := n.knownNode(key); owner != nil && owner.options.Addr == n.options.Addr {
			return key
		}
	}
	return n.Prefix + label
}
