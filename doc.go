// Package distlock provides distributed locks, semaphores, leader election and
// scheduled jobs on Redis, over a go-redis client.
//
//	locker := distlock.New(client)
//	err := locker.Do(ctx, "invoice:42", func(ctx context.Context) error {
//		return sendInvoice(ctx, 42) // ctx ends if the lock is lost
//	})
//
// A lock is a key set with SET NX PX and removed with a compare-and-delete, so it
// excludes any other client that follows that convention. Its lease is renewed
// in the background. Waiters queue in Redis and are served in order.
//
// # What is guaranteed
//
// While Redis keeps its data, two holders that exclude each other never have
// live leases at once: a holder's context ends before its key can expire, even
// while Redis hangs, and no client's wall clock matters. A lost reply changes no
// outcome. Where a primary has replicas, a grant counts only once they have it,
// so a failover does not grant a lock twice.
//
// # What is not
//
// No lock can stop a process that is paused past its lease, or that ignores its
// context, from acting beside the next holder. Where that would do damage, pass
// [Lock.Fence] to the store and have it refuse older fences.
//
// Exclusion fails if Redis forgets a key that is held: through eviction, a
// restart without persistence, a deletion, or a primary that goes on taking
// writes for more than five seconds after it was replaced. The holder finds out
// at its next renewal.
//
// Locks are not re-entrant; see [FromContext]. A job's tick is started at most
// once or, with [WithAttempts], possibly several times, never exactly once.
package distlock
