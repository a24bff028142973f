-- The one way into a lease, and the one way in which a delivery is finished. Both need the
-- subscription's lock.

create function @schema@.offer_of(d @schema@.deliveries) returns @schema@.arrival
language sql immutable as $$ select row(d.message_id, d.due_at, d.size, d.lane, d.tenant, d.priority)::@schema@.arrival $$;

-- lease takes as many of the offers as the request has room for, from the first on, so what
-- it takes of a lane is always its beginning. It returns their ids, and what is left of
-- the request. Offers that come straight from the log have p_positions, and are inserted
-- already leased. The others have deliveries, and p_rows, if given, spares the search for them.
create function @schema@.lease(
    p_subscription integer, inout w @schema@.request, p_offers @schema@.arrival[], p_positions bigint[], p_rows tid[] default null,
    out ids bigint[]
)
language plpgsql as $$
declare
    v_bytes bigint;
    v_count integer;
begin
    if cardinality(p_offers) > w.room then
        p_offers := p_offers[:w.room];
    end if;
    -- In a select list, unnest stores no rows, which is faster.
    select coalesce(array_agg((o).id), '{}'), coalesce(sum((o).size), 0) into ids, v_bytes from (select unnest(p_offers) as o) offers;
    if v_bytes > w.bytes then
        select coalesce(array_agg(id), '{}'), coalesce(sum(size), 0) into ids, v_bytes
        from (select id, size, sum(size) over (rows unbounded preceding) - size as bytes_before from unnest(p_offers)) o
        where bytes_before < w.bytes;
        p_offers := p_offers[:cardinality(ids)];
    end if;
    if ids = '{}' then
        return;
    end if;

    if p_rows is not null then
        update @schema@.deliveries set state = 'leased', lease_id = w.lease, claim = w.claim, rank = null
        where ctid = any (p_rows[:cardinality(ids)]);
        get diagnostics v_count = row_count;
        if v_count <> cardinality(ids) then
            raise exception 'deliveries were changed without the lock of their subscription' using errcode = 'serialization_failure';
        end if;
    elsif p_positions is null then
        update @schema@.deliveries set state = 'leased', lease_id = w.lease, claim = w.claim, rank = null
        where message_id = any (ids) and subscription_id = p_subscription;
    else
        insert into @schema@.deliveries (message_id, subscription_id, position, due_at, size, lane, tenant, priority, state, lease_id, claim)
        select (o).id, p_subscription, position, (o).due_at, (o).size, (o).lane, (o).tenant, (o).priority, 'leased', w.lease, w.claim
        from (select unnest(p_offers) as o, unnest(p_positions[:cardinality(ids)]) as position) offers;
    end if;
    w.room := w.room - cardinality(ids);
    w.bytes := w.bytes - v_bytes;
end $$;

-- finish ends those of the deliveries that p_lease holds, which have succeeded, or with NULL, that
-- nobody holds, which are discarded. A withdrawn job ends as its request says instead. p_runs is as
-- an exchange's p_ack_runs, and p_remarks as its own. The caller must promote() the lanes that this frees.
create function @schema@.finish(
    p_subscription integer, p_lease bigint, p_who text, p_ids bigint[], p_runs bigint[] default '{}', p_remarks jsonb default null
) returns void
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    s         @schema@.subscriptions;
    v_deleted bigint := 0;
    v_rest    bigint[] := '{}';
    v_entries @schema@.entry[];
    v_unsuccessful bigint;
begin
    if p_ids = '{}' and p_runs = '{}' then
        return;
    end if;
    select * into s from @schema@.subscriptions where id = p_subscription;
    -- A plain success leaves no entry, and is deleted without being read back.
    if p_ids <> '{}' and p_lease is not null and p_remarks is null then
        delete from @schema@.deliveries
        where message_id = any (p_ids) and subscription_id = s.id and lease_id = p_lease
          and failed_at is null and cancelled is null and message_id + 0 > s.known_after;
        get diagnostics v_deleted = row_count;
    end if;
    if v_deleted < cardinality(p_ids) then
        v_rest := p_ids;
    end if;
    for i in 1 .. cardinality(p_runs) by 2 loop
        delete from @schema@.deliveries
        where message_id between p_runs[i] and p_runs[i + 1] and subscription_id = s.id and lease_id = p_lease and p_remarks is null
          and failed_at is null and cancelled is null and message_id + 0 > s.known_after;
        get diagnostics v_deleted = row_count;
        if v_deleted <= p_runs[i + 1] - p_runs[i] then
            v_rest := v_rest || array(select generate_series(p_runs[i], p_runs[i + 1]));
        end if;
    end loop;
    if v_rest = '{}' then
        return;
    end if;

    with gone as (
        delete from @schema@.deliveries d
        where message_id = any (v_rest) and subscription_id = s.id and lease_id is not distinct from p_lease
        returning d, message_id, attempts, last_error
    ), ended as (
        select g.*, c.at, case when c.outcome is null then p_who else c.who end as who,
               coalesce(c.outcome, case when p_lease is null or p_remarks -> g.message_id::text -> 'discard' = 'true' then 'discarded' else 'succeeded' end) as outcome
        from gone g left join lateral (select * from @schema@.withdrawn(g.message_id, g.d) where @schema@.is_queue(s)) c on true
    )
    select count(*) filter (where outcome <> 'succeeded'), array_agg(row(
        message_id, coalesce(at, clock_timestamp()), outcome, case when outcome = 'succeeded' then attempts + 1 end,
        who, case when outcome <> 'succeeded' then last_error end)::@schema@.entry)
    into v_unsuccessful, v_entries
    from ended e
    where outcome <> 'succeeded' or message_id <= s.known_after or p_remarks ? message_id::text or exists (select from @schema@.last_entry(s.id, e.message_id));
    perform @schema@.note(s.id, v_entries, p_remarks);
    update @schema@.subscriptions set unsuccessful = unsuccessful + v_unsuccessful where id = s.id and v_unsuccessful > 0;
end $$;
