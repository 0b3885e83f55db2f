package distlock

import (
	"cmp"
	"log/slog"
	"math"
	"math/bits"
	"time"
)

const (
	defaultTTL = 15 * time.Second
	minTTL     = 10 * time.Millisecond
	maxName    = 4096
	maxOwner   = 1024
	maxNames   = 1000
	noLimit    = math.MaxInt32
)

// An Option configures [New] or one call. It carries no state, so one can serve
// any number of concurrent calls. In the wrong place it gives [ErrInvalid].
type Option func(*config)

type config struct {
	given optionSet

	prefix   string
	replicas int
	logger   *slog.Logger
	observer Observer

	ttl, maxHold time.Duration
	owner        string
	fixed        bool // no renewal

	maxWait, minHold time.Duration
	limit            int // 0 for an exclusive lock

	attempts           int
	catchUp, retention time.Duration
}

// WithPrefix puts prefix before every key and channel. It is for [New] only.
func WithPrefix(prefix string) Option {
	return func(c *config) { c.given, c.prefix = c.given|optPrefix, prefix }
}

// WithReplicas makes a grant or renewal count only once n replicas have it; 0
// never waits. By default those must have it that acknowledged within the last
// five seconds. It is for [New] only.
func WithReplicas(n int) Option {
	return func(c *config) { c.given, c.replicas = c.given|optReplicas, n }
}

// WithLogger sets where failures go that no call returns. The default is
// [slog.Default]. It is for [New] only.
func WithLogger(logger *slog.Logger) Option {
	return func(c *config) { c.given, c.logger = c.given|optLogger, logger }
}

// WithObserver reports what happens to locks and jobs. It is for [New] only.
func WithObserver(observer Observer) Option {
	return func(c *config) { c.given, c.observer = c.given|optObserver, observer }
}

// WithTTL sets the lease: how long a crashed holder blocks others. It does not
// limit the work, since the lease is renewed at each third. The default is 15 s
// and the minimum 10 ms.
func WithTTL(ttl time.Duration) Option {
	return func(c *config) { c.given, c.ttl = c.given|optTTL, ttl }
}

// WithOwner sets the text, of up to 1,024 bytes, that shows who holds a lock.
// The default is "host:pid". It gives no rights.
func WithOwner(owner string) Option {
	return func(c *config) { c.given, c.owner = c.given|optOwner, owner }
}

// WithoutRenewal lets the lock lapse after one TTL, unless [Lock.Extend] is called.
func WithoutRenewal() Option {
	return func(c *config) { c.given, c.fixed = c.given|optNoRenewal, true }
}

// WithMaxHold loses the lock d after it was acquired, as a backstop for work that hangs.
func WithMaxHold(d time.Duration) Option {
	return func(c *config) { c.given, c.maxHold = c.given|optMaxHold, d }
}

// WithMaxWait bounds the wait for a lock, I/O included, but not the work under
// it. Zero means one try.
func WithMaxWait(d time.Duration) Option {
	return func(c *config) { c.given, c.maxWait = c.given|optMaxWait, d }
}

// WithMinHold keeps others out until d after the lock was acquired, even if it
// is unlocked sooner or its holder crashes. It is for schedulers that cannot
// name their tick; others should use [Locker.RunTick].
func WithMinHold(d time.Duration) Option {
	return func(c *config) { c.given, c.minHold = c.given|optMinHold, d }
}

// Shared asks for a lock that admits other shared holders but no exclusive one.
func Shared() Option {
	return func(c *config) { c.given, c.limit = c.given|optShared, noLimit }
}

// WithLimit asks for a semaphore's permit: a shared lock that the caller enters
// while its holders number fewer than n.
func WithLimit(n int) Option {
	return func(c *config) { c.given, c.limit = c.given|optLimit, min(n, noLimit) }
}

// WithAttempts lets a tick whose run fails or dies be run again, n times in all.
// Use it only for a job that is safe to repeat. The default is 1.
func WithAttempts(n int) Option {
	return func(c *config) { c.given, c.attempts = c.given|optAttempts, n }
}

// WithCatchUp makes [Locker.RunSchedule] start with the newest tick no older
// than d, if that was missed or has attempts left.
func WithCatchUp(d time.Duration) Option {
	return func(c *config) { c.given, c.catchUp = c.given|optCatchUp, d }
}

// WithRetention lets a job's record expire d after its last run, and refuses
// ticks older than d. By default the record stays.
func WithRetention(d time.Duration) Option {
	return func(c *config) { c.given, c.retention = c.given|optRetention, d }
}

type optionSet uint16

const (
	optPrefix optionSet = 1 << iota
	optReplicas
	optLogger
	optObserver
	optTTL
	optOwner
	optNoRenewal
	optMaxHold
	optMaxWait
	optMinHold
	optShared
	optLimit
	optAttempts
	optCatchUp
	optRetention

	leaseOptions  = optTTL | optOwner | optNoRenewal | optMaxHold
	lockerOptions = leaseOptions | optPrefix | optReplicas | optLogger | optObserver
	lockOptions   = leaseOptions | optMaxWait | optMinHold | optShared | optLimit
	tickOptions   = leaseOptions | optAttempts | optRetention
)

// String names the first option in the set, and where it belongs.
func (s optionSet) String() string {
	const forNew, forLocks = " is for New only", " is for TryLock, Lock, Do, LockAll and DoAll"
	return [...]string{
		"WithPrefix" + forNew, "WithReplicas" + forNew, "WithLogger" + forNew, "WithObserver" + forNew,
		"WithTTL", "WithOwner", "WithoutRenewal", "WithMaxHold",
		"WithMaxWait" + forLocks, "WithMinHold" + forLocks, "Shared" + forLocks, "WithLimit" + forLocks,
		"WithAttempts is for RunTick and RunSchedule", "WithCatchUp is for RunSchedule",
		"WithRetention is for RunTick and RunSchedule",
	}[bits.TrailingZeros16(uint16(s))]
}

func (c *config) has(options optionSet) bool { return c.given&options != 0 }

// with returns c with the options applied. It does not change c.
func (c *config) with(opts []Option, allowed optionSet) (*config, error) {
	if len(opts) == 0 {
		return c, nil
	}
	next := *c
	for _, apply := range opts {
		if apply == nil {
			return nil, invalid("an option is nil")
		}
		apply(&next)
	}
	if misplaced := next.given &^ allowed; misplaced != 0 {
		return nil, invalid("%v", misplaced)
	}
	return &next, next.check()
}

func (c *config) check() error {
	switch {
	case c.has(optLogger) && c.logger == nil:
		return invalid("the logger is nil; slog.New(slog.DiscardHandler) turns logging off")
	case c.has(optObserver) && c.observer == nil:
		return invalid("the observer is nil")
	case c.has(optReplicas) && c.replicas < 0:
		return invalid("WithReplicas is %d, but must be at least 0", c.replicas)
	case len(c.owner) > maxOwner:
		return invalid("the owner has %d bytes, but may have at most %d", len(c.owner), maxOwner)
	case c.maxWait < 0:
		return invalid("WithMaxWait is %v, but must be at least 0", c.maxWait)
	case c.has(optShared) && c.has(optLimit):
		return invalid("Shared has no limit and WithLimit has one; give only one of them")
	case c.has(optLimit) && c.limit < 1:
		return invalid("WithLimit is %d, but must be at least 1", c.limit)
	case c.attempts < 1:
		return invalid("WithAttempts is %d, but must be at least 1", c.attempts)
	case c.maxHold > 0 && c.minHold > c.maxHold:
		return invalid("WithMinHold is %v, but may be at most WithMaxHold, %v", c.minHold, c.maxHold)
	case c.retention > 0 && c.catchUp > c.retention:
		return invalid("WithCatchUp is %v, but may be at most WithRetention, %v", c.catchUp, c.retention)
	}
	period := func(option optionSet, what string, d time.Duration) error {
		if !c.has(option) {
			return nil
		}
		return checkPeriod(what, d)
	}
	return cmp.Or(
		period(optTTL, "the TTL", c.ttl),
		period(optMaxHold, "WithMaxHold", c.maxHold),
		period(optMinHold, "WithMinHold", c.minHold),
		period(optCatchUp, "WithCatchUp", c.catchUp),
		period(optRetention, "WithRetention", c.retention),
	)
}

func checkPeriod(what string, d time.Duration) error {
	if d < minTTL {
		return invalid("%s is %v, but must be at least %v (it is a time.Duration, such as 3*time.Second)", what, d, minTTL)
	}
	return nil
}

func checkName(name string) error {
	if name == "" || len(name) > maxName {
		return invalid("the name has %d bytes, but must have 1 to %d", len(name), maxName)
	}
	return nil
}

// oneTry reports whether the call must not wait.
func (c *config) oneTry() bool { return c.has(optMaxWait) && c.maxWait == 0 }

// firstLease is the expiry with which the lock is taken.
func (c *config) firstLease() time.Duration {
	lease := max(c.ttl, c.minHold)
	if c.maxHold > 0 {
		lease = min(lease, c.maxHold)
	}
	return lease.Truncate(time.Millisecond)
}
