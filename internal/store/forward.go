package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// Snoozed selects the deliveries of a subscription that are first in their lanes, are
// due within a time, and wait for something whose name begins with WaitsFor.
type Snoozed struct {
	Subscription int32
	WaitsFor     string
	// Except lists whole names, which are left out.
	Except []string
	Within time.Duration
	// After resumes a search: it is the last due time of the call before.
	After time.Time
}

// What a worker of version 1 parked has the name in its error only.
const waitsFor = `coalesce(starts_with(waits_for, $2::text), strpos(last_error, $2::text) > 0)`

// FindSnoozed returns the ids of up to limit deliveries, those due first, and the latest due
// time among them. It may pass over many other rows, and so takes no lock.
func (s *Store) FindSnoozed(ctx context.Context, pool *pgxpool.Pool, which Snoozed, limit int) (ids []int64, last time.Time, err error) {
	const search = `
		select coalesce(array_agg(message_id), '{}'), coalesce(max(due_at), now()), ` + PlainFormats + `
		from (
			select d.* from unnest('{plain,marked}'::text[]) pile cross join lateral (
				select message_id, due_at from @schema@.deliveries d
				where subscription_id = $1::integer and @schema@.in_pile(d, pile)
				  and due_at >= greatest(now(), $3::timestamptz) and due_at <= now() + $4::bigint * interval '1 microsecond'
				  and ` + waitsFor + ` and coalesce(waits_for, '') not in (select unnest($6::text[]))
				order by due_at
				limit $5::integer) d
			order by due_at
			limit $5::integer) found`
	err = s.ReadCommitted(ctx, pool, search, []any{which.Subscription, which.WaitsFor, which.After, which.Within.Microseconds(), limit, which.Except}, &ids, &last, nil)
	return ids, last, err
}

// RunSnoozed makes due now those of the deliveries that are still snoozed.
func (s *Store) RunSnoozed(ctx context.Context, pool *pgxpool.Pool, which Snoozed, ids []int64, notify bool) error {
	const update = `
		with subscription as (
			select id, pattern from @schema@.subscriptions where id = $1::integer for no key update
		), changed as (
			update @schema@.deliveries set due_at = least(due_at, clock_timestamp())
			where message_id = any ($3::bigint[]) and subscription_id = (select id from subscription)
			  and state::text = 'due' and ` + waitsFor + `
			returning 1
		)
		select @schema@.wake((select pattern from subscription)) from (select from changed limit 1) one where $4::boolean`
	return s.ReadCommitted(ctx, pool, update, []any{which.Subscription, which.WaitsFor, ids, notify})
}

// NewestMessage returns the highest id of a committed message, or 0.
func (s *Store) NewestMessage(ctx context.Context, pool *pgxpool.Pool) (int64, error) {
	var id int64
	err := s.ReadCommitted(ctx, pool, `select coalesce(max(id), 0) from @schema@.messages`, nil, &id)
	return id, err
}
