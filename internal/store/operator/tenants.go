package operator

import (
	"context"
	"maps"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox/internal/limits"
)

// TenantRow is what operators have set for a tenant of a subscription.
type TenantRow struct {
	Name   string
	Paused bool
	Limits limits.Stored
}

// isAdjusted is true of a tenant t that is paused or has limits of its own, in the words of the index tenants_ruled.
const isAdjusted = `(t.paused or t.limits is not null)`

// Tenant reads one, which need not be known.
func (in *Inspection) Tenant(ctx context.Context, subscription int32, name string) (TenantRow, error) {
	const query = `
		select @tenant::text, t.paused is true, coalesce(t.limits, '{}')
		from (select) one left join @schema@.tenants t on t.subscription_id = @subscription::integer and t.name = @tenant::text`
	return pgx.CollectOneRow(in.query(ctx, query, pgx.NamedArgs{"subscription": subscription, "tenant": name}), pgx.RowToStructByPos[TenantRow])
}

// TenantTally counts a tenant's unfinished messages.
type TenantTally struct {
	TenantRow
	// HeldBy is its pause or one of its limits, or "".
	HeldBy                                              string
	Ready, InFlight, Scheduled, Retrying, Blocked, Dead int64
	// DueSince is as in a Tally, for the ready ones.
	DueSince time.Time
}

// ReadyTally counts ready messages that are held alike, by their own tenants and by those of the
// first messages of their lanes. A hold is "" if there is none.
type ReadyTally struct {
	OwnHold, HeadHold string
	Queued            bool
	Count             int64
	DueSince          time.Time
}

// Tenancy is a subscription's unfinished messages by tenant.
type Tenancy struct {
	// Tenants has some of them, the largest first. Total counts all, and Paused those that are.
	Tenants       []TenantTally
	Total, Paused int64
	// Ready covers all ready messages, also those with no tenant.
	Ready []ReadyTally
}

// holdIn looks up a name of d's subscription in a table of holds, and is NULL if it is not there. As in
// inBlockedLane, the planner hashes the table once.
func holdIn(table, name string) string {
	var cases strings.Builder
	for _, hold := range []string{"tenant_paused", "tenant_down", "tenant_concurrency", "tenant_rate"} {
		cases.WriteString(`
			when (d.subscription_id, ` + name + `) in (
				select held.*
				from (select array_agg(subscription_id) as subscriptions, array_agg(name) as names from ` + table + ` where hold = '` + hold + `') all_of,
				     unnest(all_of.subscriptions, all_of.names) held)
			then '` + hold + `'`)
	}
	return `case` + cases.String() + ` end`
}

// tenantParts defines the table parts, which counts the unfinished messages of @subscriptions by tenant
// and state. It keeps to @tenant unless that is "". An adjusted tenant with no messages has a part too.
// With @heads, queued deliveries are also counted by the hold on the first of their lane.
//
// The join is a full one, which no estimate can turn into a nested loop.
var tenantParts = `
	with topics as materialized (` + allTopics + `),
	ruled as materialized (
		select * from (
			select t.subscription_id, t.name, t.paused, t.limits, ` + isAdjusted + ` as adjusted, @schema@.tenant_held_by(t) as hold
			from @schema@.tenants t
			where t.subscription_id = any (@subscriptions::integer[]) and @tenant::text in ('', t.name) offset 0) t
		where adjusted or hold is not null),
	heads as materialized (
		select d.subscription_id, d.lane as name, ` + holdIn("ruled", "d.tenant") + ` as hold
		from @schema@.deliveries d
		where d.subscription_id = any (@subscriptions::integer[]) and d.state = 'due' and d.lane <> '' and d.tenant <> ''
		  and exists (select from ruled where hold is not null)),
	counted (subscription, tenant, state, queued, head_hold, n, first_id, due_at) as (
		select subscription_id, tenant, state, queued, head_hold, count(*), min(message_id), min(due_at)
		from (
			select d.subscription_id, d.message_id, d.due_at, coalesce(d.tenant, '') collate "C" as tenant,
			       ` + deliveryState(inBlockedLane) + ` as state, d.state = 'waiting' as queued,
			       case when @heads::boolean and d.state = 'waiting' then ` + holdIn("heads", "d.lane") + ` end as head_hold
			from @schema@.deliveries d
			where d.subscription_id = any (@subscriptions::integer[]) and @tenant::text in ('', d.tenant) and not ` + deliveryWithdrawn + `
			offset 0) d
		group by 1, 2, 3, 4, 5
		union all
		select subscription, tenant, state, false, null, count(*), min(id), min(due_at)
		from (
			select m.subscription, m.id, coalesce(@schema@.tenant_of(m.metadata), '') collate "C" as tenant, ` + pendingState + ` as state,
			       greatest(m.due_at, m.published_at) as due_at
			from (
				select s.id as subscription, m.*
				from ` + readersOf("topics", `s.id = any (@subscriptions::integer[])`) + `
				cross join lateral (
					select m.id, m.due_at, m.published_at, m.metadata from @schema@.messages m
					where ` + inTopic + ` and ` + aboveCursor + ` order by m.topic, m.id offset 0) m
				union all
				select subscription, id, due_at, published_at, metadata from (` + lateMessages(`s.id = any (@subscriptions::integer[])`) + `) m) m
			where not (` + messageWithdrawn + ` and m.subscription = any (@queues::integer[]))
			offset 0) m
		where @tenant::text in ('', tenant)
		group by 1, 2, 3),
	parts as materialized (
		select coalesce(c.subscription, t.subscription_id) as subscription, coalesce(c.tenant, t.name) as tenant,
		       c.state, c.queued, c.head_hold, coalesce(c.n, 0) as n, c.first_id, c.due_at,
		       t.paused is true as paused, t.limits, t.adjusted is true as adjusted, coalesce(t.hold, '') as hold
		from counted c full join ruled t on t.subscription_id = c.subscription and t.name = c.tenant)`

// dueSince is as in a Tally, for a row x.
const dueSince = `coalesce(greatest(x.due_at, (select published_at from @schema@.messages where id = x.first_id)), @now::timestamptz)`

// placedTenants follows tenantParts, and selects the tenants x that meet a condition.
func placedTenants(which string) string {
	return `
		select subscription, place, total, all_paused, tenant, paused, coalesce(limits::jsonb, '{}'), hold, '', false,
		       ready, in_flight, scheduled, retrying, blocked, dead, ` + dueSince + `
		from (
			select *, row_number() over so_far as place, count(*) filter (where adjusted) over so_far as adjusted_place,
			       count(*) filter (where paused) over so_far as paused_place,
			       count(*) over whole as total, count(*) filter (where paused) over whole as all_paused
			from (
				select subscription, tenant, bool_or(paused) as paused, min(limits::text) as limits, bool_or(adjusted) as adjusted, min(hold) as hold,
				       sum(n)::bigint as n, min(first_id) filter (where state = 'ready') as first_id, min(due_at) filter (where state = 'ready') as due_at,
				       ` + inState("ready") + `, ` + inState("in_flight") + `, ` + inState("scheduled") + `,
				       ` + inState("retrying") + `, ` + inState("blocked") + `, ` + inState("dead") + `
				from parts
				where tenant <> '' and (adjusted or (n > 0 and not @adjusted::boolean))
				group by 1, 2) x
			window whole as (partition by subscription), so_far as (whole order by n desc, tenant rows unbounded preceding)) x
		where ` + which
}

func inState(state string) string {
	return `coalesce(sum(n) filter (where state = '` + state + `'), 0)::bigint as ` + state
}

// The rows with place 0 are the ready tallies.
var tenanciesQuery = tenantParts +
	placedTenants(`place <= @most::integer or (adjusted and adjusted_place <= 2 * @most::integer) or (paused and paused_place = 1)`) + `
	union all
	select subscription, 0, 0, 0, '', false, '{}', hold, head_hold, queued, n, 0, 0, 0, 0, 0, ` + dueSince + `
	from (
		select subscription, hold, coalesce(head_hold, '') as head_hold, queued, sum(n)::bigint as n, min(first_id) as first_id, min(due_at) as due_at
		from parts where state = 'ready'
		group by 1, 2, 3, 4) x
	order by 1, 2`

// The first tenant always comes, for its total.
var tenantsQuery = tenantParts + placedTenants(`place = 1 or place - @offset::bigint between 1 and @most::integer`) + ` order by 2`

// placedRow is a row of either query.
type placedRow struct {
	subscription         int32
	place, total, paused int64
	TenantTally
	headHold string
	queued   bool
}

func (in *Inspection) placed(ctx context.Context, query string, args pgx.NamedArgs) ([]placedRow, error) {
	withdrawn, err := in.withdrawnArgs(ctx)
	if err != nil {
		return nil, err
	}
	maps.Copy(args, withdrawn)
	// Otherwise the planner may sort a whole backlog on disk.
	return collectUnsorted(ctx, in, query, args, func(row pgx.CollectableRow) (r placedRow, err error) {
		err = row.Scan(&r.subscription, &r.place, &r.total, &r.paused, &r.Name, &r.Paused, &r.Limits, &r.HeldBy, &r.headHold, &r.queued,
			&r.Ready, &r.InFlight, &r.Scheduled, &r.Retrying, &r.Blocked, &r.Dead, &r.DueSince)
		return r, err
	})
}

// Tenancies reads all unfinished messages of some subscriptions. Each gets its most largest tenants,
// then at least as many more that are adjusted if it has them, and always the largest that is paused.
func (in *Inspection) Tenancies(ctx context.Context, subscriptions []int32, most int) (map[int32]Tenancy, error) {
	all := map[int32]Tenancy{}
	if len(subscriptions) == 0 {
		return all, nil
	}
	rows, err := in.placed(ctx, tenanciesQuery, pgx.NamedArgs{"subscriptions": subscriptions, "tenant": "", "adjusted": false, "heads": true, "most": most})
	for _, r := range rows {
		t := all[r.subscription]
		if r.place == 0 {
			t.Ready = append(t.Ready, ReadyTally{OwnHold: r.HeldBy, HeadHold: r.headHold, Queued: r.queued, Count: r.Ready, DueSince: r.DueSince})
		} else {
			t.Tenants, t.Total, t.Paused = append(t.Tenants, r.TenantTally), r.total, r.paused
		}
		all[r.subscription] = t
	}
	return all, err
}

// Tenants lists a page of a subscription's tenants, the largest first, and counts them all. It keeps to
// one name unless that is "", and if asked to those that are paused or have limits of their own.
func (in *Inspection) Tenants(
	ctx context.Context, subscription int32, name string, adjusted bool, offset int64, limit int,
) (page []TenantTally, total int64, err error) {
	rows, err := in.placed(ctx, tenantsQuery, pgx.NamedArgs{
		"subscriptions": []int32{subscription}, "tenant": name, "adjusted": adjusted, "heads": false, "offset": offset, "most": limit,
	})
	for _, r := range rows {
		if total = r.total; r.place > offset {
			page = append(page, r.TenantTally)
		}
	}
	return page, total, err
}
