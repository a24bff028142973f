-- What a lease holds. A leased delivery is in no secondary index, which would cost every message
-- a write. Its id and its lane are listed in the lease's row instead, which each exchange writes
-- anew. That is cheap while most of the list changes each time. When a long list keeps being
-- rewritten for few changes, it is spilled into the table holds, a row for each delivery.

-- ranges_of packs distinct ids.
create function @schema@.ranges_of(p_ids bigint[]) returns int8multirange
language plpgsql immutable as $$
declare
    v_span int8range;
begin
    if coalesce(p_ids, '{}') = '{}' then
        return '{}';
    end if;
    select int8range(min(id), max(id) + 1) into v_span from (select unnest(p_ids) as id) ids;
    if upper(v_span) - lower(v_span) = cardinality(p_ids) then
        return int8multirange(v_span);
    end if;
    -- Numbers sort much faster than ranges.
    return (select range_agg(int8range(id, id + 1)) from (select unnest(p_ids) order by 1) sorted (id));
end $$;

create function @schema@.ids_in(p_ranges int8multirange) returns setof bigint
language sql immutable as $$ select generate_series(lower(r), upper(r) - 1) from unnest(p_ranges) r $$;

-- holds_in checks each row against its delivery, since a takeover may have had no right to delete it.
create function @schema@.holds_in(p_subscription integer, p_lane text) returns setof @schema@.holds
language sql stable as $$
    select * from @schema@.holds h
    where h.subscription_id = p_subscription and h.lane = p_lane collate "C" and h.lane <> ''
      and h.lease_id = (select d.lease_id from @schema@.deliveries d where d.message_id = h.message_id and d.subscription_id = h.subscription_id)
$$;

-- restore_holdings lists everything in the lease's row again, where a move has left the table holds behind.
create function @schema@.restore_holdings(p_subscription integer) returns void
language sql as $$
    update @schema@.leases l
    set (ids, lanes, spilled) = (
        select @schema@.ranges_of(array_agg(message_id)), coalesce(array_agg(distinct lane) filter (where lane <> ''), '{}'), 0
        from @schema@.deliveries where subscription_id = l.subscription_id and lease_id = l.id)
    where subscription_id = p_subscription
      and spilled > 0 and spilled > (select count(*) from @schema@.holds where subscription_id = l.subscription_id and lease_id = l.id)
$$;

-- leased_ids lists a lease's deliveries. Only if the list is unknown or incomplete does it read the whole table.
create function @schema@.leased_ids(l @schema@.leases) returns bigint[]
language plpgsql stable set enable_seqscan = on set plan_cache_mode = force_custom_plan as $$
declare
    v_spilled bigint[] := '{}';
begin
    if l.spilled > 0 then
        v_spilled := array(select message_id from @schema@.holds where subscription_id = l.subscription_id and lease_id = l.id);
    end if;
    if l.ids is not null and cardinality(v_spilled) >= l.spilled then
        return v_spilled || array(select @schema@.ids_in(l.ids));
    end if;
    return array(select message_id from @schema@.deliveries where subscription_id = l.subscription_id and lease_id = l.id);
end $$;

-- let_go strikes deliveries off a lease. It returns the lease, and the lanes of those that
-- were spilled.
create function @schema@.let_go(inout l @schema@.leases, p_left int8multirange, out lanes text[])
language plpgsql as $$
begin
    lanes := '{}';
    if l.spilled > 0 then
        with gone as (
            delete from @schema@.holds
            where message_id = any (array(select @schema@.ids_in(p_left))) and subscription_id = l.subscription_id and lease_id = l.id
            returning lane
        )
        select array(select lane from gone) into lanes;
        l.spilled := l.spilled - cardinality(lanes);
    end if;
    l.ids := l.ids - p_left;
end $$;

-- drop_ended_holds deletes what was spilled by leases that have been taken over. A role with
-- the grants of version 1 may not, and leaves that to a later takeover.
create function @schema@.drop_ended_holds(p_subscription integer) returns void
language plpgsql set enable_seqscan = on set plan_cache_mode = force_custom_plan as $$
begin
    if has_table_privilege('@schema@.holds', 'delete') then
        delete from @schema@.holds
        where subscription_id = p_subscription
          and lease_id <> all (array(select id from @schema@.leases where subscription_id = p_subscription and spilled > 0));
    end if;
end $$;

-- store_lease writes the lease as an exchange leaves it. l is what settle has left of it, and
-- p_held the lanes in which the worker goes on. p_moved counts what has come and gone.
create function @schema@.store_lease(l @schema@.leases, p_held text[], p_ids bigint[], p_lanes text[], p_moved integer) returns void
language plpgsql as $$
declare
    -- What stays in the list may take this many bytes, and more for each delivery that moved.
    c_free     constant integer := 256;
    c_for_each constant integer := 64;
    c_patience constant integer := case when l.spilled = 0 then 3 else 1 end; -- exchanges
    v_count integer;
begin
    l.lanes := case when l.spilled = 0 then p_held else array(select unnest(l.lanes) intersect select unnest(p_held)) end;
    l.strained := case
        when pg_column_size(l.lanes) + pg_column_size(l.ids) > c_free + c_for_each * p_moved then least(l.strained + 1, c_patience)
        else 0 end;
    -- A role with the grants of version 1 may have none on the table, and can do without.
    if l.strained = c_patience and has_table_privilege('@schema@.holds', 'insert') then
        insert into @schema@.holds (message_id, subscription_id, lease_id, lane)
        select message_id, subscription_id, lease_id, lane from @schema@.deliveries
        where message_id = any (array(select @schema@.ids_in(l.ids))) and subscription_id = l.subscription_id and lease_id = l.id
        on conflict (message_id, subscription_id) do update set lease_id = excluded.lease_id, lane = excluded.lane;
        get diagnostics v_count = row_count;
        l.spilled := l.spilled + v_count;
        l.strained := 0;
        l.ids := '{}';
        l.lanes := '{}';
    end if;

    insert into @schema@.leases as was (
        subscription_id, id, claim, expires_at, hungry_until, lanes, ids, spilled, strained, slow_count, slow_ids, slow_since, worker)
    values (l.subscription_id, l.id, l.claim, l.expires_at, l.hungry_until, array(select distinct unnest(l.lanes || p_lanes)),
            l.ids + @schema@.ranges_of(p_ids), l.spilled, l.strained, l.slow_count, l.slow_ids, l.slow_since, l.worker)
    on conflict (subscription_id, id) do update
    set claim = excluded.claim, expires_at = greatest(was.expires_at, excluded.expires_at), hungry_until = excluded.hungry_until,
        lanes = excluded.lanes, ids = excluded.ids, spilled = excluded.spilled, strained = excluded.strained,
        slow_count = excluded.slow_count, slow_ids = excluded.slow_ids, slow_since = excluded.slow_since;
end $$;

-- renew extends leases whose exchanges are late, and returns those that it has. It waits for
-- no lock, and takes none on a subscription: a takeover locks the lease's own row.
create function @schema@.renew(p_subscriptions integer[], p_leases bigint[], p_known bigint[], p_times_us bigint[]) returns bigint[]
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    r         record;
    v_renewed bigint[] := '{}';
begin
    for r in select * from unnest(p_subscriptions, p_leases, p_known, p_times_us) u (subscription, lease, known, time_us) loop
        perform from @schema@.leases
        where subscription_id = r.subscription and id = r.lease and claim >= r.known and not revoked
        for no key update skip locked;
        if found then
            update @schema@.leases set expires_at = greatest(expires_at, clock_timestamp() + r.time_us * interval '1 microsecond')
            where subscription_id = r.subscription and id = r.lease;
            v_renewed := v_renewed || r.lease;
        end if;
    end loop;
    return v_renewed;
end $$;
