package hub

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/watermill-outbox/outbox/internal/store"
)

const (
	// The first pass comes soon, so that a process that is run by cron does its share.
	firstRest = time.Second
	laterRest = 15 * time.Second
	// batchTimeout ends a batch on a connection that has gone silent.
	batchTimeout = 2 * time.Minute
)

// runJanitor does automatic retention until ctx ends. Any number may run on one outbox: the
// SQL function tidy shares the work among them, and paces it.
func (in *installation) runJanitor(ctx context.Context, logger watermill.LoggerAdapter) {
	for rest := firstRest; sleep(ctx, rest); rest = laterRest {
		deleted, err := in.tidy(ctx)
		fields := watermill.LogFields{"schema": in.store.Name(), "rows": deleted}
		if err != nil && ctx.Err() == nil {
			logger.Error("Retention failed", err, fields.Add(watermill.LogFields{"retry_in": laterRest}))
		} else if deleted > 0 {
			logger.Debug("Retention deleted old rows", fields)
		}
	}
}

// tidy takes the chores in turn until none has more. After each batch it waits for as long as
// that took.
func (in *installation) tidy(ctx context.Context) (total int64, failures error) {
	for chores := store.Chores(); len(chores) > 0 && in.hub.gate.enter(ctx); {
		began := time.Now()
		bounded, cancel := context.WithTimeout(ctx, batchTimeout)
		deleted, more, err := in.store.Tidy(bounded, in.hub.pool, chores[0])
		cancel()
		in.hub.gate.leave()

		total, failures = total+deleted, errors.Join(failures, err)
		if more && err == nil {
			chores = append(chores, chores[0])
		}
		chores = slices.Delete(chores, 0, 1)
		sleep(ctx, time.Since(began))
	}
	return total, failures
}
