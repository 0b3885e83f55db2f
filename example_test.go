package distlock_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/distlock/distlock"
)

// connect stands for redis.NewClient with your server's address.
func connect() (client redis.UniversalClient, done func()) {
	server := must(miniredis.Run())
	client = redis.NewClient(&redis.Options{Addr: server.Addr()})
	return client, func() {
		client.Close()
		server.Close()
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func Example() {
	client, done := connect()
	defer done()
	locker := distlock.New(client)
	defer locker.Close()

	err := locker.Do(context.Background(), "invoice:42", func(context.Context) error {
		fmt.Println("only one replica at a time gets here")
		return nil
	})
	fmt.Println(err)
	// Output:
	// only one replica at a time gets here
	// <nil>
}

// The classic fixed lease sends SET DEMOorder <token> NX PX 3000, and one script to release.
func Example_fixedLease() {
	client, done := connect()
	defer done()
	locker := distlock.New(client, distlock.WithPrefix("DEMO"), distlock.WithTTL(3*time.Second), distlock.WithoutRenewal())
	defer locker.Close()
	ctx := context.Background()

	lock := must(locker.TryLock(ctx, "order"))
	fmt.Println("expires in", client.PTTL(ctx, "DEMOorder").Val())

	_, err := locker.TryLock(ctx, "order")
	fmt.Println("busy:", errors.Is(err, distlock.ErrLocked))
	fmt.Println("unlock:", lock.Unlock(ctx))
	// Output:
	// expires in 3s
	// busy: true
	// unlock: <nil>
}

func ExampleLocker_Lock() {
	client, done := connect()
	defer done()
	locker := distlock.New(client)
	defer locker.Close()
	ctx := context.Background()

	lock := must(locker.Lock(ctx, "import", distlock.WithMaxWait(5*time.Second)))
	work := lock.Context() // ends if the lock is lost
	fmt.Println("while held:", work.Err())
	fmt.Println("unlock:", lock.Unlock(ctx))
	fmt.Println("afterwards:", context.Cause(work))
	// Output:
	// while held: <nil>
	// unlock: <nil>
	// afterwards: lock was unlocked: context canceled
}

func ExampleLock_Fence() {
	client, done := connect()
	defer done()
	locker := distlock.New(client)
	defer locker.Close()

	var fences []int64
	for range 2 {
		err := locker.Do(context.Background(), "account:7", func(ctx context.Context) error {
			lock, _ := distlock.FromContext(ctx, "account:7")
			fence, err := lock.Fence(ctx) // send it with each write
			fences = append(fences, fence)
			return err
		})
		fmt.Println(err)
	}
	fmt.Println("the later holder's fence is greater:", fences[1] > fences[0])
	// Output:
	// <nil>
	// <nil>
	// the later holder's fence is greater: true
}

func ExampleShared() {
	client, done := connect()
	defer done()
	locker := distlock.New(client)
	defer locker.Close()
	ctx := context.Background()

	for reader := range 2 {
		lock := must(locker.TryLock(ctx, "catalogue", distlock.Shared()))
		defer lock.Unlock(ctx)
		fmt.Println("reader", reader, "is in")
	}
	_, err := locker.TryLock(ctx, "catalogue")
	fmt.Println("writer:", err)
	// Output:
	// reader 0 is in
	// reader 1 is in
	// writer: distlock: try lock "catalogue": lock is held by another
}

func ExampleWithLimit() {
	client, done := connect()
	defer done()
	locker := distlock.New(client)
	defer locker.Close()
	ctx := context.Background()

	for range 3 {
		permit, err := locker.TryLock(ctx, "exports", distlock.WithLimit(2))
		fmt.Println("admitted:", err == nil)
		if err == nil {
			defer permit.Unlock(ctx)
		}
	}
	// Output:
	// admitted: true
	// admitted: true
	// admitted: false
}

func ExampleLocker_DoAll() {
	client, done := connect()
	defer done()
	locker := distlock.New(client)
	defer locker.Close()

	// A transfer the other way, at the same time, cannot deadlock with this one.
	err := locker.DoAll(context.Background(), []string{"account:9", "account:7"}, func(context.Context) error {
		fmt.Println("both accounts are locked")
		return nil
	})
	fmt.Println(err)
	// Output:
	// both accounts are locked
	// <nil>
}

func ExampleLock_Detach() {
	client, done := connect()
	defer done()
	web, worker := distlock.New(client), distlock.New(client)
	defer web.Close()
	defer worker.Close()
	ctx := context.Background()

	lock := must(web.TryLock(ctx, "video:5"))
	token := must(lock.Detach(ctx, 10*time.Minute)) // goes into the worker's message

	resumed := must(worker.Resume(ctx, "video:5", token))
	_, err := worker.Resume(ctx, "video:5", token)
	fmt.Println("a second delivery is refused:", errors.Is(err, distlock.ErrLost))
	fmt.Println("unlock:", resumed.Unlock(ctx))
	// Output:
	// a second delivery is refused: true
	// unlock: <nil>
}

func ExampleLocker_RunTick() {
	client, done := connect()
	defer done()

	tick := time.Now().Truncate(time.Hour) // the same on every replica
	for _, replica := range []string{"A", "B"} {
		locker := distlock.New(client)
		defer locker.Close()
		ran, err := locker.RunTick(context.Background(), "report", tick, func(context.Context) error { return nil })
		fmt.Println(replica, "ran:", ran, err)
	}
	// Output:
	// A ran: true <nil>
	// B ran: false <nil>
}

func ExampleLocker_RunSchedule() {
	client, done := connect()
	defer done()
	locker := distlock.New(client)
	defer locker.Close()

	ctx, shutDown := context.WithCancel(context.Background())
	err := locker.RunSchedule(ctx, "sweep", distlock.Every(50*time.Millisecond), func(context.Context) error {
		fmt.Println("sweeping")
		shutDown()
		return nil
	})
	fmt.Println(err)
	// Output:
	// sweeping
	// context canceled
}

func ExampleLocker_Lead() {
	client, done := connect()
	defer done()
	locker := distlock.New(client)
	defer locker.Close()

	ctx, shutDown := context.WithCancel(context.Background())
	err := locker.Lead(ctx, "dispatcher", func(term context.Context) error {
		fmt.Println("leading")
		shutDown()
		<-term.Done() // on shutdown, or when leadership is lost
		return nil
	})
	fmt.Println(err)
	// Output:
	// leading
	// context canceled
}

func ExampleLocker_Inspect() {
	client, done := connect()
	defer done()
	locker := distlock.New(client, distlock.WithOwner("billing-1"))
	defer locker.Close()
	ctx := context.Background()

	lock := must(locker.TryLock(ctx, "invoice:42"))
	defer lock.Unlock(ctx)
	state := must(locker.Inspect(ctx, "invoice:42"))
	fmt.Println(state.Kind, "held by", state.Holders[0].Owner, "with", state.Waiters, "waiting")
	// Output: exclusive held by billing-1 with 0 waiting
}

func ExampleNewQuorum() {
	var clients []redis.UniversalClient
	for range 3 {
		client, done := connect()
		defer done()
		clients = append(clients, client)
	}
	locker := distlock.NewQuorum(clients)
	defer locker.Close()

	fmt.Println(locker.Do(context.Background(), "invoice:42", func(context.Context) error { return nil }))
	// Output: <nil>
}
