package operator

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// Search selects messages. A zero field selects everything.
type Search struct {
	IDs              []int64
	Topic, Key, UUID string // Topic is a pattern
	Tenant           string
	// Jobs and Events each leave out the other kind.
	Jobs, Events bool
	// Forgiving widens Topic, UUID and Error to what a person may have meant.
	Forgiving bool

	Subscription   int32
	Group, Pattern string

	// State is an operator's name for one, "done" and "unsubscribed" included.
	State        string
	Outcome      string // only with "done"
	Error        string
	FailedBefore time.Time
	// Unfinished leaves out what is done or unsubscribed. Unleased narrows that to what no
	// worker holds, and NotDue to what waits for a time.
	Unfinished, Unleased, NotDue bool
	// Unread leaves out the messages that have deliveries.
	Unread bool

	// Before and After bound the ids. The order is by id, falling unless Ascending.
	Before, After int64
	Ascending     bool
	Limit         int

	// buckets are those of the indexes on keys and UUIDs to look in, or nil to use none.
	buckets []int64
}

// Find returns the ids of the first messages that a search selects.
//
// A message's state is in its delivery if it has one, and otherwise follows from the
// cursor. So a search has several parts, each of which reads an index in order.
func (in *Inspection) Find(ctx context.Context, q Search) ([]int64, error) {
	return searchFor(ctx, in, q, pgx.RowTo[int64], func(q Search) string {
		parts := q.parts()
		if len(parts) == 0 {
			return `select 0 where false`
		}
		return `select distinct id from ((` + strings.Join(parts, ") union all (") + `)) found (id)` + q.page("id")
	})
}

// searchFor runs the query that build makes of a search. That may use the table topics.
func searchFor[T any](ctx context.Context, in *Inspection, q Search, scan pgx.RowToFunc[T], build func(Search) string) ([]T, error) {
	if len(q.IDs) == 0 && q.Key+q.UUID != "" {
		var err error
		if q.buckets, err = in.buckets(ctx, q); err != nil {
			return nil, err
		}
	}
	return pgx.CollectRows(in.query(ctx, `with topics as materialized (`+q.topics()+`) `+build(q), q.args()), scan)
}

func (q Search) args() pgx.NamedArgs {
	return pgx.NamedArgs{
		"ids": q.IDs, "topic": q.Topic, "key": q.Key, "uuids": q.uuids(), "tenant": q.Tenant,
		"subscription": q.Subscription, "group": q.Group, "pattern": q.Pattern,
		"state": q.State, "outcome": q.Outcome, "error": q.Error, "any_case": anyCase(q.Error), "failed_before": q.FailedBefore,
		"before": q.Before, "after": q.After, "limit": q.Limit, "buckets": q.buckets,
	}
}

func (q Search) parts() []string {
	switch {
	case q.Unread:
		return q.pending()
	case q.State == "done":
		return q.done()
	case q.State == "unsubscribed":
		return q.unsubscribed()
	case q.State != "" || q.Unfinished:
		return q.unfinished()
	case q.Error != "":
		return append(q.unfinished(), q.done()...)
	}
	return q.anyState()
}

func (q Search) unfinished() []string {
	return append(q.pending(), `select distinct d.message_id from @schema@.deliveries d where `+q.delivered(inBlockedLane)+q.page("d.message_id"))
}

// unsubscribed selects the messages that wait for their first subscription, or with Group, for
// their first of that group.
func (q Search) unsubscribed() []string {
	unmatched := func(topic string) string {
		return `not exists (select from @schema@.subscriptions s where ` + q.subscriptions() + ` and @schema@.matches(s.pattern, ` + topic + `))`
	}
	switch {
	case q.hasFailed():
		return nil
	case q.indexed():
		where := conditions{q.messages(), unmatched("m.topic"), `not ` + endedUnread}.
			with(q.Group == "", `not exists (select from @schema@.heard(array[m.topic], m.id - 1, m.id) h where h.ids @> m.id)`)
		return []string{`select m.id from @schema@.messages m where ` + where.String() + q.pageOfMessages()}
	case q.Group != "":
		return []string{q.byTopic(`(select topic from topics t where `+unmatched("t.topic")+`) t`, `not `+endedUnread)}
	}
	return []string{q.byTopic(unheardSpans, inSpan+` and not `+endedUnread)}
}

func (q Search) hasFailed() bool { return q.Error != "" || !q.FailedBefore.IsZero() }

// mayBeUnread reports whether a message that has yet to be admitted can meet the search.
func (q Search) mayBeUnread() bool {
	return !q.hasFailed() && (q.State == "" || q.State == "ready" || q.State == "scheduled")
}

// anyState selects by the message alone, and by who subscribes to it.
func (q Search) anyState() []string {
	switch {
	case q.subscriptions() != "true" && q.indexed():
		return append(q.done(), q.subscribed("true"))
	case q.subscriptions() != "true":
		return append(q.requested(), q.subscribed("true"))
	case q.Topic != "" && !q.indexed():
		return []string{q.byTopic(`topics t`, "true")}
	}
	return []string{`select m.id from @schema@.messages m where ` + q.messages() + q.pageOfMessages()}
}

// pending selects among the messages that a subscription has yet to admit.
func (q Search) pending() []string {
	switch {
	case !q.mayBeUnread():
		return nil
	case q.indexed():
		return []string{q.subscribed(`not @schema@.admitted(s, m.id, m.xid) and ` + q.unread("s.id"))}
	}
	return []string{q.subscribed(aboveCursor + ` and ` + q.unread("s.id")), `select m.id from ` + q.late()}
}

// unread is the condition on the state of a message m that a subscription has yet to admit.
func (q Search) unread(subscription string) string {
	return conditions{`not (` + subscription + ` = any (` + queues + `) and ` + endedUnread + `)`}.
		with(q.State != "", pendingState+` = @state::text`).
		with(q.NotDue, `m.due_at > @now::timestamptz`).String()
}

// late is the FROM and WHERE clause for the lateMessages of a search that is not indexed.
func (q Search) late() string {
	return `(` + lateMessages(q.subscriptions()) + `) m where ` + q.messages() + ` and ` + q.unread("m.subscription")
}

// delivered is the condition on a delivery d. blocked is as for deliveryState.
func (q Search) delivered(blocked string) string {
	// The first condition on the state is for the planner, and the second is exact.
	stored := map[string]string{
		"dead": `d.state = 'dead'`, "in_flight": `d.state = 'leased'`, "blocked": `d.state = 'waiting'`,
		"ready":     `d.due_at <= @now::timestamptz`,
		"retrying":  `d.due_at > @now::timestamptz and d.failed_at is not null`,
		"scheduled": `d.due_at > @now::timestamptz and d.failed_at is null`,
	}[q.State]
	return append(q.bounds("d.message_id"), `not `+isWithdrawn).
		with(q.State != "", stored).
		with(q.State != "" && q.State != "dead" && q.State != "in_flight", deliveryState(blocked)+` = @state::text`).
		with(q.Unleased, `d.state <> 'leased'`).
		with(q.NotDue, `d.state <> 'dead' and d.due_at > @now::timestamptz`).
		with(!q.FailedBefore.IsZero(), `d.failed_at < @failed_before::timestamptz`).
		with(q.Error != "", q.errorIn("d.last_error")).
		with(q.subscriptions() != "true", `d.subscription_id = any (array(select s.id from @schema@.subscriptions s where `+q.subscriptions()+`))`).
		with(q.Tenant != "", deliveryOfTenant).
		with(q.Topic+q.Key+q.UUID != "" || q.Jobs || q.Events,
			`exists (select from @schema@.messages m where m.id = d.message_id and `+q.anyTenant().messages()+`)`).String()
}

// subscribed selects the messages m for which a matching subscription s meets a condition.
func (q Search) subscribed(condition string) string {
	if q.indexed() {
		return `
			select m.id from @schema@.messages m
			where ` + q.messages() + ` and exists (
				select from @schema@.subscriptions s
				where @schema@.matches(s.pattern, m.topic) and ` + q.subscriptions() + ` and ` + condition + `)` + q.pageOfMessages()
	}
	return q.byTopic(readersOf("topics", q.subscriptions()), condition)
}

func (q Search) byTopic(from, condition string) string {
	return `select m.id from ` + q.topicPages(from, condition)
}

// topicPages adds to a FROM clause a page m from each of its topics t, so a rare topic costs no
// more than a common one.
func (q Search) topicPages(from, condition string) string {
	return from + `
		cross join lateral (
			select m.id from @schema@.messages m
			where ` + inTopic + ` and ` + q.bounds("m.id").with(q.Tenant != "", messageOfTenant).String() + `
			  and ` + condition + q.page("m.topic", "m.id") + `) m`
}

// indexed reports whether an index leads straight to the messages in question.
func (q Search) indexed() bool { return len(q.IDs) > 0 || q.Key != "" || q.UUID != "" }

func (q Search) exactTopic() bool { return q.Topic != "" && !strings.Contains(q.Topic, "*") }

func (q Search) topics() string {
	return `select topic from (` + q.namedTopics() + `) t where ` + q.ofKind("topic").String()
}

func (q Search) ofKind(topic string) conditions {
	isJob := `starts_with(` + topic + `, '` + wire.JobPrefix + `')`
	return conditions{}.with(q.Jobs, isJob).with(q.Events, `not `+isJob)
}

func (q Search) namedTopics() string {
	switch {
	case q.exactTopic():
		return `select @topic::text collate "C" as topic`
	case q.Topic != "":
		return allTopics + ` and ` + q.topicMatches()
	case q.Subscription != 0:
		return `
			select topic collate "C" from unnest(coalesce(
				(select @schema@.topics_of(pattern, 0, 1000000) from @schema@.subscriptions where id = @subscription::integer),
				array(` + allTopics + `))) topic`
	default:
		return allTopics
	}
}

func (q Search) messages() string {
	return append(q.bounds("m.id"), q.ofKind("m.topic")...).
		with(q.exactTopic(), `m.topic = @topic::text`).
		with(q.Topic != "" && !q.exactTopic(), `m.topic = any (array(select topic from topics))`).
		with(q.Topic != "" && !q.indexed(), `m.topic <> ''`).
		with(q.buckets != nil, bucket+` = any (@buckets::bigint[])`).
		with(q.Key != "", `m.key <> '' and m.key = @key::text`).
		with(q.Tenant != "", messageOfTenant).
		with(q.UUID != "", q.hasUUID()).String()
}

// No index leads to a tenant's messages. A delivery knows its tenant, unless version 1 admitted it. In a CASE
// the planner expects many to match, and so reads in order and stops at the end of a page.
const (
	messageOfTenant  = `@schema@.is_marked(m.metadata) and case when @schema@.tenant_of(m.metadata) = @tenant::text then true end`
	deliveryOfTenant = `case
		when d.tenant is not null then d.tenant = @tenant::text
		when d.message_id <= (select max(known_after) from @schema@.subscriptions) then (
			select @schema@.tenant_of(m.metadata) = @tenant::text from @schema@.messages m where m.id = d.message_id) end`
)

func (q Search) anyTenant() Search {
	q.Tenant = ""
	return q
}

// hasUUID probes for each spelling apart. An index scan in order cannot take a list for its second column.
func (q Search) hasUUID() string {
	const exact = `m.uuid <> '' and hashtext(m.uuid) = hashtext(%[1]s collate "C") and m.uuid = %[1]s`
	if len(q.uuids()) == 1 {
		return fmt.Sprintf(exact, `(@uuids::text[])[1]`)
	}
	probe := conditions{fmt.Sprintf(exact, "spelling")}.
		with(len(q.IDs) > 0, `m.id = any (@ids::bigint[])`).
		with(q.buckets != nil, bucket+` = any (@buckets::bigint[])`)
	return `m.id = any (array(
		select m.id from unnest(@uuids::text[]) spelling, lateral (select m.id from @schema@.messages m where ` + probe.String() + ` offset 0) m))`
}

func (q Search) subscriptions() string {
	return conditions{}.
		with(q.Subscription != 0, `s.id = @subscription::integer`).
		with(q.Group != "", `s.consumer_group = @group::text`).
		with(q.Pattern != "", `s.pattern = @pattern::text`).String()
}

func (q Search) bounds(id string) conditions {
	return conditions{}.
		with(len(q.IDs) > 0, id+` = any (@ids::bigint[])`).
		with(q.Before > 0, id+` < @before::bigint`).
		with(q.After > 0, id+` > @after::bigint`)
}

// pageOfMessages orders by id, in the words that fit the index in use.
func (q Search) pageOfMessages() string {
	if q.buckets != nil {
		return q.page(bucket, "m.id")
	}
	return q.page("m.id")
}

func (q Search) page(order ...string) string {
	return ` order by ` + strings.Join(order, q.direction()+", ") + q.direction() + ` limit @limit::integer`
}

func (q Search) direction() string {
	if q.Ascending {
		return " asc"
	}
	return " desc"
}

// conditions must all hold. They are constant SQL: values travel as parameters.
type conditions []string

func (c conditions) with(needed bool, condition string) conditions {
	if needed {
		return append(c, condition)
	}
	return c
}

func (c conditions) String() string {
	if len(c) == 0 {
		return "true"
	}
	return strings.Join(c, " and ")
}
