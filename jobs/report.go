package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/exactjson"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// The most bytes of JSON in a report.
const (
	maxProgress = 64 << 10
	maxResult   = 1 << 20
)

// reporter takes what one run says of itself. That of a whole batch has no delivery.
type reporter struct {
	delivery *handling.Delivery
	result   atomic.Pointer[string]
}

type reporterKey struct{}

// SetProgress stores v, as up to 64 KiB of JSON, for [Job.Status] to show at once, whatever becomes of
// the run. Each call is a write, on a connection of the worker's own: about one a second is plenty.
//
// Like [SetResult], it only checks v if ctx is not that of a job that a worker is running.
func SetProgress[T any](ctx context.Context, v T) error {
	value, r, err := prepareReport(ctx, &v, maxProgress)
	if r != nil {
		err = r.delivery.Source.Use(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
			return r.write(ctx, store.Pgx(pool), store.Progress, value)
		})
	}
	if err != nil {
		return fmt.Errorf("jobs: set the progress: %w", err)
	}
	return nil
}

// SetResult keeps v, as up to 1 MiB of JSON, for [Job.Status] to show if this run succeeds. The
// last value is stored when the job returns, in its transaction.
func SetResult[T any](ctx context.Context, v T) error {
	value, r, err := prepareReport(ctx, &v, maxResult)
	if err != nil {
		return fmt.Errorf("jobs: set the result: %w", err)
	}
	if r != nil {
		r.result.Store(&value)
	}
	return nil
}

// prepareReport returns no reporter after an error, or outside a run.
func prepareReport[T any](ctx context.Context, v *T, limit int) (string, *reporter, error) {
	encoded, err := exactjson.Marshal(v)
	value := string(encoded)
	if err = cmp.Or(err, wire.CheckText("its JSON", value, limit)); err != nil {
		return "", nil, err
	}
	r, _ := ctx.Value(reporterKey{}).(*reporter)
	if r != nil && r.delivery == nil {
		return "", nil, errors.New("the context is that of a whole batch: use jobs.InBatch")
	}
	return value, r, nil
}

func (r *reporter) write(ctx context.Context, conn store.Conn, kind store.ReportKind, value string) error {
	held, err := r.delivery.Source.Store.Report(ctx, conn, r.delivery.Fence, kind, value)
	if err == nil && !held {
		return outbox.ErrLeaseLost
	}
	return err
}

// commitResult stores the run's result, if it has one, in its transaction.
func (r *reporter) commitResult(ctx context.Context) error {
	result := r.result.Load()
	if result == nil {
		return nil
	}
	tx, err := handling.TxFrom(ctx).Tx(ctx)
	if err == nil {
		err = r.write(ctx, tx.Conn(), store.Result, *result)
	}
	if err != nil {
		return fmt.Errorf("jobs: store the result: %w", err)
	}
	return nil
}
