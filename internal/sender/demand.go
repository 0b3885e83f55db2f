package sender

import (
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// silentAfter is the lag, in seconds, at which a connected replica stops counting.
	// Lag is a difference of whole seconds, so only six proves five.
	silentAfter = 6
	// shortfallHold is how long a demand stands that WAIT cannot meet. With the
	// time taken to notice, it makes five seconds.
	shortfallHold = 4500 * time.Millisecond
	// watchGap is the longest time between two censuses that counts as keeping watch.
	watchGap = 2 * censusEvery
)

// A demand is the number of replicas that must acknowledge a write: all that
// did so lately, since any of them may be the one promoted. It rises at once
// and falls only after a hold, because promotion closes the replication link,
// so a primary looks alone just when it is being replaced.
//
// Lockers share it through a note in Redis. Otherwise a new process would
// either miss a replica that has just gone or sit out a hold of its own.
type demand struct {
	epoch
	listed     int // the replicas that were connected, acknowledging or not
	need       int
	shortSince int64 // server time in ms at which WAIT began to fall short, or 0
}

// An epoch changes when the primary does, or a replica connects.
type epoch struct {
	primary string // its replication id
	syncs   int
}

// unknownEpoch is that of a server that refuses INFO.
var unknownEpoch = epoch{primary: "unknown"}

// A note is a demand, and the server time in ms of the census that found it.
type note struct {
	demand
	seenAt int64
}

const noteFormat = "%s %d %d %d %d %d"

func (n note) String() string {
	return fmt.Sprintf(noteFormat, n.primary, n.syncs, n.listed, n.need, n.shortSince, n.seenAt)
}

func parseNote(text string) (n note) {
	if _, err := fmt.Sscanf(text, noteFormat, &n.primary, &n.syncs, &n.listed, &n.need, &n.shortSince, &n.seenAt); err != nil {
		return note{}
	}
	return n
}

// A roster is what INFO says about a primary's replicas.
type roster struct {
	epoch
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
		epoch:  epoch{info.Item("Replication", "master_replid"), syncs},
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
	return demand{epoch: r.epoch, listed: r.listed, need: r.live}
}

// facing brings the demand up to the roster. What a replica did while nobody was
// watching is unknown, so it is taken to have acknowledged until just now.
func (n note) facing(seen roster, now int64) demand {
	d, watched := seen.presumed(), now-n.seenAt <= watchGap.Milliseconds()
	switch {
	case n.primary != seen.primary:
	case !watched && (n.syncs != seen.syncs || n.listed > seen.listed):
		d.need = max(d.need, n.need, n.listed) // one has come or gone
	case !watched && seen.live > 0 && seen.live >= n.need: // those that fell short may have recovered
	default:
		// Under watch a newcomer counts once it has proved itself. Presuming it
		// would let one that keeps failing to sync stop grants for good.
		d.need, d.shortSince = n.need, n.shortSince
	}
	return d
}

// doubtful reports whether some replica is not acknowledging.
func (d demand) doubtful() bool { return d.shortSince != 0 || d.need < d.listed }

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
