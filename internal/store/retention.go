package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Sweep is what a cleanup asks for. The SQL type sweep explains it.
type Sweep struct {
	OlderThan                         *time.Duration
	Unsubscribed, Yield, Dry, DryDead bool
}

const sweepRow = `row($1::bigint * interval '1 microsecond', $2::boolean, $3::boolean, $4::boolean, $5::boolean)`

func (w Sweep) args(from any) []any {
	return []any{nullMicroseconds(w.OlderThan), w.Unsubscribed, w.Yield, w.Dry, w.DryDead, from}
}

func nullMicroseconds(d *time.Duration) *int64 {
	if d == nil {
		return nil
	}
	return new(microseconds(*d))
}

// SweepMessages makes one pass over the old end of the log, and deletes what is finished.
// It calls batch with the number that each batch deleted.
func (s *Store) SweepMessages(ctx context.Context, pool *pgxpool.Pool, w Sweep, batch func(deleted int64)) error {
	const query = `select * from @schema@.sweep_messages(` + sweepRow + `, coalesce($6::bigint, 0))`
	return sweep[int64](ctx, s, pool, query, w, batch)
}

// SweepInbox is SweepMessages for inbox records.
func (s *Store) SweepInbox(ctx context.Context, pool *pgxpool.Pool, w Sweep, batch func(deleted int64)) error {
	const query = `select * from @schema@.sweep_inbox(` + sweepRow + `, $6::timestamptz)`
	return sweep[time.Time](ctx, s, pool, query, w, batch)
}

// sweep repeats a query, each time from where the last left off.
func sweep[Position any](ctx context.Context, s *Store, pool *pgxpool.Pool, query string, w Sweep, batch func(int64)) error {
	for from := (*Position)(nil); ; {
		var (
			deleted int64
			resume  *Position
		)
		if err := s.readCommitted(ctx, pool, query, w.args(from), &deleted, &resume); err != nil {
			return err
		}
		batch(deleted)
		if from = resume; from == nil {
			return nil
		}
	}
}

// Periods are how long finished messages and inbox records are kept. nil is for ever.
type Periods struct{ Messages, Inbox *time.Duration }

// Periods reads the stored ones.
func (in *Inspection) Periods(ctx context.Context) (Periods, error) {
	// An interval that was set by hand may be too long for a Duration.
	const query = `
		select case when retention is not null then least(extract(epoch from retention) * 1e9, 9e18)::bigint end,
		       case when inbox_retention is not null then least(extract(epoch from inbox_retention) * 1e9, 9e18)::bigint end
		from @schema@.settings`
	return pgx.CollectOneRow(in.query(ctx, query, pgx.NamedArgs{}), pgx.RowToStructByPos[Periods])
}

// SetPeriods stores those that are not nil. A negative one is for ever.
func (s *Store) SetPeriods(ctx context.Context, pool *pgxpool.Pool, p Periods) error {
	const query = `
		update @schema@.settings
		set retention = case when $1::bigint is null then retention when $1::bigint >= 0 then $1::bigint * interval '1 microsecond' end,
		    inbox_retention = case when $2::bigint is null then inbox_retention when $2::bigint >= 0 then $2::bigint * interval '1 microsecond' end`
	return s.readCommitted(ctx, pool, query, []any{signedMicroseconds(p.Messages), signedMicroseconds(p.Inbox)})
}

func signedMicroseconds(d *time.Duration) *int64 {
	if d != nil && *d < 0 {
		return new(int64(-1))
	}
	return nullMicroseconds(d)
}
