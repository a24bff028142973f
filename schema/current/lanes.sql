-- The functions here need the subscription's row lock.

-- parked_head is the first delivery of a lane that no worker holds.
create function @schema@.parked_head(p_subscription integer, p_lane text) returns setof @schema@.deliveries
language sql stable as $$
    select * from @schema@.deliveries d
    where d.subscription_id = p_subscription and d.lane = p_lane collate "C" and d.lane <> '' and d.state <> 'leased'
    order by d.position
    limit 1
$$;

-- maybe_parked narrows lanes to those that may have a parked_head. Most often few lanes
-- have one, and listing those costs less than a probe for each of many lanes. Under an old
-- snapshot a listing passes over all that was ever parked, so a few lanes are always probed.
create function @schema@.maybe_parked(p_subscription integer, p_lanes text[]) returns text[]
language plpgsql stable as $$
declare
    c_few  constant integer := 256;
    c_cost constant integer := 16; -- the listing gives up at one in so many lanes
    v_most   integer := cardinality(p_lanes) / c_cost;
    v_parked text[];
begin
    if cardinality(p_lanes) <= c_few then
        return p_lanes;
    end if;
    v_parked := array(
        with recursive walk (lane) as (
            select '' collate "C"
            union all
            select (
                select d.lane from @schema@.deliveries d
                where d.subscription_id = p_subscription and d.lane > walk.lane and d.lane <> '' and d.state <> 'leased'
                order by d.lane
                limit 1)
            from walk
            where lane is not null)
        select lane from walk where lane <> '' limit v_most + 1);
    if v_parked = '{}' then
        return v_parked;
    elsif cardinality(v_parked) > v_most then
        return p_lanes;
    end if;
    return array(select unnest(p_lanes) intersect select unnest(v_parked));
end $$;

-- held_lanes lists the lanes in the subscription's leases. The table holds may have more.
create function @schema@.held_lanes(p_subscription integer) returns text[]
language sql stable as $$
    select array(select unnest(lanes) from @schema@.leases where subscription_id = p_subscription)
$$;

-- promote makes the first delivery of each lane due, if it was waiting, except in
-- the lanes that are still held: those in p_held or in the table holds. Whoever frees a
-- lane must call it.
create function @schema@.promote(p_subscription integer, p_lanes text[], p_held text[]) returns void
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off as $$
declare
    v_now    timestamptz := clock_timestamp();
    v_due_at timestamptz;
    v_id     bigint;
    v_lined  @schema@.arrival[];
    v_heads  bigint[];
begin
    v_heads := array(
        select head.message_id
        from (select unnest(p_lanes) except select unnest(p_held)) freed (lane)
        cross join lateral @schema@.parked_head(p_subscription, freed.lane) head
        where head.state = 'waiting' and not exists (select from @schema@.holds_in(p_subscription, head.lane) offset 0));
    if v_heads = '{}' then
        return;
    end if;
    with promoted as (
        update @schema@.deliveries
        set state = 'due', rank = case when suspicion < 2 then @schema@.rank_of(priority, due_at, v_now) end
        where subscription_id = p_subscription and message_id = any (v_heads)
        returning due_at, message_id, rank, case when rank is not null then @schema@.offer_of(deliveries) end as offer
    )
    select min(due_at) filter (where rank is null), min(message_id), array_agg(offer) filter (where rank is not null)
    into v_due_at, v_id, v_lined
    from promoted;
    perform @schema@.lower_floor(p_subscription, v_due_at, v_id), @schema@.note_lined(p_subscription, v_lined);
end $$;

-- parked_state is the state in which a delivery leaves a lease.
create function @schema@.parked_state(lane text) returns @schema@.delivery_state
language sql immutable as $$
    select case when lane = '' then 'due'::@schema@.delivery_state else 'waiting' end
$$;

-- park queues arrivals at the tails of their lanes, after p_position, except for those in
-- p_leased. An exchange, whose own lease is not up to date, says which lanes are held.
-- It returns the lane of each that it has queued in one.
create function @schema@.park(
    p_subscription integer, p_position bigint, p_arrivals @schema@.arrival[], p_leased bigint[] default '{}', p_held text[] default null,
    p_limited boolean default false -- then plain ones are lined up at once too
) returns text[]
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off as $$
declare
    v_now    timestamptz := clock_timestamp();
    v_firsts bigint[]; -- the places in p_arrivals of those that begin a lane
    v_lanes  text[];
    v_due_at timestamptz;
    v_id     bigint;
    v_marked boolean;
    v_lined  @schema@.arrival[];
begin
    p_held := coalesce(p_held, @schema@.held_lanes(p_subscription));
    v_firsts := array(
        select place
        from (select lane, min(ordinality) as place from unnest(p_arrivals) with ordinality where lane <> '' group by lane) firsts
        where lane not in (select unnest(p_held))
          and not exists (select from @schema@.parked_head(p_subscription, firsts.lane) offset 0)
          and not exists (select from @schema@.holds_in(p_subscription, firsts.lane) offset 0));
    with parked as (
        insert into @schema@.deliveries (message_id, subscription_id, position, due_at, size, lane, tenant, priority, state, rank)
        select id, p_subscription, p_position + ordinality, due_at, size, lane, tenant, priority,
               case when first then 'due'::@schema@.delivery_state else 'waiting' end,
               case when first then @schema@.rank_of(coalesce(priority, case when p_limited then 0::smallint end), due_at, v_now) end
        from (
            select *, lane = '' or ordinality in (select unnest(v_firsts)) as first
            from unnest(p_arrivals) with ordinality
            where id not in (select unnest(p_leased))) a
        returning lane, due_at, message_id, state, priority, rank, case when rank is not null then @schema@.offer_of(deliveries) end as offer
    )
    select coalesce(array_agg(lane) filter (where lane <> ''), '{}'), min(due_at) filter (where state = 'due' and rank is null), min(message_id),
           count(priority) > 0, array_agg(offer) filter (where rank is not null)
    into v_lanes, v_due_at, v_id, v_marked, v_lined
    from parked;
    perform @schema@.lower_floor(p_subscription, v_due_at, v_id), @schema@.note_lined(p_subscription, v_lined);
    if v_marked then
        update @schema@.subscriptions set ranked = true where id = p_subscription and not ranked;
    end if;
    return v_lanes;
end $$;
