// Replicas shows three replicas of a service that share work under a lock. One
// dies while holding it, and another takes over. The survivors then share a
// scheduled job.
//
// It uses the server in REDIS_URL, or else an embedded miniredis.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/distlock/distlock"
)

const (
	invoices = 6
	fatal    = 3 // the invoice at which a replica dies
	reports  = 3
	lease    = time.Second
)

func main() {
	if err := run(os.Stdout, os.Getenv("REDIS_URL")); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, url string) error {
	if url == "" {
		server, err := miniredis.Run()
		if err != nil {
			return err
		}
		defer server.Close()
		server.ClockTTL(true)
		url = "redis://" + server.Addr()
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	s := &service{say: log.New(out, "", 0).Printf, stop: cancel}
	var replicas []replica
	for _, name := range []string{"A", "B", "C"} {
		options, err := redis.ParseURL(url)
		if err != nil {
			return errors.New("REDIS_URL is not of the form redis://[user:password@]host:port")
		}
		client := redis.NewClient(options)
		defer client.Close()
		locker := distlock.New(client,
			distlock.WithPrefix("example:"), distlock.WithOwner(name), distlock.WithTTL(lease),
			distlock.WithLogger(slog.New(slog.DiscardHandler))) // a dead process would not log
		defer locker.Close()
		replicas = append(replicas, replica{s, name, client, locker})
	}

	s.say("Three replicas send %d invoices, one at a time:", invoices)
	errs := make([]error, len(replicas))
	var wg sync.WaitGroup
	for i, r := range replicas {
		wg.Go(func() { errs[i] = r.serve(ctx) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// A service is the state that the replicas share, as they would a database.
type service struct {
	say            func(format string, args ...any)
	stop           func()
	sent, reported atomic.Int32
	diedAt         atomic.Pointer[time.Time]
}

type replica struct {
	*service
	name   string
	client *redis.Client
	locker *distlock.Locker
}

var errDied = errors.New("died")

func (r replica) serve(ctx context.Context) error {
	for r.sent.Load() < invoices {
		if err := r.locker.Do(ctx, "invoices", r.sendInvoice); errors.Is(err, errDied) {
			return nil
		} else if err != nil {
			return fmt.Errorf("replica %s: %w", r.name, err)
		}
	}
	err := r.locker.RunSchedule(ctx, "report", distlock.Every(500*time.Millisecond), r.writeReport,
		distlock.WithRetention(time.Minute))
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func (r replica) sendInvoice(context.Context) error {
	next := r.sent.Load() + 1
	if next > invoices {
		return nil
	}
	if now := time.Now(); next == fatal && r.diedAt.CompareAndSwap(nil, &now) {
		r.say("  %s dies while holding the lock", r.name)
		return errors.Join(errDied, r.client.Close()) // it can now neither renew nor release
	} else if next == fatal {
		r.say("  %s takes over %.1f s later, when the lease has run out", r.name, now.Sub(*r.diedAt.Load()).Seconds())
	}
	time.Sleep(100 * time.Millisecond)
	r.say("  %s sends invoice %d", r.name, next)
	if r.sent.Store(next); next == invoices {
		r.say("The survivors both schedule a report, and each tick runs once:")
	}
	return nil
}

func (r replica) writeReport(ctx context.Context) error {
	tick, _ := distlock.TickFromContext(ctx)
	r.say("  %s writes the report for %s", r.name, tick.Format("15:04:05.0"))
	if r.reported.Add(1) == reports {
		r.stop()
	}
	return nil
}
