-- The fourth step of an exchange: deliveries that have been parked.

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
    v_first  record := @schema@.first_due(s);
    v_now    timestamptz := clock_timestamp();
    v_heads  integer;
    v_run    integer;
    v_offers @schema@.arrival[];
    v_leased record;
begin
    if (v_first.due_at <= v_now) is not true and not (w.suspect and exists (
        select from @schema@.deliveries where subscription_id = s.id and state = 'due' and (suspicion >= 2) is true and due_at <= v_now)
    ) then
        ids := '{}';
        return;
    end if;

    -- Share the room among as many lanes as can run side by side.
    select count(*) into v_heads from (
        select from @schema@.deliveries
        where subscription_id = s.id and state = 'due' and (suspicion >= 2) is false and due_at <= v_now
          and (due_at, message_id) >= (v_first.due_at, v_first.id)
        order by due_at
        limit w.slots) heads;
    v_run := least(w.run, w.room / greatest(v_heads, 1));

    -- The lateral join yields each lane in order.
    select array_agg(row(message_id, due_at, size, lane)::@schema@.arrival), array_agg(attempts), array_agg(suspicion), array_agg(lane)
    into v_offers, attempts, suspicions, lanes
    from (
        select run.*
        from (
            select * from (
                select * from @schema@.deliveries
                where subscription_id = s.id and state = 'due' and (suspicion >= 2) is true and due_at <= v_now and w.suspect
                order by due_at, message_id
                limit 1
                for update skip locked) apart
            union all
            select * from (
                select * from @schema@.deliveries
                where subscription_id = s.id and state = 'due' and (suspicion >= 2) is false and due_at <= v_now
                  and (due_at, message_id) >= (v_first.due_at, v_first.id)
                order by due_at, message_id
                limit w.room
                for update skip locked) ordinary
        ) head
        cross join lateral (
            select head.message_id, head.due_at, head.lane, head.size, head.attempts, head.suspicion
            union all
            select message_id, due_at, lane, size, attempts, suspicion
            from (
                select *, bool_and(due_at <= v_now and suspicion < 2) over (rows unbounded preceding) as unbroken
                from (
                    select * from @schema@.deliveries f
                    where f.subscription_id = s.id and f.lane = head.lane and f.lane <> '' and f.state <> 'leased'
                      and f.position > head.position
                    order by f.position
                    limit greatest(v_run - 1, 0)) behind
            ) followers
            -- A head that has failed may well fail again, so it comes without followers.
            where head.lane <> '' and head.failed_at is null and unbroken
        ) run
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
