-- The one way into a lease, and the one way in which a delivery is finished. A rule on what
-- may run belongs in the first, and a record of how a delivery ended in the second. Both
-- need the subscription's lock.

-- lease takes as many of the offers as the request has room for, from the first on, so what
-- it takes of a lane is always its beginning. It returns their ids, and what is left of
-- the request. Offers that come straight from the log have p_positions, and are inserted
-- already leased. The others have deliveries, which the caller has locked.
create function @schema@.lease(
    p_subscription integer, inout w @schema@.request, p_offers @schema@.arrival[], p_positions bigint[], out ids bigint[]
)
language plpgsql as $$
declare
    v_bytes bigint;
begin
    select coalesce(array_agg(id), '{}'), coalesce(sum(size), 0) into ids, v_bytes from unnest(p_offers[:w.room]);
    if v_bytes > w.bytes then
        select coalesce(array_agg(id), '{}'), coalesce(sum(size), 0) into ids, v_bytes
        from (select id, size, sum(size) over (rows unbounded preceding) - size as bytes_before from unnest(p_offers[:w.room])) o
        where bytes_before < w.bytes;
    end if;
    if ids = '{}' then
        return;
    end if;

    if p_positions is null then
        update @schema@.deliveries set state = 'leased', lease_id = w.lease, claim = w.claim
        where message_id = any (ids) and subscription_id = p_subscription;
    else
        insert into @schema@.deliveries (message_id, subscription_id, position, due_at, size, lane, state, lease_id, claim)
        select o.id, p_subscription, p_positions[o.ordinality], o.due_at, o.size, o.lane, 'leased', w.lease, w.claim
        from unnest(p_offers[:cardinality(ids)]) with ordinality o;
    end if;
    w.room := w.room - cardinality(ids);
    w.bytes := w.bytes - v_bytes;
end $$;

-- finish ends those of the deliveries that p_lease holds, or with NULL, that nobody holds.
-- p_runs is as for read_messages. The caller must promote() the lanes that this frees.
create function @schema@.finish(p_subscription integer, p_lease bigint, p_ids bigint[], p_runs bigint[] default '{}') returns void
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
begin
    if p_ids <> '{}' then
        delete from @schema@.deliveries
        where message_id = any (p_ids) and subscription_id = p_subscription and lease_id is not distinct from p_lease;
    end if;
    for i in 1 .. cardinality(p_runs) by 2 loop
        delete from @schema@.deliveries
        where message_id between p_runs[i] and p_runs[i + 1] and subscription_id = p_subscription and lease_id is not distinct from p_lease;
    end loop;
end $$;
