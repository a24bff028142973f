package operator

// Where a message stands in a subscription, and how it ended there. As elsewhere, s is a
// subscription, m a message and d a delivery.

// queues lists the ids of the subscriptions that run jobs.
const queues = `array(select s.id from @schema@.subscriptions s where @schema@.is_queue(s))`

// isWithdrawn is true of a d that is done although it is still stored, since no exchange has
// carried out the request to end it.
const isWithdrawn = `(d.subscription_id = any (` + queues + `) and exists (select from @schema@.withdrawn(d.message_id, d)))`

// endedUnread is true of an m that no queue will run, if it has yet to be admitted.
const endedUnread = `exists (select from @schema@.withdrawn(m.id, null))`

// standings has a row for m in each of its subscriptions that meet a condition. It applies the rules
// of the function ending, which is too slow to call for each of a page's many deliveries.
//
// A delivery outlives a change of pattern, so it counts even if the pattern does not match. A job
// that ended before its queue had a subscription has a row without one.
func standings(which string) string {
	return `
		select s.id as subscription, s.consumer_group, s.pattern, st.state,
		       case when st.state <> 'done' then coalesce(d.attempts, 0) else 0 end as attempts,
		       case when st.state not in ('done', 'dead') then coalesce(d.due_at, m.due_at, m.published_at) end as due_at,
		       case when st.state <> 'done' then d.failed_at end as failed_at,
		       case when not gone then d.last_error else (
		           select h.error from @schema@.history h
		           where h.message_id = m.id and h.subscription_id = s.id and h.error is not null order by h.n desc limit 1) end as error,
		       case when st.state = 'in_flight' then (
		           select l.worker from @schema@.leases l where l.subscription_id = s.id and l.id = d.lease_id) end as worker,
		       coalesce(c.outcome, e.kind, case when gone and ` + impliesSuccess + ` then 'succeeded' end) as outcome,
		       coalesce(c.at, e.at) as ended_at, coalesce(c.who, e.who) as who, c.outcome is not null as requested,
		       case when d.state is null then @schema@.tenant_of(m.metadata) else d.tenant end as tenant,
		       case when d.state = 'waiting' then d.lane end as queued_in
		from @schema@.subscriptions s
		left join lateral (select * from @schema@.deliveries d where d.message_id = m.id and d.subscription_id = s.id limit 1) d on true
		cross join lateral (select d.state is null and @schema@.admitted(s, m.id, m.xid)) g (gone)
		left join lateral (select * from @schema@.withdrawn(m.id, d) where not gone and @schema@.is_queue(s) offset 0) c on true
		left join lateral (select * from @schema@.last_entry(s.id, m.id) where gone and @schema@.is_ending(kind) offset 0) e on true
		cross join lateral (
			select case when gone or c.outcome is not null then 'done'
			            when d.state is null then ` + pendingState + `
			            else ` + deliveryState(behindBlocker) + ` end
			offset 0) st (state)
		where ` + which + ` and (d.state is not null or @schema@.matches(s.pattern, m.topic))
		union all
		select null, 'jobs', c.queue, 'done', 0, null, null, null, null, c.outcome, c.at, c.who, true, null, null
		from @schema@.withdrawn(m.id, null) c
		where not exists (select from @schema@.subscriptions s where @schema@.is_queue(s) and @schema@.matches(s.pattern, m.topic))`
}

// impliesSuccess is true if m has succeeded in s when it is finished and its history has no ending.
const impliesSuccess = `m.id > s.known_after and s.expires_at is null`
