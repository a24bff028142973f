package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox/internal/backoff"
	"github.com/watermill-outbox/outbox/jobs/internal/cron"
	"github.com/watermill-outbox/outbox/publisher"
)

const (
	// maxTickWait bounds how far the worker's clock can drift from the database's, or a
	// suspended machine oversleep.
	maxTickWait = time.Minute
	tickTimeout = 30 * time.Second
)

// Schedule says when a periodic job is enqueued.
type Schedule struct {
	// Cron has the five fields minute, hour, day of month, month and day of week, as in
	// "30 2 * * mon-fri". It may also be @hourly, @daily, @weekly, @monthly, @yearly, or an
	// interval of whole seconds such as "@every 90s".
	Cron string

	// Location is the time zone of Cron. The default is UTC.
	//
	// A time that daylight saving skips comes at the moment of the change, and one that it
	// repeats comes only the first time. A schedule that runs in every hour of the day just
	// follows the clock.
	Location *time.Location

	// Name identifies the schedule in the database, and is spelled as a job's name is. The
	// default is the job's name, so only a job with several schedules needs it.
	Name string

	// Options apply to each enqueue. A UniqueKey drops the ticks that come while an earlier
	// one is unfinished.
	Options Options
}

// Periodic returns a definition that makes a [Worker] run the job, and also enqueue it on a
// schedule. args gives the arguments for the time of a tick; nil gives the zero T.
//
// Each tick is enqueued once, however many workers run. A new schedule starts with its next
// tick. Of the ticks that pass while no worker runs, the latest is enqueued when one starts.
func (j *Job[T]) Periodic(schedule Schedule, args func(tick time.Time) T) Definition {
	p := &periodic{spec: j.spec, name: cmp.Or(schedule.Name, j.spec.name)}
	p.ticks, p.err = cron.Parse(schedule.Cron, cmp.Or(schedule.Location, time.UTC))
	p.err = errors.Join(p.err, checkName("Name", p.name), schedule.Options.validate())
	p.enqueue = func(ctx context.Context, pub *publisher.Publisher, tick time.Time) error {
		var a T
		if args != nil {
			a = args(tick)
		}
		_, err := j.Enqueue(ctx, pub, a, schedule.Options)
		return err
	}
	return p
}

type periodic struct {
	spec    *spec
	name    string
	ticks   cron.Schedule
	enqueue func(ctx context.Context, pub *publisher.Publisher, tick time.Time) error
	err     error
}

func (p *periodic) define() (*spec, *periodic) { return p.spec, p }

// enqueueDue enqueues the latest tick if nobody has, and returns the wait for the next.
func (p *periodic) enqueueDue(ctx context.Context, w *Worker) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, tickTimeout)
	defer cancel()
	doneUntil, now, err := w.store.ScheduleState(ctx, w.pool, p.name)
	if err != nil {
		return 0, err
	}
	read := time.Now()
	if tick, due := p.ticks.Latest(doneUntil, now); due {
		err := w.store.TakeTick(ctx, w.pool, p.name, tick, func(tx pgx.Tx) error {
			return p.enqueue(ctx, w.pub.InTx(tx), tick)
		})
		if err != nil {
			return 0, fmt.Errorf("enqueue the tick of %s: %w", tick.Format(time.RFC3339), err)
		}
	}
	next := p.ticks.Next(now)
	if next.IsZero() {
		return maxTickWait, nil
	}
	return min(next.Sub(now), maxTickWait) - time.Since(read), nil
}

// keep enqueues ticks, the first after wait, until ctx ends.
func (p *periodic) keep(ctx context.Context, w *Worker, wait time.Duration) {
	for failures := 0; ; {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
		var err error
		if wait, err = p.enqueueDue(ctx, w); err == nil || ctx.Err() != nil {
			failures = 0
			continue
		}
		failures++
		wait = backoff.FullJitter(time.Second, 10*time.Second, failures)
		w.logger.Error("Could not enqueue a periodic job", err, watermill.LogFields{"schedule": p.name, "retry_in": wait})
	}
}
