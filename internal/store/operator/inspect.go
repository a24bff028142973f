package operator

import (
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/limits"
	"github.com/watermill-outbox/outbox/internal/store"
)

// Inspection reads one snapshot of the outbox for an operator. It locks no row.
type Inspection struct {
	// Now is the database's time, just after the snapshot was taken.
	Now time.Time

	store     *Store
	tx        pgx.Tx
	withdrawn pgx.NamedArgs // see withdrawnArgs
}

// The idle timeout keeps a frozen client from holding back vacuum. The same query serves
// a rare key and a common one, so it is planned each time.
const inspectQuery = `
	select clock_timestamp()
	from (select
		set_config('statement_timeout', coalesce(nullif($1::text, '0'), current_setting('statement_timeout')), true),
		set_config('idle_in_transaction_session_timeout', '1min', true),
		set_config('plan_cache_mode', 'force_custom_plan', true),
		set_config('jit', 'off', true),
		set_config('work_mem', '64MB', true),
		` + store.PlainFormats + `
		offset 0) settings`

// Inspect calls read in a read-only transaction. If timeout is not 0, a statement that
// runs for longer fails with an error for which store.IsCutOff is true.
func (s *Store) Inspect(ctx context.Context, pool *pgxpool.Pool, timeout time.Duration, read func(*Inspection) error) error {
	options := pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}
	return s.Explain(pgx.BeginTxFunc(ctx, pool, options, func(tx pgx.Tx) error {
		in := &Inspection{store: s, tx: tx}
		milliseconds := strconv.FormatInt(min(timeout.Milliseconds(), 1<<31-1), 10)
		if err := tx.QueryRow(ctx, inspectQuery, milliseconds).Scan(&in.Now); err != nil {
			return err
		}
		return read(in)
	}))
}

// query runs a query with named parameters, among which @now is always set.
func (in *Inspection) query(ctx context.Context, query string, args pgx.NamedArgs) pgx.Rows {
	args["now"] = in.Now
	rows, _ := in.tx.Query(ctx, in.store.Render(query), args) // the rows carry the error
	return rows
}

// collectUnsorted runs a query with a plan that sorts only where it must.
func collectUnsorted[T any](ctx context.Context, in *Inspection, query string, args pgx.NamedArgs, scan pgx.RowToFunc[T]) ([]T, error) {
	if _, err := in.tx.Exec(ctx, `set local enable_sort = off`); err != nil {
		return nil, err
	}
	rows, err := pgx.CollectRows(in.query(ctx, query, args), scan)
	if err != nil {
		return nil, err
	}
	_, err = in.tx.Exec(ctx, `set local enable_sort to default`)
	return rows, err
}

// SubscriptionRow is a subscription as an operator sees it.
type SubscriptionRow struct {
	ID                         int32
	Group, Pattern             string
	Serial, DeadBlocks, Paused bool
	Temporary                  bool
	CreatedAt, MovedAt         time.Time
	// ResumedAt is when a pause last ended, or else MovedAt.
	ResumedAt time.Time
	// Unfailed counts the deliveries that have succeeded or are unfinished.
	Unfailed int64
	// FailedRuns counts those since the last success, and FailingSince is when the first failed.
	FailedRuns   int64
	FailingSince *time.Time
	// Workers counts the leases that have not expired. LeaseExpiry is the latest of all.
	Workers     int
	LeaseExpiry *time.Time
	// Declared are its workers' limits, and Overrides an operator's. HeldBy names the one that
	// now holds all its messages, if any.
	Declared, Overrides limits.Stored
	HeldBy              string
	// Adjusted is true if a tenant is paused or has limits of its own.
	Adjusted bool
}

// Subscriptions lists those with this group and pattern, in their order. "" is any.
func (in *Inspection) Subscriptions(ctx context.Context, group, pattern string) ([]SubscriptionRow, error) {
	const query = `
		select s.id, s.consumer_group, s.pattern, s.serial, s.dead_blocks, s.paused, s.expires_at is not null, s.created_at, s.moved_at,
		       coalesce(s.resumed_at, s.moved_at), s.last_position - s.unsuccessful, s.failed_runs, s.failing_since, l.workers, l.expiry,
		       coalesce(s.limits, '{}'), coalesce(s.overrides, '{}'), coalesce(case when s.in_force is not null then @schema@.held_by(s, null) end, ''),
		       case when s.ranked then (
		           select t.name from @schema@.tenants t where t.subscription_id = s.id and ` + isAdjusted + ` order by t.name limit 1) end is not null
		from @schema@.subscriptions s
		cross join lateral (
			select count(*) filter (where expires_at > @now::timestamptz and not revoked) as workers, max(expires_at) as expiry
			from @schema@.leases where subscription_id = s.id) l
		where @group::text in ('', s.consumer_group) and @pattern::text in ('', s.pattern)
		order by s.consumer_group, s.pattern`
	return pgx.CollectRows(in.query(ctx, query, pgx.NamedArgs{"group": group, "pattern": pattern}), pgx.RowToStructByPos[SubscriptionRow])
}

// The pieces of SQL below are shared by the queries of an Inspection. In them, s is a
// subscription, m a message and d a delivery.

// allTopics lists the topics in the log, with one probe of an index for each.
const allTopics = `
	with recursive walk (topic) as (
		select min(topic) from @schema@.messages where topic <> ''
		union all
		select (select m.topic from @schema@.messages m where m.topic <> '' and m.topic > walk.topic order by m.topic limit 1)
		from walk where topic is not null
	)
	select topic from walk where topic is not null`

// inTopic selects the messages of topic t.topic. With "order by m.topic, m.id", only the
// index on both serves it. A plain = would let the planner walk the whole log by id.
const inTopic = `m.topic <> '' and m.topic = any (array[t.topic])`

// aboveCursor is true of an m above the cursor of s, unless it was admitted out of turn. s must belong
// to an outer query, so that the planner hashes those ids.
const aboveCursor = `m.id > s.last_id and (s.ahead is null or m.id not in (select unnest(s.ahead)))`

// readersOf pairs the subscriptions s that meet a condition with the topics t that they match,
// of those in a table. It is a FROM clause.
func readersOf(topics, which string) string {
	return `@schema@.readers(array(select s.id from @schema@.subscriptions s where ` + which + `), array(select distinct topic from ` + topics + `)) t
		cross join lateral (select * from @schema@.subscriptions s where s.id = t.subscription offset 0) s`
}

// lateMessages lists the messages that the subscriptions that meet a condition have yet to admit,
// though they lie below their cursors. Each comes with its subscription. A cursor from a cluster
// whose transaction ids were ahead of this one's has a search of its own.
func lateMessages(which string) string {
	const ahead = `pg_snapshot_xmax(s.seen) > pg_snapshot_xmax(pg_current_snapshot())`
	here := which + ` and not ` + ahead
	return `
		with late as materialized (
			select topic, array_agg(id) as ids
			from @schema@.late_rows(array(select s.id from @schema@.subscriptions s where ` + here + `), pg_current_snapshot())
			group by topic)
		select s.id as subscription, m.id, m.topic, m.due_at, m.published_at, m.metadata
		from ` + readersOf("late", here) + `
		join late on late.topic = t.topic
		cross join lateral (select * from @schema@.messages m where m.id = any (late.ids) offset 0) m
		where m.id <= s.last_id and not @schema@.admitted(s, m.id, m.xid)
		union all
		select s.id, m.id, m.topic, m.due_at, m.published_at, m.metadata
		from (select * from @schema@.subscriptions s where ` + which + ` and ` + ahead + ` offset 0) s
		cross join lateral (select x, x from pg_snapshot_xip(s.seen) x union all select pg_snapshot_xmax(s.seen), '9223372036854775807') r (low, high)
		cross join lateral @schema@.written_by(r.low, r.high, 0, s.floor_id, s.last_id) m
		where @schema@.matches(s.pattern, m.topic) and not @schema@.admitted(s, m.id, m.xid)`
}

// unreadTopics lists those of the table topics that no subscription matches.
const unreadTopics = `
	select topic from topics
	except
	select topic from @schema@.readers(array(select id from @schema@.subscriptions), array(select topic from topics))`

// inBlockedLane is true if d's lane begins with a delivery that is dead or not yet due, and not withdrawn.
// Passing those through arrays makes the planner hash them once, however many it expects.
const inBlockedLane = `(d.subscription_id, d.lane) in (
	select head.*
	from (
		select array_agg(subscription_id) as subscriptions, array_agg(lane) as lanes
		from (
			select d.subscription_id, d.lane from @schema@.deliveries d where d.state = 'dead' and d.lane <> '' and not ` + isWithdrawn + `
			union all
			select d.subscription_id, d.lane
			from @schema@.subscriptions each_one
			join @schema@.deliveries d on d.subscription_id = each_one.id
			where @schema@.in_piles(d) and d.due_at > @now::timestamptz and d.lane <> '' and not ` + isWithdrawn + `
		) heads
	) heads, unnest(heads.subscriptions, heads.lanes) head)`

// behindBlocker says what inBlockedLane does, with a probe that suits a few rows.
const behindBlocker = `exists (
	select from @schema@.parked_head(d.subscription_id, d.lane) h
	where (h.state = 'dead' or (h.state = 'due' and h.due_at > @now::timestamptz))
	  and not (h.subscription_id = any (` + queues + `) and exists (select from @schema@.withdrawn(h.message_id, h))))`

// deliveryState is the operator's name for the state of d. blocked is one of the two above.
func deliveryState(blocked string) string {
	return `case
		when d.state = 'leased' then 'in_flight'
		when d.state = 'dead' then 'dead'
		when d.state = 'waiting' and ` + blocked + ` then 'blocked'
		when d.due_at <= @now::timestamptz then 'ready'
		when d.failed_at is not null then 'retrying'
		else 'scheduled' end`
}

// pendingState is the state of an m that s has yet to admit.
const pendingState = `case when m.due_at > @now::timestamptz then 'scheduled' else 'ready' end`
