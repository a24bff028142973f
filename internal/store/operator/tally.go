package operator

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox/internal/store"
)

// Tally counts some of a subscription's messages that are in one state. Those that are "done"
// are withdrawn jobs that still have deliveries.
type Tally struct {
	State string
	// Admitted is true if they have deliveries, and Queued if those are not first in their lanes.
	Admitted, Queued bool
	Count            int64
	// FirstPublishedAt is that of the lowest id. DueSince is the earliest due time, but
	// no earlier than that, as a message may be published with a time long past.
	FirstPublishedAt, DueSince time.Time
	// Tenanted is true if some of them may have tenants.
	Tenanted bool
}

// unheardSpans has each topic t without a subscription, with each span of ids in which it had no
// temporary one either. inSpan is the condition on a message m.
const (
	unheardSpans = `(` + unreadTopics + `) t
		left join @schema@.heard(array(select topic from topics), 0, 9223372036854775807) h on h.topic = t.topic
		cross join lateral unnest(int8multirange(int8range(0, 9223372036854775807)) - coalesce(h.ids, '{}')) span`
	inSpan = `m.id >= lower(span) and m.id < upper(span)`
)

// A withdrawn job is done, although no exchange has ended it yet. These conditions say so of a
// delivery d, and of a message m that has none. They need withdrawnArgs. The innermost select hides
// a list's length, so that the planner always hashes it, and IS TRUE keeps it from making a join.
const (
	deliveryWithdrawn = `(d.message_id in (select unnest((select @admitted::bigint[]))) and d.subscription_id = any (@queues::integer[])) is true`
	messageWithdrawn  = `(m.id in (select unnest((select @unread::bigint[])))) is true`
)

// withdrawnArgs reads the pending requests, once. As a subquery they look so costly that the planner
// no longer cares how it counts the rest, and sorts all deliveries on disk.
func (in *Inspection) withdrawnArgs(ctx context.Context) (pgx.NamedArgs, error) {
	// Without a parameter it would keep the plan from when the table was empty, which scans that for each row.
	const query = `
		with queues as (select id from @schema@.subscriptions s where s.consumer_group = $1::text and @schema@.is_queue(s))
		select array(
			select c.message_id from @schema@.cancels c
			cross join lateral (select * from @schema@.deliveries d where d.message_id = c.message_id offset 0) d
			where d.subscription_id in (select id from queues) and exists (select from @schema@.withdrawn(d.message_id, d) offset 0)
		), array(
			select c.message_id from @schema@.cancels c where exists (select from @schema@.withdrawn(c.message_id, null) offset 0)
		), array(select id from queues)`
	if in.withdrawn == nil {
		var (
			admitted, unread []int64
			queues           []int32
		)
		if err := in.tx.QueryRow(ctx, in.store.Render(query), store.JobGroup).Scan(&admitted, &unread, &queues); err != nil {
			return nil, err
		}
		in.withdrawn = pgx.NamedArgs{"admitted": admitted, "unread": unread, "queues": queues}
	}
	return in.withdrawn, nil
}

// markedUnread is true if a topic t has a marked message above the cursor of s. It takes one probe of
// an index, and while an upgrade has yet to build that, goes by what the subscription has seen.
const markedUnread = `case
	when exists (select from pg_index where indexrelid = to_regclass('@schema@.messages_marked') and indisvalid) then (
		select m.id from @schema@.messages m
		where @schema@.is_marked(m.metadata) and m.topic = any (array[t.topic]) and m.id > s.last_id order by m.topic, m.id limit 1) is not null
	else s.ranked end`

// tallyQuery adds up deliveries, messages above each cursor, and messages that committed
// below it. Its last rows, for subscription 0, are the unsubscribed messages, with a job's queue as their state.
var tallyQuery = `
	with topics as materialized (` + allTopics + `),
	tallies (subscription, state, admitted, queued, n, first_id, due_at, tenanted) as (
		select subscription_id, state, true, queued, count(*), min(message_id), min(due_at), count(*) filter (where tenant <> '') > 0
		from (
			select d.subscription_id, d.message_id, d.due_at, d.tenant, d.state = 'waiting' as queued,
			       case when ` + deliveryWithdrawn + ` then 'done' else ` + deliveryState(inBlockedLane) + ` end as state
			from @schema@.deliveries d) d
		group by 1, 2, 4
		union all
		select s.id, part.state, false, false, part.n, part.first_id, part.due_at, case when part.n > 0 then ` + markedUnread + ` end
		from ` + readersOf("topics", "true") + `
		cross join lateral (
			select count(*) as n, count(due_at) as timed, min(id) filter (where due_at is null) as plain_id,
			       count(*) filter (where due_at > @now::timestamptz) as later,
			       min(id) filter (where due_at > @now::timestamptz) as later_id,
			       min(id) filter (where due_at <= @now::timestamptz) as due_id, min(due_at) as due_at
			from (select m.id, m.due_at from @schema@.messages m where ` + inTopic + ` and ` + aboveCursor + ` order by m.topic, m.id) m
			where not (` + messageWithdrawn + ` and s.id = any (@queues::integer[]))
		) a
		cross join lateral (values
			('ready', a.n - a.timed, a.plain_id, null),
			('ready', a.timed - a.later, a.due_id, a.due_at),
			('scheduled', a.later, a.later_id, null)) part (state, n, first_id, due_at)
		union all
		select m.subscription, ` + pendingState + `, false, false, count(*), min(m.id), min(greatest(m.due_at, m.published_at)),
		       count(@schema@.tenant_of(m.metadata)) > 0
		from (` + lateMessages("true") + `) m
		where not (` + messageWithdrawn + ` and m.subscription = any (@queues::integer[]))
		group by 1, 2
	)
	select subscription, state, admitted, queued, n, published_at, greatest(due_at, published_at), tenanted
	from tallies
	cross join lateral (
		select coalesce((select published_at from @schema@.messages where id = first_id), due_at, @now::timestamptz) as published_at
		offset 0) first
	where n > 0
	union all
	select 0, queue, false, false, n, @now::timestamptz,
	       coalesce((select greatest(due_at, published_at) from @schema@.messages where id = due_id), @now::timestamptz), false
	from (
		select case when starts_with(t.topic, '$job/') then split_part(t.topic, '/', 2) else '' end as queue, sum(a.n)::bigint as n, min(a.due_id) as due_id
		from ` + unheardSpans + `
		cross join lateral (
			select count(*) as n, min(id) filter (where (due_at > @now::timestamptz) is not true) as due_id
			from (select m.id, m.due_at from @schema@.messages m where ` + inTopic + ` and ` + inSpan + ` order by m.topic, m.id) m
			where not ` + messageWithdrawn + `) a
		group by 1) unheard`

// Tally counts the unfinished messages of each subscription, and the messages that no
// subscription matches by queue, which is "" for events. A state may have several tallies.
func (in *Inspection) Tally(ctx context.Context) (tallies map[int32][]Tally, unsubscribed map[string]Tally, err error) {
	var (
		id int32
		t  Tally
	)
	tallies, unsubscribed = map[int32][]Tally{}, map[string]Tally{}
	args, err := in.withdrawnArgs(ctx)
	if err != nil {
		return nil, nil, err
	}
	rows := in.query(ctx, tallyQuery, args)
	_, err = pgx.ForEachRow(rows, []any{&id, &t.State, &t.Admitted, &t.Queued, &t.Count, &t.FirstPublishedAt, &t.DueSince, &t.Tenanted}, func() error {
		if id == 0 {
			unsubscribed[t.State] = t
		} else {
			tallies[id] = append(tallies[id], t)
		}
		return nil
	})
	return tallies, unsubscribed, err
}

// BlockedLane is a lane with deliveries behind one that is dead or not yet due.
type BlockedLane struct {
	Group, Pattern string
	Key            string // "" in a serial subscription
	Head           int64
	Waiting        int64
	// Total counts the lanes on all pages.
	Total int64
}

// BlockedLanes lists a page of them, the longest first. Of the search it uses Group,
// Pattern, Key and Limit.
func (in *Inspection) BlockedLanes(ctx context.Context, q Search, offset int64) ([]BlockedLane, error) {
	where := `d.state = 'waiting' and d.lane <> ''`
	if q.Key != "" {
		where += ` and d.lane = @key::text`
	}
	query := `
		select s.consumer_group, s.pattern, case when s.serial then '' else d.lane end, head.message_id, d.waiting, d.total
		from (
			select d.*, count(*) over () as total
			from (
				select d.subscription_id, d.lane, count(*) as waiting
				from @schema@.deliveries d
				where ` + where + ` and d.subscription_id = any (array(select s.id from @schema@.subscriptions s where ` + q.subscriptions() + `))
				group by 1, 2 offset 0) d
			where (` + inBlockedLane + `) is true
			order by d.waiting desc, d.subscription_id, d.lane
			limit @limit::integer offset @offset::bigint
		) d
		join @schema@.subscriptions s on s.id = d.subscription_id
		cross join lateral @schema@.parked_head(d.subscription_id, d.lane) head
		order by d.waiting desc, d.subscription_id, d.lane`
	args := q.args()
	args["offset"] = offset
	return pgx.CollectRows(in.query(ctx, query, args), pgx.RowToStructByPos[BlockedLane])
}
