package distlockotel

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/distlock/distlock"
)

var spanNames = map[distlock.EventKind]string{
	distlock.EventAcquired:   "distlock.wait",
	distlock.EventRefused:    "distlock.wait",
	distlock.EventReleased:   "distlock.hold",
	distlock.EventLost:       "distlock.hold",
	distlock.EventJobRan:     "distlock.job.run",
	distlock.EventJobSkipped: "distlock.job.skip",
}

// recordSpan takes its timestamps from the event, which arrives some time after the fact.
func recordSpan(ctx context.Context, tracer trace.Tracer, e distlock.Event) {
	name, ok := spanNames[e.Kind]
	if !ok {
		return
	}
	attrs := withErrorType([]attribute.KeyValue{text(nameKey, e.Name)}, e.Err)
	if !e.Tick.IsZero() {
		attrs = append(attrs, tickKey.String(e.Tick.Format(time.RFC3339Nano)))
	}
	if e.Attempt > 0 {
		attrs = append(attrs, attemptKey.Int(e.Attempt))
	}
	_, span := tracer.Start(ctx, name, trace.WithTimestamp(e.Time.Add(-e.Duration)), trace.WithAttributes(attrs...))
	if e.Err != nil && !routine(e.Err) {
		span.SetStatus(codes.Error, validUTF8(e.Err.Error()))
	}
	span.End(trace.WithTimestamp(e.Time))
}
