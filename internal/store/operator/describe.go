package operator

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// MessageRow is a message with only the start of its payload.
type MessageRow struct {
	ID               int64
	UUID, Topic, Key string
	PublishedAt      time.Time
	Tenant           string
	Priority         int
	Size             int
	Start            []byte
}

// Messages returns those of the ids that are in the log, newest first.
func (in *Inspection) Messages(ctx context.Context, ids []int64) ([]MessageRow, error) {
	const query = `
		select id, uuid, topic, key, published_at, coalesce(@schema@.tenant_of(metadata), ''), coalesce(@schema@.priority_of(metadata), 0),
		       octet_length(payload), substring(payload for 200)
		from @schema@.messages where id = any (@ids::bigint[]) order by id desc`
	return pgx.CollectRows(in.query(ctx, query, pgx.NamedArgs{"ids": ids}), pgx.RowToStructByPos[MessageRow])
}

// DeliveryRow is the state of a message in one subscription, with a delivery or without.
type DeliveryRow struct {
	Message         int64
	Group, Pattern  string
	State           string
	Attempts        int
	DueAt, FailedAt *time.Time
	LastError       string
	Worker          string
	Outcome         string
	EndedAt         *time.Time
	By              string
	// Holds has what holds a ready message or the first of its lane, in no order.
	Holds []string
}

var deliveriesQuery = `
	select m.id, x.consumer_group, x.pattern, x.state, x.attempts, x.due_at, x.failed_at, coalesce(x.error, ''), coalesce(x.worker, ''),
	       coalesce(x.outcome, ''), x.ended_at, coalesce(x.who, ''), case when x.state = 'ready' then (
	           select array_remove(array[
	               case when s.paused then 'paused' end,
	               case when s.ranked then @schema@.held_by(s, x.tenant) end,
	               case when s.ranked and x.queued_in <> '' then (
	                   select @schema@.held_by(s, h.tenant) from @schema@.parked_head(s.id, x.queued_in) h where h.state = 'due') end], null)
	           from @schema@.subscriptions s where s.id = x.subscription) end
	from @schema@.messages m cross join lateral (` + standings("true") + `) x
	where m.id = any (@ids::bigint[])
	order by x.consumer_group, x.pattern`

// Deliveries returns the state of each message in each of its subscriptions, in their order.
func (in *Inspection) Deliveries(ctx context.Context, ids []int64) ([]DeliveryRow, error) {
	return pgx.CollectRows(in.query(ctx, deliveriesQuery, pgx.NamedArgs{"ids": ids}), pgx.RowToStructByPos[DeliveryRow])
}

// Content is the rest of a message.
type Content struct {
	MaxAttempts int
	Metadata    map[string]string
	Payload     []byte
	// Progress and Result are a job's JSON, or nil.
	Progress, Result []byte
}

// Content reads that of a message that exists. A result counts only once its job has succeeded.
func (in *Inspection) Content(ctx context.Context, id int64) (Content, error) {
	query := `
		select coalesce(max_attempts, 0), coalesce(metadata, '{}'), payload,
		       (select value from @schema@.reports where message_id = m.id and kind = 'progress'),
		       (select value from @schema@.reports where message_id = m.id and kind = 'result'
		           and exists (select from (` + standings(`@schema@.is_queue(s)`) + `) x where x.outcome = 'succeeded'))
		from @schema@.messages m where id = @id::bigint`
	return pgx.CollectOneRow(in.query(ctx, query, pgx.NamedArgs{"id": id}), pgx.RowToStructByPos[Content])
}

// HistoryRow is an entry of a delivery's history.
type HistoryRow struct {
	Group, Pattern string
	At             time.Time
	Kind           string
	Attempt        int
	By, Error      string
	// Dropped counts the entries that are missing just before it.
	Dropped int
}

// A request that has yet to be carried out ends a history as its entry will. After a replay, that
// entry is there already.
var historyQuery = `
	select x.consumer_group, x.pattern, e.at, e.kind, coalesce(e.attempt, 0), coalesce(e.who, ''), coalesce(e.error, ''), e.dropped
	from @schema@.messages m
	cross join lateral (` + standings("true") + `) x
	cross join lateral (
		select h.n, h.at, h.kind, h.attempt, h.who, h.error, h.n - lag(h.n, 1, 0) over (order by h.n) - 1 as dropped
		from @schema@.history h where h.message_id = m.id and h.subscription_id = x.subscription
		union all
		select null, x.ended_at, x.outcome, null, x.who, x.error, 0
		where x.requested and not exists (select from @schema@.last_entry(x.subscription, m.id) h where (h.kind, h.at) = (x.outcome, x.ended_at))) e
	where m.id = @id::bigint
	order by x.consumer_group, x.pattern, e.n nulls last`

// History returns that of a message in each of its subscriptions, in their order, oldest first.
func (in *Inspection) History(ctx context.Context, id int64) ([]HistoryRow, error) {
	return pgx.CollectRows(in.query(ctx, historyQuery, pgx.NamedArgs{"id": id}), pgx.RowToStructByPos[HistoryRow])
}

// ReplayExtent is what a replay would cover.
type ReplayExtent struct {
	// First is the id of the first message, or 0 if there is none.
	First int64
	// Messages counts those from First on that the subscription has admitted.
	Messages int64
	// Records counts the consumer's inbox records from that time on, and Consumers names
	// everyone who has records at all.
	Records   int64
	Consumers []string
}

// ReplayExtent finds a subscription's messages from a time on. No index leads from a
// time to an id, so it reads the log up to the first of them.
func (in *Inspection) ReplayExtent(ctx context.Context, subscription int32, since time.Time, consumer string) (ReplayExtent, error) {
	const query = `
		with recursive consumers (name) as (
			select min(consumer) from @schema@.inbox
			union all
			select (select min(consumer) from @schema@.inbox where consumer > name) from consumers where name is not null
		)
		select coalesce(first.id, 0),
		       (select count(*) from @schema@.messages m
		        where m.id >= first.id and m.id <= s.last_id and @schema@.matches(s.pattern, m.topic) and @schema@.admitted(s, m.id, m.xid))
		       + (select count(*) from unnest(s.ahead) id where id >= first.id),
		       (select count(*) from @schema@.inbox where consumer = nullif(@consumer::text, '') and created_at >= @since::timestamptz),
		       array(select name from consumers where name is not null)
		from @schema@.subscriptions s
		left join lateral (
			select coalesce(
				(select m.id from @schema@.messages m
				 where m.id <= s.last_id and m.published_at >= @since::timestamptz and @schema@.matches(s.pattern, m.topic)
				 order by m.id limit 1),
				(select min(m.id + 0) from @schema@.messages m where m.id = any (s.ahead) and m.published_at >= @since::timestamptz)) as id
			offset 0) first on true
		where s.id = @subscription::integer`
	args := pgx.NamedArgs{"subscription": subscription, "since": since, "consumer": consumer}
	return pgx.CollectOneRow(in.query(ctx, query, args), pgx.RowToStructByPos[ReplayExtent])
}

// HasBlockingDead reports whether a dead letter blocks any lane of a subscription.
func (in *Inspection) HasBlockingDead(ctx context.Context, subscription int32) (bool, error) {
	const query = `select exists (select from @schema@.deliveries where subscription_id = @id::integer and state = 'dead' and lane <> '')`
	return pgx.CollectOneRow(in.query(ctx, query, pgx.NamedArgs{"id": subscription}), pgx.RowTo[bool])
}
