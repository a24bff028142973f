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
	Size             int
	Start            []byte
}

// Messages returns those of the ids that are in the log, newest first.
func (in *Inspection) Messages(ctx context.Context, ids []int64) ([]MessageRow, error) {
	const query = `
		select id, uuid, topic, key, published_at, octet_length(payload), substring(payload for 200)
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
}

// A delivery outlives a change of pattern, so it counts even if the pattern does not match.
var deliveriesQuery = `
	select m.id, s.consumer_group, s.pattern,
	       case when d.state is not null then ` + deliveryState(behindBlocker) + `
	            when @schema@.admitted(s, m.id, m.xid) then 'done'
	            else ` + pendingState + ` end,
	       coalesce(d.attempts, 0),
	       case when d.state <> 'dead' then d.due_at
	            when d.state is null and not @schema@.admitted(s, m.id, m.xid) then coalesce(m.due_at, m.published_at) end,
	       d.failed_at, coalesce(d.last_error, '')
	from @schema@.messages m
	cross join @schema@.subscriptions s
	left join lateral (select * from @schema@.deliveries d where d.message_id = m.id and d.subscription_id = s.id limit 1) d on true
	where m.id = any (@ids::bigint[]) and (d.state is not null or @schema@.matches(s.pattern, m.topic))
	order by s.consumer_group, s.pattern`

// Deliveries returns the state of each message in each of its subscriptions, in their order.
func (in *Inspection) Deliveries(ctx context.Context, ids []int64) ([]DeliveryRow, error) {
	return pgx.CollectRows(in.query(ctx, deliveriesQuery, pgx.NamedArgs{"ids": ids}), pgx.RowToStructByPos[DeliveryRow])
}

// Content is the rest of a message.
type Content struct {
	MaxAttempts int
	Metadata    map[string]string
	Payload     []byte
}

// Content reads that of a message that exists.
func (in *Inspection) Content(ctx context.Context, id int64) (Content, error) {
	const query = `select coalesce(max_attempts, 0), coalesce(metadata, '{}'), payload from @schema@.messages where id = @id::bigint`
	return pgx.CollectOneRow(in.query(ctx, query, pgx.NamedArgs{"id": id}), pgx.RowToStructByPos[Content])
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
		        where m.id >= first.id and m.id <= s.last_id and @schema@.matches(s.pattern, m.topic) and @schema@.admitted(s, m.id, m.xid)),
		       (select count(*) from @schema@.inbox where consumer = nullif(@consumer::text, '') and created_at >= @since::timestamptz),
		       array(select name from consumers where name is not null)
		from @schema@.subscriptions s
		left join lateral (
			select m.id from @schema@.messages m
			where m.id <= s.last_id and m.published_at >= @since::timestamptz and @schema@.matches(s.pattern, m.topic)
			order by m.id limit 1) first on true
		where s.id = @subscription::integer`
	args := pgx.NamedArgs{"subscription": subscription, "since": since, "consumer": consumer}
	return pgx.CollectOneRow(in.query(ctx, query, args), pgx.RowToStructByPos[ReplayExtent])
}

// HasBlockingDead reports whether a dead letter blocks any lane of a subscription.
func (in *Inspection) HasBlockingDead(ctx context.Context, subscription int32) (bool, error) {
	const query = `select exists (select from @schema@.deliveries where subscription_id = @id::integer and state = 'dead' and lane <> '')`
	return pgx.CollectOneRow(in.query(ctx, query, pgx.NamedArgs{"id": subscription}), pgx.RowTo[bool])
}
