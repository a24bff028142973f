-- How deliveries enter a lease.

-- What a worker asks for in one exchange.
create type @schema@.demand as (
    lease    bigint,
    claim    bigint,
    room     integer, -- messages
    bytes    bigint,  -- a message is taken while less than this has been
    run      integer, -- messages of one lane
    slots    integer, -- handlers that can run at once
    suspect  boolean, -- whether it can take a delivery that must run apart
    hungry   boolean  -- whether its handlers are quick, and had to wait for its last exchange
);

-- claim_due leases due deliveries, each with a run of its followers, and returns
-- them so that each lane is in order.
create function @schema@.claim_due(
    p_subscription integer, w @schema@.demand,
    out ids bigint[], out attempts integer[], out suspicions integer[], out lanes text[], out bytes bigint
)
language plpgsql as $$
#variable_conflict use_column
declare
    v_now   timestamptz := clock_timestamp();
    v_heads integer;
    v_run   integer;
begin
    -- Share the room among as many lanes as can run side by side.
    select count(*) into v_heads from (
        select from @schema@.deliveries
        where subscription_id = p_subscription and state = 'due' and (suspicion >= 2) is false and due_at <= v_now
        order by due_at
        limit w.slots) heads;
    v_run := least(w.run, w.room / greatest(v_heads, 1));

    -- Both limits cut the rows in the order that the lateral join yields them, so
    -- what is taken of a lane is always its beginning.
    select coalesce(array_agg(message_id), '{}'), array_agg(attempts), array_agg(suspicion),
           coalesce(array_agg(lane) filter (where leads and lane <> ''), '{}'), coalesce(sum(size), 0)
    into ids, attempts, suspicions, lanes, bytes
    from (
        select run.*, sum(run.size) over (rows unbounded preceding) - run.size as bytes_before
        from (
            select * from (
                select * from @schema@.deliveries
                where subscription_id = p_subscription and state = 'due' and (suspicion >= 2) is true and due_at <= v_now and w.suspect
                order by due_at, message_id
                limit 1
                for update skip locked) apart
            union all
            select * from (
                select * from @schema@.deliveries
                where subscription_id = p_subscription and state = 'due' and (suspicion >= 2) is false and due_at <= v_now
                order by due_at, message_id
                limit w.room
                for update skip locked) ordinary
        ) head
        cross join lateral (
            select head.message_id, head.lane, head.size, head.attempts, head.suspicion, true as leads
            union all
            select message_id, lane, size, attempts, suspicion, false
            from (
                select *, bool_and(due_at <= v_now and suspicion < 2) over (rows unbounded preceding) as unbroken
                from (
                    select * from @schema@.deliveries f
                    where f.subscription_id = p_subscription and f.lane = head.lane and f.lane <> '' and f.state <> 'leased'
                      and f.position > head.position
                    order by f.position
                    limit greatest(v_run - 1, 0)) behind
            ) followers
            -- A head that has failed may well fail again, so it comes without followers.
            where head.lane <> '' and head.failed_at is null and unbroken
        ) run
        limit w.room
    ) taken
    where bytes_before < w.bytes;

    if ids <> '{}' then
        update @schema@.deliveries set state = 'leased', lease_id = w.lease, claim = w.claim
        where message_id = any (ids) and subscription_id = p_subscription;
    end if;
end $$;

-- admit gives each arrival a delivery. One whose lane is free, or ends in this
-- worker's hands, is inserted already leased while the demand lasts. p_closed lists
-- the held lanes that it may not add to. It returns the leased ids in order, their
-- lanes, and the lanes in which it parked something, which need promote().
create function @schema@.admit(
    s @schema@.subscriptions, w @schema@.demand, p_arrivals @schema@.arrival[], p_closed text[],
    out ids bigint[], out lanes text[], out parked_lanes text[]
)
language plpgsql as $$
declare
    v_now     timestamptz := clock_timestamp();
    v_batch   record;
    v_blocked text[];
begin
    select coalesce(array_agg(lane) filter (where lane <> ''), '{}') as lanes,
           coalesce(max(messages) filter (where lane <> ''), 0) as longest, max(due_at) as due_at, sum(bytes) as bytes
    into v_batch
    from (select lane, count(*) as messages, max(due_at) as due_at, sum(size) as bytes from unnest(p_arrivals) group by lane) by_lane;

    v_blocked := array(select unnest(v_batch.lanes) intersect select unnest(p_closed));
    if v_batch.lanes <> '{}' then
        v_blocked := v_blocked || array(
            select l from unnest(@schema@.maybe_parked(s.id, v_batch.lanes)) l cross join lateral @schema@.parked_head(s.id, l));
    end if;

    if v_blocked = '{}' and v_batch.due_at <= v_now and v_batch.longest <= w.run
        and cardinality(p_arrivals) <= w.room and v_batch.bytes <= w.bytes
    then
        -- The usual case: everything can be leased.
        insert into @schema@.deliveries (message_id, subscription_id, position, due_at, size, lane, state, lease_id, claim)
        select a.id, s.id, s.last_position + a.ordinality, a.due_at, a.size, a.lane, 'leased', w.lease, w.claim
        from unnest(p_arrivals) with ordinality a;
        ids := array(select id from unnest(p_arrivals));
        lanes := v_batch.lanes;
        parked_lanes := '{}';
        return;
    end if;

    with judged as (
        select a.*, case
            when a.lane = '' then a.due_at <= v_now
            else a.lane not in (select unnest(v_blocked))
                and bool_and(a.due_at <= v_now) over in_lane and row_number() over in_lane <= w.run
        end as runnable
        from unnest(p_arrivals) with ordinality a
        window in_lane as (partition by a.lane order by a.ordinality rows unbounded preceding)
    ), chosen as (
        select *, runnable
            and count(*) filter (where runnable) over in_log <= w.room
            and sum(size) filter (where runnable) over in_log - size < w.bytes as leased
        from judged
        window in_log as (order by ordinality rows unbounded preceding)
    ), inserted as (
        insert into @schema@.deliveries (message_id, subscription_id, position, due_at, size, lane, state, lease_id, claim)
        select id, s.id, s.last_position + ordinality, due_at, size, lane,
               case when leased then 'leased' else @schema@.parked_state(lane) end,
               case when leased then w.lease end, case when leased then w.claim end
        from chosen
    )
    select coalesce(array_agg(id order by ordinality) filter (where leased), '{}'),
           coalesce(array_agg(lane) filter (where leased and lane <> ''), '{}'),
           coalesce(array_agg(lane) filter (where not leased and lane <> ''), '{}')
    into ids, lanes, parked_lanes
    from chosen;
end $$;

-- read_messages returns what a worker needs of the messages that it has leased. It
-- is a function so that a plan made while the log was tiny cannot scan it.
--
-- Consecutive ids come in p_runs, as pairs of the first and the last. A run costs one
-- descent of the index, where a list costs one for each id.
create function @schema@.read_messages(p_ids bigint[], p_runs bigint[])
returns table (
    id bigint, topic text, key text, uuid text, metadata jsonb, payload bytea,
    max_attempts integer, published_at timestamptz, waited_us bigint
)
language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set max_parallel_workers_per_gather = 0 as $$
begin
    return query
    select m.id, m.topic, m.key, m.uuid, m.metadata, m.payload, coalesce(m.max_attempts, 0), m.published_at,
           (date_part('epoch', statement_timestamp() - greatest(m.due_at, m.published_at)) * 1e6)::bigint
    from (
        select * from @schema@.messages m where m.id = any (p_ids)
        union all
        select m.*
        from generate_series(1, cardinality(p_runs), 2) i
        cross join lateral (select * from @schema@.messages m where m.id between p_runs[i] and p_runs[i + 1] offset 0) m
    ) m;
end $$;
