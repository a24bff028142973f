-- The fourth step of an exchange: deliveries that have been parked.

-- followers lists, in order, up to p_most deliveries that can be leased with the first of their lane. One that
-- has failed may well fail again, so it comes with none. p_pauses says whether a tenant may be paused.
create function @schema@.followers(head @schema@.deliveries, p_most integer, p_now timestamptz, p_pauses boolean) returns setof @schema@.deliveries
language sql stable as $$
    select (f).*
    from (
        select f, bool_and((f).due_at <= p_now and (f).suspicion < 2 and not (p_pauses and @schema@.is_paused((f).subscription_id, (f).tenant)))
            over (rows unbounded preceding) as unbroken
        from (
            select f from @schema@.deliveries f
            where f.subscription_id = head.subscription_id and f.lane = head.lane and f.lane <> '' and f.state <> 'leased' and f.position > head.position
            order by f.position
            limit p_most) behind
    ) judged
    where head.lane <> '' and head.failed_at is null and unbroken
$$;

-- claim leases due deliveries, each with a run of its followers. It returns them so that
-- each lane is in order, with their lanes and what is left of the request.
create function @schema@.claim(
    s @schema@.subscriptions, inout w @schema@.request,
    out ids bigint[], out attempts integer[], out suspicions integer[], out lanes text[]
)
language plpgsql as $$
#variable_conflict use_column
declare
    c_new_share constant integer := 8; -- one in so many admissions is kept for new messages
    v_first  @schema@.place := @schema@.first_due(s);
    v_now    timestamptz := clock_timestamp();
    v_heads  integer;
    v_run    integer;
    v_offers @schema@.arrival[];
    v_leased record;
begin
    if (v_first.due_at <= v_now) is not true and not (w.suspect and exists (
        select from @schema@.deliveries d where subscription_id = s.id and @schema@.in_pile(d, 'apart') and due_at <= v_now)
    ) then
        ids := '{}';
        return;
    end if;

    -- Share the room among as many lanes as can run side by side.
    select count(*) into v_heads from (
        select from @schema@.deliveries d
        where subscription_id = s.id and @schema@.in_pile(d, 'plain') and due_at <= v_now
          and (due_at, message_id) >= (v_first.due_at, v_first.message_id)
        order by due_at
        limit w.slots) heads;
    v_run := least(w.run, w.room / greatest(v_heads, 1));

    -- The lateral join yields each lane in order.
    select array_agg(@schema@.offer_of(d)), array_agg((d).attempts), array_agg((d).suspicion), array_agg((d).lane)
    into v_offers, attempts, suspicions, lanes
    from (
        select run.d
        from (
            select * from (
                select d from @schema@.deliveries d
                where subscription_id = s.id and @schema@.in_pile(d, 'apart') and due_at <= v_now and w.suspect
                order by due_at, message_id
                limit 1
                for update skip locked) apart
            union all
            select * from (
                select d from @schema@.deliveries d
                where subscription_id = s.id and @schema@.in_pile(d, 'plain') and due_at <= v_now
                  and (due_at, message_id) >= (v_first.due_at, v_first.message_id)
                order by due_at, message_id
                limit w.room
                for update skip locked) ordinary
        ) head
        cross join lateral (select head.d union all select f from @schema@.followers(head.d, greatest(v_run - 1, 0), v_now, false) f) run
        limit w.room
    ) offered;

    v_leased := @schema@.lease(s.id, w, v_offers, null);
    w := v_leased.w;
    ids := v_leased.ids;
    attempts := attempts[:cardinality(ids)];
    suspicions := suspicions[:cardinality(ids)];
    lanes := array_remove(lanes[:cardinality(ids)], '');
    w.suspect := w.suspect and not coalesce(suspicions[1] >= 2, false);
    -- New messages keep a share, or a crowd of retries would shut them out.
    w.admit := greatest(w.admit - cardinality(ids), (w.admit + c_new_share - 1) / c_new_share);
end $$;
