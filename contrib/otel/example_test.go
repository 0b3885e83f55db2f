package distlockotel_test

import (
	"context"
	"fmt"
	"log"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/distlock/distlock"
	distlockotel "github.com/distlock/distlock/contrib/otel"
)

func ExampleNewObserver() {
	server, err := miniredis.Run() // stands in for Redis
	if err != nil {
		log.Fatal(err)
	}
	spans := tracetest.NewSpanRecorder() // stands in for an exporter

	// Without options, the observer uses the global providers.
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	observer, err := distlockotel.NewObserver(distlockotel.WithTracerProvider(tracers))
	if err != nil {
		log.Fatal(err)
	}
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	locker := distlock.New(client, distlock.WithObserver(observer))

	err = locker.Do(context.Background(), "invoice:42", func(context.Context) error { return nil })
	if err != nil {
		log.Fatal(err)
	}
	locker.Close() // delivers the last events

	for _, span := range spans.Ended() {
		fmt.Println(span.Name(), span.Attributes()[0].Value.AsString())
	}
	// Output:
	// distlock.wait invoice:42
	// distlock.hold invoice:42
}
