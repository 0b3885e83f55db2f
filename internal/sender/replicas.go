package sender

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	ackTimeout  = 300 * time.Millisecond
	censusEvery = time.Second
	// noWait stands for the acknowledgements of a batch that had no WAIT.
	noWait = -1
)

// errDemandChanged means that the batch's writes must be repeated under the new demand.
var errDemandChanged = errors.New("the number of replicas changed")

// replicas decides how many acknowledgements a node's writes need.
type replicas struct {
	node *node

	need        atomic.Int64
	countedAt   atomic.Pointer[time.Time]
	infoRefused atomic.Bool

	mu       sync.Mutex
	memory   note
	lastRead note // from Redis
}

func (r *replicas) automatic() bool {
	return r.node.Replicas == AutoReplicas && !r.node.waitRejected.Load()
}

func (r *replicas) demanded() int {
	if r.automatic() {
		return int(r.need.Load())
	}
	return max(r.node.Replicas, 0)
}

func (r *replicas) censusDue() bool {
	at := r.countedAt.Load()
	return r.automatic() && (at == nil || time.Since(*at) >= censusEvery)
}

func (r *replicas) knownAlone() bool { return r.demanded() == 0 && !r.censusDue() }

// An ackCheck is what a pipeline asked about replicas.
type ackCheck struct {
	moot      bool // none are demanded
	census    bool
	info      *redis.InfoCmd
	wait      *redis.Cmd
	waitedFor int
}

// ask ends a pipeline with the commands that verify will need.
func (r *replicas) ask(ctx context.Context, pipe redis.Pipeliner, waits bool) ackCheck {
	check, need := ackCheck{census: r.censusDue()}, r.demanded()
	check.moot = need == 0 && !check.census
	if check.census && !r.infoRefused.Load() {
		check.info = pipe.InfoMap(ctx)
	}
	if waits && need > 0 {
		check.wait, check.waitedFor = r.wait(ctx, pipe, need, ackTimeout), need
	}
	return check
}

func (r *replicas) wait(ctx context.Context, pipe redis.Pipeliner, count int, timeout time.Duration) *redis.Cmd {
	if limit := r.node.readTimeout; limit > 0 {
		timeout = min(timeout, limit/3)
	}
	return pipe.Do(ctx, "wait", count, max(timeout.Milliseconds(), 1))
}

// acks returns the count that a WAIT gave.
func (r *replicas) acks(wait *redis.Cmd) (int, error) {
	acks, err := wait.Int()
	switch {
	case !rejected(err):
		return acks, err
	case r.node.Replicas != AutoReplicas:
		return 0, fmt.Errorf("%w: %w", ErrNotReplicated, err)
	case r.node.waitRejected.CompareAndSwap(false, true):
		r.node.Warn("distlock: the server rejects WAIT, so a failover can give a lock two holders", "error", err)
	}
	return 0, nil
}

// verify returns nil if the pipeline's writes have reached enough replicas.
func (r *replicas) verify(ctx context.Context, client redis.UniversalClient, check ackCheck) (err error) {
	acks := noWait
	if check.wait != nil {
		if acks, err = r.acks(check.wait); err != nil {
			return err
		}
	}
	if r.automatic() && (check.census || check.wait != nil && (acks < check.waitedFor || r.remembered().shortSince != 0)) {
		if err := r.census(ctx, client, check, acks); err != nil {
			return err
		}
	}
	acks = max(acks, 0)
	switch need := r.demanded(); {
	case acks >= check.waitedFor && acks >= need:
		return nil
	case acks >= check.waitedFor || acks >= need:
		// A fallen demand does not excuse this write: the census may have come
		// from a new primary that never saw it.
		return errDemandChanged
	default:
		return fmt.Errorf("%w: %d of %d", ErrNotReplicated, acks, need)
	}
}
