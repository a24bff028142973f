--
-- PostgreSQL database dump
--



SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: outbox; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA outbox;


--
-- Name: arrival; Type: TYPE; Schema: outbox; Owner: -
--

CREATE TYPE outbox.arrival AS (
	id bigint,
	due_at timestamp with time zone,
	size integer,
	lane text COLLATE pg_catalog."C"
);


--
-- Name: delivery_state; Type: TYPE; Schema: outbox; Owner: -
--

CREATE TYPE outbox.delivery_state AS ENUM (
    'leased',
    'due',
    'waiting',
    'dead'
);


--
-- Name: demand; Type: TYPE; Schema: outbox; Owner: -
--

CREATE TYPE outbox.demand AS (
	lease bigint,
	claim bigint,
	room integer,
	bytes bigint,
	run integer,
	slots integer,
	suspect boolean,
	hungry boolean
);


--
-- Name: sweep; Type: TYPE; Schema: outbox; Owner: -
--

CREATE TYPE outbox.sweep AS (
	older_than interval,
	unsubscribed boolean,
	yield boolean,
	dry boolean,
	dry_dead boolean
);


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: subscriptions; Type: TABLE; Schema: outbox; Owner: -
--

CREATE TABLE outbox.subscriptions (
    id integer NOT NULL,
    consumer_group text NOT NULL COLLATE pg_catalog."C",
    pattern text NOT NULL COLLATE pg_catalog."C",
    serial boolean NOT NULL,
    dead_blocks boolean NOT NULL,
    paused boolean DEFAULT false NOT NULL,
    created_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    last_id bigint NOT NULL,
    seen pg_snapshot NOT NULL,
    target pg_snapshot,
    resume_xid xid8,
    resume_id bigint,
    epoch integer NOT NULL,
    floor_id bigint NOT NULL,
    moved_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    last_position bigint DEFAULT 0 NOT NULL
)
WITH (fillfactor='20', autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000');


--
-- Name: admit(outbox.subscriptions, outbox.demand, outbox.arrival[], text[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.admit(s outbox.subscriptions, w outbox.demand, p_arrivals outbox.arrival[], p_closed text[], OUT ids bigint[], OUT lanes text[], OUT parked_lanes text[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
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
            select l from unnest("outbox".maybe_parked(s.id, v_batch.lanes)) l cross join lateral "outbox".parked_head(s.id, l));
    end if;

    if v_blocked = '{}' and v_batch.due_at <= v_now and v_batch.longest <= w.run
        and cardinality(p_arrivals) <= w.room and v_batch.bytes <= w.bytes
    then
        -- The usual case: everything can be leased.
        insert into "outbox".deliveries (message_id, subscription_id, position, due_at, size, lane, state, lease_id, claim)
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
        insert into "outbox".deliveries (message_id, subscription_id, position, due_at, size, lane, state, lease_id, claim)
        select id, s.id, s.last_position + ordinality, due_at, size, lane,
               case when leased then 'leased' else "outbox".parked_state(lane) end,
               case when leased then w.lease end, case when leased then w.claim end
        from chosen
    )
    select coalesce(array_agg(id order by ordinality) filter (where leased), '{}'),
           coalesce(array_agg(lane) filter (where leased and lane <> ''), '{}'),
           coalesce(array_agg(lane) filter (where not leased and lane <> ''), '{}')
    into ids, lanes, parked_lanes
    from chosen;
end $$;


--
-- Name: admit_towards(integer, bigint[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.admit_towards(p_subscription integer, p_ids bigint[]) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
declare
    s     "outbox".subscriptions := "outbox".lock_subscription(p_subscription);
    v_id  bigint;
    v_log record;
begin
    -- Fails unless the cursor belongs to this cluster.
    perform "outbox".load_subscription(s.id, s.serial, s.dead_blocks, false);
    select max(id) filter (where not "outbox".admitted(s, id, xid)) into v_id from "outbox".messages where id = any (p_ids);
    if v_id is null then
        return false;
    end if;
    perform "outbox".check_sequence("outbox".last_message_id(), greatest(s.last_id, v_id));
    select * into v_log from "outbox".read_log(s, greatest(s.last_id, v_id), 2000);
    if v_log.progress then
        perform "outbox".park(s.id, s.last_position, v_log.arrivals);
        s := v_log.moved;
        s.last_position := s.last_position + cardinality(v_log.arrivals);
        perform "outbox".save_cursor(s);
    end if;
    return v_log.progress;
end $$;


--
-- Name: admitted(outbox.subscriptions, bigint, xid8); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.admitted(s outbox.subscriptions, id bigint, xid xid8) RETURNS boolean
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $_$
    select $2 <= s.last_id and (
        $2 <= s.floor_id
        or pg_visible_in_snapshot($3, s.seen)
        or (s.target is not null and pg_visible_in_snapshot($3, s.target) and ($3, $2) <= (s.resume_xid, s.resume_id))
    )
$_$;


--
-- Name: adopt_cluster(boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.adopt_cluster(p_moved boolean DEFAULT false) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_settings   "outbox".settings;
    v_cluster    bigint := (select system_identifier from pg_control_system());
    v_known      bigint;
    v_floor      bigint;
    v_publishers text[];
begin
    select * into v_settings from "outbox".settings;
    if not p_moved and v_settings.cluster = v_cluster and not "outbox".cloned() and not exists (
        select from "outbox".subscriptions
        where epoch = v_settings.epoch and pg_snapshot_xmax(seen) > pg_snapshot_xmax(pg_current_snapshot())
    ) then
        return;
    end if;
    v_known := "outbox".highest_known_id();
    v_floor := "outbox".last_message_id();
    perform "outbox".check_sequence(v_floor, v_known);

    -- Nothing at or below the floor may commit later. Outwait the transactions that
    -- are publishing now, without taking a lock that new ones would queue behind.
    loop
        v_publishers := array(
            select virtualtransaction from pg_locks
            where locktype = 'relation' and mode = 'RowExclusiveLock' and pid is distinct from pg_backend_pid()
              and database = (select oid from pg_database where datname = current_database())
              and relation = '"outbox".messages'::regclass
              and (v_publishers is null or virtualtransaction = any (v_publishers)));
        exit when v_publishers = '{}';
        perform pg_sleep(0.02);
    end loop;

    update "outbox".settings
    set cluster = v_cluster, floor_id = v_floor, epoch = greatest(epoch, (select max(s.epoch) from "outbox".subscriptions s)) + 1
    where epoch = v_settings.epoch;
end $$;


--
-- Name: adopt_cursor(integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.adopt_cursor(p_subscription integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_settings "outbox".settings;
    s          "outbox".subscriptions;
    v_owed     "outbox".arrival[];
    v_seen     pg_snapshot;
begin
    select * into s from "outbox".subscriptions where id = p_subscription for update;
    select * into v_settings from "outbox".settings;
    if s.id is null or s.epoch = v_settings.epoch then
        return;
    end if;
    select pg_current_snapshot(), array(
        select "outbox".arrival_of(m, s.serial)
        from "outbox".messages m
        where m.id <= s.last_id and (not "outbox".admitted(s, m.id, m.xid) or m.published_at > s.moved_at)
          and "outbox".matches(s.pattern, m.topic)
          and not exists (select from "outbox".deliveries d where d.message_id = m.id and d.subscription_id = s.id)
        order by m.published_at > s.moved_at, m.id)
    into v_seen, v_owed;
    perform "outbox".park(s.id, s.last_position, v_owed);

    s.last_position := s.last_position + cardinality(v_owed);
    s.epoch := v_settings.epoch;
    s.floor_id := v_settings.floor_id;
    s.seen := v_seen;
    s.target := null;
    s.resume_xid := null;
    s.resume_id := null;
    s.moved_at := clock_timestamp();
    perform "outbox".save_cursor(s);
end $$;


--
-- Name: advance(outbox.subscriptions, outbox.demand, integer, text[], text[], text[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.advance(s outbox.subscriptions, w outbox.demand, p_limit integer, p_theirs text[], p_mine text[], p_full text[], OUT ids bigint[], OUT lanes text[], OUT more boolean, OUT contended boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    v_high   bigint := "outbox".last_message_id();
    v_log    record;
    v_parked text[];
begin
    perform "outbox".check_sequence(v_high, s.last_id);
    select * into v_log from "outbox".read_log(s, v_high, p_limit);
    more := v_log.more;
    contended := false;
    if v_log.arrivals <> '{}' then
        select a.ids, a.lanes, a.parked_lanes into ids, lanes, v_parked
        from "outbox".admit(s, w, v_log.arrivals, p_theirs || p_full) a;
        if v_parked <> '{}' then
            perform "outbox".promote(s.id, v_parked, p_theirs || p_mine || lanes);
            contended := cardinality(v_parked) > cardinality(ids)
                and exists (select unnest(v_parked) intersect select unnest(p_theirs || p_mine || lanes));
        end if;
    end if;
    if v_log.progress then
        s := v_log.moved;
        s.last_position := s.last_position + cardinality(v_log.arrivals);
        perform "outbox".save_cursor(s);
    end if;
end $$;


--
-- Name: append_unique(text, text[], text[], text[], bytea[], text[], bigint[], bigint[], boolean, text[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.append_unique(p_topic text, p_uuids text[], p_keys text[], p_metadata text[], p_payloads bytea[], p_run_ats text[], p_delays bigint[], p_max_attempts bigint[], p_notify boolean, p_unique_keys text[]) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    v_job     text := split_part(p_topic, '/', 3);
    v_holders text[] := '{}';
    v_holder  text;
    v_id      bigint;
    j         record;
begin
    -- Lock the keys in one order, so that two batches cannot deadlock. The update is
    -- never made, but its row is locked all the same.
    insert into "outbox".unique_jobs (job, key)
    select distinct v_job, k collate "C" from unnest(p_unique_keys) k where k <> '' order by 2
    on conflict (job, key) do update set message_id = null where false;

    for j in
        select * from unnest(p_uuids, p_keys, p_metadata, p_payloads, p_run_ats, p_delays, p_max_attempts, p_unique_keys)
            as j (uuid, key, metadata, payload, run_at, delay, max_attempts, unique_key)
    loop
        v_holder := (select "outbox".unfinished_job(message_id) from "outbox".unique_jobs where job = v_job and key = j.unique_key);
        if v_holder is null then
            insert into "outbox".messages (topic, uuid, key, metadata, payload, due_at, max_attempts)
            values (p_topic, j.uuid, j.key, nullif(j.metadata, '')::jsonb, j.payload,
                    least(nullif(j.run_at, '')::timestamptz, clock_timestamp() + nullif(j.delay, 0) * interval '1 microsecond'),
                    nullif(j.max_attempts, 0))
            returning id into v_id;
            update "outbox".unique_jobs set message_id = v_id where job = v_job and key = j.unique_key;
        end if;
        v_holders := v_holders || coalesce(v_holder, j.uuid);
    end loop;
    if p_notify and v_id is not null then
        perform "outbox".wake(p_topic);
    end if;
    return v_holders;
end $$;


--
-- Name: messages; Type: TABLE; Schema: outbox; Owner: -
--

CREATE TABLE outbox.messages (
    id bigint NOT NULL,
    xid xid8 DEFAULT pg_current_xact_id() NOT NULL,
    published_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    due_at timestamp with time zone,
    max_attempts integer,
    topic text NOT NULL COLLATE pg_catalog."C",
    key text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    uuid text NOT NULL COLLATE pg_catalog."C",
    metadata jsonb,
    payload bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.05', autovacuum_vacuum_insert_scale_factor='0.05');


--
-- Name: arrival_of(outbox.messages, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.arrival_of(m outbox.messages, serial boolean) RETURNS outbox.arrival
    LANGUAGE sql STABLE
    AS $$
    select row(m.id, coalesce(m.due_at, m.published_at), octet_length(m.payload) + coalesce(pg_column_size(m.metadata), 0),
               "outbox".lane_of(serial, m.key))::"outbox".arrival
$$;


--
-- Name: caught_up(integer[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.caught_up(p_subscriptions integer[]) RETURNS TABLE(id integer, wait_us bigint)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET max_parallel_workers_per_gather TO '0'
    AS $$
declare
    v_high  bigint := "outbox".last_message_id();
    v_epoch integer := (select epoch from "outbox".settings where cluster = (select system_identifier from pg_control_system()));
begin
    return query
    select s.id, (date_part('epoch', "outbox".next_due(s.id, 0, true) - clock_timestamp()) * 1e6)::bigint
    from "outbox".subscriptions s
    where s.id = any (p_subscriptions) and s.last_id = v_high and s.target is null and "outbox".is_current(s, v_epoch)
      and not exists (select from "outbox".stragglers(s, pg_current_snapshot(), 1));
end $$;


--
-- Name: change_subscription(integer, text, text, boolean, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.change_subscription(p_subscription integer, p_group text, p_pattern text, p_serial boolean, p_dead_blocks boolean) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    s "outbox".subscriptions;
begin
    perform from "outbox".settings for share; -- waits for a retention batch
    s := "outbox".lock_subscription(p_subscription);
    p_serial := coalesce(p_serial, s.serial);
    p_dead_blocks := coalesce(p_dead_blocks, s.dead_blocks);
    if (p_serial, p_dead_blocks) <> (s.serial, s.dead_blocks) then
        if not "outbox".vacate(s.id) then
            return null;
        end if;
        perform "outbox".relane(s, p_serial, p_dead_blocks);
    end if;
    update "outbox".subscriptions
    set consumer_group = coalesce(p_group, consumer_group), pattern = coalesce(p_pattern, pattern),
        serial = p_serial, dead_blocks = p_dead_blocks
    where id = s.id;
    return true;
end $$;


--
-- Name: check_modes(outbox.subscriptions, boolean, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.check_modes(s outbox.subscriptions, p_serial boolean, p_dead_blocks boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if (s.serial, s.dead_blocks) <> (p_serial, p_dead_blocks) then
        raise exception 'the subscription of group % to % has Serial=% and SkipDead=%, but this subscriber has Serial=% and SkipDead=%: match it, or change it with "outbox subscription change"',
            quote_literal(s.consumer_group), quote_literal(s.pattern),
            s.serial::text, (not s.dead_blocks)::text, p_serial::text, (not p_dead_blocks)::text
            using errcode = 'OB003';
    end if;
end $$;


--
-- Name: check_sequence(bigint, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.check_sequence(p_given bigint, p_needed bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if p_given < p_needed then
        raise exception 'the message id sequence is at %, behind id %, as after a move by logical replication: run "outbox cutover" or "select "outbox".cutover()"',
            p_given, p_needed using errcode = 'OB002';
    end if;
end $$;


--
-- Name: claim_due(integer, outbox.demand); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.claim_due(p_subscription integer, w outbox.demand, OUT ids bigint[], OUT attempts integer[], OUT suspicions integer[], OUT lanes text[], OUT bytes bigint) RETURNS record
    LANGUAGE plpgsql
    AS $$
#variable_conflict use_column
declare
    v_now   timestamptz := clock_timestamp();
    v_heads integer;
    v_run   integer;
begin
    -- Share the room among as many lanes as can run side by side.
    select count(*) into v_heads from (
        select from "outbox".deliveries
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
                select * from "outbox".deliveries
                where subscription_id = p_subscription and state = 'due' and (suspicion >= 2) is true and due_at <= v_now and w.suspect
                order by due_at, message_id
                limit 1
                for update skip locked) apart
            union all
            select * from (
                select * from "outbox".deliveries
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
                    select * from "outbox".deliveries f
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
        update "outbox".deliveries set state = 'leased', lease_id = w.lease, claim = w.claim
        where message_id = any (ids) and subscription_id = p_subscription;
    end if;
end $$;


--
-- Name: cloned(); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.cloned() RETURNS boolean
    LANGUAGE sql STABLE
    AS $$
    select exists (
        select from (select xid, id from "outbox".messages where xid <> '0' order by xid desc, id desc limit 1) m, "outbox".settings
        where m.xid >= pg_snapshot_xmax(pg_current_snapshot()) and m.xid is distinct from pg_current_xact_id_if_assigned()
          and m.id > floor_id and cluster = (select system_identifier from pg_control_system()))
$$;


--
-- Name: commit_delivery(integer, bigint, bigint, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.commit_delivery(p_subscription integer, p_message bigint, p_lease bigint, p_claim bigint) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
begin
    update "outbox".deliveries set committed = true
    where message_id = p_message and subscription_id = p_subscription
      and lease_id = p_lease and claim = p_claim and not committed;
    if not found then
        raise exception 'the lease on message % was lost', p_message using errcode = 'OB004';
    end if;
end $$;


--
-- Name: cutover(); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.cutover() RETURNS bigint
    LANGUAGE plpgsql
    SET lock_timeout TO '5s'
    AS $$
begin
    lock table "outbox".messages, "outbox".subscriptions in exclusive mode;
    perform setval('"outbox".messages_id_seq', greatest(1, "outbox".last_message_id(), "outbox".highest_known_id()));
    perform setval('"outbox".subscriptions_id_seq', greatest(
        (select last_value from "outbox".subscriptions_id_seq), (select max(id) from "outbox".subscriptions)));
    perform "outbox".adopt_cluster(p_moved => true);
    return "outbox".last_message_id();
end $$;


--
-- Name: deletable(outbox.sweep, timestamp with time zone, bigint, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.deletable(w outbox.sweep, p_before timestamp with time zone, p_after bigint, p_upto bigint) RETURNS bigint[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_nestloop TO 'on'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    AS $$
begin
    return array(
        with aged as materialized (
            select id, xid, topic, published_at from "outbox".messages
            where id > p_after and id <= p_upto and published_at < p_before
        ), readers as materialized (
            select t.topic, array(select s from "outbox".subscriptions s where "outbox".matches(s.pattern, t.topic)) as subscriptions
            from (select distinct topic from aged) t
        )
        select m.id
        from aged m
        join readers r using (topic)
        where coalesce(
            (select bool_and("outbox".admitted(s, m.id, m.xid) and m.published_at <= s.moved_at) from unnest(r.subscriptions) s),
            w.unsubscribed)
        except
        select message_id from "outbox".deliveries
        where message_id > p_after and message_id <= p_upto and not (w.dry_dead and state = 'dead' and failed_at < p_before));
end $$;


--
-- Name: discard(integer, bigint[], boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.discard(p_subscription integer, p_ids bigint[], p_only_dead boolean) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    s       "outbox".subscriptions := "outbox".lock_subscription(p_subscription);
    v_lanes text[];
begin
    with dropped as (
        delete from "outbox".deliveries
        where message_id = any (p_ids) and subscription_id = s.id and lease_id is null and (state = 'dead' or not p_only_dead)
        returning lane
    )
    select coalesce(array_agg(lane), '{}') into v_lanes from dropped;
    perform "outbox".promote(s.id, v_lanes, "outbox".held_lanes(s.id));
    perform "outbox".wake(s.pattern);
    return cardinality(v_lanes);
end $$;


--
-- Name: exchange(integer, boolean, boolean, outbox.demand, integer, bigint, interval, boolean, bigint[], bigint[], bigint[], jsonb, boolean, text[], text[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.exchange(p_subscription integer, p_serial boolean, p_dead_blocks boolean, w outbox.demand, p_admit integer, p_known bigint, p_lease_time interval, p_notify boolean, p_acks bigint[], p_ack_runs bigint[], p_given_back bigint[], p_failures jsonb, p_holding boolean, p_lanes text[], p_full_lanes text[], OUT status text, OUT ids bigint[], OUT attempts integer[], OUT suspicions integer[], OUT stalled bigint[], OUT more boolean, OUT contended boolean, OUT wait_us bigint) RETURNS record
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
    s        "outbox".subscriptions;
    l        "outbox".leases;
    v_mine   "outbox".leases;
    v_others "outbox".leases[] := '{}';
    v_theirs text[] := '{}';
    v_lanes  text[] := p_lanes;
    v_stuck  text[];
    v_next   timestamptz;
    v_due    record;
    v_new    record;
begin
    status := 'ok';
    ids := '{}';
    stalled := '{}';
    more := false;
    contended := false;

    -- Taking the lock writes WAL, so a worker that brings nothing looks first, unless
    -- it is plain that the log has more and that nobody else is at it.
    if w.claim = 1 and not exists (
        select from "outbox".subscriptions
        where id = p_subscription and last_id < pg_sequence_last_value('"outbox".messages_id_seq') and not paused
          and not exists (select from "outbox".leases where subscription_id = p_subscription)
    ) then
        s := "outbox".load_subscription(p_subscription, p_serial, p_dead_blocks, false);
        status := case when s.paused then 'paused' when "outbox".yields(s, w) then 'yielded' else 'ok' end;
        if status <> 'ok' then
            return;
        end if;
        if "outbox".last_message_id() = s.last_id and s.target is null then
            v_next := "outbox".next_due(s.id, w.lease, w.suspect);
            if (v_next is null or v_next > clock_timestamp())
                and not exists (select from "outbox".stragglers(s, pg_current_snapshot(), 1))
            then
                wait_us := date_part('epoch', v_next - clock_timestamp()) * 1e6;
                return;
            end if;
        end if;
    end if;

    s := "outbox".load_subscription(p_subscription, p_serial, p_dead_blocks, true);
    for l in select * from "outbox".leases where subscription_id = s.id loop
        if l.id = w.lease then
            v_mine := l;
        else
            v_others := v_others || l;
        end if;
    end loop;
    -- A lease that is behind what its worker knows means that the database has lost
    -- commits, as in a failover to a standby that lagged.
    if v_mine.revoked or v_mine.claim >= w.claim or coalesce(v_mine.claim, 0) < p_known then
        status := 'lost';
        return;
    end if;

    -- Store the worker's results.
    if v_mine.claim > p_known then
        perform "outbox".forget_claims(s.id, w.lease, p_known);
    end if;
    if p_acks <> '{}' then
        delete from "outbox".deliveries where message_id = any (p_acks) and subscription_id = s.id and lease_id = w.lease;
    end if;
    for i in 1 .. cardinality(p_ack_runs) by 2 loop
        delete from "outbox".deliveries
        where message_id between p_ack_runs[i] and p_ack_runs[i + 1] and subscription_id = s.id and lease_id = w.lease;
    end loop;
    if p_given_back <> '{}' then
        select g.stalled, g.stalled_lanes into stalled, v_stuck from "outbox".give_back(s, w.lease, p_given_back, p_failures) g;
        v_lanes := v_lanes || v_stuck;
        p_full_lanes := p_full_lanes || v_stuck;
        if p_notify then
            perform "outbox".wake(s.pattern);
        end if;
    end if;
    if v_mine.lanes <> '{}' then
        perform "outbox".promote(s.id, queued, v_lanes) from "outbox".maybe_parked(s.id, v_mine.lanes) queued where queued <> '{}';
    end if;

    foreach l in array v_others loop
        if l.expires_at <= clock_timestamp() then
            perform "outbox".take_over(l);
            l.lanes := (select lanes from "outbox".leases where subscription_id = s.id and id = l.id);
        end if;
        v_theirs := v_theirs || l.lanes;
    end loop;

    if s.paused then
        status := 'paused';
    elsif w.room > 0 and v_others <> '{}' and "outbox".yields(s, w) then
        status := 'yielded';
    elsif w.room > 0 then
        if "outbox".next_due(s.id, w.lease, w.suspect) <= clock_timestamp() then
            select * into v_due from "outbox".claim_due(s.id, w);
            ids := v_due.ids;
            attempts := v_due.attempts;
            suspicions := v_due.suspicions;
            v_lanes := v_lanes || v_due.lanes;
            -- New messages keep a share, or a crowd of retries would shut them out.
            p_admit := greatest(p_admit - cardinality(ids), (p_admit + 7) / 8);
            w.room := w.room - cardinality(ids);
            w.bytes := w.bytes - v_due.bytes;
            w.suspect := w.suspect and not coalesce(suspicions[1] >= 2, false);
        end if;

        if p_admit > 0 then
            select * into v_new from "outbox".advance(s, w, p_admit, v_theirs, v_lanes, p_full_lanes);
            ids := ids || v_new.ids;
            v_lanes := v_lanes || v_new.lanes;
            more := v_new.more;
            contended := v_new.contended;
        end if;
    end if;

    if p_holding or ids <> '{}' or stalled <> '{}' then
        insert into "outbox".leases (subscription_id, id, claim, expires_at, hungry_until, lanes)
        values (s.id, w.lease, w.claim, clock_timestamp() + p_lease_time,
                case when w.hungry and ids <> '{}' then clock_timestamp() + interval '250 ms' else v_mine.hungry_until end,
                array(select distinct unnest(v_lanes)))
        on conflict (subscription_id, id) do update
        set claim = excluded.claim, expires_at = excluded.expires_at, hungry_until = excluded.hungry_until, lanes = excluded.lanes;
    elsif v_mine.id is not null then
        delete from "outbox".leases where subscription_id = s.id and id = w.lease;
    end if;
    wait_us := date_part('epoch', "outbox".next_due(s.id, w.lease, w.suspect) - clock_timestamp()) * 1e6;
end $$;


--
-- Name: finished_between(pg_snapshot, pg_snapshot); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.finished_between(older pg_snapshot, newer pg_snapshot) RETURNS TABLE(low xid8, high xid8)
    LANGUAGE sql IMMUTABLE
    AS $$
    select x, x from pg_snapshot_xip(older) x where pg_visible_in_snapshot(x, newer)
    union all
    select low::text::xid8, high::text::xid8
    from (
        select lag(x + 1, 1, pg_snapshot_xmax(older)::text::bigint) over () as low, x - 1 as high
        from (
            select x::text::bigint as x from pg_snapshot_xip(newer) x where x >= pg_snapshot_xmax(older)
            union all
            select pg_snapshot_xmax(newer)::text::bigint
        ) still_open
    ) gaps
    where low <= high
$$;


--
-- Name: forget_claims(integer, bigint, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.forget_claims(p_subscription integer, p_lease bigint, p_known bigint) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'on'
    AS $$
begin
    update "outbox".deliveries
    set state = "outbox".parked_state(lane), lease_id = null, claim = null
    where subscription_id = p_subscription and lease_id = p_lease and claim > p_known;
end $$;


--
-- Name: give_back(outbox.subscriptions, bigint, bigint[], jsonb); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.give_back(s outbox.subscriptions, p_lease bigint, p_ids bigint[], p_failures jsonb, OUT stalled bigint[], OUT stalled_lanes text[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    v_locked bigint[];
begin
    v_locked := array(
        select message_id from "outbox".deliveries
        where message_id = any (p_ids) and subscription_id = s.id and lease_id = p_lease
        for update skip locked);
    select coalesce(array_agg(message_id), '{}'), coalesce(array_agg(lane) filter (where lane <> ''), '{}')
    into stalled, stalled_lanes
    from "outbox".deliveries
    where message_id = any (array(select unnest(p_ids) except select unnest(v_locked)))
      and subscription_id = s.id and lease_id = p_lease;

    -- A commit whose reply was lost looked like a failure to the worker.
    delete from "outbox".deliveries where message_id = any (v_locked) and subscription_id = s.id and committed;

    update "outbox".deliveries d
    set lease_id = null, claim = null,
        (state, lane, due_at, attempts, suspicion, failed_at, last_error) = (
            select case when f.dead then 'dead' else "outbox".parked_state(d.lane) end,
                   case when f.dead and (f.unblock or not s.dead_blocks) then '' else d.lane end,
                   coalesce(clock_timestamp() + f.delay_us * interval '1 microsecond', d.due_at),
                   least(d.attempts::bigint + coalesce(f.spend::integer, 0), 2147483646),
                   case when f.spend is null then d.suspicion else 0 end,
                   case when f.spend is null then d.failed_at else clock_timestamp() end,
                   coalesce(f.error, d.last_error)
            from jsonb_to_record(coalesce(p_failures -> d.message_id::text, '{}'))
                as f (spend boolean, dead boolean, unblock boolean, delay_us bigint, error text))
    where message_id = any (v_locked) and subscription_id = s.id;
end $$;


--
-- Name: held_lanes(integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.held_lanes(p_subscription integer) RETURNS text[]
    LANGUAGE sql STABLE
    AS $$
    select array(select unnest(lanes) from "outbox".leases where subscription_id = p_subscription)
$$;


--
-- Name: highest_known_id(); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.highest_known_id() RETURNS bigint
    LANGUAGE sql STABLE
    AS $$
    select greatest(0, (select max(id) from "outbox".messages), (select max(last_id) from "outbox".subscriptions))
$$;


--
-- Name: is_current(outbox.subscriptions, integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.is_current(s outbox.subscriptions, epoch integer) RETURNS boolean
    LANGUAGE sql STABLE
    AS $_$
    select s.epoch = $2 and pg_snapshot_xmax(s.seen) <= pg_snapshot_xmax(pg_current_snapshot())
$_$;


--
-- Name: lane_of(boolean, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.lane_of(serial boolean, key text) RETURNS text
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$ select case when serial then '*' else key end $$;


--
-- Name: last_message_id(); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.last_message_id() RETURNS bigint
    LANGUAGE plpgsql
    AS $$
declare
    v_last bigint := pg_sequence_last_value('"outbox".messages_id_seq');
begin
    if v_last is not null then
        return v_last;
    end if;
    select last_value - 1 into v_last from "outbox".messages_id_seq;
    return coalesce(pg_sequence_last_value('"outbox".messages_id_seq'), v_last);
end $$;


--
-- Name: like_pattern(text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.like_pattern(pattern text) RETURNS text
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$
    select replace(replace(replace(replace(pattern, E'\\', E'\\\\'), '%', E'\\%'), '_', E'\\_'), '*', '%')
$$;


--
-- Name: load_subscription(integer, boolean, boolean, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.load_subscription(p_subscription integer, p_serial boolean, p_dead_blocks boolean, p_lock boolean) RETURNS outbox.subscriptions
    LANGUAGE plpgsql
    AS $$
declare
    s "outbox".subscriptions;
begin
    if p_lock then
        select * into s from "outbox".subscriptions where id = p_subscription for no key update;
    else
        select * into s from "outbox".subscriptions where id = p_subscription;
    end if;
    if not found then
        raise exception 'the subscription was deleted: subscribe again to create it anew' using errcode = 'OB005';
    end if;
    perform "outbox".check_modes(s, p_serial, p_dead_blocks)
    from "outbox".settings
    where "outbox".is_current(s, epoch) and cluster = (select system_identifier from pg_control_system());
    if not found then
        raise exception 'the cursor comes from another cluster and must be adopted' using errcode = 'OB001';
    end if;
    return s;
end $$;


--
-- Name: lock_subscription(integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.lock_subscription(p_subscription integer) RETURNS outbox.subscriptions
    LANGUAGE plpgsql
    AS $$
declare
    s "outbox".subscriptions;
begin
    select * into s from "outbox".subscriptions where id = p_subscription for no key update;
    if not found then
        raise exception 'the subscription was deleted' using errcode = 'OB005';
    end if;
    return s;
end $$;


--
-- Name: matches(text, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.matches(pattern text, topic text) RETURNS boolean
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $_$
    select topic like "outbox".like_pattern(pattern) and starts_with(topic, '$job/') = starts_with(pattern, '$job/')
$_$;


--
-- Name: maybe_parked(integer, text[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.maybe_parked(p_subscription integer, p_lanes text[]) RETURNS text[]
    LANGUAGE plpgsql STABLE
    AS $$
declare
    v_most   integer := cardinality(p_lanes) / 16;
    v_parked text[];
begin
    v_parked := array(
        with recursive walk (lane) as (
            select '' collate "C"
            union all
            select (
                select d.lane from "outbox".deliveries d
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


--
-- Name: next_due(integer, bigint, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.next_due(p_subscription integer, p_lease bigint, p_suspect boolean) RETURNS timestamp with time zone
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return least(
        (select due_at from "outbox".deliveries
         where subscription_id = p_subscription and state = 'due' and (suspicion >= 2) is false order by due_at limit 1),
        (select due_at from "outbox".deliveries
         where subscription_id = p_subscription and state = 'due' and (suspicion >= 2) is true and p_suspect order by due_at limit 1),
        (select min(expires_at) from "outbox".leases where subscription_id = p_subscription and id <> p_lease));
end $$;


--
-- Name: park(integer, bigint, outbox.arrival[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.park(p_subscription integer, p_position bigint, p_arrivals outbox.arrival[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    insert into "outbox".deliveries (message_id, subscription_id, position, due_at, size, lane, state)
    select a.id, p_subscription, p_position + a.ordinality, a.due_at, a.size, a.lane, "outbox".parked_state(a.lane)
    from unnest(p_arrivals) with ordinality a;
    perform "outbox".promote(p_subscription, array(select lane from unnest(p_arrivals)), "outbox".held_lanes(p_subscription));
end $$;


--
-- Name: deliveries; Type: TABLE; Schema: outbox; Owner: -
--

CREATE TABLE outbox.deliveries (
    message_id bigint NOT NULL,
    "position" bigint NOT NULL,
    due_at timestamp with time zone NOT NULL,
    lease_id bigint,
    claim bigint,
    subscription_id integer NOT NULL,
    state outbox.delivery_state NOT NULL,
    size integer NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    suspicion smallint DEFAULT 0 NOT NULL,
    committed boolean DEFAULT false NOT NULL,
    lane text NOT NULL COLLATE pg_catalog."C",
    failed_at timestamp with time zone,
    last_error text
)
WITH (autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='20000', autovacuum_vacuum_cost_delay='1');


--
-- Name: parked_head(integer, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.parked_head(p_subscription integer, p_lane text) RETURNS SETOF outbox.deliveries
    LANGUAGE sql STABLE
    AS $$
    select * from "outbox".deliveries d
    where d.subscription_id = p_subscription and d.lane = p_lane collate "C" and d.lane <> '' and d.state <> 'leased'
    order by d.position
    limit 1
$$;


--
-- Name: parked_state(text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.parked_state(lane text) RETURNS outbox.delivery_state
    LANGUAGE sql IMMUTABLE
    AS $$
    select case when lane = '' then 'due'::"outbox".delivery_state else 'waiting' end
$$;


--
-- Name: promote(integer, text[], text[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.promote(p_subscription integer, p_lanes text[], p_held text[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
begin
    update "outbox".deliveries
    set state = 'due'
    where subscription_id = p_subscription and message_id = any (array(
        select head.message_id
        from (select unnest(p_lanes) except select unnest(p_held)) freed (lane)
        cross join lateral "outbox".parked_head(p_subscription, freed.lane) head
        where head.state = 'waiting'));
end $$;


--
-- Name: prune_unique_jobs(text, text, integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.prune_unique_jobs(INOUT p_job text, INOUT p_key text, p_limit integer, OUT deleted bigint) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
declare
    v_jobs text[];
    v_keys text[];
    v_free tid[];
begin
    select array_agg(job), array_agg(key), array_agg(ctid) filter (where "outbox".unfinished_job(message_id) is null)
    into v_jobs, v_keys, v_free
    from (select ctid, * from "outbox".unique_jobs where (job, key) > (p_job, p_key) order by job, key limit p_limit) page;
    p_job := v_jobs[p_limit];
    p_key := v_keys[p_limit];

    -- Judge again under the row locks: an enqueue may have taken a key meanwhile.
    v_free := array(select ctid from "outbox".unique_jobs where ctid = any (v_free) for update skip locked);
    delete from "outbox".unique_jobs where ctid = any (v_free) and "outbox".unfinished_job(message_id) is null;
    get diagnostics deleted = row_count;
end $$;


--
-- Name: publish(text, bytea, text, jsonb, interval, timestamp with time zone, integer, text, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.publish(topic text, payload bytea, key text DEFAULT NULL::text, metadata jsonb DEFAULT NULL::jsonb, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT NULL::integer, uuid text DEFAULT NULL::text, notify boolean DEFAULT true) RETURNS text
    LANGUAGE plpgsql
    AS $_$
declare
    v_uuid    text := coalesce(uuid, gen_random_uuid()::text);
    v_problem text := case
        when coalesce(topic, '') = '' then 'the topic is empty'
        when octet_length(topic) > 255 then format('the topic has %s bytes, over the limit of 255', octet_length(topic))
        when strpos(topic, '*') > 0 then format('topic %L contains *, which only a subscription''s pattern may', topic)
        when payload is null then 'the payload is NULL; pass '''' for an empty one'
        when octet_length(payload) > 16777216 then format('the payload has %s bytes, over the limit of 16777216', octet_length(payload))
        when octet_length(key) > 1024 then format('the key has %s bytes, over the limit of 1024', octet_length(key))
        when octet_length(uuid) > 255 then format('the UUID has %s bytes, over the limit of 255', octet_length(uuid))
        when jsonb_typeof(metadata) <> 'object' or jsonb_path_exists(metadata, 'strict $.* ? (@.type() != "string")', silent => true)
            then 'metadata must be a JSON object whose values are strings'
        when octet_length(metadata::text) > 65536 then format('the metadata has %s bytes, over the limit of 65536', octet_length(metadata::text))
        when delay is not null and run_at is not null then 'give delay or run_at, not both'
        when coalesce(run_at, now() + delay) not between '0001-01-01Z' and '9999-12-31Z' then 'the due time is outside the years 1 to 9999'
        when max_attempts < 1 then format('max_attempts %s is below the minimum of 1', max_attempts)
    end;
begin
    if v_problem is not null then
        raise exception 'outbox: cannot publish: %', v_problem using errcode = 'invalid_parameter_value';
    end if;
    insert into "outbox".messages (topic, key, uuid, metadata, payload, due_at, max_attempts)
    values (topic, coalesce(key, ''), v_uuid, nullif(metadata, '{}'), payload,
            coalesce(run_at, clock_timestamp() + delay), max_attempts);
    if notify then
        perform "outbox".wake(topic);
    end if;
    return v_uuid;
end $_$;


--
-- Name: publish(text, json, text, jsonb, interval, timestamp with time zone, integer, text, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.publish(topic text, payload json, key text DEFAULT NULL::text, metadata jsonb DEFAULT NULL::jsonb, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT NULL::integer, uuid text DEFAULT NULL::text, notify boolean DEFAULT true) RETURNS text
    LANGUAGE sql
    AS $_$ select "outbox".publish($1, convert_to(payload::text, 'UTF8'), $3, $4, $5, $6, $7, $8, $9) $_$;


--
-- Name: publish(text, jsonb, text, jsonb, interval, timestamp with time zone, integer, text, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.publish(topic text, payload jsonb, key text DEFAULT NULL::text, metadata jsonb DEFAULT NULL::jsonb, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT NULL::integer, uuid text DEFAULT NULL::text, notify boolean DEFAULT true) RETURNS text
    LANGUAGE sql
    AS $_$ select "outbox".publish($1, convert_to(payload::text, 'UTF8'), $3, $4, $5, $6, $7, $8, $9) $_$;


--
-- Name: publish(text, text, text, jsonb, interval, timestamp with time zone, integer, text, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.publish(topic text, payload text, key text DEFAULT NULL::text, metadata jsonb DEFAULT NULL::jsonb, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT NULL::integer, uuid text DEFAULT NULL::text, notify boolean DEFAULT true) RETURNS text
    LANGUAGE sql
    AS $_$ select "outbox".publish($1, convert_to(payload, 'UTF8'), $3, $4, $5, $6, $7, $8, $9) $_$;


--
-- Name: read_log(outbox.subscriptions, bigint, integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.read_log(s outbox.subscriptions, p_high bigint, p_limit integer, OUT arrivals outbox.arrival[], OUT moved outbox.subscriptions, OUT progress boolean, OUT more boolean) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $_$
declare
    c_scan constant integer := 20000; -- the most ids that one call passes over
    v_page     integer := greatest(p_limit, 1000);
    v_snapshot pg_snapshot := coalesce(s.target, pg_current_snapshot());
    v_like     text := "outbox".like_pattern(s.pattern);
    v_jobs     boolean := starts_with(s.pattern, '$job/');
    v_late     record;
    v_upto     bigint;
    v_fresh    "outbox".arrival[];
begin
    moved := s;
    moved.moved_at := clock_timestamp();

    select count(*) as found, array_agg(m.xid) as xids, array_agg(m.id) as ids,
           array_agg("outbox".arrival_of(m, s.serial)) filter (where "outbox".matches(s.pattern, m.topic)) as arrivals
    into v_late
    from "outbox".stragglers(s, v_snapshot, v_page) m;
    arrivals := coalesce(v_late.arrivals, '{}');

    -- Stragglers finish before any newer id, which may depend on them for its order.
    progress := true;
    more := true;
    if v_late.found = v_page then
        moved.target := v_snapshot;
        moved.resume_xid := v_late.xids[v_page];
        moved.resume_id := v_late.ids[v_page];
        return;
    end if;
    moved.seen := v_snapshot;
    moved.target := null;
    moved.resume_xid := null;
    moved.resume_id := null;
    p_limit := p_limit - cardinality(arrivals);
    if s.target is not null or p_limit <= 0 then
        return;
    end if;

    v_upto := least(p_high, c_scan + (
        select id from "outbox".messages where id > s.last_id and id <= p_high order by id limit 1));
    -- The condition on the topic is matches(), with the pattern prepared once.
    v_fresh := array(
        select "outbox".arrival_of(m, s.serial)
        from "outbox".messages m
        where m.id > s.last_id and m.id <= v_upto and m.topic like v_like and starts_with(m.topic, '$job/') = v_jobs
        order by m.id
        limit p_limit);
    arrivals := arrivals || v_fresh;
    moved.last_id := case when cardinality(v_fresh) = p_limit then (v_fresh[p_limit]).id else v_upto end;
    progress := v_late.found > 0 or moved.last_id > s.last_id;
    more := moved.last_id < p_high;
end $_$;


--
-- Name: read_messages(bigint[], bigint[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.read_messages(p_ids bigint[], p_runs bigint[]) RETURNS TABLE(id bigint, topic text, key text, uuid text, metadata jsonb, payload bytea, max_attempts integer, published_at timestamp with time zone, waited_us bigint)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET max_parallel_workers_per_gather TO '0'
    AS $$
begin
    return query
    select m.id, m.topic, m.key, m.uuid, m.metadata, m.payload, coalesce(m.max_attempts, 0), m.published_at,
           (date_part('epoch', statement_timestamp() - greatest(m.due_at, m.published_at)) * 1e6)::bigint
    from (
        select * from "outbox".messages m where m.id = any (p_ids)
        union all
        select m.*
        from generate_series(1, cardinality(p_runs), 2) i
        cross join lateral (select * from "outbox".messages m where m.id between p_runs[i] and p_runs[i + 1] offset 0) m
    ) m;
end $$;


--
-- Name: relane(outbox.subscriptions, boolean, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.relane(s outbox.subscriptions, p_serial boolean, p_dead_blocks boolean) RETURNS void
    LANGUAGE plpgsql
    SET jit TO 'off'
    AS $$
begin
    if not p_dead_blocks then
        update "outbox".deliveries set lane = '' where subscription_id = s.id and state = 'dead' and lane <> '';
    end if;
    if p_serial <> s.serial then
        -- A dead letter can only be first in a lane.
        if p_serial and exists (select from "outbox".deliveries where subscription_id = s.id and state = 'dead' and lane <> '') then
            raise exception 'dead letters block some keys' using errcode = 'OB020';
        end if;
        update "outbox".deliveries d
        set (lane, state) = (
            select lane, case when d.state = 'dead' then d.state else "outbox".parked_state(lane) end
            from coalesce("outbox".lane_of(p_serial, (select key from "outbox".messages where id = d.message_id)), '') lane)
        where subscription_id = s.id and (state <> 'dead' or lane <> '');
    end if;
    perform "outbox".promote(s.id, array(select distinct lane from "outbox".deliveries where subscription_id = s.id), '{}');
end $$;


--
-- Name: requeue(integer, bigint[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.requeue(p_subscription integer, p_ids bigint[]) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    s       "outbox".subscriptions := "outbox".lock_subscription(p_subscription);
    v_lanes text[];
begin
    with revived as (
        update "outbox".deliveries d
        set attempts = 0, suspicion = 0, due_at = clock_timestamp(),
            position = case when d.lane = '' then s.last_position + array_position(p_ids, d.message_id) else d.position end,
            (lane, state) = (
                select lane, "outbox".parked_state(lane)
                from coalesce(
                    nullif(d.lane, ''),
                    "outbox".lane_of(s.serial, (select key from "outbox".messages where id = d.message_id)),
                    '') lane)
        where d.message_id = any (p_ids) and d.subscription_id = s.id and d.state = 'dead'
        returning d.lane
    )
    select coalesce(array_agg(lane), '{}') into v_lanes from revived;
    update "outbox".subscriptions set last_position = last_position + cardinality(p_ids) where id = s.id;
    perform "outbox".promote(s.id, v_lanes, "outbox".held_lanes(s.id));
    perform "outbox".wake(s.pattern);
    return cardinality(v_lanes);
end $$;


--
-- Name: rewind(integer, bigint, text, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.rewind(p_subscription integer, p_first bigint, p_consumer text, p_since timestamp with time zone) RETURNS bigint
    LANGUAGE plpgsql
    SET jit TO 'off'
    AS $$
declare
    s         "outbox".subscriptions;
    v_lanes   text[];
    v_records bigint;
begin
    perform from "outbox".settings for share; -- waits for a retention batch
    s := "outbox".lock_subscription(p_subscription);
    if not "outbox".vacate(p_subscription) then
        return null;
    end if;
    with forgotten as (
        delete from "outbox".deliveries d
        where message_id >= p_first and subscription_id = p_subscription
          and (select "outbox".matches(s.pattern, topic) from "outbox".messages where id = d.message_id) is not false
        returning lane, state
    )
    select array_agg(lane) into v_lanes from forgotten where lane <> '' and state <> 'waiting';
    perform "outbox".promote(p_subscription, v_lanes, '{}');
    update "outbox".subscriptions set last_id = least(last_id, p_first - 1) where id = p_subscription;

    delete from "outbox".inbox where consumer = p_consumer and created_at >= p_since;
    get diagnostics v_records = row_count;
    return v_records;
end $$;


--
-- Name: run_now(integer, bigint[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.run_now(p_subscription integer, p_ids bigint[]) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    s       "outbox".subscriptions := "outbox".lock_subscription(p_subscription);
    v_count bigint;
begin
    update "outbox".deliveries set due_at = clock_timestamp()
    where message_id = any (p_ids) and subscription_id = s.id and lease_id is null and state <> 'dead' and due_at > clock_timestamp();
    get diagnostics v_count = row_count;
    perform "outbox".wake(s.pattern);
    return v_count;
end $$;


--
-- Name: save_cursor(outbox.subscriptions); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.save_cursor(s outbox.subscriptions) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    update "outbox".subscriptions
    set last_id = s.last_id, seen = s.seen, target = s.target, resume_xid = s.resume_xid, resume_id = s.resume_id,
        epoch = s.epoch, floor_id = s.floor_id, moved_at = s.moved_at, last_position = s.last_position
    where id = s.id;
end $$;


--
-- Name: set_paused(integer, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.set_paused(p_subscription integer, p_paused boolean) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    s "outbox".subscriptions := "outbox".lock_subscription(p_subscription);
begin
    if s.paused = p_paused then
        return false;
    end if;
    update "outbox".subscriptions set paused = p_paused where id = s.id;
    perform "outbox".wake(s.pattern);
    return true;
end $$;


--
-- Name: stragglers(outbox.subscriptions, pg_snapshot, integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.stragglers(s outbox.subscriptions, upto pg_snapshot, page integer) RETURNS SETOF outbox.messages
    LANGUAGE sql STABLE
    AS $$
    select m.*
    from "outbox".finished_between(s.seen, upto) r
    cross join lateral (
        select *
        from "outbox".messages m
        where (m.xid, m.id) > (greatest(r.low, s.resume_xid), case when s.resume_xid >= r.low then s.resume_id else 0 end)
          and m.xid <= r.high and m.xid <> '0'
          and m.id > s.floor_id and m.id <= s.last_id
        order by m.xid, m.id
        limit page
    ) m
    where s.resume_xid is null or r.high >= s.resume_xid
    limit page
$$;


--
-- Name: subscribe(text, text, boolean, boolean, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.subscribe(p_group text, p_pattern text, p_serial boolean, p_dead_blocks boolean, p_from_newest boolean, OUT subscription_id integer, OUT created boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    s          "outbox".subscriptions;
    v_settings "outbox".settings;
    v_last_id  bigint := 0;
begin
    created := false;
    select * into s from "outbox".subscriptions where consumer_group = p_group and pattern = p_pattern;
    if s.id is null or "outbox".cloned() then
        perform "outbox".adopt_cluster();
    end if;
    if s.id is null then
        -- Waits for a retention batch, whose deletions this cursor must not see half done.
        select * into v_settings from "outbox".settings for share;
        if p_from_newest then
            v_last_id := "outbox".last_message_id();
        end if;
        insert into "outbox".subscriptions (consumer_group, pattern, serial, dead_blocks, last_id, seen, epoch, floor_id)
        values (p_group, p_pattern, p_serial, p_dead_blocks, v_last_id, pg_current_snapshot(), v_settings.epoch, v_settings.floor_id)
        on conflict (consumer_group, pattern) do nothing;
        created := found;
        select * into strict s from "outbox".subscriptions where consumer_group = p_group and pattern = p_pattern;
    end if;
    perform "outbox".check_modes(s, p_serial, p_dead_blocks);
    subscription_id := s.id;
end $$;


--
-- Name: sweep_inbox(outbox.sweep, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.sweep_inbox(w outbox.sweep, p_from timestamp with time zone, OUT deleted bigint, OUT resume timestamp with time zone) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    c_rows constant integer := 5000;
    v_before timestamptz;
begin
    deleted := 0;
    select now() - coalesce(w.older_than, inbox_retention) into v_before from "outbox".settings;
    if v_before is null or not "outbox".take_turn(w) then
        return;
    elsif w.dry then
        select count(*) into deleted from "outbox".inbox where created_at < v_before;
        return;
    end if;
    with gone as (
        delete from "outbox".inbox
        where ctid = any (array(
            select ctid from "outbox".inbox
            where created_at >= coalesce(p_from, '-infinity') and created_at < v_before
            order by created_at
            limit c_rows
            for update skip locked))
        returning created_at
    )
    select count(*), case when count(*) = c_rows then max(created_at) end into deleted, resume from gone;
end $$;


--
-- Name: sweep_messages(outbox.sweep, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.sweep_messages(w outbox.sweep, p_after bigint, OUT deleted bigint, OUT resume bigint) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    AS $$
declare
    c_rows  constant integer := 5000;
    c_bytes constant bigint := 64 * 1024 * 1024;
    v_before timestamptz;
    v_page   record;
    v_ids    bigint[];
begin
    deleted := 0;
    select now() - coalesce(w.older_than, retention) into v_before from "outbox".settings;
    if v_before is null or not "outbox".take_turn(w) then
        return;
    end if;

    -- Ids rise with time, so a page with nothing old in it is the end.
    select max(id) as upto, bool_or(published_at < v_before) as aged, count(*) = c_rows or sum(size) >= c_bytes as filled
    into v_page
    from (
        select *, sum(size) over (order by id rows unbounded preceding) - size as bytes_before
        from (
            select id, published_at, pg_column_size(payload) as size from "outbox".messages
            where id > p_after order by id limit c_rows) m
    ) m
    where bytes_before < c_bytes;
    if v_page.aged is not true then
        return;
    end if;

    v_ids := "outbox".deletable(w, v_before, p_after, v_page.upto);
    if w.dry then
        deleted := cardinality(v_ids);
    elsif v_ids <> '{}' then
        if w.yield then
            perform from "outbox".settings for update skip locked;
        else
            perform from "outbox".settings for update;
        end if;
        if not found then
            return;
        end if;
        -- Judged again, now that no subscription can appear or move back, nor the period change.
        select now() - coalesce(w.older_than, retention) into v_before from "outbox".settings;
        v_ids := "outbox".deletable(w, v_before, p_after, v_page.upto);
        delete from "outbox".messages where id = any (v_ids);
        get diagnostics deleted = row_count;
    end if;
    resume := case when v_page.filled then v_page.upto end;
end $$;


--
-- Name: leases; Type: TABLE; Schema: outbox; Owner: -
--

CREATE TABLE outbox.leases (
    subscription_id integer NOT NULL,
    id bigint NOT NULL,
    claim bigint NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    revoked boolean DEFAULT false NOT NULL,
    hungry_until timestamp with time zone,
    lanes text[] NOT NULL COLLATE pg_catalog."C"
)
WITH (fillfactor='20', autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000');
ALTER TABLE ONLY outbox.leases ALTER COLUMN lanes SET STORAGE EXTERNAL;


--
-- Name: take_over(outbox.leases); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.take_over(l outbox.leases) RETURNS void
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
    v_all := array(select message_id from "outbox".deliveries where subscription_id = l.subscription_id and lease_id = l.id);
    v_alone := cardinality(v_all) = 1 and not l.revoked; -- an earlier call may have freed others
    v_free := array(
        select message_id from "outbox".deliveries
        where message_id = any (v_all) and subscription_id = l.subscription_id
        for update skip locked);
    v_busy := array(
        select distinct lane from "outbox".deliveries
        where message_id = any (array(select unnest(v_all) except select unnest(v_free))) and subscription_id = l.subscription_id);
    v_free := array(
        select message_id from "outbox".deliveries
        where message_id = any (v_free) and subscription_id = l.subscription_id and (lane = '' or lane <> all (v_busy)));

    -- A committed delivery is done, and so is everything before it in its lane.
    delete from "outbox".deliveries
    where subscription_id = l.subscription_id and message_id = any (array(
        select message_id
        from (
            select message_id, committed or (lane <> '' and bool_or(committed) over (partition by lane order by position desc)) as done
            from "outbox".deliveries
            where message_id = any (v_free) and subscription_id = l.subscription_id
        ) run
        where done));

    update "outbox".deliveries
    set state = "outbox".parked_state(lane), lease_id = null, claim = null,
        attempts = least(attempts + 1, 2147483646),
        suspicion = case when v_alone then 3 else least(suspicion + 1, 3) end,
        failed_at = clock_timestamp(),
        last_error = 'lease expired: the worker crashed, froze or lost the database while it held this message'
    where message_id = any (v_free) and subscription_id = l.subscription_id;

    if v_busy = '{}' then
        delete from "outbox".leases where subscription_id = l.subscription_id and id = l.id;
    else
        update "outbox".leases
        set revoked = true, lanes = array_remove(v_busy, ''), expires_at = clock_timestamp() + interval '250 ms'
        where subscription_id = l.subscription_id and id = l.id;
    end if;
    perform "outbox".promote(l.subscription_id, l.lanes, v_busy);
end $$;


--
-- Name: take_turn(outbox.sweep); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.take_turn(w outbox.sweep) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    c_lock constant bigint := hashtextextended('outbox cleanup outbox', 0);
begin
    if w.yield then
        return pg_try_advisory_xact_lock(c_lock);
    elsif not w.dry then
        perform pg_advisory_xact_lock(c_lock);
    end if;
    return true;
end $$;


--
-- Name: unfinished_job(bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.unfinished_job(p_message bigint) RETURNS text
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $_$
begin
    return (
        select m.uuid
        from "outbox".messages m
        left join "outbox".subscriptions s
            on s.consumer_group = 'jobs' and s.pattern = '$job/' || split_part(m.topic, '/', 2) || '/*'
        where m.id = p_message and (
            s.id is null
            or not "outbox".admitted(s, m.id, m.xid)
            or (select d.state <> 'dead' and not d.committed
                from "outbox".deliveries d where d.message_id = m.id and d.subscription_id = s.id)));
end $_$;


--
-- Name: unsubscribe(integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.unsubscribe(p_subscription integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    perform "outbox".lock_subscription(p_subscription);
    if not "outbox".vacate(p_subscription) then
        return null;
    end if;
    delete from "outbox".deliveries where subscription_id = p_subscription;
    delete from "outbox".subscriptions where id = p_subscription;
    return true;
end $$;


--
-- Name: vacate(integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.vacate(p_subscription integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    l "outbox".leases;
begin
    for l in select * from "outbox".leases where subscription_id = p_subscription and expires_at <= clock_timestamp() loop
        perform "outbox".take_over(l);
    end loop;
    return not exists (select from "outbox".leases where subscription_id = p_subscription);
end $$;


--
-- Name: wake(text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.wake(topic text) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_period integer := (date_part('epoch', clock_timestamp()) * 20)::bigint % 1000000000;
begin
    -- A transaction that notifies anyway takes no further locks.
    if current_setting('outbox.notifies', true) is distinct from 'on' then
        if not pg_try_advisory_xact_lock(hashtext('outbox:outbox:' || topic), v_period) then
            return;
        end if;
        if not exists (
            select from generate_series(1, 4) slot
            where pg_try_advisory_xact_lock(hashtext('outbox slot ' || slot), v_period)
        ) then
            return;
        end if;
        perform set_config('outbox.notifies', 'on', true);
    end if;
    perform pg_notify('outbox:outbox', topic);
end $$;


--
-- Name: yields(outbox.subscriptions, outbox.demand); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.yields(s outbox.subscriptions, w outbox.demand) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
declare
    c_sample constant integer := 32;
    v_ahead  text[];
begin
    if coalesce(w.lease = (
        select max(id) from "outbox".leases where subscription_id = s.id and hungry_until > clock_timestamp() and lanes <> '{}'
    ), true) then
        return false;
    end if;
    v_ahead := array(
        select "outbox".lane_of(s.serial, key) from "outbox".messages
        where id > s.last_id and id <= s.last_id + 32 * c_sample and "outbox".matches(s.pattern, topic)
        order by id
        limit c_sample);
    return cardinality(v_ahead) = c_sample and c_sample / 8 < (
        select count(*) from unnest(v_ahead) ahead (lane)
        where lane in (select unnest(lanes) from "outbox".leases where subscription_id = s.id and id <> w.lease)
           or exists (select from "outbox".parked_head(s.id, ahead.lane)));
end $$;


--
-- Name: inbox; Type: TABLE; Schema: outbox; Owner: -
--

CREATE TABLE outbox.inbox (
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    consumer text NOT NULL COLLATE pg_catalog."C",
    message_id text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0.05');


--
-- Name: messages_id_seq; Type: SEQUENCE; Schema: outbox; Owner: -
--

ALTER TABLE outbox.messages ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME outbox.messages_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: outbox_migrations; Type: TABLE; Schema: outbox; Owner: -
--

CREATE TABLE outbox.outbox_migrations (
    version integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);


--
-- Name: periodic_jobs; Type: TABLE; Schema: outbox; Owner: -
--

CREATE TABLE outbox.periodic_jobs (
    name text NOT NULL COLLATE pg_catalog."C",
    done_until timestamp with time zone NOT NULL
);


--
-- Name: settings; Type: TABLE; Schema: outbox; Owner: -
--

CREATE TABLE outbox.settings (
    singleton boolean DEFAULT true NOT NULL,
    retention interval DEFAULT '7 days'::interval,
    inbox_retention interval DEFAULT '30 days'::interval,
    cluster bigint NOT NULL,
    epoch integer DEFAULT 0 NOT NULL,
    floor_id bigint DEFAULT 0 NOT NULL,
    CONSTRAINT settings_inbox_retention_check CHECK ((inbox_retention >= '00:00:00'::interval)),
    CONSTRAINT settings_retention_check CHECK ((retention >= '00:00:00'::interval)),
    CONSTRAINT settings_singleton_check CHECK (singleton)
);


--
-- Name: subscriptions_id_seq; Type: SEQUENCE; Schema: outbox; Owner: -
--

ALTER TABLE outbox.subscriptions ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME outbox.subscriptions_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: unique_jobs; Type: TABLE; Schema: outbox; Owner: -
--

CREATE TABLE outbox.unique_jobs (
    message_id bigint,
    job text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C"
);


--
-- Data for Name: deliveries; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error) VALUES (11, 7, '2016-12-26 09:02:49.637648+00', NULL, NULL, 3, 'waiting', 6, 0, 0, false, 'dead', NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error) VALUES (12, 8, '2016-12-26 09:02:49.638096+00', 2956818340715429808, 1, 3, 'leased', 8, 0, 0, false, 'leased', NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error) VALUES (13, 9, '2016-12-26 09:02:49.63812+00', NULL, NULL, 3, 'waiting', 8, 0, 0, false, 'leased', NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error) VALUES (15, 11, '2016-12-26 09:02:49.638137+00', NULL, NULL, 3, 'waiting', 11, 0, 0, false, 'committed', NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error) VALUES (17, 13, '2016-12-26 09:02:49.638152+00', NULL, NULL, 3, 'waiting', 10, 0, 0, false, 'retrying', NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error) VALUES (19, 15, '2016-12-26 09:02:49.638611+00', NULL, NULL, 3, 'waiting', 11, 0, 0, false, 'scheduled', NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error) VALUES (20, 16, '2016-12-26 10:02:49.638619+00', NULL, NULL, 3, 'due', 4, 0, 0, false, '', NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error) VALUES (18, 14, '2016-12-26 10:02:49.638573+00', NULL, NULL, 3, 'due', 11, 0, 0, false, 'scheduled', NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error) VALUES (21, 17, '8990-01-01 00:00:00+00', NULL, NULL, 3, 'due', 9, 0, 0, false, 'distant', NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error) VALUES (14, 10, '2016-12-26 09:02:49.638129+00', 2956818340715429808, 1, 3, 'leased', 11, 0, 0, true, 'committed', NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error) VALUES (10, 6, '2016-12-26 09:02:49.70077+00', NULL, NULL, 3, 'dead', 6, 1, 0, false, 'dead', '2016-12-26 09:02:49.700772+00', 'the card was declined');
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error) VALUES (16, 12, '2016-12-26 10:02:49.711436+00', NULL, NULL, 3, 'due', 10, 1, 0, false, 'retrying', '2016-12-26 09:02:49.711437+00', 'the bank is closed');


--
-- Data for Name: inbox; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.inbox (created_at, consumer, message_id) VALUES ('2016-12-26 09:02:49.689833+00', 'billing', 'committed:1');
INSERT INTO outbox.inbox (created_at, consumer, message_id) VALUES ('2016-12-26 09:02:49.693203+00', 'billing', 'acked:1');
INSERT INTO outbox.inbox (created_at, consumer, message_id) VALUES ('2016-12-26 09:02:49.716555+00', 'billing', 'acked:2');
INSERT INTO outbox.inbox (created_at, consumer, message_id) VALUES ('2016-12-26 09:02:49.718397+00', 'billing', 'acked:3');
INSERT INTO outbox.inbox (created_at, consumer, message_id) VALUES ('2016-12-26 09:02:49.719294+00', 'billing', 'acked:4');
INSERT INTO outbox.inbox (created_at, consumer, message_id) VALUES ('2016-12-26 09:02:49.720297+00', 'billing', 'acked:5');


--
-- Data for Name: leases; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.leases (subscription_id, id, claim, expires_at, revoked, hungry_until, lanes) VALUES (3, 2956818340715429808, 11, '2016-12-26 10:02:49.722924+00', false, NULL, '{leased,committed}');


--
-- Data for Name: messages; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1, '728', '2016-12-26 09:02:49.591897+00', NULL, NULL, '$job/default/note', '', '19f98816-5337-47da-9c4a-57985dde5bd9', NULL, '\x7b226e616d65223a22646f6e65227d');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (2, '734', '2016-12-26 09:02:49.625751+00', NULL, NULL, '$job/default/note', '', '0b049671-9771-41c8-a821-d87e4dd13829', NULL, '\x7b226e616d65223a2277616974696e67227d');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (3, '736', '2016-12-26 09:02:49.632013+00', NULL, NULL, 'order.created', 'straggler', 'straggler:1', NULL, '\x7374726167676c65723a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (5, '738', '2016-12-26 09:02:49.637043+00', NULL, NULL, 'order.created', 'acked', 'acked:1', NULL, '\x61636b65643a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (6, '738', '2016-12-26 09:02:49.637078+00', NULL, NULL, 'order.created', 'acked', 'acked:2', NULL, '\x61636b65643a32');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (7, '738', '2016-12-26 09:02:49.637087+00', NULL, NULL, 'order.created', 'acked', 'acked:3', NULL, '\x61636b65643a33');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (8, '738', '2016-12-26 09:02:49.637094+00', NULL, NULL, 'order.created', 'acked', 'acked:4', NULL, '\x61636b65643a34');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (9, '738', '2016-12-26 09:02:49.637101+00', NULL, NULL, 'order.created', 'acked', 'acked:5', NULL, '\x61636b65643a35');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (10, '739', '2016-12-26 09:02:49.637608+00', NULL, NULL, 'order.created', 'dead', 'dead:1', NULL, '\x646561643a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (11, '739', '2016-12-26 09:02:49.637648+00', NULL, NULL, 'order.created', 'dead', 'dead:2', NULL, '\x646561643a32');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (12, '740', '2016-12-26 09:02:49.638096+00', NULL, NULL, 'order.created', 'leased', 'leased:1', NULL, '\x6c65617365643a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (13, '740', '2016-12-26 09:02:49.63812+00', NULL, NULL, 'order.created', 'leased', 'leased:2', NULL, '\x6c65617365643a32');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (14, '740', '2016-12-26 09:02:49.638129+00', NULL, NULL, 'order.created', 'committed', 'committed:1', NULL, '\x636f6d6d69747465643a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (15, '740', '2016-12-26 09:02:49.638137+00', NULL, NULL, 'order.created', 'committed', 'committed:2', NULL, '\x636f6d6d69747465643a32');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (16, '740', '2016-12-26 09:02:49.638144+00', NULL, NULL, 'order.created', 'retrying', 'retrying:1', NULL, '\x7265747279696e673a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (17, '740', '2016-12-26 09:02:49.638152+00', NULL, NULL, 'order.created', 'retrying', 'retrying:2', NULL, '\x7265747279696e673a32');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (18, '741', '2016-12-26 09:02:49.638587+00', '2016-12-26 10:02:49.638573+00', NULL, 'order.created', 'scheduled', 'scheduled:1', NULL, '\x7363686564756c65643a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (19, '741', '2016-12-26 09:02:49.638611+00', NULL, NULL, 'order.created', 'scheduled', 'scheduled:2', NULL, '\x7363686564756c65643a32');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (20, '741', '2016-12-26 09:02:49.63862+00', '2016-12-26 10:02:49.638619+00', NULL, 'order.created', '', ':due', NULL, '\x3a647565');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (21, '741', '2016-12-26 09:02:49.638636+00', '8990-01-01 00:00:00+00', NULL, 'order.created', 'distant', 'distant:1', NULL, '\x64697374616e743a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (22, '763', '2016-12-26 09:02:49.738532+00', NULL, NULL, 'order.created', 'straggler', 'straggler:2', NULL, '\x7374726167676c65723a32');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (23, '763', '2016-12-26 09:02:49.738573+00', NULL, NULL, 'order.created', 'leased', 'leased:3', NULL, '\x6c65617365643a33');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (24, '763', '2016-12-26 09:02:49.73858+00', NULL, NULL, 'order.created', 'unadmitted', 'unadmitted:1', NULL, '\x756e61646d69747465643a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (25, '763', '2016-12-26 09:02:49.738585+00', NULL, NULL, 'order.created', 'unadmitted', 'unadmitted:2', NULL, '\x756e61646d69747465643a32');


--
-- Data for Name: outbox_migrations; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.outbox_migrations (version, applied_at) VALUES (1, '2016-12-26 09:02:49.526159+00');


--
-- Data for Name: periodic_jobs; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.periodic_jobs (name, done_until) VALUES ('note', '2016-12-26 09:02:49.594742+00');


--
-- Data for Name: settings; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.settings (singleton, retention, inbox_retention, cluster, epoch, floor_id) VALUES (true, '200 years', '200 years', 7723535616699940044, 0, 0);


--
-- Data for Name: subscriptions; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.subscriptions (id, consumer_group, pattern, serial, dead_blocks, paused, created_at, last_id, seen, target, resume_xid, resume_id, epoch, floor_id, moved_at, last_position) OVERRIDING SYSTEM VALUE VALUES (1, 'jobs', '$job/default/*', false, true, false, '2016-12-26 09:02:49.599813+00', 1, '731:731:', NULL, NULL, NULL, 0, 0, '2016-12-26 09:02:49.612599+00', 1);
INSERT INTO outbox.subscriptions (id, consumer_group, pattern, serial, dead_blocks, paused, created_at, last_id, seen, target, resume_xid, resume_id, epoch, floor_id, moved_at, last_position) OVERRIDING SYSTEM VALUE VALUES (2, 'audit', 'order.*', false, true, false, '2016-12-26 09:02:49.627356+00', 0, '735:735:', NULL, NULL, NULL, 0, 0, '2016-12-26 09:02:49.627356+00', 0);
INSERT INTO outbox.subscriptions (id, consumer_group, pattern, serial, dead_blocks, paused, created_at, last_id, seen, target, resume_xid, resume_id, epoch, floor_id, moved_at, last_position) OVERRIDING SYSTEM VALUE VALUES (3, 'billing', 'order.*', false, true, false, '2016-12-26 09:02:49.650208+00', 21, '736:743:736', NULL, NULL, NULL, 0, 0, '2016-12-26 09:02:49.665274+00', 17);


--
-- Data for Name: unique_jobs; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.unique_jobs (message_id, job, key) VALUES (1, 'note', 'done');
INSERT INTO outbox.unique_jobs (message_id, job, key) VALUES (2, 'note', 'waiting');


--
-- Name: messages_id_seq; Type: SEQUENCE SET; Schema: outbox; Owner: -
--

SELECT pg_catalog.setval('outbox.messages_id_seq', 25, true);


--
-- Name: subscriptions_id_seq; Type: SEQUENCE SET; Schema: outbox; Owner: -
--

SELECT pg_catalog.setval('outbox.subscriptions_id_seq', 3, true);


--
-- Name: deliveries deliveries_pkey; Type: CONSTRAINT; Schema: outbox; Owner: -
--

ALTER TABLE ONLY outbox.deliveries
    ADD CONSTRAINT deliveries_pkey PRIMARY KEY (message_id, subscription_id);


--
-- Name: inbox inbox_pkey; Type: CONSTRAINT; Schema: outbox; Owner: -
--

ALTER TABLE ONLY outbox.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (consumer, message_id);


--
-- Name: leases leases_pkey; Type: CONSTRAINT; Schema: outbox; Owner: -
--

ALTER TABLE ONLY outbox.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (subscription_id, id);


--
-- Name: messages messages_pkey; Type: CONSTRAINT; Schema: outbox; Owner: -
--

ALTER TABLE ONLY outbox.messages
    ADD CONSTRAINT messages_pkey PRIMARY KEY (id);


--
-- Name: outbox_migrations outbox_migrations_pkey; Type: CONSTRAINT; Schema: outbox; Owner: -
--

ALTER TABLE ONLY outbox.outbox_migrations
    ADD CONSTRAINT outbox_migrations_pkey PRIMARY KEY (version);


--
-- Name: periodic_jobs periodic_jobs_pkey; Type: CONSTRAINT; Schema: outbox; Owner: -
--

ALTER TABLE ONLY outbox.periodic_jobs
    ADD CONSTRAINT periodic_jobs_pkey PRIMARY KEY (name);


--
-- Name: settings settings_pkey; Type: CONSTRAINT; Schema: outbox; Owner: -
--

ALTER TABLE ONLY outbox.settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (singleton);


--
-- Name: subscriptions subscriptions_consumer_group_pattern_key; Type: CONSTRAINT; Schema: outbox; Owner: -
--

ALTER TABLE ONLY outbox.subscriptions
    ADD CONSTRAINT subscriptions_consumer_group_pattern_key UNIQUE (consumer_group, pattern);


--
-- Name: subscriptions subscriptions_pkey; Type: CONSTRAINT; Schema: outbox; Owner: -
--

ALTER TABLE ONLY outbox.subscriptions
    ADD CONSTRAINT subscriptions_pkey PRIMARY KEY (id);


--
-- Name: unique_jobs unique_jobs_pkey; Type: CONSTRAINT; Schema: outbox; Owner: -
--

ALTER TABLE ONLY outbox.unique_jobs
    ADD CONSTRAINT unique_jobs_pkey PRIMARY KEY (job, key);


--
-- Name: deliveries_by_lane; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX deliveries_by_lane ON outbox.deliveries USING btree (subscription_id, lane, "position") WHERE ((state <> 'leased'::outbox.delivery_state) AND (lane <> ''::text));


--
-- Name: deliveries_dead; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX deliveries_dead ON outbox.deliveries USING btree (message_id, subscription_id) WHERE (state = 'dead'::outbox.delivery_state);


--
-- Name: deliveries_due; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX deliveries_due ON outbox.deliveries USING btree (subscription_id, ((suspicion >= 2)), due_at, message_id) WHERE (state = 'due'::outbox.delivery_state);


--
-- Name: inbox_by_age; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX inbox_by_age ON outbox.inbox USING btree (created_at);


--
-- Name: messages_by_key; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX messages_by_key ON outbox.messages USING btree (key, id) WHERE (key <> ''::text);


--
-- Name: messages_by_topic; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX messages_by_topic ON outbox.messages USING btree (topic, id) INCLUDE (due_at) WHERE (topic <> ''::text);


--
-- Name: messages_by_uuid; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX messages_by_uuid ON outbox.messages USING btree (hashtext(uuid)) WHERE (uuid <> ''::text);


--
-- Name: messages_by_xid; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX messages_by_xid ON outbox.messages USING btree (xid, id) WHERE (xid <> '0'::xid8);


--
-- PostgreSQL database dump complete
--


