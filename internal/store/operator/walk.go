package operator

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
)

// walkRows is how many deliveries or messages one step of a walk examines.
const walkRows = 20_000

// Batch is some of a subscription's deliveries, by the ids of their messages.
type Batch struct {
	Subscription int32
	IDs          []int64
}

// Walk examines the next deliveries in the order of a search, for all subscriptions at once, and
// returns those that it selects. rest is the search that goes on from there, or nil at the end. A
// step costs the same however few it finds, so a whole walk is linear.
func (in *Inspection) Walk(ctx context.Context, q Search) (found []Batch, rest *Search, err error) {
	// With stale statistics, each step might otherwise read and sort all that is left.
	const inOrder = `select set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true)`
	if _, err := in.tx.Exec(ctx, inOrder); err != nil {
		return nil, nil, err
	}
	ids, err := in.examine(ctx, q)
	if err != nil || len(ids) == 0 {
		return nil, nil, err
	}
	if last := ids[len(ids)-1]; len(ids) == walkRows {
		rest = new(q)
		if q.Ascending {
			rest.After = last
		} else {
			rest.Before = last
		}
	}
	q.After, q.Before = slices.Min(ids)-1, slices.Max(ids)+1
	if q.indexed() {
		q.IDs, q.Key, q.UUID = ids, "", ""
	}
	found, err = searchFor(ctx, in, q, pgx.RowToStructByPos[Batch], func(q Search) string {
		return `
			select d.subscription_id, array_agg(d.message_id order by d.message_id` + q.direction() + `)
			from (select * from @schema@.deliveries d where ` + q.examined() + ` offset 0) d
			where ` + q.delivered(behindBlocker) + `
			group by 1 order by 1`
	})
	return found, rest, err
}

// examine lists the messages of a walk's next step.
func (in *Inspection) examine(ctx context.Context, q Search) ([]int64, error) {
	q.Limit, q.Tenant = walkRows, ""
	return searchFor(ctx, in, q, pgx.RowTo[int64], func(q Search) string {
		if q.indexed() {
			return `select m.id from @schema@.messages m where ` + q.messages() + q.pageOfMessages()
		}
		return `select d.message_id from @schema@.deliveries d where ` + q.examined() + q.page("d.message_id")
	})
}

// examined is as much of a search as one index of the deliveries serves in order.
func (q Search) examined() string {
	return q.bounds("d.message_id").with(q.State == "dead", `d.state = 'dead'`).String()
}

// WalkLog is Walk for messages that have no deliveries, newest first. It finds up to q.Limit. As a
// tenant may have few among many, a step for one examines a fixed number instead, and finds any of those.
func (in *Inspection) WalkLog(ctx context.Context, q Search) (ids []int64, rest *Search, err error) {
	step := q.anyTenant()
	if q.Tenant != "" {
		step.Limit = walkRows
	}
	if ids, err = in.Find(ctx, step); err != nil {
		return nil, nil, err
	}
	if len(ids) == step.Limit {
		rest = new(q)
		rest.Before = ids[len(ids)-1]
	}
	if q.Tenant != "" && len(ids) > 0 {
		const query = `
			select m.id from (select * from @schema@.messages m where m.id = any (@ids::bigint[]) offset 0) m
			where ` + messageOfTenant + ` order by m.id desc`
		ids, err = pgx.CollectRows(in.query(ctx, query, pgx.NamedArgs{"ids": ids, "tenant": q.Tenant}), pgx.RowTo[int64])
	}
	return ids, rest, err
}

// WithUnread lists the subscriptions in which a search, for any tenant, finds messages that have yet
// to be admitted, and that a Walk would therefore miss.
func (in *Inspection) WithUnread(ctx context.Context, q Search) ([]int32, error) {
	if !q.mayBeUnread() {
		return nil, nil
	}
	q.Limit, q.Tenant = 1, ""
	return searchFor(ctx, in, q, pgx.RowTo[int32], func(q Search) string {
		if q.indexed() {
			return `
				select distinct s.id from @schema@.messages m join @schema@.subscriptions s on @schema@.matches(s.pattern, m.topic)
				where ` + q.messages() + ` and ` + q.subscriptions() + ` and not @schema@.admitted(s, m.id, m.xid) and ` + q.unread("s.id")
		}
		return `
			select s.id from ` + q.topicPages(readersOf("topics", q.subscriptions()), aboveCursor+` and `+q.unread("s.id")) + `
			union
			select m.subscription from ` + q.late()
	})
}
