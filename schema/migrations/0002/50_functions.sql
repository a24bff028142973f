-- Generated from schema/current by "make schema". DO NOT EDIT.

-- The bodies may name columns that are added later in this migration.
set local check_function_bodies = off;

drop function @schema@.admit(@schema@.subscriptions,@schema@.demand,@schema@.arrival[],text[]);
drop function @schema@.advance(@schema@.subscriptions,@schema@.demand,integer,text[],text[],text[]);
drop function @schema@.claim_due(integer,@schema@.demand);
drop function @schema@.park(integer,bigint,@schema@.arrival[]);
drop function @schema@.yields(@schema@.subscriptions,@schema@.demand);

CREATE OR REPLACE FUNCTION @schema@.admit(s @schema@.subscriptions, w @schema@.request, p_held text[], p_closed text[], OUT ids bigint[], OUT lanes text[], OUT more boolean, OUT contended boolean)
 RETURNS record
 LANGUAGE plpgsql
AS $$
declare
    v_high   bigint := @schema@.last_message_id();
    v_log    record;
    v_offer  record;
    v_leased record;
    v_parked text[];
begin
    perform @schema@.check_sequence(v_high, s.last_id);
    v_log := @schema@.read_log(s, v_high, w.admit);
    more := v_log.more;
    contended := false;
    if v_log.arrivals <> '{}' then
        v_offer := @schema@.runnable(s, w.run, v_log.arrivals, p_closed);
        v_leased := @schema@.lease(s.id, w, v_offer.offers, v_offer.positions);
        ids := v_leased.ids;
        if cardinality(ids) = cardinality(v_log.arrivals) then
            lanes := v_offer.lanes;
        else
            lanes := array(select lane from unnest(v_offer.offers[:cardinality(ids)]) where lane <> '');
            v_parked := @schema@.park(s.id, s.last_position, v_log.arrivals, ids, p_held || lanes);
            contended := cardinality(v_parked) > cardinality(ids)
                and exists (select unnest(v_parked) intersect select unnest(p_held || lanes));
        end if;
    end if;
    if v_log.progress then
        s := v_log.moved;
        s.last_position := s.last_position + cardinality(v_log.arrivals);
        perform @schema@.save_cursor(s);
    end if;
end $$;

CREATE OR REPLACE FUNCTION @schema@.claim(p_subscription integer, INOUT w @schema@.request, OUT ids bigint[], OUT attempts integer[], OUT suspicions integer[], OUT lanes text[])
 RETURNS record
 LANGUAGE plpgsql
AS $$
#variable_conflict use_column
declare
    c_new_share constant integer := 8; -- one in so many admissions is kept for new messages
    v_now    timestamptz := clock_timestamp();
    v_heads  integer;
    v_run    integer;
    v_offers @schema@.arrival[];
    v_leased record;
begin
    -- Share the room among as many lanes as can run side by side.
    select count(*) into v_heads from (
        select from @schema@.deliveries
        where subscription_id = p_subscription and state = 'due' and (suspicion >= 2) is false and due_at <= v_now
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
            select head.message_id, head.due_at, head.lane, head.size, head.attempts, head.suspicion
            union all
            select message_id, due_at, lane, size, attempts, suspicion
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
    ) offered;

    v_leased := @schema@.lease(p_subscription, w, v_offers, null);
    w := v_leased.w;
    ids := v_leased.ids;
    attempts := attempts[:cardinality(ids)];
    suspicions := suspicions[:cardinality(ids)];
    lanes := array_remove(lanes[:cardinality(ids)], '');
    w.suspect := w.suspect and not coalesce(suspicions[1] >= 2, false);
    -- New messages keep a share, or a crowd of retries would shut them out.
    w.admit := greatest(w.admit - cardinality(ids), (w.admit + c_new_share - 1) / c_new_share);
end $$;

CREATE OR REPLACE FUNCTION @schema@.discard(p_subscription integer, p_ids bigint[], p_only_dead boolean)
 RETURNS bigint
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
AS $$
declare
    s       @schema@.subscriptions := @schema@.lock_subscription(p_subscription);
    v_lanes text[];
begin
    select coalesce(array_agg(message_id), '{}'), coalesce(array_agg(lane), '{}') into p_ids, v_lanes
    from @schema@.deliveries
    where message_id = any (p_ids) and subscription_id = s.id and lease_id is null and (state = 'dead' or not p_only_dead);
    perform @schema@.finish(s.id, null, p_ids);
    perform @schema@.promote(s.id, v_lanes, @schema@.held_lanes(s.id));
    perform @schema@.wake(s.pattern);
    return cardinality(v_lanes);
end $$;

CREATE OR REPLACE FUNCTION @schema@.exchange(p_subscription integer, p_serial boolean, p_dead_blocks boolean, w @schema@.demand, p_admit integer, p_known bigint, p_lease_time interval, p_notify boolean, p_acks bigint[], p_ack_runs bigint[], p_given_back bigint[], p_failures jsonb, p_holding boolean, p_lanes text[], p_full_lanes text[], OUT status text, OUT ids bigint[], OUT attempts integer[], OUT suspicions integer[], OUT stalled bigint[], OUT more boolean, OUT contended boolean, OUT wait_us bigint)
 RETURNS record
 LANGUAGE plpgsql
AS $$
begin
    select x.status, x.ids, x.attempts, x.suspicions, x.stalled, x.more, x.contended, x.wait_us
    into status, ids, attempts, suspicions, stalled, more, contended, wait_us
    from @schema@.exchange(
        p_subscription => p_subscription, p_serial => p_serial, p_dead_blocks => p_dead_blocks,
        p_lease => w.lease, p_claim => w.claim, p_known => p_known, p_lease_time => p_lease_time, p_notify => p_notify,
        p_room => w.room, p_bytes => w.bytes, p_run => w.run, p_slots => w.slots, p_suspect => w.suspect, p_admit => p_admit,
        p_hungry => w.hungry, p_acks => p_acks, p_ack_runs => p_ack_runs, p_given_back => p_given_back, p_failures => p_failures,
        p_holding => p_holding, p_lanes => p_lanes, p_full_lanes => p_full_lanes) x;
end $$;

CREATE OR REPLACE FUNCTION @schema@.exchange(p_subscription integer, p_serial boolean, p_dead_blocks boolean, p_lease bigint, p_claim bigint, p_known bigint, p_lease_time interval, p_notify boolean, p_room integer, p_bytes bigint, p_run integer, p_slots integer, p_suspect boolean, p_admit integer, p_hungry boolean, p_acks bigint[], p_ack_runs bigint[], p_given_back bigint[], p_failures jsonb, p_holding boolean, p_lanes text[], p_full_lanes text[], OUT status text, OUT ids bigint[], OUT attempts integer[], OUT suspicions integer[], OUT stalled bigint[], OUT more boolean, OUT contended boolean, OUT wait_us bigint)
 RETURNS record
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET enable_bitmapscan TO 'off'
 SET enable_sort TO 'off'
 SET jit TO 'off'
 SET plan_cache_mode TO 'force_generic_plan'
 SET max_parallel_workers_per_gather TO '0'
 SET lock_timeout TO '3s'
AS $$
declare
    c_hungry_for constant interval := '250 ms'; -- see yields()
    w         @schema@.request := row(p_lease, p_claim, p_room, p_bytes, p_run, p_slots, p_suspect, p_admit);
    s         @schema@.subscriptions;
    l         @schema@.leases;
    v_mine    @schema@.leases;
    v_others  @schema@.leases[] := '{}';
    v_theirs  text[] := '{}';
    v_looked  record;
    v_settled record;
    v_claimed record;
    v_new     record;
begin
    ids := '{}';
    stalled := '{}';
    more := false;
    contended := false;

    if p_claim = 1 then
        v_looked := @schema@.look(p_subscription, p_serial, p_dead_blocks, w);
        status := v_looked.status;
        wait_us := v_looked.wait_us;
        if status is not null then
            return;
        end if;
    end if;

    s := @schema@.load_subscription(p_subscription, p_serial, p_dead_blocks, true);
    for l in select * from @schema@.leases where subscription_id = s.id loop
        if l.id = p_lease then
            v_mine := l;
        else
            v_others := v_others || l;
        end if;
    end loop;
    -- A lease that is behind what its worker knows means that the database has lost
    -- commits, as in a failover to a standby that lagged.
    if v_mine.revoked or v_mine.claim >= p_claim or coalesce(v_mine.claim, 0) < p_known then
        status := 'lost';
        return;
    end if;

    if v_mine.id is not null then
        v_settled := @schema@.settle(s, v_mine, p_known, p_acks, p_ack_runs, p_given_back, p_failures, p_lanes);
        stalled := v_settled.stalled;
        p_lanes := p_lanes || v_settled.stalled_lanes;
        p_full_lanes := p_full_lanes || v_settled.stalled_lanes;
        if p_given_back <> '{}' and p_notify then
            perform @schema@.wake(s.pattern);
        end if;
    end if;
    if v_others <> '{}' then
        v_theirs := @schema@.recover(v_others);
    end if;

    status := 'ok';
    if s.paused then
        status := 'paused';
    elsif w.room > 0 and v_others <> '{}' and @schema@.yields(s, w) then
        status := 'yielded';
    elsif w.room > 0 then
        if @schema@.next_due(s.id, w.lease, w.suspect) <= clock_timestamp() then
            v_claimed := @schema@.claim(s.id, w);
            w := v_claimed.w;
            ids := v_claimed.ids;
            attempts := v_claimed.attempts;
            suspicions := v_claimed.suspicions;
            p_lanes := p_lanes || v_claimed.lanes;
        end if;
        if w.admit > 0 then
            v_new := @schema@.admit(s, w, v_theirs || p_lanes, v_theirs || p_full_lanes);
            ids := ids || v_new.ids;
            p_lanes := p_lanes || v_new.lanes;
            more := v_new.more;
            contended := v_new.contended;
        end if;
    end if;

    if p_holding or ids <> '{}' or stalled <> '{}' then
        insert into @schema@.leases (subscription_id, id, claim, expires_at, hungry_until, lanes)
        values (s.id, p_lease, p_claim, clock_timestamp() + p_lease_time,
                case when p_hungry and ids <> '{}' then clock_timestamp() + c_hungry_for else v_mine.hungry_until end,
                array(select distinct unnest(p_lanes)))
        on conflict (subscription_id, id) do update
        set claim = excluded.claim, expires_at = excluded.expires_at, hungry_until = excluded.hungry_until, lanes = excluded.lanes;
    elsif v_mine.id is not null then
        delete from @schema@.leases where subscription_id = s.id and id = p_lease;
    end if;
    wait_us := date_part('epoch', @schema@.next_due(s.id, w.lease, w.suspect) - clock_timestamp()) * 1e6;
end $$;

CREATE OR REPLACE FUNCTION @schema@.finish(p_subscription integer, p_lease bigint, p_ids bigint[], p_runs bigint[] DEFAULT '{}'::bigint[])
 RETURNS void
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET enable_bitmapscan TO 'off'
 SET jit TO 'off'
 SET plan_cache_mode TO 'force_generic_plan'
AS $$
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

CREATE OR REPLACE FUNCTION @schema@.give_back(s @schema@.subscriptions, p_lease bigint, p_ids bigint[], p_failures jsonb, OUT stalled bigint[], OUT stalled_lanes text[])
 RETURNS record
 LANGUAGE plpgsql
AS $$
declare
    v_locked bigint[];
begin
    v_locked := array(
        select message_id from @schema@.deliveries
        where message_id = any (p_ids) and subscription_id = s.id and lease_id = p_lease
        for update skip locked);
    select coalesce(array_agg(message_id), '{}'), coalesce(array_agg(lane) filter (where lane <> ''), '{}')
    into stalled, stalled_lanes
    from @schema@.deliveries
    where message_id = any (array(select unnest(p_ids) except select unnest(v_locked)))
      and subscription_id = s.id and lease_id = p_lease;

    -- A commit whose reply was lost looked like a failure to the worker.
    perform @schema@.finish(s.id, p_lease, array(
        select message_id from @schema@.deliveries where message_id = any (v_locked) and subscription_id = s.id and committed));

    update @schema@.deliveries d
    set lease_id = null, claim = null,
        (state, lane, due_at, attempts, suspicion, failed_at, last_error, waits_for) = (
            select case when f.dead then 'dead' else @schema@.parked_state(d.lane) end,
                   case when f.dead and (f.unblock or not s.dead_blocks) then '' else d.lane end,
                   coalesce(clock_timestamp() + f.delay_us * interval '1 microsecond', d.due_at),
                   least(d.attempts::bigint + coalesce(f.spend::integer, 0), 2147483646),
                   case when f.spend is null then d.suspicion else 0 end,
                   case when f.spend is null then d.failed_at else clock_timestamp() end,
                   coalesce(f.error, d.last_error),
                   case when f.spend is null then d.waits_for else f.waits_for end
            from jsonb_to_record(coalesce(p_failures -> d.message_id::text, '{}'))
                as f (spend boolean, dead boolean, unblock boolean, delay_us bigint, error text, waits_for text))
    where message_id = any (v_locked) and subscription_id = s.id;
end $$;

CREATE OR REPLACE FUNCTION @schema@.index_changes(p_concurrently boolean)
 RETURNS TABLE(summary text, statement text)
 LANGUAGE sql
 STABLE
AS $$
    select change.summary, change.statement
    from (values
        (1, 'messages_by_bucket_key', $i$((id >> 15), key, id) where key <> ''$i$),
        (2, 'messages_by_bucket_uuid', $i$((id >> 15), hashtext(uuid)) where uuid <> ''$i$),
        (3, 'messages_by_key', null),
        (4, 'messages_by_uuid', null)
    ) wanted (place, name, definition)
    left join pg_index i on i.indexrelid = (select oid from pg_class where relnamespace = '@schema@'::regnamespace and relname = wanted.name)
    cross join concat(case when p_concurrently then 'concurrently' end) how
    cross join lateral (values
        (1, 'Dropping index ' || name, format('drop index %s @schema@.%I', how, name),
            not i.indisvalid or (i.indisvalid and definition is null)),
        (2, 'Building index ' || name, format('create index %s %I on @schema@.messages %s', how, name, definition),
            i.indisvalid is not true and definition is not null)
    ) change (step, summary, statement, needed)
    where needed
    order by place, step
$$;

CREATE OR REPLACE FUNCTION @schema@.lease(p_subscription integer, INOUT w @schema@.request, p_offers @schema@.arrival[], p_positions bigint[], OUT ids bigint[])
 RETURNS record
 LANGUAGE plpgsql
AS $$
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

CREATE OR REPLACE FUNCTION @schema@.lock_tables(p_tables text[], p_tries integer DEFAULT NULL::integer)
 RETURNS boolean
 LANGUAGE plpgsql
 SET lock_timeout TO '0'
AS $$
declare
    c_first   constant interval := '100 ms';
    c_longest constant interval := '500 ms';
    v_tries   integer := 0;
    v_within  interval;
begin
    -- Autovacuum gives way only to a longer wait than a try's. This one holds up no reader or writer.
    if p_tries is null then
        execute (select format('lock table %s in share update exclusive mode', string_agg(format('@schema@.%I', t), ', ')) from unnest(p_tables) t);
    end if;
    loop
        v_tries := v_tries + 1;
        v_within := least(c_first + (v_tries - 1) * c_first / 4, c_longest);
        if @schema@.try_lock_tables(p_tables, v_within) then
            return true;
        elsif v_tries >= p_tries then
            return false;
        end if;
        if v_tries % 4 = 1 then
            raise notice 'Waiting for the transactions that use %: server processes %', array_to_string(p_tables, ', '), (
                select coalesce(string_agg(distinct coalesce(l.pid::text, 'none (a prepared transaction)'), ', '), 'that have just ended')
                from pg_locks l join pg_class c on c.oid = l.relation
                where l.database = (select oid from pg_database where datname = current_database()) and l.pid is distinct from pg_backend_pid()
                  and c.relnamespace = '@schema@'::regnamespace and c.relname = any (p_tables)
            ) using errcode = 'OB030';
        end if;
        perform pg_sleep_for(4 * v_within);
    end loop;
end $$;

CREATE OR REPLACE FUNCTION @schema@.look(p_subscription integer, p_serial boolean, p_dead_blocks boolean, w @schema@.request, OUT status text, OUT wait_us bigint)
 RETURNS record
 LANGUAGE plpgsql
AS $$
declare
    s      @schema@.subscriptions;
    v_next timestamptz;
begin
    -- Most often it is plain that the log has more, and that nobody else is at it.
    if exists (
        select from @schema@.subscriptions
        where id = p_subscription and last_id < pg_sequence_last_value('@schema@.messages_id_seq') and not paused
          and not exists (select from @schema@.leases where subscription_id = p_subscription)
    ) then
        return;
    end if;
    s := @schema@.load_subscription(p_subscription, p_serial, p_dead_blocks, false);
    status := case when s.paused then 'paused' when @schema@.yields(s, w) then 'yielded' end;
    if status is null and @schema@.last_message_id() = s.last_id and s.target is null then
        v_next := @schema@.next_due(s.id, w.lease, w.suspect);
        if (v_next is null or v_next > clock_timestamp())
            and not exists (select from @schema@.stragglers(s, pg_current_snapshot(), 1))
        then
            status := 'ok';
            wait_us := date_part('epoch', v_next - clock_timestamp()) * 1e6;
        end if;
    end if;
end $$;

CREATE OR REPLACE FUNCTION @schema@.park(p_subscription integer, p_position bigint, p_arrivals @schema@.arrival[], p_leased bigint[] DEFAULT '{}'::bigint[], p_held text[] DEFAULT NULL::text[])
 RETURNS text[]
 LANGUAGE plpgsql
AS $$
declare
    v_lanes text[];
begin
    with parked as (
        insert into @schema@.deliveries (message_id, subscription_id, position, due_at, size, lane, state)
        select a.id, p_subscription, p_position + a.ordinality, a.due_at, a.size, a.lane, @schema@.parked_state(a.lane)
        from unnest(p_arrivals) with ordinality a
        where a.id not in (select unnest(p_leased))
        returning lane
    )
    select array(select lane from parked where lane <> '') into v_lanes;
    if v_lanes <> '{}' then
        perform @schema@.promote(p_subscription, v_lanes, coalesce(p_held, @schema@.held_lanes(p_subscription)));
    end if;
    return v_lanes;
end $$;

CREATE OR REPLACE FUNCTION @schema@.publish(topic text, payload bytea, key text DEFAULT NULL::text, metadata jsonb DEFAULT NULL::jsonb, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT NULL::integer, uuid text DEFAULT NULL::text, notify boolean DEFAULT true)
 RETURNS text
 LANGUAGE plpgsql
AS $$
declare
    v_uuid    text := coalesce(uuid, gen_random_uuid()::text);
    -- A handler sees the key as this entry, so metadata copied from a message may hold it.
    v_key     text := coalesce(nullif(key, ''), metadata ->> '_outbox_key', '');
    v_problem text;
begin
    -- The other options that Go carries in metadata, for a caller that passes that on.
    if metadata ?| '{_outbox_delay,_outbox_run_at,_outbox_max_attempts}' and jsonb_typeof(metadata) = 'object' then
        if delay is null and run_at is null then
            run_at := nullif(metadata ->> '_outbox_run_at', '');
            delay := case when run_at is null then nullif(replace(metadata ->> '_outbox_delay', 'µs', 'us'), '') end;
        end if;
        max_attempts := coalesce(max_attempts, (metadata ->> '_outbox_max_attempts')::integer);
        metadata := metadata - '{_outbox_delay,_outbox_run_at,_outbox_max_attempts}'::text[];
    end if;
    v_problem := case
        when coalesce(topic, '') = '' then 'the topic is empty'
        when octet_length(topic) > 255 then format('the topic has %s bytes, over the limit of 255', octet_length(topic))
        when strpos(topic, '*') > 0 then format('topic %L contains *, which only a subscription''s pattern may', topic)
        when payload is null then 'the payload is NULL; pass '''' for an empty one'
        when octet_length(payload) > 16777216 then format('the payload has %s bytes, over the limit of 16777216', octet_length(payload))
        when octet_length(v_key) > 1024 then format('the key has %s bytes, over the limit of 1024', octet_length(v_key))
        when octet_length(uuid) > 255 then format('the UUID has %s bytes, over the limit of 255', octet_length(uuid))
        when jsonb_typeof(metadata) <> 'object' or jsonb_path_exists(metadata, 'strict $.* ? (@.type() != "string")', silent => true)
            then 'metadata must be a JSON object whose values are strings'
        when octet_length(metadata::text) > 65536 then format('the metadata has %s bytes, over the limit of 65536', octet_length(metadata::text))
        when delay is not null and run_at is not null then 'give delay or run_at, not both'
        when coalesce(run_at, now() + delay) not between '0001-01-01Z' and '9999-12-31Z' then 'the due time is outside the years 1 to 9999'
        when max_attempts < 1 then format('max_attempts %s is below the minimum of 1', max_attempts)
    end;
    if v_problem is not null then
        raise exception 'outbox: cannot publish: %', v_problem using errcode = 'invalid_parameter_value';
    end if;
    insert into @schema@.messages (topic, key, uuid, metadata, payload, due_at, max_attempts)
    values (topic, v_key, v_uuid, nullif(metadata - '_outbox_key', '{}'), payload,
            coalesce(run_at, clock_timestamp() + delay), max_attempts);
    if notify then
        perform @schema@.wake(topic);
    end if;
    return v_uuid;
end $$;

CREATE OR REPLACE FUNCTION @schema@.recover(p_others @schema@.leases[])
 RETURNS text[]
 LANGUAGE plpgsql
AS $$
declare
    l      @schema@.leases;
    v_held text[] := '{}';
begin
    foreach l in array p_others loop
        if l.expires_at <= clock_timestamp() then
            perform @schema@.take_over(l);
            l.lanes := (select lanes from @schema@.leases where subscription_id = l.subscription_id and id = l.id);
        end if;
        v_held := v_held || l.lanes;
    end loop;
    return v_held;
end $$;

CREATE OR REPLACE FUNCTION @schema@.runnable(s @schema@.subscriptions, p_run integer, p_arrivals @schema@.arrival[], p_closed text[], OUT offers @schema@.arrival[], OUT positions bigint[], OUT lanes text[])
 RETURNS record
 LANGUAGE plpgsql
AS $$
declare
    v_now     timestamptz := clock_timestamp();
    v_longest integer;
    v_latest  timestamptz;
    v_blocked text[];
begin
    select coalesce(array_agg(lane) filter (where lane <> ''), '{}'), coalesce(max(messages) filter (where lane <> ''), 0), max(due_at)
    into lanes, v_longest, v_latest
    from (select lane, count(*) as messages, max(due_at) as due_at from unnest(p_arrivals) group by lane) by_lane;

    v_blocked := array(select unnest(lanes) intersect select unnest(p_closed));
    if lanes <> '{}' then
        v_blocked := v_blocked || array(
            select l from unnest(@schema@.maybe_parked(s.id, lanes)) l cross join lateral @schema@.parked_head(s.id, l));
    end if;

    if v_blocked = '{}' and v_latest <= v_now and v_longest <= p_run then
        -- The usual case, which needs no sort.
        offers := p_arrivals;
        positions := array(select generate_series(s.last_position + 1, s.last_position + cardinality(p_arrivals)));
        return;
    end if;

    select array_agg(row(id, due_at, size, lane)::@schema@.arrival), array_agg(s.last_position + ordinality)
    into offers, positions
    from (
        select * from (
            select a.*, case
                when a.lane = '' then a.due_at <= v_now
                else a.lane not in (select unnest(v_blocked))
                    and bool_and(a.due_at <= v_now) over in_lane and row_number() over in_lane <= p_run
            end as runs
            from unnest(p_arrivals) with ordinality a
            window in_lane as (partition by a.lane order by a.ordinality rows unbounded preceding)
        ) judged
        where runs
        order by ordinality
    ) in_order;
end $$;

CREATE OR REPLACE FUNCTION @schema@.settle(s @schema@.subscriptions, l @schema@.leases, p_known bigint, p_acks bigint[], p_ack_runs bigint[], p_given_back bigint[], p_failures jsonb, p_lanes text[], OUT stalled bigint[], OUT stalled_lanes text[])
 RETURNS record
 LANGUAGE plpgsql
AS $$
begin
    stalled := '{}';
    stalled_lanes := '{}';
    if l.claim > p_known then
        perform @schema@.forget_claims(s.id, l.id, p_known);
    end if;
    perform @schema@.finish(s.id, l.id, p_acks, p_ack_runs);
    if p_given_back <> '{}' then
        select g.stalled, g.stalled_lanes into stalled, stalled_lanes from @schema@.give_back(s, l.id, p_given_back, p_failures) g;
    end if;
    if l.lanes <> '{}' then
        perform @schema@.promote(s.id, queued, p_lanes || stalled_lanes) from @schema@.maybe_parked(s.id, l.lanes) queued where queued <> '{}';
    end if;
end $$;

CREATE OR REPLACE FUNCTION @schema@.take_over(l @schema@.leases)
 RETURNS void
 LANGUAGE plpgsql
 SET enable_seqscan TO 'on'
 SET enable_sort TO 'on'
 SET plan_cache_mode TO 'force_custom_plan'
AS $$
declare
    v_all   bigint[];
    v_free  bigint[];
    v_busy  text[];
    v_alone boolean;
begin
    v_all := array(select message_id from @schema@.deliveries where subscription_id = l.subscription_id and lease_id = l.id);
    v_alone := cardinality(v_all) = 1 and not l.revoked; -- an earlier call may have freed others
    v_free := array(
        select message_id from @schema@.deliveries
        where message_id = any (v_all) and subscription_id = l.subscription_id
        for update skip locked);
    v_busy := array(
        select distinct lane from @schema@.deliveries
        where message_id = any (array(select unnest(v_all) except select unnest(v_free))) and subscription_id = l.subscription_id);
    v_free := array(
        select message_id from @schema@.deliveries
        where message_id = any (v_free) and subscription_id = l.subscription_id and (lane = '' or lane <> all (v_busy)));

    -- A committed delivery is done, and so is everything before it in its lane.
    perform @schema@.finish(l.subscription_id, l.id, array(
        select message_id
        from (
            select message_id, committed or (lane <> '' and bool_or(committed) over (partition by lane order by position desc)) as done
            from @schema@.deliveries
            where message_id = any (v_free) and subscription_id = l.subscription_id
        ) run
        where done));

    update @schema@.deliveries
    set state = @schema@.parked_state(lane), lease_id = null, claim = null,
        attempts = least(attempts + 1, 2147483646),
        suspicion = case when v_alone then 3 else least(suspicion + 1, 3) end,
        failed_at = clock_timestamp(),
        last_error = 'lease expired: the worker crashed, froze or lost the database while it held this message'
    where message_id = any (v_free) and subscription_id = l.subscription_id;

    if v_busy = '{}' then
        delete from @schema@.leases where subscription_id = l.subscription_id and id = l.id;
    else
        update @schema@.leases
        set revoked = true, lanes = array_remove(v_busy, ''), expires_at = clock_timestamp() + interval '250 ms'
        where subscription_id = l.subscription_id and id = l.id;
    end if;
    perform @schema@.promote(l.subscription_id, l.lanes, v_busy);
end $$;

CREATE OR REPLACE FUNCTION @schema@.try_lock_tables(p_tables text[], p_within interval)
 RETURNS boolean
 LANGUAGE plpgsql
 SET lock_timeout TO '0'
AS $$
declare
    v_deadline timestamptz := clock_timestamp() + p_within;
    v_table    text;
begin
    perform set_config('lock_timeout', (date_part('epoch', p_within) * 1000)::integer::text, true);
    execute format('lock table @schema@.%I in access exclusive mode', p_tables[1]);
    foreach v_table in array p_tables[2:] loop
        loop
            begin
                execute format('lock table @schema@.%I in access exclusive mode nowait', v_table);
                exit;
            exception when lock_not_available then
                if clock_timestamp() >= v_deadline then
                    raise;
                end if;
                perform pg_sleep(0.001);
            end;
        end loop;
    end loop;
    return true;
exception when lock_not_available or deadlock_detected then
    return false; -- which releases those that it got
end $$;

CREATE OR REPLACE FUNCTION @schema@.yields(s @schema@.subscriptions, w @schema@.request)
 RETURNS boolean
 LANGUAGE plpgsql
 STABLE
AS $$
declare
    c_sample constant integer := 32;           -- messages ahead that are judged
    c_reach  constant integer := 1024;         -- ids among which they are sought
    c_queued constant integer := c_sample / 8; -- how many of them may have to queue
    v_ahead  text[];
begin
    if coalesce(w.lease = (
        select max(id) from @schema@.leases where subscription_id = s.id and hungry_until > clock_timestamp() and lanes <> '{}'
    ), true) then
        return false;
    end if;
    v_ahead := array(
        select @schema@.lane_of(s.serial, key) from @schema@.messages
        where id > s.last_id and id <= s.last_id + c_reach and @schema@.matches(s.pattern, topic)
        order by id
        limit c_sample);
    return cardinality(v_ahead) = c_sample and c_queued < (
        select count(*) from unnest(v_ahead) ahead (lane)
        where lane in (select unnest(lanes) from @schema@.leases where subscription_id = s.id and id <> w.lease)
           or exists (select from @schema@.parked_head(s.id, ahead.lane)));
end $$;

set local check_function_bodies to default;
