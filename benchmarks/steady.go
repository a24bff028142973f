package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// warmUp is how long a worker runs before anything is asked of it.
const warmUp = time.Second

// history is how many finished messages a queue holds when its latency is measured.
const history = 20_000

// withWorker calls f with one worker process that has yet to begin, and dismisses it afterwards.
func (t *trial) withWorker(ctx context.Context, s setup, w workload, f func(*crew, *tally) (sample, error)) (sample, error) {
	tally, err := createTally(w.Messages)
	if err != nil {
		return nil, err
	}
	defer tally.remove()
	crew, err := t.hire(ctx, 1, s, w, tally)
	if err != nil {
		return nil, err
	}
	result, err := f(crew, tally)
	return result, errors.Join(err, crew.dismiss())
}

// whileConsuming calls f while one worker process runs.
func (t *trial) whileConsuming(ctx context.Context, s setup, w workload, f func(*crew, *tally) (sample, error)) (sample, error) {
	return t.withWorker(ctx, s, w, func(crew *crew, tally *tally) (sample, error) {
		if err := errors.Join(t.settle(ctx), crew.begin(), sleep(ctx, warmUp)); err != nil {
			return nil, err
		}
		return f(crew, tally)
	})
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
		// A queue in use has a history. Plans made for an empty table would cripple River.
		if _, err := t.drain(ctx, q, s.hurried(), workload{Messages: history}, 1); err != nil {
			return nil, err
		}
		return t.whileConsuming(ctx, s, w, func(crew *crew, tally *tally) (sample, error) {
			committing, err := t.paced(ctx, q, w, 0, messages, gap)
			if err != nil {
				return nil, err
			}
			if err := errors.Join(crew.awaitAcks(ctx, q, tally, messages), tally.check(messages, 0)); err != nil {
				return nil, err
			}
			waits := make([]float64, messages)
			for i := range waits {
				waits[i] = float64(tally.times[i].Load()-committing[i].UnixNano()) / float64(time.Millisecond)
			}
			return summarize(waits), nil
		})
	}
}

// paced runs the business transactions numbered from up to to, gap apart on average, and returns
// when each sent its COMMIT. One waits only for the last of its key, as it would for a row's lock.
func (t *trial) paced(ctx context.Context, q txQueue, w workload, from, to int, gap time.Duration) ([]time.Time, error) {
	committing, ended := make([]time.Time, to-from), make([]chan struct{}, to-from)
	var group errgroup.Group
	next := time.Now()
	for i := 0; i < to-from && ctx.Err() == nil; i++ {
		// Uneven gaps keep the publishes out of step with any poll.
		next = next.Add(gap/2 + rand.N(gap))
		time.Sleep(time.Until(next))
		ended[i] = make(chan struct{})
		group.Go(func() (err error) {
			defer close(ended[i])
			if w.Keys > 0 && i >= w.Keys {
				<-ended[i-w.Keys]
			}
			committing[i], err = t.business(ctx, q, from+i)
			return err
		})
	}
	return committing, cmp.Or(group.Wait(), context.Cause(ctx))
}

// summarize sorts waits, which are in milliseconds.
func summarize(waits []float64) sample {
	slices.Sort(waits)
	return sample{medianWait: waits[len(waits)/2], tailWait: waits[(len(waits)-1)*99/100]}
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
