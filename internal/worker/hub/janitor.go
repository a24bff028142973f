package hub

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/store"
)

const (
	// The first pass comes soon, so that a process that is run by cron does its share.
	firstRest    = time.Second
	shortestRest = 15 * time.Second
	longestRest  = time.Hour
	// A pass reads the old rows that must be kept, such as the backlog of an abandoned
	// subscription. The rest after it is this many times as long as that took.
	restFactor = 100
	// batchTimeout ends a pass on a connection that has gone silent.
	batchTimeout = 2 * time.Minute
)

// runJanitor deletes old finished messages and inbox records until ctx ends. Any number may run
// on one outbox: one that meets another's batch leaves the pass to it. With nothing to
// delete, it writes nothing.
func runJanitor(ctx context.Context, pool *pgxpool.Pool, st *store.Store, logger watermill.LoggerAdapter) {
	for rest := firstRest; sleep(ctx, rest); {
		result, err := pass(ctx, pool, st)
		fields := watermill.LogFields{"schema": st.Name(), "rows": result.deleted}
		rest = restAfter(result.fruitless)
		if err != nil && ctx.Err() == nil {
			logger.Error("Retention failed", err, fields.Add(watermill.LogFields{"retry_in": rest}))
		} else if result.deleted > 0 {
			logger.Debug("Retention deleted old rows", fields)
		}
	}
}

func restAfter(fruitless time.Duration) time.Duration {
	return min(max(restFactor*fruitless, shortestRest), longestRest)
}

type outcome struct {
	deleted   int64
	fruitless time.Duration // spent in batches that deleted nothing
}

// pass goes once over everything. After each batch it waits for as long as that took.
func pass(ctx context.Context, pool *pgxpool.Pool, st *store.Store) (outcome, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watchdog := time.AfterFunc(batchTimeout, cancel)
	defer watchdog.Stop()

	var result outcome
	began := time.Now()
	batch := func(deleted int64) {
		took := time.Since(began)
		result.deleted += deleted
		if deleted == 0 {
			result.fruitless += took
		}
		watchdog.Stop()
		sleep(ctx, took)
		watchdog.Reset(batchTimeout)
		began = time.Now()
	}
	sweep := store.Sweep{Yield: true}
	err := errors.Join(st.SweepMessages(ctx, pool, sweep, batch), st.SweepInbox(ctx, pool, sweep, batch))

	keys, keysErr := st.PruneUniqueJobs(ctx, pool)
	batch(keys)
	return result, errors.Join(err, keysErr)
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
