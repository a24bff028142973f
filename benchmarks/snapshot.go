package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// underOldSnapshot holds a snapshot while a publisher keeps a worker busy on 1,000 keys,
// and compares the last fifth of the time with the first.
func underOldSnapshot(duration time.Duration) measurement {
	const mostRate = 500_000
	return func(ctx context.Context, t *trial) (sample, error) {
		w := workload{Messages: mostRate * int(2*duration.Seconds()+1), Keys: 1000}
		q, err := openOutbox(ctx, t.pool, w)
		if err != nil {
			return nil, err
		}
		return t.whileConsuming(ctx, oursSetup, w, func(crew *crew, tally *tally) (sample, error) {
			f := &feeder{queue: q, crew: crew, tally: tally}
			result := sample{firstWait: f.probe(ctx)}
			old, err := t.pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
			if err != nil {
				return nil, err
			}
			defer func() { _ = old.Rollback(ctx) }()
			if _, err := old.Exec(ctx, "select count(*) from business"); err != nil {
				return nil, err
			}

			result[rate] = f.keepBusy(ctx, duration/5)
			f.keepBusy(ctx, 3*duration/5)
			result[lastRate] = f.keepBusy(ctx, duration/5)
			result[lastWait] = f.probe(ctx)

			if err := errors.Join(f.err, old.Rollback(ctx)); err != nil {
				return nil, err
			}
			if _, err := t.pool.Exec(ctx, "vacuum outbox.deliveries, outbox.leases, outbox.subscriptions"); err != nil {
				return nil, err
			}
			result[releasedWait] = f.probe(ctx)
			return result, errors.Join(f.err, tally.check(f.published, w.Keys))
		})
	}
}

// feeder publishes to a running worker. After an error it does nothing.
type feeder struct {
	queue     queue
	crew      *crew
	tally     *tally
	published int
	err       error
}

func (f *feeder) publish(ctx context.Context, n int) {
	if f.err == nil {
		f.err = f.queue.load(ctx, f.published, f.published+n)
		f.published += n
	}
}

// keepBusy tops up a backlog for a time, and returns the rate at which it was handled.
func (f *feeder) keepBusy(ctx context.Context, d time.Duration) float64 {
	const backlog, step = 50_000, 5_000
	before, began := f.tally.handled(), time.Now()
	for f.err == nil && time.Since(began) < d {
		if f.published-f.tally.handled() < backlog {
			f.publish(ctx, step)
		} else {
			f.err = sleep(ctx, 5*time.Millisecond)
		}
	}
	return float64(f.tally.handled()-before) / time.Since(began).Seconds()
}

// probe returns the median milliseconds from a lone publish to its handler.
func (f *feeder) probe(ctx context.Context) float64 {
	settle := func() { f.err = errors.Join(f.err, f.crew.awaitAcks(ctx, f.queue, f.tally, f.published)) }
	waits := make([]float64, 31)
	for i := 0; i < len(waits) && f.err == nil; i++ {
		settle()
		began := time.Now()
		if f.publish(ctx, 1); f.err == nil {
			settle()
			waits[i] = float64(f.tally.times[f.published-1].Load()-began.UnixNano()) / float64(time.Millisecond)
		}
	}
	slices.Sort(waits)
	return waits[len(waits)/2]
}
