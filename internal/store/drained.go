package store

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"
)

// Backlog names some subscriptions, and the messages of theirs that count.
type Backlog struct {
	// With no Patterns, which must be distinct, it is every subscription of every group.
	Group    string
	Patterns []string
	// UpTo, if set, is the id of the last message that counts.
	UpTo     *int64
	Resuming Resuming
}

// Resuming selects snoozed deliveries that count as due, since they are about to be: those that
// wait for something whose name has one of the Prefixes, and is not in Except.
type Resuming struct{ Prefixes, Except []string }

// Equal reports whether both have the same lists.
func (r Resuming) Equal(other Resuming) bool {
	return slices.Equal(r.Prefixes, other.Prefixes) && slices.Equal(r.Except, other.Except)
}

// One statement judges all the subscriptions, because a handler of one may publish to
// another in the transaction that finishes its own message.
const drainedQuery = `
	select count(*) >= cardinality($2::text[]) and count(*) filter (where busy and not paused) = 0, count(*) filter (where (busy and paused) or tenant_held) > 0
	from (
		select s.paused, @schema@.has_lined(s, true, bound) as tenant_held, s.target is not null or s.reshape is not null
			or (exists (select from @schema@.leases l where l.subscription_id = s.id) and ($3::bigint is null or exists (
				select from @schema@.deliveries d where d.subscription_id = s.id and d.message_id <= bound and d.state = 'leased')))
			or exists (
				select from @schema@.deliveries d
				where d.subscription_id = s.id and @schema@.in_piles(d)
				  and d.due_at <= statement_timestamp() and d.message_id + 0 <= bound and (d.tenant is null or not @schema@.is_paused(s.id, d.tenant)))
			or @schema@.has_lined(s, false, bound)
			or (cardinality($4::text[]) > 0 and exists (
				select from @schema@.deliveries d
				where d.subscription_id = s.id and @schema@.in_piles(d)
				  and d.waits_for ^@ any ($4::text[]) and d.waits_for not in (select unnest($5::text[]))
				  and d.message_id + 0 <= bound))
			or (select m.id from @schema@.messages m
				where m.id > s.last_id and m.id <= bound and @schema@.matches(s.pattern, m.topic) order by m.id limit 1) is not null
			or exists (select from @schema@.stragglers(s, pg_current_snapshot(), 1)) as busy
		from @schema@.subscriptions s, coalesce($3::bigint, 9223372036854775807) bound
		where cardinality($2::text[]) = 0 or (s.consumer_group = $1::text and s.pattern = any ($2::text[]))
		offset 0
	) judged`

// Drained reports whether the subscriptions all exist and have nothing to run now: each is
// paused, or has only messages that are dead, not yet due, a paused tenant's, or behind one of
// those. held is true if there would be something but for a pause.
func (s *Store) Drained(ctx context.Context, pool *pgxpool.Pool, b Backlog) (drained, held bool, err error) {
	err = s.ReadCommitted(ctx, pool, drainedQuery, []any{b.Group, append([]string{}, b.Patterns...), b.UpTo, append([]string{}, b.Resuming.Prefixes...), b.Resuming.Except}, &drained, &held)
	return drained, held, err
}
