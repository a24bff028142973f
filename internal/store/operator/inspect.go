package operator

import (
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/store"
)

const codeCancelled = "57014"

// Inspection reads one snapshot of the outbox for an operator. It locks no row.
type Inspection struct {
	// Now is the database's time, just after the snapshot was taken.
	Now time.Time

	store *Store
	tx    pgx.Tx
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
		set_config('work_mem', '64MB', true)
		offset 0) settings`

// Inspect calls read in a read-only transaction. If timeout is not 0, a statement that
// runs for longer fails with an error for which IsCutOff is true.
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

// IsCutOff reports whether the server cancelled a statement.
func IsCutOff(err error) bool { return store.SQLState(err) == codeCancelled }

// query runs a query with named parameters, among which @now is always set.
func (in *Inspection) query(ctx context.Context, query string, args pgx.NamedArgs) pgx.Rows {
	args["now"] = in.Now
	rows, _ := in.tx.Query(ctx, in.store.Render(query), args) // the rows carry the error
	return rows
}

// SubscriptionRow is a subscription as an operator sees it.
type SubscriptionRow struct {
	ID                         int32
	Group, Pattern             string
	Serial, DeadBlocks, Paused bool
	CreatedAt, MovedAt         time.Time
	// Workers counts the leases that have not expired. LeaseExpiry is the latest of all.
	Workers     int
	LeaseExpiry *time.Time
}

// Subscriptions lists those with this group and pattern, in their order. "" is any.
func (in *Inspection) Subscriptions(ctx context.Context, group, pattern string) ([]SubscriptionRow, error) {
	const query = `
		select s.id, s.consumer_group, s.pattern, s.serial, s.dead_blocks, s.paused, s.created_at, s.moved_at, l.workers, l.expiry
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

// lateMessages lists the messages below the cursor of s that it has yet to admit, of any
// topic. Unlike the function stragglers, it also serves a cursor from another cluster.
const lateMessages = `
	select m.*
	from (
		select x as low, x as high from pg_snapshot_xip(s.seen) x
		union all
		select pg_snapshot_xmax(s.seen), case
			when pg_snapshot_xmax(s.seen) <= pg_snapshot_xmax(pg_current_snapshot()) then pg_snapshot_xmax(pg_current_snapshot())
			else '9223372036854775807'::xid8 end
	) r
	cross join lateral (
		select * from @schema@.messages m
		where m.xid >= r.low and m.xid <= r.high and m.xid <> '0' and m.id <= s.last_id
		order by m.xid, m.id offset 0) m
	where s.last_id > s.floor_id and not @schema@.admitted(s, m.id, m.xid)`

// inBlockedLane is true if d's lane begins with a delivery that is dead or not yet due.
// Passing those through arrays makes the planner hash them once, however many it expects.
const inBlockedLane = `(d.subscription_id, d.lane) in (
	select head.*
	from (
		select array_agg(subscription_id) as subscriptions, array_agg(lane) as lanes
		from (
			select subscription_id, lane from @schema@.deliveries where state = 'dead' and lane <> ''
			union all
			select h.subscription_id, h.lane
			from @schema@.subscriptions each_one
			join @schema@.deliveries h on h.subscription_id = each_one.id
			where h.state = 'due' and (h.suspicion >= 2) in (false, true) and h.due_at > @now::timestamptz and h.lane <> ''
		) heads
	) heads, unnest(heads.subscriptions, heads.lanes) head)`

// behindBlocker says what inBlockedLane does, with a probe that suits a few rows.
const behindBlocker = `exists (
	select from @schema@.parked_head(d.subscription_id, d.lane) h
	where h.state = 'dead' or (h.state = 'due' and h.due_at > @now::timestamptz))`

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
