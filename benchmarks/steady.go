package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

// warmUp is how long a worker runs before anything is asked of it.
const warmUp = time.Second

// whileConsuming calls f while one worker process runs.
func (t *trial) whileConsuming(ctx context.Context, s setup, w workload, f func(*crew, *tally) (sample, error)) (sample, error) {
	tally, err := createTally(w.Messages)
	if err != nil {
		return nil, err
	}
	defer tally.remove()
	crew, err := t.hire(ctx, 1, s, w, tally)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(t.settle(ctx), crew.begin(), sleep(ctx, warmUp)); err != nil {
		return nil, errors.Join(err, crew.dismiss())
	}
	result, err := f(crew, tally)
	return result, errors.Join(err, crew.dismiss())
}

// latency measures the time from sending a business transaction's COMMIT to the start of
// its handler. The transactions start gap apart on average, whether or not earlier ones
// have ended.
func latency(s setup, messages int, gap time.Duration) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		w := workload{Messages: messages}
		q, err := openTxQueue(ctx, t, s, w)
		if err != nil {
			return nil, err
		}
		return t.whileConsuming(ctx, s, w, func(crew *crew, tally *tally) (sample, error) {
			committing := make([]time.Time, messages)
			var group errgroup.Group
			next := time.Now()
			for number := range messages {
				// Uneven gaps keep the publishes out of step with any poll.
				next = next.Add(gap/2 + rand.N(gap))
				time.Sleep(time.Until(next))
				group.Go(func() (err error) {
					committing[number], err = t.business(ctx, q, number)
					return err
				})
			}
			if err := group.Wait(); err != nil {
				return nil, err
			}
			if err := errors.Join(crew.awaitAcks(ctx, q, tally, messages), tally.check(messages, 0)); err != nil {
				return nil, err
			}
			waits := make([]float64, messages)
			for i := range waits {
				waits[i] = float64(tally.times[i].Load()-committing[i].UnixNano()) / float64(time.Millisecond)
			}
			slices.Sort(waits)
			return sample{medianWait: waits[messages/2], tailWait: waits[(messages-1)*99/100]}, nil
		})
	}
}

// underOldSnapshot holds a snapshot while a publisher keeps a worker busy on 1,000 keys,
// and compares the last fifth of the time with the first.
func underOldSnapshot(duration time.Duration) measurement {
	const (
		backlog  = 50_000
		step     = 5_000
		mostRate = 500_000
	)
	return func(ctx context.Context, t *trial) (sample, error) {
		w := workload{Messages: mostRate * int(duration.Seconds()+1), Keys: 1000}
		q, err := openOutbox(ctx, t.pool, w)
		if err != nil {
			return nil, err
		}
		return t.whileConsuming(ctx, setup{Outbox: &outboxSystem{}}, w, func(crew *crew, tally *tally) (sample, error) {
			old, err := t.pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
			if err != nil {
				return nil, err
			}
			defer func() { _ = old.Rollback(ctx) }()
			if _, err := old.Exec(ctx, "select count(*) from business"); err != nil {
				return nil, err
			}

			published := 0
			// keepBusy returns the rate at which messages were handled meanwhile.
			keepBusy := func(d time.Duration) float64 {
				before, began := tally.handled(), time.Now()
				for err == nil && time.Since(began) < d {
					if published-tally.handled() >= backlog {
						err = sleep(ctx, 5*time.Millisecond)
						continue
					}
					err = q.load(ctx, published, published+step)
					published += step
				}
				return float64(tally.handled()-before) / time.Since(began).Seconds()
			}
			result := sample{rate: keepBusy(duration / 5)}
			keepBusy(3 * duration / 5)
			result[lastRate] = keepBusy(duration / 5)
			if err := errors.Join(err, old.Rollback(ctx)); err != nil {
				return nil, err
			}
			if _, err := t.pool.Exec(ctx, "vacuum outbox.deliveries, outbox.leases, outbox.subscriptions"); err != nil {
				return nil, err
			}
			result[releasedRate] = keepBusy(duration / 15)
			if err != nil {
				return nil, err
			}
			return result, errors.Join(crew.awaitAcks(ctx, q, tally, published), tally.check(published, w.Keys))
		})
	}
}

// idle measures what subscriptions with nothing to do cost the server.
func idle(subscriptions int, duration time.Duration) measurement {
	return func(ctx context.Context, t *trial) (sample, error) {
		if _, err := openOutbox(ctx, t.pool, workload{}); err != nil {
			return nil, err
		}
		s := setup{Outbox: &outboxSystem{IdleTopics: subscriptions - 1}}
		return t.whileConsuming(ctx, s, workload{}, func(crew *crew, _ *tally) (sample, error) {
			if err := await(ctx, 100*time.Millisecond, func() (bool, error) {
				return value[bool](ctx, t.pool, "select count(*) = $1 from outbox.subscriptions", subscriptions)
			}); err != nil {
				return nil, err
			}
			// Polls slow down to their usual pace, and autovacuum is left nothing to write.
			if err := errors.Join(t.settle(ctx), sleep(ctx, 3*time.Second)); err != nil {
				return nil, err
			}
			// Any write takes a transaction id. WAL alone would also count the server's own records.
			const nextID = "select pg_snapshot_xmax(pg_current_snapshot())::text::bigint"
			firstID, idErr := value[int](ctx, t.pool, nextID)
			before, err := t.read(ctx, crew)
			if err := errors.Join(idErr, err, sleep(ctx, duration)); err != nil {
				return nil, err
			}
			after, err := t.read(ctx, crew)
			lastID, idErr := value[int](ctx, t.pool, nextID)
			if err := errors.Join(err, idErr); err != nil {
				return nil, fmt.Errorf("read the server's counters: %w", err)
			}
			return sample{
				serverLoad: 100 * float64(after.server-before.server) / float64(duration),
				writes:     float64(lastID - firstID),
			}, nil
		})
	}
}
