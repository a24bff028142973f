package operator

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/store"
)

// Each call here is one round trip, so a client that freezes holds no lock.

const (
	codeDeadInTheWay = "OB020"
	codeReshaping    = "OB021"
	codeNameTaken    = "23505"
)

// IsDeadInTheWay reports whether ChangeSubscription could not merge lanes that dead letters block.
func IsDeadInTheWay(err error) bool { return store.SQLState(err) == codeDeadInTheWay }

// IsReshaping reports whether a Mend met a subscription in the middle of a replay or change of mode.
func IsReshaping(err error) bool { return store.SQLState(err) == codeReshaping }

// IsNameTaken reports whether ChangeSubscription met another of the new group and pattern.
func IsNameTaken(err error) bool { return store.SQLState(err) == codeNameTaken }

// Mend changes a subscription's deliveries of some messages, if their state still allows
// it, and returns how many it changed. by is the operator's name for their history, or "".
type Mend func(ctx context.Context, pool *pgxpool.Pool, subscription int32, ids []int64, by string) (int64, error)

// Requeue is the Mend that revives dead letters, in the order of ids.
func (s *Store) Requeue(ctx context.Context, pool *pgxpool.Pool, subscription int32, ids []int64, by string) (n int64, err error) {
	const query = `select @schema@.requeue($1::integer, $2::bigint[], nullif($3::text, ''))`
	err = s.ReadCommitted(ctx, pool, query, []any{subscription, ids, by}, &n)
	return n, err
}

const discardQuery = `select @schema@.discard($1::integer, $2::bigint[], $3::boolean, nullif($4::text, ''))`

// DiscardDead is the Mend that drops dead letters.
func (s *Store) DiscardDead(ctx context.Context, pool *pgxpool.Pool, subscription int32, ids []int64, by string) (n int64, err error) {
	err = s.ReadCommitted(ctx, pool, discardQuery, []any{subscription, ids, true, by}, &n)
	return n, err
}

// Discard is the Mend that drops whatever is not leased.
func (s *Store) Discard(ctx context.Context, pool *pgxpool.Pool, subscription int32, ids []int64, by string) (n int64, err error) {
	if err = s.admit(ctx, pool, subscription, ids); err == nil {
		err = s.ReadCommitted(ctx, pool, discardQuery, []any{subscription, ids, false, by}, &n)
	}
	return n, err
}

// RunNow is the Mend that ends delays. It leaves no history.
func (s *Store) RunNow(ctx context.Context, pool *pgxpool.Pool, subscription int32, ids []int64, _ string) (n int64, err error) {
	if err = s.admit(ctx, pool, subscription, ids); err == nil {
		err = s.ReadCommitted(ctx, pool, `select @schema@.run_now($1::integer, $2::bigint[])`, []any{subscription, ids}, &n)
	}
	return n, err
}

// admit moves the cursor past all the messages, so that they have deliveries to change.
func (s *Store) admit(ctx context.Context, pool *pgxpool.Pool, subscription int32, ids []int64) error {
	for again := true; again; {
		err := s.ReadCommitted(ctx, pool, `select @schema@.admit_towards($1::integer, $2::bigint[])`, []any{subscription, ids}, &again)
		if store.IsMoved(err) {
			err = s.Adopt(ctx, pool, subscription)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// EndJobs gives an outcome to those of the messages that are unfinished jobs, with or without a
// subscription, and returns how many they are.
func (s *Store) EndJobs(ctx context.Context, pool *pgxpool.Pool, ids []int64, outcome, by string) (n int64, err error) {
	const query = `select @schema@.end_jobs($1::bigint[], $2::text, nullif($3::text, ''))`
	err = s.ReadCommitted(ctx, pool, query, []any{ids, outcome, by}, &n)
	return n, err
}

// SetPaused reports whether the subscription was otherwise before.
func (s *Store) SetPaused(ctx context.Context, pool *pgxpool.Pool, subscription int32, paused bool) (changed bool, err error) {
	err = s.ReadCommitted(ctx, pool, `select @schema@.set_paused($1::integer, $2::boolean)`, []any{subscription, paused}, &changed)
	return changed, err
}

// PauseTenant reports whether the tenant was otherwise before.
func (s *Store) PauseTenant(ctx context.Context, pool *pgxpool.Pool, subscription int32, tenant string, paused bool) (changed bool, err error) {
	const query = `select @schema@.pause_tenant($1::integer, $2::text, $3::boolean)`
	err = s.ReadCommitted(ctx, pool, query, []any{subscription, tenant, paused}, &changed)
	return changed, err
}

// OverrideLimits changes a tenant's own limits, or for "" the subscription's overrides. set is a
// limits.Stored as JSON, and cleared has keys of one.
func (s *Store) OverrideLimits(
	ctx context.Context, pool *pgxpool.Pool, subscription int32, tenant, set string, cleared []string,
) (changed bool, err error) {
	const query = `select @schema@.override_limits($1::integer, nullif($2::text, ''), $3::text::jsonb, $4::text[])`
	err = s.ReadCommitted(ctx, pool, query, []any{subscription, tenant, set, cleared}, &changed)
	return changed, err
}

// PauseForChange begins or ends the pause that a change needs, and leaves an operator's alone.
func (s *Store) PauseForChange(ctx context.Context, pool *pgxpool.Pool, subscription int32, paused bool) error {
	return s.ReadCommitted(ctx, pool, `select @schema@.pause_for_change($1::integer, $2::boolean)`, []any{subscription, paused})
}

// Reshaped returns how many rows one of the changes below has got through, or nil if none has begun.
func (s *Store) Reshaped(ctx context.Context, pool *pgxpool.Pool, subscription int32) (rows *int64, err error) {
	const query = `select (select (reshape ->> 'changed')::bigint from @schema@.subscriptions where id = $1::integer)`
	err = s.ReadCommitted(ctx, pool, query, []any{subscription}, &rows)
	return rows, err
}

// Each call below does a page of its change, or nothing while a lease is in its way. Repeat it
// until it is done.

// Unsubscribe deletes a subscription.
func (s *Store) Unsubscribe(ctx context.Context, pool *pgxpool.Pool, subscription int32) (done bool, err error) {
	err = s.Patiently(ctx, pool, `select @schema@.unsubscribe_page($1::integer) is not null`, []any{subscription}, &done)
	return done, err
}

// Rewind moves a cursor back to just before a message. If consumer is not "", it deletes
// that one's inbox records from a time on, and returns their number.
func (s *Store) Rewind(
	ctx context.Context, pool *pgxpool.Pool, subscription int32, first int64, consumer string, since time.Time,
) (records int64, done bool, err error) {
	const query = `
		select coalesce(n, 0), n is not null from @schema@.rewind_page($1::integer, $2::bigint, nullif($3::text, ''), $4::timestamptz) n`
	err = s.Patiently(ctx, pool, query, []any{subscription, first, consumer, since}, &records, &done)
	return records, done, err
}

// ChangeSubscription sets the names that are not "" and the modes that are not nil.
func (s *Store) ChangeSubscription(
	ctx context.Context, pool *pgxpool.Pool, subscription int32, group, pattern string, serial, skipDead *bool,
) (done bool, err error) {
	const query = `
		select @schema@.change_page($1::integer, nullif($2::text, ''), nullif($3::text, ''), $4::boolean, not $5::boolean) is not null`
	err = s.Patiently(ctx, pool, query, []any{subscription, group, pattern, serial, skipDead}, &done)
	return done, err
}
