package distlock

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/distlock/distlock/internal/sender"
)

// A State is what Redis held for one name at one moment.
type State struct {
	Name    string
	Kind    Kind
	Holders []Holder
	// Waiters counts the live callers in the queue.
	Waiters int
	// LastRun is nil unless the name is a job's.
	LastRun *Run
}

// A Kind says how a lock is held.
type Kind string

// The kinds of State.
const (
	KindFree      Kind = "free"
	KindExclusive Kind = "exclusive"
	// KindShared is held by readers or by a semaphore's permits.
	KindShared Kind = "shared"
	// KindForeign is a value that this library did not write, such as another client's lock.
	KindForeign Kind = "foreign"
)

// A Holder is one holder of a lock.
type Holder struct {
	// Token is the stored value; of a foreign one, the first 1,076 bytes.
	Token string
	// Owner is empty for a foreign holder.
	Owner string
	// TTL is the time left, or negative if the key has no expiry.
	TTL time.Duration
}

// A Run is the latest attempt at a job's newest tick. Times are in UTC, and
// Start and End by Redis's clock.
type Run struct {
	Tick  time.Time
	Owner string
	// Attempt counts the attempts used. A run that was given back used none.
	Attempt int
	Start   time.Time
	// End is zero while the run lasts, and if its runner died.
	End     time.Time
	Outcome Outcome
	// Error is the message of a run that did not succeed.
	Error string
}

// An Outcome says how a run ended.
type Outcome string

// The outcomes of a Run.
const (
	OutcomeRunning   Outcome = "running"
	OutcomeSucceeded Outcome = "succeeded"
	OutcomeFailed    Outcome = "failed"
	// OutcomeAbandoned means that the runner died, or gave the tick back.
	OutcomeAbandoned Outcome = "abandoned"
)

// Inspect returns who holds and waits for a name, and a job's last run. The
// answer may be out of date on arrival: never decide by it whether to enter.
func (l *Locker) Inspect(ctx context.Context, name string) (State, error) {
	if _, err := l.prepareSingle(nil, 0, name); err != nil {
		return State{}, wrap("inspect", name, err)
	}
	return parseState(name, l.call(ctx, sender.NoTimeout, l.inspectRequest(name)))
}

// ForceUnlock removes the holder with that token, as [Locker.Inspect] shows it,
// and hands the lock to the next waiter. It returns [ErrLost] if the token holds
// nothing, and [ErrInvalid] for a key that has no expiry or is no string.
//
// A holder that is still alive finds out only at its next renewal, and works on
// until then beside the next one.
func (l *Locker) ForceUnlock(ctx context.Context, name, token string) error {
	if _, err := l.prepareSingle(nil, 0, name); err != nil {
		return wrap("force unlock", name, err)
	}
	c := makeClaim(name, l.config.prefix+name, token, 0)
	r := l.call(ctx, sender.NoTimeout, sender.Request{Script: forceScript, Keys: c.parts[:2], Args: c.parts[2:3], Effect: sender.Frees})
	err := failure(r)
	switch {
	case err != nil:
	case r.Code() < 0:
		err = invalid("the key has no expiry, so it is data and not a lock")
	case r.Refused() && !r.Unsure:
		err = errRemoved
	}
	return wrap("force unlock", name, err)
}

func (l *Locker) inspectRequest(name string) sender.Request {
	key := l.config.prefix + name
	return sender.Request{Script: inspectScript, Keys: []any{key, queueKey(key), recordKey(key)}, Args: []any{maxTokenHead + maxOwner}}
}

func parseState(name string, r sender.Result) (State, error) {
	if err := failure(r); err != nil {
		return State{}, wrap("inspect", name, err)
	}
	reply := r.Reply.([]any)
	state := State{Name: name, Kind: KindFree, Waiters: int(reply[2].(int64))}
	for token, ms := range pairs[int64](reply[1]) {
		owner, _, ours := parseToken(token)
		state.Holders = append(state.Holders, Holder{Token: token, Owner: owner, TTL: time.Duration(ms) * time.Millisecond})
		if state.Kind = KindExclusive; !ours {
			state.Kind = KindForeign
		}
	}
	if r.Code() == 1 {
		state.Kind = KindShared
	}
	if record := maps.Collect(pairs[string](reply[3])); len(record) > 0 {
		state.LastRun = parseRun(record, state.Holders)
	}
	return state, nil
}

func parseRun(record map[string]string, holders []Holder) *Run {
	moment := func(field string) time.Time {
		ms, err := strconv.ParseInt(record[field], 10, 64)
		if err != nil {
			return time.Time{}
		}
		return time.UnixMilli(ms).UTC()
	}
	run := &Run{
		Tick: moment("tick"), Start: moment("start"), End: moment("end"),
		Outcome: Outcome(record["outcome"]), Error: record["error"],
	}
	run.Owner, _, _ = parseToken(record["token"])
	run.Attempt, _ = strconv.Atoi(record["attempt"])
	// A dead runner cannot say so; its lock's lapse does.
	if run.Outcome == OutcomeRunning && (len(holders) == 0 || holders[0].Token != record["token"]) {
		run.Outcome = OutcomeAbandoned
	}
	return run
}

// pairs reads a reply of the form {name, value, ...}.
func pairs[V any](reply any) iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		for pair := range slices.Chunk(reply.([]any), 2) {
			if !yield(pair[0].(string), pair[1].(V)) {
				return
			}
		}
	}
}
