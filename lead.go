package distlock

import (
	"cmp"
	"context"
	"errors"
	"time"
)

const (
	opLead                                   = "lead"
	firstComeback, slowestComeback           = 500 * time.Millisecond, 30 * time.Second
	firstCampaignPause, slowestCampaignPause = 50 * time.Millisecond, time.Second
)

// Lead runs fn while this process is the leader of that name. If leadership is
// lost, it cancels fn, waits for it and campaigns again. If fn fails, it logs
// that, hands over, backs off and campaigns again.
//
// It returns nil when fn returns nil while still leading, and ctx's error when
// ctx ends; the next in line takes over at once. It also returns when the Locker
// or its client is closed, and when Redis refuses its very first campaign for
// good, as it does with a wrong password.
func (l *Locker) Lead(ctx context.Context, name string, fn func(context.Context) error, opts ...Option) error {
	_, err := l.prepare(opts, leaseOptions, name)
	if err = cmp.Or(err, checkFunc(fn)); err != nil {
		return wrap(opLead, name, err)
	}
	for failures, answered := 0, false; ; failures++ {
		var elected time.Time
		err := l.Do(ctx, name, func(ctx context.Context) error {
			elected, answered = time.Now(), true
			return fn(ctx)
		}, opts...)
		stop, led := l.interrupted(ctx), !elected.IsZero()
		_, waited := errors.AsType[waitedError](err)
		answered = answered || waited
		if stop == nil && (err == nil || !led && hopeless(err, answered)) {
			return err
		}
		if stop == nil {
			if led && time.Since(elected) > slowestComeback {
				failures = 0
			}
			pause := backOff(failures, firstCampaignPause, slowestCampaignPause)
			if led && !errors.Is(err, ErrLost) {
				pause = backOff(failures, firstComeback, slowestComeback)
			}
			l.logger().WarnContext(ctx, "distlock: not leading; campaigning again", "name", name, "led", led, "error", err)
			stop = l.pause(ctx, pause)
		}
		if stop != nil {
			return finalError(ctx, opLead, name, stop)
		}
	}
}
