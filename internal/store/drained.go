package store

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"
)

// One statement judges all the subscriptions, because a handler of one may publish to
// another in the transaction that finishes its own message.
const drainedQuery = `
	select count(*) >= cardinality($2::text[]) and coalesce(bool_and(s.paused or not (
		s.target is not null
		or exists (select from @schema@.leases l where l.subscription_id = s.id)
		or exists (
			select from @schema@.deliveries d
			where d.subscription_id = s.id and d.state = 'due' and (d.suspicion >= 2) in (false, true)
			  and d.due_at <= statement_timestamp())
		or (select m.id from @schema@.messages m
			where m.id > s.last_id and @schema@.matches(s.pattern, m.topic) order by m.id limit 1) is not null
		or exists (select from @schema@.stragglers(s, pg_current_snapshot(), 1))
	)), true)
	from @schema@.subscriptions s
	where cardinality($2::text[]) = 0 or (s.consumer_group = $1::text and s.pattern = any ($2::text[]))`

// Drained reports whether a group's subscriptions to these distinct patterns all exist
// and have nothing to run now: each is paused, or has only messages that are dead, not
// yet due, or behind one of those. With no pattern it asks about every subscription of
// every group.
func (s *Store) Drained(ctx context.Context, conn Conn, group string, patterns []string) (bool, error) {
	var drained bool
	err := s.scanApart(ctx, conn, drainedQuery, []any{group, append([]string{}, patterns...)}, &drained)
	return drained, err
}

// DrainedUpTo reports whether a subscription has admitted the messages up to an id, and has
// none of them running or ready to run.
func (s *Store) DrainedUpTo(ctx context.Context, pool *pgxpool.Pool, group, pattern string, upTo int64) (drained, paused bool, err error) {
	const query = `
		select s.last_id >= $3::bigint and s.target is null
			and not exists (select from @schema@.stragglers(s, pg_current_snapshot(), 1))
			and not exists (
				select from @schema@.deliveries d
				where d.subscription_id = s.id and d.message_id <= $3::bigint
				  and (d.state = 'leased' or (d.state = 'due' and d.due_at <= now()))),
			s.paused
		from @schema@.subscriptions s
		where s.consumer_group = $1::text and s.pattern = $2::text`
	err = s.ReadCommitted(ctx, pool, query, []any{group, pattern, upTo}, &drained, &paused)
	return drained, paused, err
}

// scanApart scans a query's row, at READ COMMITTED if conn is a pgx pool. At SERIALIZABLE,
// a read of the log could fail a publisher's transaction.
func (s *Store) scanApart(ctx context.Context, conn Conn, query string, args []any, dest ...any) error {
	if c, ok := conn.(pgxConn); ok {
		if pool, ok := c.PgxQuerier.(*pgxpool.Pool); ok {
			return s.ReadCommitted(ctx, pool, query, args, dest...)
		}
	}
	return s.Explain(conn.QueryRow(ctx, s.sql(query), args...).Scan(dest...))
}
