package operator

import (
	"context"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// KindTally counts the jobs of one topic that are in one state. Each topic has at least one, whose
// State is "" if nothing was counted.
type KindTally struct {
	Topic, State string
	Count        int64
	// Partial is set if a limit was reached, so that some of the topic's jobs may be left out.
	Partial bool
}

// A delivery does not know its topic, so counting by topic costs a probe of the log for each. The
// query therefore takes at most @most from each index that leads to a queue's deliveries. The unread
// jobs need no probe, and share a larger allowance among the topics.
var kindsQuery = `
	with recursive walk (topic) as (
		select min(topic) from @schema@.messages where topic <> '' and topic > @prefix::text
		union all
		select (select m.topic from @schema@.messages m where m.topic <> '' and m.topic > walk.topic order by m.topic limit 1)
		from walk where starts_with(topic, @prefix::text)
	),
	topics as materialized (
		select topic, @schema@.queue_of(topic) collate "C" as queue,
		       least(@most::integer, greatest(100, 40 * @most::integer / count(*) over ())) as most
		from walk where starts_with(topic, @prefix::text)),
	queue as materialized (select s.id, s.pattern, s.last_id, s.ahead from @schema@.subscriptions s where @schema@.is_queue(s)),
	taken (queue, source, id, subscription) as materialized (
		select q.pattern, part.*, q.id
		from queue q cross join lateral (
			(select 'due', message_id from (` + inEachPile(`d.due_at <= @now::timestamptz`) + `) d limit @most::integer)
			union all
			(select 'later', message_id from (` + inEachPile(`d.due_at > @now::timestamptz`) + `) d limit @most::integer)
			union all
			(select 'lined', d.message_id from @schema@.deliveries d where d.subscription_id = q.id and d.rank is not null
			 order by coalesce(d.tenant, ''), d.rank, d.due_at, d.message_id limit @most::integer)
			union all
			(select 'lanes', d.message_id from @schema@.deliveries d where d.subscription_id = q.id and d.state <> 'leased' and d.lane <> ''
			 order by d.lane, d.position limit @most::integer)) part
		union all
		(select '', 'dead', message_id, subscription_id from @schema@.deliveries
		 where state = 'dead' and subscription_id = any (array(select id from queue)) order by message_id desc limit @most::integer)
		union all
		(select '', 'leased', held.id, l.subscription_id from ` + leasedJobs + ` limit @most::integer)),
	late as materialized (select m.id, m.topic, m.due_at from (` + lateMessages(`@schema@.is_queue(s)`) + `) m limit @most::integer),
	cut (queue) as materialized ( -- '' is all of them
		select queue from taken group by queue, source having count(*) = @most::integer
		union all
		select '' from late having count(*) = @most::integer),
	tallies (topic, state, n, partial) as (
		select (select m.topic from @schema@.messages m where m.id = d.message_id), ` + deliveryState(behindBlocker) + `, count(*), false
		from taken join @schema@.deliveries d on d.message_id = taken.id and d.subscription_id = taken.subscription
		where (source = 'lanes') = (d.state = 'waiting') and not ` + isWithdrawn + `
		group by 1, 2
		union all
		select m.topic, ` + pendingState + `, count(*), false from late m where not ` + endedUnread + ` group by 1, 2
		union all
		select t.topic, unread.state, unread.n, unread.partial
		from topics t left join queue q on q.pattern = t.queue
		cross join lateral (select coalesce(q.last_id, 0), q.ahead) s (last_id, ahead)
		cross join lateral (
			select ` + pendingState + ` as state, count(*) filter (where not ` + endedUnread + `) as n, sum(count(*)) over () = t.most as partial
			from (select m.id, m.due_at from @schema@.messages m where ` + inTopic + ` and ` + aboveCursor + `
			      order by m.topic, m.id limit t.most) m
			group by 1) unread)
	select t.topic, coalesce(a.state, ''), coalesce(a.n, 0), a.partial is true or array['', t.queue] && array(select queue from cut)
	from topics t left join tallies a on a.topic = t.topic
	order by t.topic`

// inEachPile selects the soonest of a queue q's due deliveries that meet a condition and are not lined up.
func inEachPile(condition string) string {
	var piles []string
	for _, pile := range []string{"plain", "marked", "apart"} {
		piles = append(piles, `(
			select d.message_id from @schema@.deliveries d
			where d.subscription_id = q.id and @schema@.in_pile(d, '`+pile+`') and `+condition+`
			order by d.due_at, d.message_id limit @most::integer)`)
	}
	return strings.Join(piles, " union all ")
}

// leasedJobs has each lease l of a queue, with each message id that it holds. It ends in a WHERE clause.
const leasedJobs = `@schema@.leases l, unnest(@schema@.leased_ids(l)) held (id) where l.subscription_id = any (` + queues + `)`

// Kinds counts the unfinished jobs by topic, in order of topic. Its cost is bounded by most.
func (in *Inspection) Kinds(ctx context.Context, most int) ([]KindTally, error) {
	// With stale statistics, a page of a queue might otherwise be cut from a sort of all of it.
	const inOrder = `select set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true)`
	if _, err := in.tx.Exec(ctx, inOrder); err != nil {
		return nil, err
	}
	return pgx.CollectRows(in.query(ctx, kindsQuery, pgx.NamedArgs{"prefix": wire.JobPrefix, "most": most}), pgx.RowToStructByPos[KindTally])
}

// HeldJob is a job in a lease that has not expired.
type HeldJob struct {
	ID            int64
	Topic, Worker string
	// StartedAt is known only for a slow run.
	StartedAt  *time.Time
	Progress   []byte
	ProgressAt *time.Time
	Cancelled  bool
}

// HeldJobs lists the first of them: the slow runs, oldest first, and then by id.
func (in *Inspection) HeldJobs(ctx context.Context, limit int) ([]HeldJob, error) {
	const query = `
		select h.id, m.topic, coalesce(h.worker, ''), h.since, convert_to(r.value, 'UTF8'), r.at,
		       (select c.message_id from @schema@.cancels c where c.message_id = h.id and c.outcome <> 'superseded' limit 1) is not null
		from (
			select held.id, l.worker, l.slow_since[array_position(l.slow_ids, held.id)] as since
			from ` + leasedJobs + ` and l.expires_at > @now::timestamptz and not l.revoked
			order by since, held.id limit @limit::integer) h
		join @schema@.messages m on m.id = h.id
		left join @schema@.reports r on r.message_id = h.id and r.kind = 'progress'
		order by h.since, h.id`
	return pgx.CollectRows(in.query(ctx, query, pgx.NamedArgs{"limit": limit}), pgx.RowToStructByPos[HeldJob])
}

// ScheduleRow is a periodic job's schedule.
type ScheduleRow struct {
	Name      string
	DoneUntil time.Time
	Notice    store.Notice
}

// Schedules lists them by name. Retention's own, whose names no user's can have, are left out.
func (in *Inspection) Schedules(ctx context.Context) ([]ScheduleRow, error) {
	const query = `select name, done_until, coalesce(state, '{}') from @schema@.periodic_jobs where not starts_with(name, '$') order by name`
	return pgx.CollectRows(in.query(ctx, query, pgx.NamedArgs{}), pgx.RowToStructByPos[ScheduleRow])
}
