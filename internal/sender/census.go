package sender

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/distlock/distlock/internal/slot"
)

const (
	// silentAfter is the lag, in seconds, at which a connected replica stops counting.
	silentAfter = 5
	// shortfallHold is how long a demand stands that WAIT cannot meet. With the
	// time taken to notice, it makes five seconds.
	shortfallHold = 4500 * time.Millisecond
	probeTimeout  = 100 * time.Millisecond
	noteLife      = 30 * 24 * time.Hour
)

// A demand is the number of replicas that must acknowledge a write: all that
// did so lately, since any of them may be the one promoted. It rises at once
// and falls only after a hold, because promotion closes the replication link,
// so a primary looks alone just when it is being replaced.
//
// Lockers share it through a note in Redis. Otherwise a new process would
// either miss a replica that has just gone or sit out a hold of its own.
type demand struct {
	epoch      string // changes when the primary does, or a replica connects
	need       int
	shortSince int64 // server time in ms at which WAIT began to fall short, or 0
}

func (d demand) String() string { return fmt.Sprint(d.epoch, " ", d.need, " ", d.shortSince) }

// A roster is what INFO says about a primary's replicas.
type roster struct {
	epoch        string
	served       bool // it has had a replica
	listed       int  // in any state
	live, silent int  // of those online
}

var replicaLine = regexp.MustCompile(`state=online,.*lag=(\d+)`)

func readRoster(info *redis.InfoCmd) roster {
	number := func(section, item string) int {
		n, _ := strconv.Atoi(info.Item(section, item))
		return n
	}
	syncs := number("Stats", "sync_full") + number("Stats", "sync_partial_ok")
	r := roster{
		epoch:  fmt.Sprint(info.Item("Replication", "master_replid"), "/", syncs),
		listed: number("Replication", "connected_slaves"),
	}
	r.served = r.listed > 0 || syncs > 0 && number("Replication", "repl_backlog_active") == 1
	for i := range r.listed {
		if match := replicaLine.FindStringSubmatch(info.Item("Replication", fmt.Sprint("slave", i))); match == nil {
			continue
		} else if lag, _ := strconv.Atoi(match[1]); lag < silentAfter {
			r.live++
		} else {
			r.silent++
		}
	}
	return r
}

// presumed is the demand to start from when nothing is on record.
func (r roster) presumed() demand {
	if r.served && r.listed == 0 {
		return demand{epoch: r.epoch, need: 1} // it may have gone a moment ago
	}
	return demand{epoch: r.epoch, need: r.live}
}

// after returns the demand that follows from a WAIT's count.
func (d demand) after(acks int, now int64) demand {
	switch {
	case acks == noWait:
	case acks >= d.need, d.shortSince != 0 && now-d.shortSince >= shortfallHold.Milliseconds():
		d.need, d.shortSince = acks, 0
	case d.shortSince == 0:
		d.shortSince = now
	}
	return d
}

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

const unknownEpoch = "unknown"

func (r *replicas) review(ctx context.Context, client redis.UniversalClient, seen roster, acks int, started time.Time) error {
	if !seen.served && seen.epoch != unknownEpoch {
		r.remember(seen.presumed(), started)
		return nil
	}
	key := r.noteKey()
	pipe := client.Pipeline()
	note, clock := pipe.GetEx(ctx, key, noteLife), pipe.Time(ctx)
	_, _ = pipe.Exec(ctx) // without the note, memory serves
	now := time.Now()
	if clock.Err() == nil {
		now = clock.Val()
	}

	before := r.recall(seen, note.Val())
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
	r.remember(d, started)
	if d != before {
		client.Set(ctx, key, d.String(), noteLife)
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

// recall returns the freshest demand on record for this primary.
func (r *replicas) recall(seen roster, note string) demand {
	r.mu.Lock()
	defer r.mu.Unlock()
	var noted demand
	_, err := fmt.Sscan(note, &noted.epoch, &noted.need, &noted.shortSince)
	if err == nil && noted.epoch == seen.epoch && (note != r.lastNote || r.demand.epoch != seen.epoch) {
		r.demand = noted
	} else if r.demand.epoch != seen.epoch {
		r.demand = seen.presumed()
	}
	r.lastNote = note
	return r.demand
}

func (r *replicas) remember(d demand, at time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.demand = d
	r.need.Store(int64(d.need))
	r.countedAt.Store(&at)
}

func (r *replicas) remembered() demand {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.demand
}

// noteKey returns the note's key; on a cluster, the one in the node's first slot.
func (r *replicas) noteKey() string {
	const label = "distlock:replicas"
	n := r.node
	if n.cluster != nil {
		for s := range slot.Count {
			key := slot.Place(n.Prefix, label+":", s)
			if owner := n.knownNode(key); owner != nil && owner.options.Addr == n.options.Addr {
				return key
			}
		}
	}
	return n.Prefix + label
}
