package operator

import "github.com/watermill-outbox/outbox/internal/store"

// The parts of a search that select among what is done. Only an unusual ending leaves a row, in the
// history or as a request. So those tables lead to all but the plain successes.

func (q Search) done() []string {
	switch {
	case q.indexed():
		return []string{`select m.id from @schema@.messages m where ` + q.messages() + ` and ` + q.hasEnded(q.subscriptions()) + q.pageOfMessages()}
	case q.Error != "":
		return append(q.requested(), q.recorded(q.errorIn("r.error")))
	case q.Outcome == "":
		return append(q.requested(), q.finished("true"), q.finishedAhead())
	case q.Outcome == "succeeded":
		return []string{
			q.finished(impliesSuccess + ` and not exists (
				select from @schema@.last_entry(s.id, m.id) e where @schema@.is_ending(e.kind) and e.kind <> 'succeeded')`),
			q.finishedAhead(),
			q.recorded(`r.kind = 'succeeded' and r.message_id <= (select max(s.known_after) from @schema@.subscriptions s where ` + q.subscriptions() + `)`),
		}
	}
	return append(q.requested(), q.recorded(`r.kind = @outcome::text`))
}

// finished selects the messages that a subscription has admitted and has no delivery for, and that
// meet a condition.
//
// A long backlog may lie before the first of them. It is passed in the index alone, against
// deliveries that are hashed once, as in inBlockedLane.
func (q Search) finished(condition string) string {
	return q.subscribed(`m.id <= s.last_id and ` + condition + ` and case
		when (m.id, s.id) in (
			select d.*
			from (select array_agg(message_id) as ids, array_agg(subscription_id) as subscriptions from @schema@.deliveries) all_of,
			     unnest(all_of.ids, all_of.subscriptions) d)
		then false
		else (select @schema@.admitted(s, whole.id, whole.xid) from @schema@.messages whole where whole.id = m.id) end`)
}

// finishedAhead selects among the few messages that were admitted out of turn, and lie above a cursor.
func (q Search) finishedAhead() string {
	ahead := `(select unnest(s.ahead) as message_id from @schema@.subscriptions s where ` + q.subscriptions() + `)`
	return q.endedAmong(ahead, nil, q.subscriptions())
}

// recorded selects among the messages with an entry r in their history that meets a condition.
func (q Search) recorded(condition string) string {
	where := conditions{condition}.
		with(q.subscriptions() != "true", `r.subscription_id = any (array(select s.id from @schema@.subscriptions s where `+q.subscriptions()+`))`)
	return q.endedAmong("@schema@.history", where, `s.id = any (array(select subscription_id from @schema@.history where message_id = m.id))`)
}

// requested selects among the jobs that have been asked to end.
func (q Search) requested() []string {
	if q.Group != "" && q.Group != store.JobGroup {
		return nil
	}
	where := conditions{}.
		with(q.Outcome != "", `r.outcome = @outcome::text`).
		with(q.Pattern != "", `r.queue = @pattern::text`).
		with(q.Topic != "", `r.queue = any (array(select @schema@.queue_of(topic) from topics))`).
		with(q.Error != "", `exists (select from @schema@.deliveries d where d.message_id = r.message_id and `+q.errorIn("d.last_error")+`)`)
	return []string{q.endedAmong("@schema@.cancels", where, `s.id = any (`+queues+`)`)}
}

// endedAmong takes candidates from the rows r of a table, in order, and judges only as many as fill
// the page. which narrows the subscriptions that are looked at.
func (q Search) endedAmong(table string, where conditions, which string) string {
	return `
		select r.message_id
		from (
			select distinct r.message_id from ` + table + ` r
			where ` + append(q.bounds("r.message_id"), where...).String() + `
			order by 1` + q.direction() + ` offset 0) r
		where exists (
			select from (select * from @schema@.messages m where m.id = r.message_id and ` + q.messages() + ` offset 0) m
			where ` + q.hasEnded(which) + ` offset 0)
		limit @limit::integer`
}

// hasEnded is true if m is done as the search asks, in one of the subscriptions that meet a condition.
func (q Search) hasEnded(which string) string {
	return `exists (select from (` + standings(which) + `) x where ` + conditions{`x.state = 'done'`}.
		with(q.Group != "", `x.consumer_group = @group::text`).
		with(q.Pattern != "", `x.pattern = @pattern::text`).
		with(q.Outcome != "", `x.outcome = @outcome::text`).
		with(q.Error != "", q.errorIn("x.error")).String() + ` offset 0)`
}
