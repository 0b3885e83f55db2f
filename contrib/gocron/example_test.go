package distlockgocron_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/go-co-op/gocron/v2"
	"github.com/redis/go-redis/v9"

	"github.com/distlock/distlock"
	distlockgocron "github.com/distlock/distlock/contrib/gocron"
)

// connect stands in for the application's own Redis.
func connect() redis.UniversalClient {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	return redis.NewClient(&redis.Options{Addr: server.Addr()})
}

func ExampleElector() {
	elector := distlockgocron.NewElector(distlock.New(connect()), "scheduler")
	scheduler, err := gocron.NewScheduler(gocron.WithDistributedElector(elector))
	if err != nil {
		log.Fatal(err)
	}
	reports := make(chan string, 100)
	_, err = scheduler.NewJob(gocron.DurationJob(100*time.Millisecond), gocron.NewTask(func() { reports <- "sent by the leader" }))
	if err != nil {
		log.Fatal(err)
	}

	ctx, resign := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- elector.Run(ctx) }()
	scheduler.Start()
	fmt.Println(<-reports)

	// Running jobs finish before the next leader starts its own.
	err = scheduler.Shutdown()
	resign()
	fmt.Println(err, errors.Is(<-ended, context.Canceled))
	// Output:
	// sent by the leader
	// <nil> true
}

func ExampleLocker() {
	locker := distlockgocron.NewLocker(distlock.New(connect()))
	scheduler, err := gocron.NewScheduler(gocron.WithDistributedLocker(locker))
	if err != nil {
		log.Fatal(err)
	}
	reports := make(chan string, 1)
	_, err = scheduler.NewJob(gocron.CronJob("0 3 * * *", false), gocron.NewTask(func() { reports <- "sent by one replica" }),
		gocron.WithName("report"), gocron.WithStartAt(gocron.WithStartImmediately()))
	if err != nil {
		log.Fatal(err)
	}
	scheduler.Start()
	fmt.Println(<-reports)
	if err := scheduler.Shutdown(); err != nil {
		log.Fatal(err)
	}
	// Output: sent by one replica
}
