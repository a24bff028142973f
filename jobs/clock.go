package jobs

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/backoff"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/problem"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/worker/hub"
)

const (
	// maxTickWait bounds how far the worker's clock can drift from the database's, or a
	// suspended machine oversleep.
	maxTickWait = time.Minute
	tickTimeout = 30 * time.Second
	// firstNotice is how soon a starting worker says that it keeps a schedule.
	firstNotice = 250 * time.Millisecond
	// renewNotice is the age at which a notice is posted again, if no tick has done that.
	renewNotice = store.NoticeLife - 2*maxTickWait
	// resignTimeout is all that a shutdown waits for the sake of a notice.
	resignTimeout = 500 * time.Millisecond
)

// clock enqueues a schedule's ticks for one run of a worker.
type clock struct {
	*periodic
	worker      *Worker
	guest       hub.Guest
	fingerprint string
	// began is the database's time at the first look. Earlier ticks fell in a downtime.
	began  time.Time
	status problem.Latest
	// keeper is this clock's name in a notice, or "" until it keeps the schedule. announced is set
	// once it has posted one under that name.
	keeper    string
	announced bool
}

// keep enqueues ticks, the first after wait, until ctx ends.
func (c *clock) keep(ctx context.Context, wait time.Duration) {
	c.keeper = rand.Text()
	defer c.resign(ctx)
	wait = min(wait, firstNotice)
	for failures := 0; ; {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
		var err error
		wait, err = c.advance(ctx)
		if c.status.Set(err); err == nil || ctx.Err() != nil {
			failures = 0
			continue
		}
		failures++
		wait = backoff.FullJitter(time.Second, 10*time.Second, failures)
		c.worker.logger.Error("Could not enqueue a periodic job", err, watermill.LogFields{"schedule": c.name, "retry_in": wait})
	}
}

// advance enqueues the first tick that is owed, if any, and returns the wait for the next.
func (c *clock) advance(ctx context.Context) (time.Duration, error) {
	var state store.Schedule
	err := c.guest.Use(ctx, tickTimeout, func(ctx context.Context, pool *pgxpool.Pool) (err error) {
		state, err = c.read(ctx, pool)
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("schedule %q: %w", c.name, err)
	}
	read := time.Now()
	tick := c.firstOwed(state)
	if !tick.After(state.Now) {
		if err := c.take(ctx, tick, c.notice(state.Now, c.ticks.Next(tick))); err != nil {
			return 0, fmt.Errorf("schedule %q: enqueue the tick of %s: %w", c.name, tick.Format(time.RFC3339), err)
		}
		tick = c.ticks.Next(tick)
	} else {
		c.announce(ctx, state, tick)
	}
	return min(tick.Sub(state.Now), maxTickWait) - time.Since(read), nil
}

func (c *clock) notice(now, next time.Time) store.Notice {
	notice := store.Notice{Topic: c.spec.topic(), Cron: c.ticks.String(), Zone: c.ticks.Zone(), Next: next.Unix()}
	if c.keeper != "" {
		notice.Keeper, notice.KeptAt = c.keeper, now.Unix()
	}
	return notice
}

// announce posts a notice between ticks, unless the stored one says the same and is recent. A failure
// must delay no tick, so it is left to the next look.
func (c *clock) announce(ctx context.Context, state store.Schedule, next time.Time) {
	notice, stored := c.notice(state.Now, next), state.Notice
	current := state.Fingerprint == c.fingerprint && stored.Topic == notice.Topic && stored.Next == notice.Next
	if current && (c.keeper == "" || (c.announced && state.Now.Sub(time.Unix(stored.KeptAt, 0)) < renewNotice)) {
		return
	}
	err := c.guest.Use(ctx, tickTimeout, func(ctx context.Context, pool *pgxpool.Pool) error {
		return c.worker.store.PostNotice(ctx, pool, c.name, c.fingerprint, notice)
	})
	c.announced = err == nil && c.keeper != ""
}

// resign takes back this clock's promise. If that fails, the notice runs out by itself.
func (c *clock) resign(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), resignTimeout)
	defer cancel()
	_ = c.guest.Use(ctx, resignTimeout, func(ctx context.Context, pool *pgxpool.Pool) error {
		return c.worker.store.ResignSchedule(ctx, pool, c.name, c.keeper)
	})
}

// read returns the schedule's state, with this worker's expression in force. While workers with
// two expressions run, each puts its own back, so the one that remains has the last word.
func (c *clock) read(ctx context.Context, pool *pgxpool.Pool) (store.Schedule, error) {
	st := c.worker.store
	state, err := st.ReadSchedule(ctx, pool, c.name, c.fingerprint)
	if err != nil {
		return state, err
	}
	if c.began.IsZero() {
		c.began = state.Now
	}
	if state.Fingerprint == c.fingerprint {
		return state, nil
	}
	// Version 1 stored only the last tick, or before the first the time of the start.
	last := state.DoneUntil
	if state.Fingerprint != "" || (last.Nanosecond() == 0 && !c.ticks.Next(last.Add(-time.Second)).Equal(last)) {
		state.Since = c.began
	}
	return state, st.ReplaceSchedule(ctx, pool, c.name, c.fingerprint, state.Since)
}

// firstOwed is the latest tick of the downtime before this run, or else the first that nobody has
// enqueued. It may be in the future.
func (c *clock) firstOwed(state store.Schedule) time.Time {
	// Another worker's later start takes no tick from this one.
	since := slices.MinFunc([]time.Time{state.Since, c.began}, time.Time.Compare)
	from := slices.MaxFunc([]time.Time{state.DoneUntil, since}, time.Time.Compare)
	if tick, missed := c.ticks.Latest(from, c.began); missed {
		return tick
	}
	return c.ticks.Next(from)
}

// take spends a tick. If its job is refused before any SQL, a retry would be too, so the tick goes
// without one.
func (c *clock) take(ctx context.Context, tick time.Time, notice store.Notice) error {
	// Users' code may be slow, so it runs before a connection is taken.
	var enqueue enqueueFunc
	broken := handling.Recover(func() error {
		enqueue = c.prepare(tick)
		return nil
	})
	var failure error
	err := c.guest.Use(ctx, tickTimeout, func(ctx context.Context, pool *pgxpool.Pool) error {
		return c.worker.store.TakeTick(ctx, pool, c.name, tick, notice, func(tx pgx.Tx) {
			if failure = broken; failure == nil {
				failure = handling.Recover(func() error { return enqueue(ctx, c.worker.pub.InTx(tx)) })
			}
		})
	})
	if err != nil {
		return cmp.Or(failure, err)
	}
	if failure != nil {
		c.worker.logger.Error("A periodic job's tick is skipped", failure, watermill.LogFields{"schedule": c.name, "tick": tick})
	}
	return nil
}
