package operator

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// SetbackKind says how a delivery's last run ended.
type SetbackKind string

// The kinds of setback.
const (
	Dead    SetbackKind = "dead"
	Parked  SetbackKind = "parked" // it waits for what its label names
	Failed  SetbackKind = "failed"
	Snoozed SetbackKind = "snoozed"
)

// Setback counts the deliveries of a subscription whose last runs ended alike, and not in success.
type Setback struct {
	Subscription int32
	Kind         SetbackKind
	Label        string
	// Released counts those that are running, or free to.
	Count, Released int64
	// FirstAt and LastAt bound the ends of those runs. DueSince is when the oldest message could first have run.
	FirstAt, LastAt, DueSince time.Time
	// Newest is the highest id, and Error is that delivery's.
	Newest int64
	Error  string
	// Sample has the lowest ids of those that failed, or that snoozed in a lane.
	Sample []int64
}

// errorExcerpt keeps thousands of errors small.
const errorExcerpt = `coalesce(left(d.last_error, 500), '')`

// setbacksQuery reads no other table for each delivery. What needs one is found for the samples, which
// share 5,000 ids. A snooze and a crash both keep an earlier error, and only a crash raises suspicion.
var setbacksQuery = `
	with g as materialized (
		select subscription_id, kind, label, count(*) as n, count(*) filter (where released) as released,
		       min(at) as first_at, max(at) as last_at, min(message_id) as oldest, max(message_id) as newest,
		       array_agg(message_id) filter (where kind = 'failed' or (kind = 'snoozed' and lane <> '' and not released)) as ids,
		       greatest(count(*) filter (where kind in ('failed', 'snoozed')) over (), 1) as samples
		from (
			select d.subscription_id, d.message_id, d.lane, coalesce(d.failed_at, d.due_at) as at,
			       d.state = 'leased' or d.due_at <= @now::timestamptz as released,
			       coalesce(case when d.state <> 'dead' or d.waits_for = '` + wire.EndpointLabel + `' then d.waits_for end, '') as label,
			       case when d.state = 'dead' then 'dead' when d.waits_for <> '' then 'parked'
			            when d.attempts > 0 and (d.kept_error is null or d.suspicion > 0) then 'failed' else 'snoozed' end as kind
			from @schema@.deliveries d
			where (d.state = 'dead' or (d.failed_at is not null and d.state <> 'waiting')) and not ` + deliveryWithdrawn + `
			  and (d.state = 'dead' or d.tenant is null
			       or ((d.subscription_id, d.tenant) in (select subscription_id, name from @schema@.tenants where paused)) is not true)
			offset 0) d
		group by 1, 2, 3)
	select g.subscription_id, g.kind, g.label, g.n, g.released, g.first_at, g.last_at,
	       coalesce((select greatest(m.due_at, m.published_at) from @schema@.messages m where m.id = g.oldest), g.first_at),
	       g.newest, (select ` + errorExcerpt + ` from @schema@.deliveries d where d.message_id = g.newest and d.subscription_id = g.subscription_id),
	       array(select id from unnest(g.ids) id order by id limit greatest(5000 / g.samples, 3))
	from g`

// Setbacks passes once over the deliveries. Of a paused tenant's, it takes only the dead.
func (in *Inspection) Setbacks(ctx context.Context) ([]Setback, error) {
	args, err := in.withdrawnArgs(ctx)
	if err != nil {
		return nil, err
	}
	// The planner cannot know that they fall into few groups, and would sort them all on disk.
	return collectUnsorted(ctx, in, setbacksQuery, args, pgx.RowToStructByPos[Setback])
}

// sampled is a FROM clause with each delivery d of the samples, and the time first.at of the failure
// with which its present attempts began. A long history may have dropped that entry.
const sampled = `unnest(@subscriptions::integer[], @ids::bigint[], @kinds::text[]) u (subscription, id, kind)
	cross join lateral (select * from @schema@.deliveries d where d.message_id = u.id and d.subscription_id = u.subscription offset 0) d
	cross join lateral (
		select coalesce(max(h.at) filter (where h.attempt = 1), min(h.at), d.failed_at) as at
		from @schema@.history h
		where u.kind = 'failed' and h.message_id = u.id and h.subscription_id = u.subscription and h.kind in ('failed', 'crashed')) first`

// querySamples runs a query that reads from sampled, unless the samples are empty.
func querySamples[Row any](ctx context.Context, in *Inspection, query string, setbacks []Setback, args pgx.NamedArgs) ([]Row, error) {
	var (
		subscriptions []int32
		ids           []int64
		kinds         []string
	)
	for _, s := range setbacks {
		for _, id := range s.Sample {
			subscriptions, ids, kinds = append(subscriptions, s.Subscription), append(ids, id), append(kinds, string(s.Kind))
		}
	}
	if len(ids) == 0 {
		return nil, nil
	}
	args["subscriptions"], args["ids"], args["kinds"] = subscriptions, ids, kinds
	return pgx.CollectRows(in.query(ctx, query, args), pgx.RowToStructByPos[Row])
}

// FailingTopic sums up the sampled deliveries of one topic that have failed.
type FailingTopic struct {
	Subscription int32
	Topic        string
	Count, Runs  int64
	Since        time.Time
	// Recovering is true if each failed a while ago, and is now having a retry that may well succeed:
	// its first, or one that reports progress.
	Recovering bool
	// Overtaken is true if a message of the topic has succeeded that is newer than all those that
	// began to fail a while ago.
	Overtaken bool
	// Latest is the one that failed last, and Error is its.
	Latest int64
	Error  string
}

// Successes are sought at both ends of the newer messages. Under load the last are all in flight, and after
// a recovery the first still wait for their retries.
var failingTopicsQuery = `
	select t.subscription, t.topic, t.n, t.runs, t.since, t.recovering,
	       t.newest is not null and (s.failing_since <= @while_ago::timestamptz) is not true and exists (
			select from (
				(` + newerInTopic + ` order by m.topic, m.id limit 20) union all (` + newerInTopic + ` order by m.topic desc, m.id desc limit 20)
				union all
				(select a.id from unnest(s.ahead) a (id)
				 where a.id > t.newest and (select m.topic from @schema@.messages m where m.id = a.id) = t.topic limit 20)) m
			where case when not exists (select from @schema@.deliveries d where d.message_id = m.id and d.subscription_id = s.id offset 0)
			           then (@schema@.ending(s, m.id)).outcome = 'succeeded' end),
	       t.latest, (select ` + errorExcerpt + ` from @schema@.deliveries d where d.message_id = t.latest and d.subscription_id = s.id)
	from (
		select u.subscription, m.topic, count(*) as n, sum(d.attempts) as runs, min(first.at) as since,
		       bool_and(d.failed_at <= @while_ago::timestamptz and d.due_at <= @now::timestamptz and (d.attempts = 1 or exists (
				select from @schema@.reports r where r.message_id = u.id and r.kind = 'progress' and r.at > d.failed_at offset 0))) as recovering,
		       max(u.id) filter (where first.at <= @while_ago::timestamptz) as newest, (array_agg(u.id order by d.failed_at desc))[1] as latest
		from ` + sampled + `
		cross join lateral (select topic from @schema@.messages where id = u.id offset 0) m
		where u.kind = 'failed'
		group by 1, 2) t
	join @schema@.subscriptions s on s.id = t.subscription
	order by t.n desc, t.topic`

const newerInTopic = `select m.id from @schema@.messages m where ` + inTopic + ` and m.id > t.newest and m.id <= s.last_id`

// FailingTopics groups the samples by topic, the largest first. whileAgo is the time that its fields speak of.
func (in *Inspection) FailingTopics(ctx context.Context, setbacks []Setback, whileAgo time.Time) ([]FailingTopic, error) {
	return querySamples[FailingTopic](ctx, in, failingTopicsQuery, setbacks, pgx.NamedArgs{"while_ago": whileAgo})
}

// Jam sums up a subscription's lanes in which messages wait behind a sampled delivery of one kind.
type Jam struct {
	Subscription   int32
	Kind           SetbackKind
	Lanes, Waiting int64
	// The rest is of the lane that has been held up for longest.
	Lane  string
	Since time.Time
	Head  int64
	Error string
}

const jamsQuery = `
	select distinct on (u.subscription, u.kind)
	       u.subscription, u.kind, count(*) over alike, (sum((select count(*) ` + behindHead + `)) over alike)::bigint,
	       d.lane, held.since, u.id, ` + errorExcerpt + `
	from ` + sampled + `
	cross join lateral (
		select greatest(w.due_at, case when u.kind = 'failed' then first.at end) as since ` + behindHead + ` order by w.position limit 1) held
	where d.lane <> '' and held.since <= @before::timestamptz
	  and case when d.state = 'due' and d.due_at <= @now::timestamptz then (
		select @schema@.held_by(s, d.tenant) from @schema@.subscriptions s where s.id = u.subscription and s.ranked) end is null
	window alike as (partition by u.subscription, u.kind)
	order by u.subscription, u.kind, held.since, u.id`

const behindHead = `from @schema@.deliveries w
	where w.subscription_id = d.subscription_id and w.lane = d.lane and w.lane <> '' and w.state <> 'leased' and w.position > d.position`

// Jams finds the lanes of the samples that have been held up since before a time, but for those
// whose retry now waits only for a limit.
func (in *Inspection) Jams(ctx context.Context, setbacks []Setback, before time.Time) ([]Jam, error) {
	return querySamples[Jam](ctx, in, jamsQuery, setbacks, pgx.NamedArgs{"before": before})
}
