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
	lane text COLLATE pg_catalog."C",
	tenant text COLLATE pg_catalog."C",
	priority smallint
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
-- Name: entry; Type: TYPE; Schema: outbox; Owner: -
--

CREATE TYPE outbox.entry AS (
	message_id bigint,
	at timestamp with time zone,
	kind text,
	attempt integer,
	who text,
	error text
);


--
-- Name: place; Type: TYPE; Schema: outbox; Owner: -
--

CREATE TYPE outbox.place AS (
	rank smallint,
	due_at timestamp with time zone,
	message_id bigint
);


--
-- Name: request; Type: TYPE; Schema: outbox; Owner: -
--

CREATE TYPE outbox.request AS (
	lease bigint,
	claim bigint,
	room integer,
	bytes bigint,
	run integer,
	slots integer,
	suspect boolean,
	admit integer
);


--
-- Name: reshaping; Type: TYPE; Schema: outbox; Owner: -
--

CREATE TYPE outbox.reshaping AS (
	request jsonb,
	steps text[],
	start bigint,
	reached bigint,
	changed bigint,
	consumer text,
	since timestamp with time zone,
	until timestamp with time zone,
	records bigint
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


--
-- Name: acquit(integer, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.acquit(p_subscription integer, p_tenant text) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    s "outbox".subscriptions := "outbox".lock_subscription(p_subscription);
begin
    update "outbox".deliveries set waits_for = 'acquitted'
    where message_id = any (array(select unnest("outbox".leased_ids(l)) from "outbox".leases l where l.subscription_id = s.id))
      and subscription_id = s.id and lease_id is not null and tenant = p_tenant;
    update "outbox".tenants
    set failing_since = null, lapses_at = null, strikes = null, given_up = null, rests_until = null, asked_until = null, slow = false
    where subscription_id = s.id and name = p_tenant and coalesce(failing_since, asked_until) is not null;
    if found then
        perform "outbox".review_tenants(s, clock_timestamp(), array[p_tenant], null, null);
        update "outbox".subscriptions set resumed_at = clock_timestamp() where id = s.id;
        perform "outbox".wake(s.pattern);
    end if;
end $$;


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
    last_position bigint DEFAULT 0 NOT NULL,
    due_from timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    due_from_id bigint DEFAULT 0 NOT NULL,
    due_until timestamp with time zone,
    reshape jsonb,
    paused_for_change boolean DEFAULT false NOT NULL,
    revision integer DEFAULT 0 NOT NULL,
    expires_at timestamp with time zone,
    after_id bigint DEFAULT 0 NOT NULL,
    known_after bigint DEFAULT 0 NOT NULL,
    unsuccessful bigint DEFAULT 0 NOT NULL,
    failing_since timestamp with time zone,
    failed_runs bigint DEFAULT 0 NOT NULL,
    resumed_at timestamp with time zone,
    ranked boolean DEFAULT false NOT NULL,
    turns jsonb,
    ahead bigint[],
    limits jsonb,
    overrides jsonb,
    in_force jsonb,
    counts_tenants boolean DEFAULT false NOT NULL,
    started_at timestamp with time zone,
    opens_at timestamp with time zone
)
WITH (fillfactor='20', autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000');


--
-- Name: admit(outbox.subscriptions, outbox.request, text[], text[], boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.admit(s outbox.subscriptions, INOUT w outbox.request, p_held text[], p_closed text[], p_spilled boolean, OUT ids bigint[], OUT lanes text[], OUT more boolean, OUT contended boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    v_high   bigint := "outbox".last_message_id();
    v_log    record;
    v_offer  record;
    v_leased record;
    v_parked text[];
begin
    perform "outbox".check_sequence(v_high, s.last_id);
    v_log := "outbox".read_log(s, v_high, w.admit);
    more := v_log.more;
    contended := false;
    if v_log.arrivals <> '{}' and "outbox".is_queue(s) then
        v_log.arrivals := "outbox".turn_away(s, v_log.arrivals);
    end if;
    if v_log.arrivals <> '{}' and w.room = 0 then
        perform "outbox".park(s.id, s.last_position, v_log.arrivals, '{}', p_held, s.in_force is not null);
    elsif v_log.arrivals <> '{}' then
        v_offer := "outbox".runnable(s, w, v_log.arrivals, p_closed, p_spilled);
        if v_offer.marked then
            select * into v_offer.offers, v_offer.positions from "outbox".in_rank_order(v_offer.offers, v_offer.positions);
            update "outbox".subscriptions set ranked = true where id = s.id and not ranked;
        end if;
        v_leased := "outbox".lease(s.id, w, v_offer.offers, v_offer.positions);
        w := v_leased.w;
        ids := v_leased.ids;
        if cardinality(ids) = cardinality(v_log.arrivals) then
            lanes := v_offer.lanes;
        else
            lanes := array(select lane from unnest(v_offer.offers[:cardinality(ids)]) where lane <> '');
            v_parked := "outbox".park(s.id, s.last_position, v_log.arrivals, ids, p_held || lanes);
            contended := cardinality(v_parked) > cardinality(ids)
                and exists (select unnest(v_parked) intersect select unnest(p_held || lanes));
        end if;
    end if;
    if v_log.progress then
        s := v_log.moved;
        s.last_position := s.last_position + cardinality(v_log.arrivals);
        perform "outbox".save_cursor(s);
    end if;
end $$;


--
-- Name: admit_page(outbox.subscriptions, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.admit_page(s outbox.subscriptions, p_id bigint) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
declare
    v_log record;
begin
    -- Fails unless the cursor belongs to this cluster.
    perform "outbox".load_subscription(s.id, s.serial, s.dead_blocks, false);
    if p_id is null then
        return false;
    end if;
    perform "outbox".check_sequence("outbox".last_message_id(), greatest(s.last_id, p_id));
    select * into v_log from "outbox".read_log(s, greatest(s.last_id, p_id), 2000);
    if v_log.progress then
        perform "outbox".park(s.id, s.last_position, v_log.arrivals);
        s := v_log.moved;
        s.last_position := s.last_position + cardinality(v_log.arrivals);
        perform "outbox".save_cursor(s);
    end if;
    return v_log.progress;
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
    s "outbox".subscriptions := "outbox".lock_to_mend(p_subscription);
begin
    return "outbox".admit_page(s, (select max(id) filter (where not "outbox".admitted(s, id, xid)) from "outbox".messages where id = any (p_ids)));
end $$;


--
-- Name: admitted(outbox.subscriptions, bigint, xid8); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.admitted(s outbox.subscriptions, id bigint, xid xid8) RETURNS boolean
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $_$
    select case when $2 > s.last_id then $2 = any (s.ahead) is true else
        $2 <= s.floor_id
        or pg_visible_in_snapshot($3, s.seen)
        or (s.target is not null and pg_visible_in_snapshot($3, s.target) and ($3, $2) <= (s.resume_xid, s.resume_id))
    end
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
    perform "outbox".restore_holdings(s.id);
    perform "outbox".restore_tenants(s);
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
-- Name: after_starts(jsonb, timestamp with time zone, timestamp with time zone, integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.after_starts(rate jsonb, started_at timestamp with time zone, now timestamp with time zone, starts integer) RETURNS timestamp with time zone
    LANGUAGE plpgsql IMMUTABLE
    AS $$
begin
    if starts = 0 and "outbox".gap_us(rate) is not null then
        return started_at;
    end if;
    return "outbox".next_start(rate, started_at, now) + "outbox".microseconds((starts - 1) * "outbox".gap_us(rate));
end $$;


--
-- Name: any_request(bigint[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.any_request(p_ids bigint[]) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
declare
    v_first bigint;
    v_last  bigint;
begin
    select min(id), max(id) into v_first, v_last from unnest(p_ids) id;
    return (select min(message_id) from "outbox".cancels where message_id between v_first and v_last) is not null;
end $$;


--
-- Name: append_jobs(text, text[], text[], text[], bytea[], text[], bigint[], bigint[], boolean, text[], bigint[], bigint[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.append_jobs(p_topic text, p_uuids text[], p_keys text[], p_metadata text[], p_payloads bytea[], p_run_ats text[], p_delays bigint[], p_max_attempts bigint[], p_notify boolean, p_unique_keys text[], p_debounces bigint[], p_max_waits bigint[]) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $_$
declare
    v_job     text := split_part(p_topic, '/', 3);
    v_holders text[] := '{}';
    v_holder  text;
    v_due_at  timestamptz;
    v_latest  record;
    u         "outbox".unique_jobs;
    j         record;
begin
    perform "outbox".lock_keys(v_job, p_unique_keys);
    for j in
        select * from unnest(p_uuids, p_keys, p_metadata, p_payloads, p_run_ats, p_delays, p_max_attempts, p_unique_keys, p_debounces, p_max_waits)
            as j (uuid, key, metadata, payload, run_at, delay, max_attempts, unique_key, debounce, max_wait)
    loop
        select * into u from "outbox".unique_jobs where job = v_job and key = j.unique_key;
        v_holder := null;
        if j.debounce > 0 then
            u := "outbox".supersede(u, nullif(j.max_wait, 0) * interval '1 microsecond');
            v_due_at := least(clock_timestamp() + j.debounce * interval '1 microsecond', u.deadline);
            j.key := coalesce(nullif(j.key, ''), "outbox".debounce_key(v_job, u.key));
        else
            if u.message_id is not null then
                v_latest := "outbox".job_standing(u.message_id);
                v_holder := case when v_latest.state <> 'dead' and not v_latest.stopping then v_latest.uuid end;
                -- Once it is not the latest, nothing else would keep it from blocking later debounced jobs.
                if v_latest.state = 'dead' and starts_with((v_latest.d).lane, '$debounce/') then
                    u := "outbox".supersede(u, null);
                end if;
            end if;
            v_due_at := least(nullif(j.run_at, '')::timestamptz, clock_timestamp() + nullif(j.delay, 0) * interval '1 microsecond');
            u.deadline := null;
        end if;
        if v_holder is null then
            insert into "outbox".messages (topic, uuid, key, metadata, payload, due_at, max_attempts)
            values (p_topic, j.uuid, j.key, nullif(j.metadata, '')::jsonb, j.payload, v_due_at, nullif(j.max_attempts, 0))
            returning id into u.message_id;
            update "outbox".unique_jobs set message_id = u.message_id, deadline = u.deadline, earlier = u.earlier where job = u.job and key = u.key;
            if p_notify then
                perform "outbox".wake(p_topic);
                p_notify := false;
            end if;
        end if;
        v_holders := v_holders || coalesce(v_holder, j.uuid);
    end loop;
    return v_holders;
end $_$;


--
-- Name: append_unique(text, text[], text[], text[], bytea[], text[], bigint[], bigint[], boolean, text[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.append_unique(p_topic text, p_uuids text[], p_keys text[], p_metadata text[], p_payloads bytea[], p_run_ats text[], p_delays bigint[], p_max_attempts bigint[], p_notify boolean, p_unique_keys text[]) RETURNS text[]
    LANGUAGE plpgsql
    AS $_$ begin return "outbox".append_jobs($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, null, null); end $_$;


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
               "outbox".lane_of(serial, m.key), "outbox".tenant_of(m.metadata), "outbox".priority_of(m.metadata))::"outbox".arrival
$$;


--
-- Name: ask_to_end(bigint[], text, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.ask_to_end(p_ids bigint[], p_outcome text, p_by text) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    v_queues text[];
begin
    with asked as (
        insert into "outbox".cancels (message_id, outcome, queue, who)
        select id, p_outcome, j.queue, nullif(p_by, '')
        from (select distinct unnest(p_ids)) ids (id), "outbox".job_standing(id) j
        where j.state is not null and not j.stopping
        returning queue
    )
    select array(select queue from asked) into v_queues;
    return v_queues;
end $$;


--
-- Name: beside_kept(text, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.beside_kept(event text, kept text) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
    select case when coalesce(kept, '') = '' then event when starts_with(event, 'snoozed for ') then kept
                else event || '; the last error was: ' || kept end
$$;


--
-- Name: can_run(text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.can_run(topic text) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
begin
    if "outbox".is_job_topic(topic) then
        return true;
    elsif not has_table_privilege('"outbox".subscriptions', 'select') then
        return false;
    end if;
    return exists (select from "outbox".subscriptions where consumer_group <> 'jobs' and "outbox".matches(pattern, topic));
end $$;


--
-- Name: cancel(text, text, text, text, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.cancel(topic text, uuid text DEFAULT NULL::text, unique_key text DEFAULT NULL::text, cancelled_by text DEFAULT NULL::text, notify boolean DEFAULT true) RETURNS boolean
    LANGUAGE plpgsql
    AS $_$
declare
    v_problem text := case
        when not "outbox".is_job_topic(coalesce(topic, '')) then format('no job has topic %L: it must be $job/<queue>/<name>', left(topic, 255))
        when num_nonnulls(nullif(uuid, ''), nullif(unique_key, '')) <> 1 then 'give uuid or unique_key, and not both'
        when octet_length(cancelled_by) > 255 then format('cancelled_by has %s bytes, over the limit of 255', octet_length(cancelled_by))
    end;
    v_queues text[];
begin
    if v_problem is not null then
        raise exception 'outbox: cannot cancel: %', v_problem using errcode = 'invalid_parameter_value';
    end if;
    v_queues := "outbox".ask_to_end("outbox".find_jobs(topic, uuid, unique_key), 'cancelled', cancelled_by);
    if notify then
        perform "outbox".wake(queue) from unnest(v_queues) queue;
    end if;
    return v_queues <> '{}';
end $_$;


--
-- Name: carry_on(outbox.subscriptions); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.carry_on(s outbox.subscriptions) RETURNS outbox.reshaping
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
declare
    c_records constant integer := 5000;
    r       "outbox".reshaping := jsonb_populate_record(null::"outbox".reshaping, s.reshape);
    v_page  record;
    v_upto  timestamptz;
    v_count bigint;
begin
    while r.steps <> '{}' loop
        if r.steps[1] = 'inbox' then
            v_upto := (
                select created_at from "outbox".inbox where created_at >= r.since and created_at <= r.until
                order by created_at offset c_records limit 1);
            with gone as (
                delete from "outbox".inbox
                where created_at >= r.since and created_at <= coalesce(v_upto, r.until) and consumer || '' = r.consumer
                returning 1
            )
            select count(*) into v_count from gone;
            r.records := r.records + v_count;
            r.changed := r.changed + v_count;
            r.since := v_upto + interval '1 microsecond';
            exit when v_upto is not null;
        else
            if r.steps[1] = 'retell' then
                v_page := "outbox".retell_page(s, coalesce(r.reached, r.start));
            else
                v_page := "outbox".reshape_page(s, r.steps[1], coalesce(r.reached, r.start));
            end if;
            r.changed := r.changed + v_page.changed;
            r.reached := v_page.upto;
            exit when r.reached is not null;
        end if;
        r.steps := r.steps[2:];
    end loop;
    update "outbox".subscriptions set reshape = case when r.steps <> '{}' then to_jsonb(r) end where id = s.id;
    return r;
end $$;


--
-- Name: caught_up(integer[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.caught_up(p_subscriptions integer[]) RETURNS TABLE(id integer, wait_us bigint)
    LANGUAGE plpgsql
    AS $$
begin
    return query select u.* from "outbox".survey(p_subscriptions) s, unnest(s.ids, s.waits_us) u where not s.more;
end $$;


--
-- Name: change_page(integer, text, text, boolean, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.change_page(p_subscription integer, p_group text, p_pattern text, p_serial boolean, p_dead_blocks boolean) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    s       "outbox".subscriptions;
    v_steps text[];
begin
    perform from "outbox".settings for share; -- waits for a retention batch
    s := "outbox".lock_subscription(p_subscription);
    perform "outbox".check_alive(s);
    if s.reshape is not null then
        if ("outbox".carry_on(s)).steps <> '{}' then
            return null;
        end if;
    end if;
    p_serial := coalesce(p_serial, s.serial);
    p_dead_blocks := coalesce(p_dead_blocks, s.dead_blocks);
    -- What has leapt has overtaken nothing of its own key, which another pattern could make untrue.
    if s.ahead is not null and p_pattern <> s.pattern then
        if "outbox".admit_page(s, (select max(leapt) from unnest(s.ahead) leapt)) then
            return null;
        end if;
    end if;
    if (p_serial, p_dead_blocks) <> (s.serial, s.dead_blocks) then
        if not "outbox".vacate(s.id) then
            return null;
        end if;
        -- A dead letter can only be first in a lane.
        if p_serial and not s.serial and p_dead_blocks
            and exists (select from "outbox".deliveries where subscription_id = s.id and state = 'dead' and lane <> '')
        then
            raise exception 'dead letters block some keys' using errcode = 'OB020';
        end if;
        v_steps := array_remove(array[case when not p_dead_blocks then 'unblock' end, case when p_serial <> s.serial then 'relane' end, 'promote'], null);
    end if;
    update "outbox".subscriptions
    set consumer_group = coalesce(p_group, consumer_group), pattern = coalesce(p_pattern, pattern),
        serial = p_serial, dead_blocks = p_dead_blocks, revision = revision + 1,
        -- The cursor has passed topics that only the new pattern matches.
        known_after = case when p_pattern <> pattern then greatest(known_after, last_id) else known_after end
    where id = s.id
    returning * into s;
    if v_steps is null then
        return true;
    end if;
    s.reshape := "outbox".plan_reshape(v_steps);
    return nullif(("outbox".carry_on(s)).steps = '{}', false);
end $$;


--
-- Name: change_subscription(integer, text, text, boolean, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.change_subscription(p_subscription integer, p_group text, p_pattern text, p_serial boolean, p_dead_blocks boolean) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    v_result boolean;
begin
    loop
        v_result := "outbox".change_page(p_subscription, p_group, p_pattern, p_serial, p_dead_blocks);
        exit when not exists (select from "outbox".subscriptions where id = p_subscription and reshape is not null);
    end loop;
    return v_result;
end $$;


--
-- Name: check_alive(outbox.subscriptions); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.check_alive(s outbox.subscriptions) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if s.id is null then
        raise exception 'the subscription was deleted: subscribe again to create it anew' using errcode = 'OB005';
    elsif s.reshape -> 'steps' ? 'drop' then
        raise exception 'the subscription is being deleted: if that was interrupted, run "outbox subscription delete" again' using errcode = 'OB005';
    end if;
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
-- Name: check_writable(); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.check_writable() RETURNS void
    LANGUAGE plpgsql STABLE
    AS $$
begin
    if current_setting('transaction_read_only')::boolean then
        raise exception 'the connection is read-only' using errcode = 'read_only_sql_transaction';
    end if;
end $$;


--
-- Name: claim(outbox.subscriptions, outbox.request); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.claim(s outbox.subscriptions, INOUT w outbox.request, OUT ids bigint[], OUT attempts integer[], OUT suspicions integer[], OUT lanes text[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
#variable_conflict use_column
declare
    c_new_share constant integer := 8; -- one in so many admissions is kept for new messages
    v_first  "outbox".place := "outbox".first_due(s);
    v_now    timestamptz := clock_timestamp();
    v_heads  integer;
    v_run    integer;
    v_offers "outbox".arrival[];
    v_leased record;
begin
    if (v_first.due_at <= v_now) is not true and not (w.suspect and exists (
        select from "outbox".deliveries d where subscription_id = s.id and "outbox".in_pile(d, 'apart') and due_at <= v_now)
    ) then
        ids := '{}';
        return;
    end if;

    -- Share the room among as many lanes as can run side by side.
    select count(*) into v_heads from (
        select from "outbox".deliveries d
        where subscription_id = s.id and "outbox".in_pile(d, 'plain') and due_at <= v_now
          and (due_at, message_id) >= (v_first.due_at, v_first.message_id)
        order by due_at
        limit w.slots) heads;
    v_run := least(w.run, w.room / greatest(v_heads, 1));

    -- The lateral join yields each lane in order.
    select array_agg("outbox".offer_of(d)), array_agg((d).attempts), array_agg((d).suspicion), array_agg((d).lane)
    into v_offers, attempts, suspicions, lanes
    from (
        select run.d
        from (
            select * from (
                select d from "outbox".deliveries d
                where subscription_id = s.id and "outbox".in_pile(d, 'apart') and due_at <= v_now and w.suspect
                order by due_at, message_id
                limit 1
                for update skip locked) apart
            union all
            select * from (
                select d from "outbox".deliveries d
                where subscription_id = s.id and "outbox".in_pile(d, 'plain') and due_at <= v_now
                  and (due_at, message_id) >= (v_first.due_at, v_first.message_id)
                order by due_at, message_id
                limit w.room
                for update skip locked) ordinary
        ) head
        cross join lateral (select head.d union all select f from "outbox".followers(head.d, greatest(v_run - 1, 0), v_now, false) f) run
        limit w.room
    ) offered;

    v_leased := "outbox".lease(s.id, w, v_offers, null);
    w := v_leased.w;
    ids := v_leased.ids;
    attempts := attempts[:cardinality(ids)];
    suspicions := suspicions[:cardinality(ids)];
    lanes := array_remove(lanes[:cardinality(ids)], '');
    w.suspect := w.suspect and not coalesce(suspicions[1] >= 2, false);
    -- New messages keep a share, or a crowd of retries would shut them out.
    w.admit := greatest(w.admit - cardinality(ids), (w.admit + c_new_share - 1) / c_new_share);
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
-- Name: closed_until(jsonb, timestamp with time zone, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.closed_until(rate jsonb, started_at timestamp with time zone, now timestamp with time zone) RETURNS timestamp with time zone
    LANGUAGE sql IMMUTABLE
    AS $$ select nullif(greatest("outbox".next_start(rate, started_at, now), now), now) $$;


--
-- Name: commit_deliveries(integer, bigint[], bigint, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.commit_deliveries(p_subscription integer, p_messages bigint[], p_lease bigint, p_claim bigint) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    v_held      integer;
    v_cancelled bigint;
begin
    with marked as (
        update "outbox".deliveries d set committed = true
        where message_id = any (p_messages) and subscription_id = p_subscription
          and lease_id = p_lease and claim <= p_claim and not committed
          -- After a takeover, an earlier exchange that was held up can make a lease of this id again.
          and (select l.claim from "outbox".leases l where l.subscription_id = p_subscription and l.id = p_lease) >= p_claim
        returning message_id, cancelled or ((select "outbox".is_queue(s) from "outbox".subscriptions s where s.id = p_subscription) and exists (
            select from "outbox".cancels c
            where c.message_id = d.message_id and c.outcome <> 'superseded' and c.xid <> pg_current_xact_id()
            offset 0)) as cancelled
    )
    select count(*), min(message_id) filter (where cancelled) into v_held, v_cancelled from marked;
    if v_held < cardinality(p_messages) then
        raise exception 'the lease on message % was lost', p_messages[1] using errcode = 'OB004';
    elsif v_cancelled is not null then
        raise exception 'job % was cancelled', v_cancelled using errcode = 'OB006';
    end if;
end $$;


--
-- Name: commit_delivery(integer, bigint, bigint, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.commit_delivery(p_subscription integer, p_message bigint, p_lease bigint, p_claim bigint) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
declare
    v_cancelled boolean;
begin
    update "outbox".deliveries set committed = true
    where message_id = p_message and subscription_id = p_subscription
      and lease_id = p_lease and claim = p_claim and not committed
    returning cancelled or exists (
        select from "outbox".cancels c
        where c.message_id = p_message and c.outcome <> 'superseded' and c.xid <> pg_current_xact_id()
          and (select "outbox".is_queue(s) from "outbox".subscriptions s where s.id = p_subscription))
    into v_cancelled;
    if not found then
        raise exception 'the lease on message % was lost', p_message using errcode = 'OB004';
    elsif v_cancelled then
        raise exception 'job % was cancelled', p_message using errcode = 'OB006';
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
-- Name: debounce_key(text, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.debounce_key(p_job text, p_key text) RETURNS text
    LANGUAGE sql STABLE
    AS $_$
    select '$debounce/' || p_job || '/' || case when octet_length(p_key) <= 900 then p_key else encode(sha256(convert_to(p_key, 'UTF8')), 'hex') end
$_$;


--
-- Name: declare_limits(integer, jsonb); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.declare_limits(p_subscription integer, p_limits jsonb) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    s "outbox".subscriptions;
begin
    p_limits := nullif(p_limits, '{}');
    if exists (select from "outbox".subscriptions where id = p_subscription and limits is not distinct from p_limits) then
        return false;
    end if;
    s := "outbox".lock_subscription(p_subscription);
    s.limits := p_limits;
    perform "outbox".enforce(s);
    return true;
end $$;


--
-- Name: deletable(outbox.sweep, timestamp with time zone, bigint, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.deletable(w outbox.sweep, p_before timestamp with time zone, p_after bigint, p_upto bigint) RETURNS bigint[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_nestloop TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    AS $$
begin
    return array(
        with aged as materialized (
            select id, xid, topic, published_at from "outbox".messages
            where id > p_after and id <= p_upto and published_at < p_before
        ), readers as materialized (
            select r.topic, array_agg((select s from "outbox".subscriptions s where s.id = r.subscription)) as subscriptions
            from "outbox".readers(array(select id from "outbox".subscriptions), array(select distinct topic from aged)) r
            group by r.topic
        )
        select m.id
        from aged m
        left join readers r on r.topic = m.topic
        left join "outbox".heard(array(select distinct topic from aged), p_after, p_upto) h on h.topic = m.topic
        where (
            select bool_and(m.id <= s.last_id and "outbox".admitted(s, m.id, m.xid) and m.published_at <= s.moved_at) is not false
                and (bool_or(m.id > s.after_id) or h.ids @> m.id or w.unsubscribed
                    or m.id in (select message_id from "outbox".cancels where message_id > p_after and message_id <= p_upto and not spare))
            from unnest(r.subscriptions) s)
        except
        select message_id from "outbox".deliveries
        where message_id > p_after and message_id <= p_upto and not (w.dry_dead and state = 'dead' and failed_at < p_before));
end $$;


--
-- Name: discard(integer, bigint[], boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.discard(p_subscription integer, p_ids bigint[], p_only_dead boolean) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
begin
    return "outbox".discard(p_subscription, p_ids, p_only_dead, null);
end $$;


--
-- Name: discard(integer, bigint[], boolean, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.discard(p_subscription integer, p_ids bigint[], p_only_dead boolean, p_by text) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    s       "outbox".subscriptions := "outbox".lock_to_mend(p_subscription);
    v_lanes text[];
begin
    select coalesce(array_agg(message_id), '{}'), coalesce(array_agg(lane), '{}') into p_ids, v_lanes
    from "outbox".deliveries
    where message_id = any (p_ids) and subscription_id = s.id and lease_id is null and (state = 'dead' or not p_only_dead);
    perform "outbox".finish(s.id, null, p_by, p_ids);
    update "outbox".subscriptions set resumed_at = clock_timestamp() where id = s.id and v_lanes <> '{}';
    perform "outbox".promote(s.id, v_lanes, "outbox".held_lanes(s.id));
    perform "outbox".wake(s.pattern);
    return cardinality(v_lanes);
end $$;


--
-- Name: drop_ended_holds(integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.drop_ended_holds(p_subscription integer) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'on'
    SET plan_cache_mode TO 'force_custom_plan'
    AS $$
begin
    if has_table_privilege('"outbox".holds', 'delete') then
        delete from "outbox".holds
        where subscription_id = p_subscription
          and lease_id <> all (array(select id from "outbox".leases where subscription_id = p_subscription and spilled > 0));
    end if;
end $$;


--
-- Name: drop_endpoint(text, text, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.drop_endpoint(p_topic text, p_prefix text, p_before bigint, OUT dropped bigint, OUT next bigint) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    c_rows constant integer := 2000;
    s     "outbox".subscriptions;
    v_ids bigint[] := "outbox".endpoint_jobs(p_topic, p_prefix, p_before, c_rows);
begin
    next := v_ids[c_rows];
    select * into s from "outbox".subscriptions where consumer_group = 'jobs' and pattern = "outbox".queue_of(p_topic);
    v_ids := array(
        select id from "outbox".messages m
        where id = any (v_ids) and (
            s.id is null or not "outbox".admitted(s, m.id, m.xid)
            or exists (select from "outbox".deliveries where message_id = m.id and subscription_id = s.id offset 0)));
    dropped := case when v_ids = '{}' then 0 else "outbox".end_jobs(v_ids, 'cancelled', null) end;
end $$;


--
-- Name: end_jobs(bigint[], text, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.end_jobs(p_ids bigint[], p_outcome text, p_by text) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
declare
    v_queues text[] := "outbox".ask_to_end(p_ids, p_outcome, p_by);
    s        "outbox".subscriptions;
begin
    for s in
        select * from "outbox".subscriptions where consumer_group = 'jobs' and pattern = any (v_queues) and reshape is null
        order by id for no key update
    loop
        perform "outbox".withdraw(s, "outbox".held_lanes(s.id));
        update "outbox".subscriptions set resumed_at = clock_timestamp() where id = s.id;
        perform "outbox".wake(s.pattern);
    end loop;
    return cardinality(v_queues);
end $$;


--
-- Name: end_temporary(text, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.end_temporary(p_group text, p_pattern text) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET lock_timeout TO '3s'
    AS $$
declare
    c_rows constant integer := 5000;
    s      "outbox".subscriptions;
    l      "outbox".leases;
    v_ids  bigint[];
    v_page bigint[];
    v_upto bigint;
begin
    select * into s from "outbox".subscriptions where consumer_group = p_group and pattern = p_pattern and expires_at is not null for update;
    if not found then
        return true;
    end if;
    -- After a crash, nobody has listened to what lies beyond the cursor.
    v_upto := case when s.expires_at > now() then "outbox".last_message_id() else s.last_id end;
    v_page := array(
        (select message_id from "outbox".deliveries d where subscription_id = s.id and "outbox".in_piles(d) limit c_rows)
        union all
        (select message_id from "outbox".deliveries where subscription_id = s.id and rank is not null order by coalesce(tenant, ''), rank limit c_rows)
        union all
        (select message_id from "outbox".deliveries where subscription_id = s.id and state <> 'leased' and lane <> ''
         order by lane, position limit c_rows));
    v_ids := v_page;
    for l in select * from "outbox".leases where subscription_id = s.id loop
        v_ids := v_ids || "outbox".leased_ids(l);
        delete from "outbox".leases where subscription_id = s.id and id = l.id;
        if l.spilled > 0 then
            perform "outbox".drop_ended_holds(s.id);
        end if;
    end loop;
    delete from "outbox".deliveries where message_id = any (v_ids) and subscription_id = s.id;
    if cardinality(v_page) >= c_rows then
        update "outbox".subscriptions set expires_at = '-infinity', last_id = v_upto, reshape = "outbox".plan_reshape('{drop}') where id = s.id;
        return false;
    end if;

    perform "outbox".forget_tenants(s);
    delete from "outbox".subscriptions where id = s.id;
    insert into "outbox".listened as old (pattern, hour, after_id, upto_id, noted_at)
    select s.pattern, floor(date_part('epoch', now()) / 3600), s.after_id, v_upto, now()
    where v_upto > s.after_id
    on conflict (pattern, hour) do update set after_id = least(old.after_id, excluded.after_id), upto_id = greatest(old.upto_id, excluded.upto_id);
    return true;
end $$;


--
-- Name: ending(outbox.subscriptions, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.ending(s outbox.subscriptions, p_message bigint, OUT outcome text, OUT at timestamp with time zone, OUT who text, OUT error text) RETURNS record
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    d "outbox".deliveries;
begin
    select * into d from "outbox".deliveries where message_id = p_message and subscription_id = s.id;
    if d.committed then
        outcome := 'succeeded';
    elsif found or s.id is null or not (select "outbox".admitted(s, m.id, m.xid) from "outbox".messages m where m.id = p_message) then
        select c.outcome, c.at, c.who, d.last_error into outcome, at, who, error
        from "outbox".withdrawn(p_message, d) c
        where s.id is null or "outbox".is_queue(s);
    else
        select h.kind, h.at, h.who, h.error into outcome, at, who, error
        from "outbox".last_entry(s.id, p_message) h
        where "outbox".is_ending(h.kind);
        if not found and p_message > s.known_after and s.expires_at is null then
            outcome := 'succeeded';
        end if;
    end if;
end $$;


--
-- Name: endpoint_jobs(text, text, bigint, integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.endpoint_jobs(p_topic text, p_prefix text, p_before bigint, p_limit integer) RETURNS bigint[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    v_end   text := left(p_prefix, -1) || '0'; -- which follows the slash
    v_whole boolean := exists (select from pg_index where indexrelid = to_regclass('"outbox".messages_by_key') and indisvalid);
    v_ids   bigint[] := '{}';
    v_found bigint[];
    v_bucket bigint;
begin
    loop
        v_bucket := (select max(id) >> 15 from "outbox".messages where id < p_before);
        exit when v_bucket is null or cardinality(v_ids) = p_limit;
        if v_whole then -- an upgrade has yet to replace the index of version 1
            v_found := array(select id from "outbox".messages where key <> '' and key >= p_prefix and key < v_end and id + 0 < p_before order by id + 0 desc);
        else
            v_found := array(
                select id from "outbox".messages
                where id >> 15 = v_bucket and key <> '' and key >= p_prefix and key < v_end and id + 0 < p_before order by id + 0 desc);
        end if;
        v_ids := v_ids || array(
            select found.id from unnest(v_found) found (id) where (select topic from "outbox".messages m where m.id = found.id) = p_topic
            limit p_limit - cardinality(v_ids));
        exit when v_whole;
        p_before := v_bucket << 15;
    end loop;
    return v_ids;
end $$;


--
-- Name: endpoint_log(text, text, bigint, integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.endpoint_log(p_topic text, p_prefix text, p_before bigint, p_limit integer) RETURNS json
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET "TimeZone" TO 'UTC'
    AS $$
declare
    s "outbox".subscriptions;
begin
    select * into s from "outbox".subscriptions where consumer_group = 'jobs' and pattern = "outbox".queue_of(p_topic);
    return (
        select json_agg(json_build_object(
            'id', m.id, 'uuid', m.uuid, 'metadata', m.metadata, 'state', j.state,
            'outcome', case when j.state is null then ("outbox".ending(s, m.id)).outcome end,
            'due_at', case when j.state = 'waiting' and due.at > clock_timestamp() then least(due.at, '9999-12-31Z') end,
            'attempts', (
                select json_agg(json_build_object('at', at, 'detail', detail) order by n) from "outbox".history
                where message_id = m.id and subscription_id = s.id and (detail is not null or kind = 'crashed'))
        ) order by m.id desc)
        from unnest("outbox".endpoint_jobs(p_topic, p_prefix, p_before, p_limit)) page (id)
        cross join lateral (select id, uuid, metadata from "outbox".messages where id = page.id offset 0) m
        cross join lateral "outbox".job_standing(m.id) j
        cross join lateral (
            select greatest((j.d).due_at, t.rests_until, t.asked_until) from "outbox".tenant_row(s.id, "outbox".tenant_of(m.metadata)) t) due (at));
end $$;


--
-- Name: enforce(outbox.subscriptions); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.enforce(s outbox.subscriptions) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_was jsonb := s.in_force;
    -- Then some tenants have limits of their own, as one that is down has.
    v_own boolean := "outbox".has_probes(s) or exists (select from "outbox".tenants where subscription_id = s.id and limits is not null);
    v_now timestamptz := clock_timestamp();
begin
    select coalesce(jsonb_object_agg(key, value), case when v_own then '{}'::jsonb end) into s.in_force
    from jsonb_each(coalesce(s.limits, '{}') || coalesce(s.overrides, '{}'))
    where coalesce(value -> 'count', value) <> '0';
    update "outbox".subscriptions
    set limits = s.limits, overrides = s.overrides, in_force = s.in_force, ranked = true,
        counts_tenants = v_own or coalesce(s.in_force ? 'tenant_concurrency', false),
        started_at = "outbox".after_starts(s.in_force -> 'rate', started_at, v_now, 0),
        opens_at = "outbox".closed_until(s.in_force -> 'rate', started_at, v_now), resumed_at = v_now
    where id = s.id
    returning * into s;

    update "outbox".leases l set ids = "outbox".ranges_of("outbox".leased_ids(l)) where subscription_id = s.id and ids is null;
    perform "outbox".recount_tenants(s);
    -- Exchanges review these in pages.
    if v_was -> 'tenant_rate' is distinct from s.in_force -> 'tenant_rate' then
        update "outbox".tenants set opens_at = v_now where subscription_id = s.id and opens_at < 'infinity' and opens_at > v_now;
    end if;
    perform "outbox".wake(s.pattern);
end $$;


--
-- Name: enqueue(text, jsonb, text, text, interval, timestamp with time zone, integer, interval, interval, text, boolean, text, integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.enqueue(topic text, args jsonb, unique_key text DEFAULT NULL::text, key text DEFAULT NULL::text, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT NULL::integer, debounce interval DEFAULT NULL::interval, max_wait interval DEFAULT NULL::interval, uuid text DEFAULT NULL::text, notify boolean DEFAULT true, tenant text DEFAULT NULL::text, priority integer DEFAULT NULL::integer) RETURNS text
    LANGUAGE plpgsql
    AS $_$
declare
    v_payload bytea := convert_to(args::text, 'UTF8');
    v_problem text := case
        when not "outbox".is_job_topic(coalesce(topic, ''))
            then format('no job has topic %L: it must be $job/<queue>/<name>, each of 1 to 100 ASCII letters, digits or _.:-', left(topic, 255))
        when args is null then 'args is NULL; pass ''null'' or ''{}'' for none'
        when octet_length(unique_key) > 1024 then format('unique_key has %s bytes, over the limit of 1024', octet_length(unique_key))
        when debounce is not null and coalesce(unique_key, '') = '' then 'debounce needs a unique_key'
        when debounce is not null and num_nonnulls(delay, run_at) > 0 then 'give debounce, or delay or run_at, not both'
        when debounce not between '1 microsecond' and '100 years' then format('debounce %s must be positive, and 100 years at most', debounce)
        when max_wait is not null and (max_wait between debounce and '100 years') is not true then 'max_wait needs a debounce, and must lie between that and 100 years'
        else coalesce(
            "outbox".publish_problem(topic, v_payload, key, null, delay, run_at, max_attempts, uuid),
            "outbox".marks_problem(tenant, priority::text))
    end;
begin
    if v_problem is not null then
        raise exception 'outbox: cannot enqueue: %', v_problem using errcode = 'invalid_parameter_value';
    elsif coalesce(unique_key, '') = '' then
        return "outbox".publish(topic, v_payload, key, null, delay, run_at, max_attempts, uuid, notify, tenant, priority);
    end if;
    return ("outbox".append_jobs(
        topic, array[coalesce(uuid, gen_random_uuid()::text)], array[coalesce(key, '')],
        array[nullif("outbox".marks_entries(tenant, priority), '{}')::text], array[v_payload],
        array[to_jsonb(coalesce(run_at, clock_timestamp() + delay)) #>> '{}'], null, array[max_attempts], notify, array[unique_key],
        array[extract(epoch from debounce) * 1e6]::bigint[], array[extract(epoch from max_wait) * 1e6]::bigint[]))[1];
end $_$;


--
-- Name: exchange(integer, boolean, boolean, outbox.demand, integer, bigint, interval, boolean, bigint[], bigint[], bigint[], jsonb, boolean, text[], text[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.exchange(p_subscription integer, p_serial boolean, p_dead_blocks boolean, w outbox.demand, p_admit integer, p_known bigint, p_lease_time interval, p_notify boolean, p_acks bigint[], p_ack_runs bigint[], p_given_back bigint[], p_failures jsonb, p_holding boolean, p_lanes text[], p_full_lanes text[], OUT status text, OUT ids bigint[], OUT attempts integer[], OUT suspicions integer[], OUT stalled bigint[], OUT more boolean, OUT contended boolean, OUT wait_us bigint) RETURNS record
    LANGUAGE plpgsql
    AS $$
begin
    select x.status, x.ids, x.attempts, x.suspicions, x.stalled, x.more, x.contended, x.wait_us
    into status, ids, attempts, suspicions, stalled, more, contended, wait_us
    from "outbox".exchange(
        p_subscription => p_subscription, p_serial => p_serial, p_dead_blocks => p_dead_blocks,
        p_lease => w.lease, p_claim => w.claim, p_known => p_known, p_lease_time => p_lease_time, p_notify => p_notify,
        p_room => w.room, p_bytes => w.bytes, p_run => w.run, p_slots => w.slots, p_suspect => w.suspect, p_admit => p_admit,
        p_hungry => w.hungry, p_acks => p_acks, p_ack_runs => p_ack_runs, p_given_back => p_given_back, p_failures => p_failures,
        p_holding => p_holding, p_lanes => p_lanes, p_full_lanes => p_full_lanes) x;
end $$;


--
-- Name: exchange(integer, boolean, boolean, bigint, bigint, bigint, interval, boolean, integer, bigint, integer, integer, boolean, integer, boolean, bigint[], bigint[], bigint[], jsonb, boolean, text[], text[], text, text, interval, text, integer, bigint[], bigint[], integer, text[], jsonb); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.exchange(p_subscription integer, p_serial boolean, p_dead_blocks boolean, p_lease bigint, p_claim bigint, p_known bigint, p_lease_time interval, p_notify boolean, p_room integer, p_bytes bigint, p_run integer, p_slots integer, p_suspect boolean, p_admit integer, p_hungry boolean, p_acks bigint[], p_ack_runs bigint[], p_given_back bigint[], p_failures jsonb, p_holding boolean, p_lanes text[], p_full_lanes text[], p_group text DEFAULT NULL::text, p_pattern text DEFAULT NULL::text, p_keep_alive interval DEFAULT NULL::interval, p_worker text DEFAULT NULL::text, p_slow integer DEFAULT 0, p_slow_ids bigint[] DEFAULT NULL::bigint[], p_slow_us bigint[] DEFAULT NULL::bigint[], p_ahead integer DEFAULT 1000, p_open_lanes text[] DEFAULT NULL::text[], p_remarks jsonb DEFAULT NULL::jsonb, OUT status text, OUT ids bigint[], OUT attempts integer[], OUT suspicions integer[], OUT bytes bigint, OUT messages text, OUT stalled bigint[], OUT more boolean, OUT contended boolean, OUT wait_us bigint, OUT behind boolean, OUT backed_up boolean, OUT start_within_us bigint, OUT new_pattern text) RETURNS record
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
    c_few        constant integer := 8;
    c_little     constant integer := 8192;
    w         "outbox".request := row(p_lease, p_claim, p_room, p_bytes, p_run, p_slots, p_suspect, p_admit);
    s         "outbox".subscriptions;
    l         "outbox".leases;
    v_mine    "outbox".leases;
    v_others  "outbox".leases[] := '{}';
    v_theirs  text[] := '{}';
    v_spilled boolean := false;
    v_moved   integer := 0;
    v_lanes   text[] := '{}'; -- of what this call leases
    v_looked  record;
    v_settled record;
    v_claimed record;
    v_new     record;
    v_sight   record;
    v_ranks   boolean := false;
begin
    ids := '{}';
    bytes := 0;
    stalled := '{}';
    more := false;
    contended := false;
    behind := false;

    if p_claim = 1 and p_keep_alive is null then
        v_looked := "outbox".look(p_subscription, p_serial, p_dead_blocks, p_pattern, w);
        status := v_looked.status;
        wait_us := v_looked.wait_us;
        new_pattern := v_looked.new_pattern;
        if status is not null then
            return;
        end if;
    end if;

    s := "outbox".load_subscription(p_subscription, p_serial, p_dead_blocks, true);
    -- A failover can lose a subscription, and give its id to another. Only a lasting one is renamed.
    if s.consumer_group <> p_group and (s.revision = 0 or p_keep_alive is not null) then
        perform "outbox".check_alive(null);
    end if;
    new_pattern := case when s.pattern <> p_pattern then s.pattern end;
    s.paused := s.paused or new_pattern is not null;
    if s.expires_at < clock_timestamp() + p_keep_alive * 0.9 then
        update "outbox".subscriptions set expires_at = clock_timestamp() + p_keep_alive where id = s.id;
    end if;
    for l in select * from "outbox".leases where subscription_id = s.id loop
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

    -- An operator who was interrupted has left this to the workers.
    if s.reshape is not null then
        if not s.paused then
            perform "outbox".carry_on(s);
        end if;
        status := case when s.paused then 'paused' else 'ok' end;
        more := not s.paused;
        return;
    end if;

    if v_mine.id is not null then
        v_settled := "outbox".settle(s, v_mine, p_known, p_acks, p_ack_runs, p_given_back, p_failures, p_remarks, p_lanes);
        v_mine := v_settled.l;
        v_moved := v_settled.settled;
        stalled := v_settled.stalled;
        p_lanes := p_lanes || v_settled.stalled_lanes;
        p_full_lanes := p_full_lanes || v_settled.stalled_lanes;
        -- Under a limit, others wait for the places that this worker does not want again.
        if p_notify and (p_given_back <> '{}' or (s.in_force is not null and v_moved > 0 and w.room = 0)) then
            perform "outbox".wake(s.pattern);
        end if;
    end if;
    if v_others <> '{}' then
        select r.lanes, r.spilled into v_theirs, v_spilled from "outbox".recover(v_others) r;
    end if;

    if "outbox".is_queue(s) then
        more := "outbox".withdraw(s, v_theirs || p_lanes);
    end if;

    if not s.paused and not more and (w.room > 0 or p_ahead > 0) then
        v_sight := "outbox".foresee(s, w);
        v_ranks := v_sight.ranks;
    end if;

    status := 'ok';
    if s.paused then
        status := 'paused';
        more := false;
    elsif more then
        null; -- what is due may be withdrawn
    elsif v_ranks then
        -- Where only rates are limited, quick handlers may take what they start in 5 ms, as p_run is for 100.
        -- A worker of version 1 would not give back what then comes too late.
        if s.in_force is not null and not s.in_force ? 'concurrency' and not s.counts_tenants and p_worker is not null then
            w.slots := least(w.slots::bigint * (1 + w.run / 20), 1000000);
        end if;
        -- All the workers read ahead, and each waits for the pages of the others.
        v_claimed := "outbox".serve(
            s, w, v_mine, v_sight.marked, v_sight.hidden, (p_ahead + cardinality(v_others)) / (1 + cardinality(v_others) / 2), v_theirs || p_lanes);
        w := v_claimed.w;
        ids := v_claimed.ids;
        attempts := v_claimed.attempts;
        suspicions := v_claimed.suspicions;
        v_lanes := v_lanes || v_claimed.lanes;
        more := v_claimed.more;
        behind := v_claimed.behind;
        start_within_us := date_part('epoch', v_claimed.start_by - statement_timestamp()) * 1e6;
    elsif w.room > 0 and v_others <> '{}' and "outbox".yields(s, w) then
        status := 'yielded';
    elsif w.room > 0 then
        v_claimed := "outbox".claim(s, w);
        w := v_claimed.w;
        ids := v_claimed.ids;
        attempts := v_claimed.attempts;
        suspicions := v_claimed.suspicions;
        v_lanes := v_lanes || v_claimed.lanes;
        if w.admit > 0 then
            v_new := "outbox".admit(
                s, w, v_theirs || p_lanes || v_lanes, v_theirs || p_full_lanes || case when w.run = 1 then v_lanes end, v_spilled);
            w := v_new.w;
            ids := ids || v_new.ids;
            v_lanes := v_lanes || v_new.lanes;
            more := v_new.more;
            contended := v_new.contended;
        end if;
    end if;
    bytes := p_bytes - w.bytes;
    -- A job is read after the commit, to see a cancel that came while it was being leased.
    if cardinality(ids) between 1 and c_few and bytes < c_little * 3 / 4 and p_worker is not null and not "outbox".is_queue(s) then
        select json_agg(json_build_object(
            'id', m.id, 'topic', m.topic, 'key', m.key, 'uuid', m.uuid, 'metadata', m.metadata::text, 'payload', encode(m.payload, 'base64'),
            'max_attempts', m.max_attempts, 'published_us', (extract(epoch from m.published_at) * 1000000)::bigint,
            'waited_us', "outbox".waited_us(m.due_at, m.published_at)))
        into messages
        from "outbox".messages m where m.id = any (ids);
        messages := case when octet_length(messages) <= c_little then messages end;
    end if;
    if p_open_lanes <> '{}' then
        backed_up := exists (
            select from unnest("outbox".maybe_parked(s.id, p_open_lanes)) open (lane) cross join lateral "outbox".parked_head(s.id, open.lane) head
            where head.due_at <= clock_timestamp());
    end if;

    if p_holding or ids <> '{}' or stalled <> '{}' then
        if v_mine.id is null then
            select s.id, p_lease, '{}', 0, 0 into v_mine.subscription_id, v_mine.id, v_mine.ids, v_mine.spilled, v_mine.strained;
        end if;
        v_mine.claim := p_claim;
        v_mine.worker := p_worker;
        v_mine.slow_count := nullif(p_slow, 0);
        v_mine.slow_ids := p_slow_ids;
        v_mine.slow_since := null;
        if p_slow > 0 then
            v_mine.slow_since := array(select statement_timestamp() - us * interval '1 microsecond' from unnest(p_slow_us) us);
        end if;
        v_mine.expires_at := clock_timestamp() + p_lease_time;
        if p_hungry and ids <> '{}' and not v_ranks then
            v_mine.hungry_until := clock_timestamp() + c_hungry_for;
        end if;
        perform "outbox".store_lease(v_mine, p_lanes, ids, v_lanes, v_moved + cardinality(ids));
    elsif v_mine.id is not null then
        delete from "outbox".leases where subscription_id = s.id and id = p_lease;
    end if;
    if s.in_force is null or "outbox".lease_size(v_mine) + cardinality(ids) < w.slots then
        wait_us := date_part('epoch', "outbox".next_due(s.id, w.lease, w.suspect) - clock_timestamp()) * 1e6;
    end if;
end $$;


--
-- Name: tenants; Type: TABLE; Schema: outbox; Owner: -
--

CREATE TABLE outbox.tenants (
    subscription_id integer NOT NULL,
    running integer DEFAULT 0 NOT NULL,
    rank smallint,
    paused boolean DEFAULT false NOT NULL,
    started_at timestamp with time zone,
    opens_at timestamp with time zone,
    name text NOT NULL COLLATE pg_catalog."C",
    heads outbox.place[],
    limits jsonb,
    failing_since timestamp with time zone,
    lapses_at timestamp with time zone,
    rests_until timestamp with time zone,
    asked_until timestamp with time zone,
    probe_at timestamp with time zone,
    strikes smallint,
    given_up boolean,
    slow boolean DEFAULT false NOT NULL
)
WITH (fillfactor='70', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000');


--
-- Name: failing_since(outbox.tenants, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.failing_since(t outbox.tenants, p_now timestamp with time zone) RETURNS timestamp with time zone
    LANGUAGE sql IMMUTABLE
    AS $$ select case when t.lapses_at > p_now then t.failing_since end $$;


--
-- Name: find_jobs(text, text, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.find_jobs(p_topic text, p_uuid text, p_unique_key text) RETURNS bigint[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET max_parallel_workers_per_gather TO '0'
    AS $_$
declare
    c_buckets constant integer := 64; -- of the index on UUIDs, for each statement
    v_name   text := split_part(p_topic, '/', 3);
    v_bucket bigint := (select max(id) >> 15 from "outbox".messages);
    v_id     bigint;
begin
    if p_unique_key <> '' then
        return (select message_id || earlier from "outbox".unique_jobs where job = v_name and key = p_unique_key);
    elsif exists (select from pg_index where indexrelid = to_regclass('"outbox".messages_by_uuid') and indisvalid) then
        return array(
            select max(id + 0) from "outbox".messages
            where uuid <> '' and hashtext(uuid) = hashtext(p_uuid collate "C") and uuid = p_uuid and topic like '$job/%' and split_part(topic, '/', 3) = v_name);
    end if;
    while v_id is null and v_bucket is not null loop
        select max(id + 0), (select max(id) >> 15 from "outbox".messages where id < (v_bucket - c_buckets + 1) << 15) into v_id, v_bucket
        from "outbox".messages
        where id >> 15 = any (array(select generate_series(v_bucket - c_buckets + 1, v_bucket)))
          and uuid <> '' and hashtext(uuid) = hashtext(p_uuid collate "C") and uuid = p_uuid and topic like '$job/%' and split_part(topic, '/', 3) = v_name;
    end loop;
    return array[v_id];
end $_$;


--
-- Name: finish(integer, bigint, text, bigint[], bigint[], jsonb); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.finish(p_subscription integer, p_lease bigint, p_who text, p_ids bigint[], p_runs bigint[] DEFAULT '{}'::bigint[], p_remarks jsonb DEFAULT NULL::jsonb) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    s         "outbox".subscriptions;
    v_deleted bigint := 0;
    v_rest    bigint[] := '{}';
    v_entries "outbox".entry[];
    v_unsuccessful bigint;
begin
    if p_ids = '{}' and p_runs = '{}' then
        return;
    end if;
    select * into s from "outbox".subscriptions where id = p_subscription;
    -- A plain success leaves no entry, and is deleted without being read back.
    if p_ids <> '{}' and p_lease is not null and p_remarks is null then
        delete from "outbox".deliveries
        where message_id = any (p_ids) and subscription_id = s.id and lease_id = p_lease
          and failed_at is null and cancelled is null and message_id + 0 > s.known_after;
        get diagnostics v_deleted = row_count;
    end if;
    if v_deleted < cardinality(p_ids) then
        v_rest := p_ids;
    end if;
    for i in 1 .. cardinality(p_runs) by 2 loop
        delete from "outbox".deliveries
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
        delete from "outbox".deliveries d
        where message_id = any (v_rest) and subscription_id = s.id and lease_id is not distinct from p_lease
        returning d, message_id, attempts, last_error
    ), ended as (
        select g.*, c.at, case when c.outcome is null then p_who else c.who end as who,
               coalesce(c.outcome, case when p_lease is null or p_remarks -> g.message_id::text -> 'discard' = 'true' then 'discarded' else 'succeeded' end) as outcome
        from gone g left join lateral (select * from "outbox".withdrawn(g.message_id, g.d) where "outbox".is_queue(s)) c on true
    )
    select count(*) filter (where outcome <> 'succeeded'), array_agg(row(
        message_id, coalesce(at, clock_timestamp()), outcome, case when outcome = 'succeeded' then attempts + 1 end,
        who, case when outcome <> 'succeeded' then last_error end)::"outbox".entry)
    into v_unsuccessful, v_entries
    from ended e
    where outcome <> 'succeeded' or message_id <= s.known_after or p_remarks ? message_id::text or exists (select from "outbox".last_entry(s.id, e.message_id));
    perform "outbox".note(s.id, v_entries, p_remarks);
    update "outbox".subscriptions set unsuccessful = unsuccessful + v_unsuccessful where id = s.id and v_unsuccessful > 0;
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
-- Name: first_due(outbox.subscriptions); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.first_due(s outbox.subscriptions, OUT first outbox.place) RETURNS outbox.place
    LANGUAGE plpgsql
    AS $$
declare
    c_pile  constant integer := 1000; -- index entries
    c_lasts constant interval := '1 minute';
    v_now     timestamptz := clock_timestamp();
    v_expired boolean := s.due_until <= v_now;
    v_read    bigint := pg_stat_get_xact_tuples_returned('"outbox".deliveries_due'::regclass);
begin
    if v_expired then
        s.due_from := '-infinity';
    elsif s.due_until is not null then
        select f.due_from, f.due_from_id into s.due_from, s.due_from_id from "outbox".subscriptions f where f.id = s.id;
    end if;
    select d.due_at, d.message_id into first.due_at, first.message_id
    from unnest('{plain,marked}'::text[]) pile cross join lateral (
        select d.due_at, d.message_id from "outbox".deliveries d
        where d.subscription_id = s.id and "outbox".in_pile(d, pile) and (d.due_at, d.message_id) >= (s.due_from, s.due_from_id)
        order by d.due_at, d.message_id
        limit 1) d
    order by d.due_at, d.message_id
    limit 1;

    if pg_stat_get_xact_tuples_returned('"outbox".deliveries_due'::regclass) - v_read > c_pile then
        update "outbox".subscriptions f
        set due_from = least(first.due_at, v_now), due_from_id = case when first.due_at <= v_now then first.message_id else 0 end,
            due_until = case when v_expired is false then f.due_until else v_now + c_lasts end
        where f.id = s.id;
    elsif v_expired then
        update "outbox".subscriptions f set due_from = default, due_from_id = default, due_until = null where f.id = s.id;
    end if;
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
    last_error text,
    waits_for text COLLATE pg_catalog."C",
    kept_error text,
    last_run boolean,
    unproven integer,
    cancelled boolean,
    tenant text COLLATE pg_catalog."C",
    priority smallint,
    rank smallint
)
WITH (autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='20000', autovacuum_vacuum_cost_delay='1');


--
-- Name: first_suspect(integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.first_suspect(p_subscription integer) RETURNS SETOF outbox.deliveries
    LANGUAGE sql STABLE
    AS $$
    select * from "outbox".deliveries d
    where d.subscription_id = p_subscription and "outbox".in_pile(d, 'apart')
      and (select t.opens_at is null or t.probe_at <= statement_timestamp() is true from "outbox".tenants t
           where t.subscription_id = p_subscription and t.name = d.tenant) is not false
    order by d.due_at, d.message_id
    limit 1
$$;


--
-- Name: followers(outbox.deliveries, integer, timestamp with time zone, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.followers(head outbox.deliveries, p_most integer, p_now timestamp with time zone, p_pauses boolean) RETURNS SETOF outbox.deliveries
    LANGUAGE sql STABLE
    AS $$
    select (f).*
    from (
        select f, bool_and((f).due_at <= p_now and (f).suspicion < 2 and not (p_pauses and "outbox".is_paused((f).subscription_id, (f).tenant)))
            over (rows unbounded preceding) as unbroken
        from (
            select f from "outbox".deliveries f
            where f.subscription_id = head.subscription_id and f.lane = head.lane and f.lane <> '' and f.state <> 'leased' and f.position > head.position
            order by f.position
            limit p_most) behind
    ) judged
    where head.lane <> '' and head.failed_at is null and unbroken
$$;


--
-- Name: foresee(outbox.subscriptions, outbox.request); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.foresee(s outbox.subscriptions, w outbox.request, OUT ranks boolean, OUT marked bigint[], OUT hidden boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    v_high  bigint := "outbox".last_message_id();
    v_found record;
    v_first "outbox".place;
begin
    marked := '{}';
    hidden := false;
    if not s.serial and s.in_force is null then
        v_found := "outbox".marked_unread(s, v_high);
        marked := v_found.ids;
        hidden := v_found.hidden;
    end if;
    ranks := s.in_force is not null or s.turns is not null
        or ((hidden or marked <> '{}') and (s.target is not null or v_high - s.last_id > least(w.room, w.admit)));
    if ranks or not (s.ranked or hidden or marked <> '{}') then
        return;
    end if;

    v_first := "outbox".first_due(s);
    if v_first.due_at <= clock_timestamp() then
        ranks := hidden or marked <> '{}' or "outbox".pile_head(s.id, 'marked', v_first.due_at, v_first.message_id) <= clock_timestamp();
    end if;
    if s.ranked and ranks is not true then
        ranks := exists (select from "outbox".tenants where subscription_id = s.id);
    end if;
    ranks := ranks is true;
end $$;


--
-- Name: forget_accounts(bigint[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.forget_accounts(p_ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $_$
declare
    v_first bigint := (select min(id) from unnest(p_ids) id);
    v_last  bigint := (select max(id) from unnest(p_ids) id);
    v_table text;
    v_used  boolean;
begin
    foreach v_table in array '{history,cancels,reports}'::text[] loop
        execute format('select exists (select from "outbox".%I where message_id between $1 and $2)', v_table) into v_used using v_first, v_last;
        if v_used then
            execute format('delete from "outbox".%I where message_id = any ($1)', v_table) using p_ids;
        end if;
    end loop;
end $_$;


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
    lanes text[] NOT NULL COLLATE pg_catalog."C",
    ids int8multirange,
    spilled integer DEFAULT 0 NOT NULL,
    strained smallint DEFAULT 0 NOT NULL,
    slow_count integer,
    slow_ids bigint[],
    slow_since timestamp with time zone[],
    worker text
)
WITH (fillfactor='20', autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000');
ALTER TABLE ONLY outbox.leases ALTER COLUMN lanes SET STORAGE EXTERNAL;
ALTER TABLE ONLY outbox.leases ALTER COLUMN ids SET STORAGE EXTERNAL;


--
-- Name: forget_claims(outbox.subscriptions, outbox.leases, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.forget_claims(s outbox.subscriptions, l outbox.leases, p_known bigint) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
declare
    v_ids bigint[] := "outbox".leased_ids(l);
begin
    v_ids := array(
        select message_id from "outbox".deliveries where message_id = any (v_ids) and subscription_id = s.id and lease_id = l.id and claim > p_known);
    perform "outbox".free_places(s, l.id, v_ids);
    update "outbox".deliveries set state = "outbox".parked_state(lane), lease_id = null, claim = null
    where message_id = any (v_ids) and subscription_id = s.id;
    perform "outbox".note_due(s.id, v_ids);
    return v_ids;
end $$;


--
-- Name: forget_tenants(outbox.subscriptions); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.forget_tenants(s outbox.subscriptions) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if s.ranked then
        delete from "outbox".tenants where subscription_id = s.id;
    end if;
end $$;


--
-- Name: free_places(outbox.subscriptions, bigint, bigint[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.free_places(s outbox.subscriptions, p_lease bigint, p_ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if s.counts_tenants then
        perform "outbox".review_tenants(s, clock_timestamp(), null, null, array(
            select tenant from "outbox".deliveries where message_id = any (p_ids) and subscription_id = s.id and lease_id = p_lease and tenant <> ''));
    end if;
end $$;


--
-- Name: gap_us(jsonb); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.gap_us(rate jsonb) RETURNS double precision
    LANGUAGE sql IMMUTABLE
    AS $$ select ((rate -> 'per_us')::float8 + 2 * "outbox".slack_us(rate)) / nullif((rate -> 'count')::float8, 0) $$;


--
-- Name: gather(outbox.subscriptions, outbox.request, bigint[], boolean, integer, text[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.gather(s outbox.subscriptions, w outbox.request, p_marked bigint[], p_hidden boolean, p_page integer, p_held text[], OUT more boolean, OUT behind boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    c_new_share constant integer := 8; -- as in claim
    -- Starts wait while a page is read, and a limit does not make up for them afterwards.
    c_small constant integer := least(p_page, 500);
    -- Under a limit every message is parked anyway, and once it is, a waiting worker has nothing to poll for.
    v_ahead boolean := p_hidden or s.in_force is not null;
    v_room  integer := w.room;
    v_short boolean;
    v_leapt record;
    v_first "outbox".place;
begin
    if p_marked <> '{}' and not (p_hidden and s.target is null and p_marked[1] <= s.last_id + p_page) then
        v_leapt := "outbox".leap(s, p_marked, p_held);
        s := v_leapt.s;
        v_ahead := v_ahead or not v_leapt.whole;
    end if;

    v_short := v_ahead;
    if not v_ahead then
        v_short := "outbox".line_up_plain(s.id, v_room, "outbox".first_due(s)) < v_room;
    end if;
    w.room := 0;
    w.admit := case
        when s.in_force is not null then greatest(c_small, least(v_room, "outbox".starts_allowed(s.in_force -> 'rate', s.started_at, clock_timestamp())))
        when v_ahead then greatest(p_page, w.admit)
        when v_short then greatest(c_small, w.admit)
        else (w.admit + c_new_share - 1) / c_new_share end;
    more := false;
    if w.admit > 0 then
        more := ("outbox".admit(s, w, p_held, '{}', false)).more;
    end if;
    behind := false;
    v_first := "outbox".first_due(s);
    if v_first.due_at <= clock_timestamp() then
        perform "outbox".line_up_plain(s.id, v_room, v_first) where v_short;
        behind := "outbox".line_up_marked(s.id, v_first);
    end if;
    behind := "outbox".open_tenants(s) or behind or (v_ahead and more);
end $$;


--
-- Name: give_back(outbox.subscriptions, outbox.leases, bigint[], jsonb, jsonb); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.give_back(s outbox.subscriptions, l outbox.leases, p_ids bigint[], p_failures jsonb, p_remarks jsonb, OUT stalled bigint[], OUT stalled_lanes text[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    v_locked bigint[];
begin
    v_locked := array(
        select message_id from "outbox".deliveries
        where message_id = any (p_ids) and subscription_id = s.id and lease_id = l.id
        for update skip locked);
    select coalesce(array_agg(message_id), '{}'), coalesce(array_agg(lane) filter (where lane <> ''), '{}')
    into stalled, stalled_lanes
    from "outbox".deliveries
    where message_id = any (array(select unnest(p_ids) except select unnest(v_locked)))
      and subscription_id = s.id and lease_id = l.id;

    perform "outbox".free_places(s, l.id, v_locked);
    -- A commit whose reply was lost looked like a failure to the worker.
    perform "outbox".finish(s.id, l.id, l.worker, array(
        select message_id from "outbox".deliveries where message_id = any (v_locked) and subscription_id = s.id and committed));

    update "outbox".deliveries d
    set lease_id = null, claim = null, last_run = null,
        (state, lane, due_at, attempts, unproven, suspicion, failed_at, last_error, kept_error, waits_for) = (
            select case when f.dead then 'dead' else "outbox".parked_state(d.lane) end,
                   case when f.dead and (f.unblock or not s.dead_blocks) then '' else d.lane end,
                   coalesce(clock_timestamp() + f.delay_us * interval '1 microsecond', d.due_at),
                   least(d.attempts::bigint + coalesce(f.spend::integer, 0), 2147483646),
                   case when f.spend is not true then d.unproven end,
                   case verdict
                       when 'failed' then 0
                       -- It may come from a worker that could not judge a crash on the last attempt.
                       when 'snoozed' then case when d.suspicion = 3 then 3 else 0 end
                       when 'lapsed' then case when d.last_run then 3 else d.suspicion end
                       else d.suspicion end,
                   case verdict when 'released' then d.failed_at else clock_timestamp() end,
                   case verdict when 'released' then d.last_error when 'snoozed' then "outbox".beside_kept(f.error, kept) else f.error end,
                   case verdict when 'released' then d.kept_error when 'snoozed' then coalesce(kept, '') end,
                   case verdict when 'released' then d.waits_for else f.waits_for end
            from jsonb_to_record(coalesce(p_failures -> d.message_id::text, '{}'))
                    as f (spend boolean, dead boolean, unblock boolean, lapsed boolean, delay_us bigint, error text, waits_for text),
                lateral (
                    select case when f.spend is null then 'released' when f.lapsed then 'lapsed' when f.spend or f.dead then 'failed' else 'snoozed' end,
                           coalesce(d.kept_error, d.last_error)) judged (verdict, kept))
    where message_id = any (v_locked) and subscription_id = s.id;
    perform "outbox".note_due(s.id, v_locked);
    perform "outbox".note_failures(s.id, array(
        select row(message_id, failed_at, case when p_failures -> message_id::text -> 'lapsed' = 'true' then 'crashed' else 'failed' end,
                   attempts, l.worker, last_error)::"outbox".entry
        from "outbox".deliveries
        where message_id = any (array(select id from unnest(v_locked) id where p_failures -> id::text -> 'spend' = 'true')) and subscription_id = s.id
    ), p_remarks);
end $$;


--
-- Name: give_up(integer, bigint, interval, text, jsonb, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.give_up(p_subscription integer, p_message bigint, p_after interval, p_topic text, p_notice jsonb, p_notify boolean) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET "TimeZone" TO 'UTC'
    AS $$
declare
    t        "outbox".tenants;
    v_tenant text;
    v_since  timestamptz;
begin
    for locked in 0 .. 1 loop
        perform "outbox".lock_subscription(p_subscription) where locked = 1;
        select tenant into v_tenant from "outbox".deliveries
        where message_id = p_message and subscription_id = p_subscription and waits_for is distinct from 'acquitted';
        t := "outbox".tenant_row(p_subscription, v_tenant);
        v_since := "outbox".failing_since(t, clock_timestamp());
        if v_tenant is null or (t.given_up and v_since is not null) or coalesce(clock_timestamp() - v_since, '0') < p_after then
            return;
        end if;
    end loop;
    v_since := coalesce(v_since, clock_timestamp());
    update "outbox".tenants set given_up = true, failing_since = v_since, lapses_at = greatest(lapses_at, clock_timestamp() + interval '1 day')
    where subscription_id = p_subscription and name = v_tenant;
    if found then
        perform "outbox".publish(p_topic, p_notice || jsonb_build_object('since', v_since), notify => p_notify, priority => 1);
    end if;
end $$;


--
-- Name: has_lined(outbox.subscriptions, boolean, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.has_lined(s outbox.subscriptions, p_paused boolean, p_upto bigint) RETURNS boolean
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
begin
    if not s.ranked then
        return false;
    end if;
    return exists (
        select from "outbox".tenants t cross join unnest(t.heads) h
        cross join lateral (select from "outbox".line_from(s.id, t.name, h) where message_id + 0 <= p_upto limit 1) d
        where t.subscription_id = s.id and t.paused = p_paused);
end $$;


--
-- Name: has_probes(outbox.subscriptions); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.has_probes(s outbox.subscriptions) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $_$ select s.consumer_group = 'jobs' and s.pattern = '$job/outbox.endpoints/*' $_$;


--
-- Name: has_requests(outbox.subscriptions); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.has_requests(s outbox.subscriptions) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
begin
    if s.ahead is not null then
        if exists (select from "outbox".cancels where message_id = any (s.ahead) and queue = s.pattern and not deferred) then
            return true;
        end if;
    end if;
    return (
        select message_id from "outbox".cancels where queue = s.pattern and not deferred and message_id <= s.last_id order by message_id limit 1
    ) is not null;
end $$;


--
-- Name: has_rules(integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.has_rules(p_subscription integer) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return exists (select from "outbox".tenants where subscription_id = p_subscription and (paused or limits is not null));
end $$;


--
-- Name: heard(text[], bigint, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.heard(p_topics text[], p_after bigint, p_upto bigint) RETURNS TABLE(topic text, ids int8multirange)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'on'
    SET enable_nestloop TO 'on'
    SET jit TO 'off'
    AS $$
declare
    v_patterns text[];
    v_ids      int8multirange[];
begin
    select array_agg(pattern), array_agg(spans) into v_patterns, v_ids
    from (
        select pattern, range_agg(int8range(after_id, upto_id, '(]')) as spans from "outbox".listened
        where strpos(pattern, '*') > 0 and after_id < p_upto and upto_id > p_after
        group by pattern) wild;
    return query
    select t, range_agg(span) -- PostgreSQL 14 has none of multiranges
    from (
        select pattern collate "default", int8range(after_id, upto_id, '(]') from "outbox".listened where pattern = any (p_topics)
        union all
        select pair.topic, unnest(wild.spans)
        from "outbox".pair_up(array(select generate_subscripts(v_patterns, 1)), v_patterns, p_topics) pair
        join unnest(v_ids) with ordinality wild (spans, n) on wild.n = pair.pattern_id
    ) found (t, span)
    group by t;
end $$;


--
-- Name: heed(outbox.subscriptions, bigint, jsonb, jsonb); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.heed(s outbox.subscriptions, p_lease bigint, p_remarks jsonb, INOUT p_failures jsonb) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
declare
    c_down     constant integer := 3;
    c_shortest constant interval := '1 second';
    c_silence  constant interval := '1 day'; -- after the last retry was due
    v_now timestamptz := clock_timestamp();
    t     "outbox".tenants;
    r     record;
begin
    for r in
        select message_id::text as id from "outbox".deliveries
        where message_id = any (array(select jsonb_object_keys(p_failures)::bigint)) and subscription_id = s.id and waits_for = 'acquitted'
    loop
        p_remarks := p_remarks - r.id;
        p_failures := jsonb_set(p_failures, array[r.id, 'delay_us'], '0');
    end loop;
    for r in
        select d.tenant, bool_or(k.sign = 'well') as well, bool_or(k.sign = 'refused') as refused, bool_or(k.slow) as slow,
               sum(case k.sign when 'failed' then 1 when 'down' then c_down else 0 end) as strikes,
               "outbox".microseconds(max(k.wait_us)) as wait, "outbox".microseconds(max(k.longest_us)) as longest,
               "outbox".microseconds(coalesce(max((p_failures -> e.key ->> 'delay_us')::bigint), 0)) as retry
        from jsonb_each(p_remarks) e
        cross join lateral jsonb_to_record(e.value) k (sign text, slow boolean, wait_us bigint, longest_us bigint)
        cross join lateral (
            select tenant from "outbox".deliveries
            where message_id = e.key::bigint and subscription_id = s.id and lease_id = p_lease and cancelled is null offset 0) d
        where d.tenant <> '' and k.sign is not null
        group by d.tenant
        having bool_or(k.sign <> 'well' or k.wait_us is not null) or exists (
            select from "outbox".tenants where subscription_id = s.id and name = d.tenant and coalesce(failing_since, asked_until) is not null offset 0)
    loop
        t := "outbox".tenant_row(s.id, r.tenant);
        if r.well or "outbox".failing_since(t, v_now) is null then
            select null, null, null, null, null into t.failing_since, t.lapses_at, t.strikes, t.given_up, t.rests_until;
        end if;
        t.asked_until := greatest(case when t.asked_until > v_now then t.asked_until end, v_now + r.wait);
        if not r.well then
            t.failing_since := coalesce(t.failing_since, v_now);
            t.strikes := case when r.refused then 0 else least(coalesce(t.strikes, 0) + r.strikes, c_down) end;
            -- It rests for as long as it has failed, so the rests double.
            t.rests_until := case when t.strikes = c_down
                then v_now + least(greatest(v_now - t.failing_since, c_shortest), r.longest) * (1 - random() / 4) end;
            t.lapses_at := greatest(t.lapses_at, greatest(v_now + r.retry, t.rests_until, t.asked_until) + c_silence);
        end if;
        update "outbox".tenants
        set failing_since = t.failing_since, lapses_at = t.lapses_at, strikes = t.strikes, given_up = t.given_up,
            rests_until = t.rests_until, asked_until = t.asked_until, slow = r.slow is true and not r.well
        where subscription_id = s.id and name = t.name;
    end loop;
end $$;


--
-- Name: held_by(outbox.subscriptions, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.held_by(s outbox.subscriptions, p_tenant text) RETURNS text
    LANGUAGE plpgsql STABLE
    AS $$
declare
    v_own text;
begin
    if s.ranked and p_tenant <> '' then
        v_own := "outbox".tenant_held_by("outbox".tenant_row(s.id, p_tenant));
    end if;
    return case
        when v_own in ('tenant_paused', 'tenant_down') then v_own
        when "outbox".places_left(s, null) <= 0 and "outbox".is_worked(s.id) then 'concurrency'
        when "outbox".just_closed(s.opens_at) then 'rate'
        else v_own end;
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
-- Name: holds; Type: TABLE; Schema: outbox; Owner: -
--

CREATE TABLE outbox.holds (
    message_id bigint NOT NULL,
    lease_id bigint NOT NULL,
    subscription_id integer NOT NULL,
    lane text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='20000');


--
-- Name: holds_in(integer, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.holds_in(p_subscription integer, p_lane text) RETURNS SETOF outbox.holds
    LANGUAGE sql STABLE
    AS $$
    select * from "outbox".holds h
    where h.subscription_id = p_subscription and h.lane = p_lane collate "C" and h.lane <> ''
      and h.lease_id = (select d.lease_id from "outbox".deliveries d where d.message_id = h.message_id and d.subscription_id = h.subscription_id)
$$;


--
-- Name: hurry_endpoint(integer, text, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.hurry_endpoint(p_subscription integer, p_prefix text, p_lane text) RETURNS text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
declare
    v_end text := left(p_prefix, -1) || '0';
    v_ids bigint[];
    d     record;
begin
    for i in 1 .. 2000 loop
        select message_id, lane, due_at into d from "outbox".deliveries
        where subscription_id = p_subscription and state <> 'leased' and lane <> '' and lane > p_lane and lane < v_end
        order by lane, position limit 1;
        p_lane := d.lane;
        exit when p_lane is null;
        if d.due_at > clock_timestamp() then
            v_ids := v_ids || d.message_id;
        end if;
    end loop;
    perform "outbox".run_now(p_subscription, v_ids) where v_ids is not null;
    return p_lane;
end $$;


--
-- Name: ids_in(int8multirange); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.ids_in(p_ranges int8multirange) RETURNS SETOF bigint
    LANGUAGE sql IMMUTABLE
    AS $$ select generate_series(lower(r), upper(r) - 1) from unnest(p_ranges) r $$;


--
-- Name: in_pile(outbox.deliveries, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.in_pile(d outbox.deliveries, pile text) RETURNS boolean
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$
    select d.state = 'due' and d.rank is null
        and case when d.suspicion >= 2 then 2 when d.priority is null then 0 else 1 end = case pile when 'plain' then 0 when 'marked' then 1 when 'apart' then 2 end
$$;


--
-- Name: in_piles(outbox.deliveries); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.in_piles(d outbox.deliveries) RETURNS boolean
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$
    select d.state = 'due' and d.rank is null and case when d.suspicion >= 2 then 2 when d.priority is null then 0 else 1 end in (0, 1, 2)
$$;


--
-- Name: in_rank_order(outbox.arrival[], bigint[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.in_rank_order(INOUT offers outbox.arrival[], INOUT positions bigint[]) RETURNS record
    LANGUAGE sql IMMUTABLE
    AS $$
    select array_agg(offers[n]), array_agg(positions[n])
    from (
        select n
        from (
            select *, count(*) filter (where n = head) over (partition by priority, tenant order by head) as turn
            from (
                select ordinality as n, first_value(ordinality) over in_lane as head,
                       coalesce(first_value(priority) over in_lane, 0) as priority, coalesce(first_value(tenant) over in_lane, '') as tenant
                from unnest(offers) with ordinality
                window in_lane as (partition by lane, case when lane = '' then ordinality end order by ordinality)
            ) by_head
        ) by_turn
        order by case when n = head then row(-priority, turn, "outbox".seat_of(tenant)) end, n
    ) sorted
$$;


--
-- Name: index_changes(boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.index_changes(p_concurrently boolean) RETURNS TABLE(summary text, statement text)
    LANGUAGE sql STABLE
    AS $_$
    select change.summary, change.statement
    from (values
        (1, 'messages_by_bucket_key', $i$((id >> 15), key, id) where key <> ''$i$),
        (2, 'messages_by_bucket_uuid', $i$((id >> 15), hashtext(uuid)) where uuid <> ''$i$),
        (3, 'messages_marked', $i$(topic, id) where metadata ?| '{_outbox_tenant,_outbox_priority}'$i$),
        (4, 'messages_by_key', null),
        (5, 'messages_by_uuid', null)
    ) wanted (place, name, definition)
    left join pg_index i on i.indexrelid = (select oid from pg_class where relnamespace = '"outbox"'::regnamespace and relname = wanted.name)
    cross join concat(case when p_concurrently then 'concurrently' end) how
    cross join lateral (values
        (1, 'Dropping index ' || name, format('drop index %s "outbox".%I', how, name),
            not i.indisvalid or (i.indisvalid and definition is null)),
        (2, 'Building index ' || name, format('create index %s %I on "outbox".messages %s', how, name, definition),
            i.indisvalid is not true and definition is not null)
    ) change (step, summary, statement, needed)
    where needed
    order by place, step
$_$;


--
-- Name: inspect_idle(integer[], bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.inspect_idle(p_subscriptions integer[], p_high bigint, OUT quiet integer[], OUT paused integer[], OUT movable outbox.subscriptions[], OUT upto bigint, OUT seen pg_snapshot, OUT revisions jsonb) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
#variable_conflict use_column
declare
    c_lag_each  constant integer := 20;
    c_wait_each constant interval := '10 ms';
    c_window    constant integer := 50000;
    v_lag    bigint := c_lag_each * cardinality(p_subscriptions);
    v_epoch  integer := (select epoch from "outbox".settings where cluster = (select system_identifier from pg_control_system()));
    v_now    pg_snapshot := pg_current_snapshot();
    v_usable integer[];
    v_from   bigint;
    v_upto   bigint;
    v_busy   integer[];
    v_late   boolean;
begin
    select array_agg(id) filter (where not paused), array_agg(id) filter (where paused), min(last_id) filter (where not paused),
           jsonb_object_agg(id, revision) filter (where revision > 0)
    into v_usable, paused, v_from, revisions
    from "outbox".subscriptions s
    where id = any (p_subscriptions) and "outbox".is_current(s, v_epoch) and last_id <= p_high
      and (paused or (target is null and reshape is null));
    v_upto := least(p_high, greatest(c_window, 2 * v_lag) + (select id from "outbox".messages where id > v_from order by id limit 1));

    -- For each topic, its newest row, and of each late transaction its first.
    with news as materialized (
        select topic, null::xid8 as xid, max(id) as id from "outbox".messages where id > v_from and id <= v_upto group by topic
        union all
        select topic, xid, min(id) from "outbox".late_rows(v_usable, v_now) group by topic, xid
    )
    select exists (select from news where xid is not null), array(
        select s.id
        from "outbox".readers(case when exists (select from news) then v_usable end, array(select distinct topic from news)) r
        join (select topic, array_agg(xid) as xids, array_agg(id) as ids from news group by topic) n on n.topic = r.topic
        cross join lateral (select * from "outbox".subscriptions where id = r.subscription offset 0) s
        where exists (
            select from unnest(n.xids, n.ids) m (xid, id)
            where m.id > s.last_id or (m.xid is not null and not pg_visible_in_snapshot(m.xid, s.seen))))
    into v_late, v_busy;

    select array_agg(id), array_agg(s) filter (
        where (last_id < v_upto or (last_id = v_upto and v_late))
          and (v_upto < p_high or v_upto - last_id >= v_lag or moved_at <= clock_timestamp() - c_wait_each * (cardinality(p_subscriptions) - 1)))
    into quiet, movable
    from "outbox".subscriptions s
    where id = any (array(select unnest(v_usable) except select unnest(v_busy)));
    upto := v_upto;
    seen := v_now;
end $$;


--
-- Name: is_current(outbox.subscriptions, integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.is_current(s outbox.subscriptions, epoch integer) RETURNS boolean
    LANGUAGE sql STABLE
    AS $_$
    select s.epoch = $2 and pg_snapshot_xmax(s.seen) <= pg_snapshot_xmax(pg_current_snapshot())
$_$;


--
-- Name: is_ending(text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.is_ending(kind text) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $$ select kind in ('succeeded', 'discarded', 'cancelled', 'superseded') $$;


--
-- Name: is_job_topic(text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.is_job_topic(topic text) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $_$
    select topic collate "C" ~ '^[$]job(/[A-Za-z0-9_.:-]+){2}$' and greatest(length(split_part(topic, '/', 2)), length(split_part(topic, '/', 3))) <= 100
$_$;


--
-- Name: is_marked(jsonb); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.is_marked(metadata jsonb) RETURNS boolean
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$ select metadata ?| '{_outbox_tenant,_outbox_priority}' $$;


--
-- Name: is_paused(integer, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.is_paused(p_subscription integer, p_tenant text) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return exists (select from "outbox".tenants where subscription_id = p_subscription and name = p_tenant and paused);
end $$;


--
-- Name: is_queue(outbox.subscriptions); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.is_queue(s outbox.subscriptions) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $_$ select s.consumer_group = 'jobs' and starts_with(s.pattern, '$job/') $_$;


--
-- Name: is_worked(integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.is_worked(p_subscription integer) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return exists (select from "outbox".leases where subscription_id = p_subscription and expires_at > now());
end $$;


--
-- Name: job_standing(bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.job_standing(p_message bigint, OUT uuid text, OUT queue text, OUT state text, OUT stopping boolean, OUT d outbox.deliveries) RETURNS record
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $_$
declare
    v_xid xid8;
    s     "outbox".subscriptions;
begin
    stopping := false;
    select m.uuid, "outbox".queue_of(m.topic), m.xid into uuid, queue, v_xid from "outbox".messages m where m.id = p_message and starts_with(m.topic, '$job/');
    select * into s from "outbox".subscriptions where consumer_group = 'jobs' and pattern = queue;
    select * into d from "outbox".deliveries where message_id = p_message and subscription_id = s.id;
    state := case
        when uuid is null or d.committed then null
        when d.state in ('leased', 'dead') then d.state::text
        when found or s.id is null or not "outbox".admitted(s, p_message, v_xid) then 'waiting' end;
    -- A publisher with the grants of version 1 has none on the table.
    if state is not null and has_table_privilege('"outbox".cancels', 'select') then
        if exists (select from "outbox".withdrawn(p_message, d)) then
            state := null;
        elsif state = 'leased' then
            stopping := exists (select from "outbox".cancels where message_id = p_message and outcome <> 'superseded');
        end if;
    end if;
end $_$;


--
-- Name: job_status(text, text, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.job_status(p_topic text, p_uuid text, p_unique_key text) RETURNS json
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET "TimeZone" TO 'UTC'
    AS $$
declare
    v_id     bigint := ("outbox".find_jobs(p_topic, p_uuid, p_unique_key))[1];
    v_job    record := "outbox".job_standing(v_id);
    v_ending record;
    v_due_at timestamptz;
    s        "outbox".subscriptions;
    d        "outbox".deliveries := v_job.d;
begin
    if v_job.uuid is null then
        return null;
    end if;
    select * into s from "outbox".subscriptions where consumer_group = 'jobs' and pattern = v_job.queue;
    v_ending := "outbox".ending(s, v_id);
    if v_job.state = 'waiting' then
        v_due_at := coalesce(d.due_at, (select due_at from "outbox".messages where id = v_id));
    end if;
    return json_build_object(
        'uuid', v_job.uuid,
        'state', case
            when v_job.state is null then coalesce(v_ending.outcome, 'finished')
            when v_job.state = 'leased' then 'running'
            when v_job.state = 'dead' then 'dead'
            when (v_due_at > clock_timestamp()) is not true then 'waiting'
            when d.failed_at is null then 'scheduled'
            else 'retrying' end,
        'run_at', case when v_due_at > clock_timestamp() then least(v_due_at, '9999-12-31Z') end,
        'ended_at', case when v_job.state = 'dead' then d.failed_at else v_ending.at end,
        'error', case when v_job.state is null then v_ending.error else d.last_error end,
        'failures', (
            select json_agg(json_build_object('attempt', attempt, 'at', at, 'error', error, 'worker', who) order by n)
            from "outbox".history where message_id = v_id and subscription_id = s.id and kind in ('failed', 'crashed')),
        'progress', (select value from "outbox".reports where message_id = v_id and kind = 'progress'),
        'result', (select value from "outbox".reports where message_id = v_id and kind = 'result' and v_ending.outcome = 'succeeded'));
end $$;


--
-- Name: jobs_to_stop(bigint[], boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.jobs_to_stop(p_ids bigint[], p_just_leased boolean) RETURNS bigint[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    if not "outbox".any_request(p_ids) then
        return '{}';
    end if;
    return array(
        select message_id from "outbox".cancels
        where message_id = any (p_ids) and (outcome <> 'superseded' or (p_just_leased and not spare)));
end $$;


--
-- Name: just_closed(timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.just_closed(opens_at timestamp with time zone) RETURNS boolean
    LANGUAGE sql STABLE
    AS $$ select opens_at > now() - interval '3 seconds' $$;


--
-- Name: lane_of(boolean, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.lane_of(serial boolean, key text) RETURNS text
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$ select case when serial then '*' else key end $$;


--
-- Name: history; Type: TABLE; Schema: outbox; Owner: -
--

CREATE TABLE outbox.history (
    message_id bigint NOT NULL,
    subscription_id integer NOT NULL,
    n integer NOT NULL,
    at timestamp with time zone NOT NULL,
    kind text NOT NULL,
    attempt integer,
    who text,
    error text,
    detail jsonb
)
WITH (autovacuum_vacuum_scale_factor='0.05');


--
-- Name: last_entry(integer, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.last_entry(p_subscription integer, p_message bigint) RETURNS SETOF outbox.history
    LANGUAGE sql STABLE
    AS $$
    select * from "outbox".history h where h.message_id = p_message and h.subscription_id = p_subscription order by h.n desc limit 1
$$;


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
-- Name: late_rows(integer[], pg_snapshot); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.late_rows(p_subscriptions integer[], p_upto pg_snapshot) RETURNS SETOF outbox.messages
    LANGUAGE sql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
    with cursors as materialized (
        select seen, last_id, floor_id from "outbox".subscriptions where id = any (p_subscriptions) and last_id > floor_id
    ), points (x, from_here, only_here) as (
        select pg_snapshot_xmax(seen)::text::bigint, last_id, null::bigint from cursors
        union all
        select x::text::bigint + step, null, case when step = 0 then last_id end from cursors, pg_snapshot_xip(seen) x, generate_series(0, 1) step
        union all
        select x::text::bigint + step, null, null from pg_snapshot_xip(p_upto) x, generate_series(0, 1) step
        union all
        select pg_snapshot_xmax(p_upto)::text::bigint, null, null
    ), ranges as materialized (
        select x::text::xid8 as low, (lead(x) over up - 1)::text::xid8 as high, greatest(max(max(from_here)) over up, max(only_here)) as last_id
        from points
        group by x
        window up as (order by x)
    )
    select m.*
    from ranges r
    cross join lateral (select * from "outbox".written_by(r.low, r.high, 0, (select min(floor_id) from cursors), r.last_id) offset 0) m
    where r.last_id is not null and pg_visible_in_snapshot(r.low, p_upto)
$$;


--
-- Name: leap(outbox.subscriptions, bigint[], text[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.leap(INOUT s outbox.subscriptions, p_ids bigint[], p_held text[], OUT whole boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    c_most constant integer := 1024; -- ids in subscriptions.ahead
    v_arrivals "outbox".arrival[] := '{}';
begin
    if coalesce(cardinality(s.ahead), 0) + cardinality(p_ids) <= c_most then
        v_arrivals := "outbox".leapers(s, p_ids);
    end if;
    whole := cardinality(v_arrivals) = cardinality(p_ids);
    if v_arrivals = '{}' then
        return;
    end if;
    s.ahead := s.ahead || array(select id from unnest(v_arrivals));
    if "outbox".is_queue(s) then
        v_arrivals := "outbox".turn_away(s, v_arrivals);
    end if;
    perform "outbox".park(s.id, s.last_position, v_arrivals, '{}', p_held);
    s.last_position := s.last_position + cardinality(v_arrivals);
    perform "outbox".save_cursor(s);
end $$;


--
-- Name: leapers(outbox.subscriptions, bigint[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.leapers(s outbox.subscriptions, p_ids bigint[]) RETURNS outbox.arrival[]
    LANGUAGE plpgsql STABLE
    AS $$
declare
    c_late constant integer := 1000;
    v_arrivals "outbox".arrival[] := array(select "outbox".arrival_of(m, s.serial) from "outbox".messages m where id = any (p_ids) order by id);
    v_late     text[];
begin
    if not exists (select from unnest(v_arrivals) where lane <> '') then
        return v_arrivals;
    end if;
    if s.target is null then
        v_late := array(select key from "outbox".stragglers(s, pg_current_snapshot(), c_late));
    end if;
    return array(
        select a from unnest(v_arrivals) a
        where a.lane = '' or (cardinality(v_late) < c_late and a.lane <> all (v_late) and not exists (
            select from generate_series(s.last_id >> 15, a.id >> 15) bucket cross join lateral (
                select from "outbox".messages m
                where m.id >> 15 = bucket and m.key = any (array[a.lane]) and m.key <> '' and m.id > s.last_id and m.id < a.id
                  and "outbox".matches(s.pattern, m.topic) and m.id not in (select unnest(s.ahead || p_ids))
                limit 1) earlier)));
end $$;


--
-- Name: lease(integer, outbox.request, outbox.arrival[], bigint[], tid[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.lease(p_subscription integer, INOUT w outbox.request, p_offers outbox.arrival[], p_positions bigint[], p_rows tid[] DEFAULT NULL::tid[], OUT ids bigint[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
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
        update "outbox".deliveries set state = 'leased', lease_id = w.lease, claim = w.claim, rank = null
        where ctid = any (p_rows[:cardinality(ids)]);
        get diagnostics v_count = row_count;
        if v_count <> cardinality(ids) then
            raise exception 'deliveries were changed without the lock of their subscription' using errcode = 'serialization_failure';
        end if;
    elsif p_positions is null then
        update "outbox".deliveries set state = 'leased', lease_id = w.lease, claim = w.claim, rank = null
        where message_id = any (ids) and subscription_id = p_subscription;
    else
        insert into "outbox".deliveries (message_id, subscription_id, position, due_at, size, lane, tenant, priority, state, lease_id, claim)
        select (o).id, p_subscription, position, (o).due_at, (o).size, (o).lane, (o).tenant, (o).priority, 'leased', w.lease, w.claim
        from (select unnest(p_offers) as o, unnest(p_positions[:cardinality(ids)]) as position) offers;
    end if;
    w.room := w.room - cardinality(ids);
    w.bytes := w.bytes - v_bytes;
end $$;


--
-- Name: lease_size(outbox.leases); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.lease_size(l outbox.leases) RETURNS integer
    LANGUAGE plpgsql IMMUTABLE
    AS $$
begin
    return coalesce((select sum(upper(r) - lower(r)) from unnest(l.ids) r), 0) + coalesce(l.spilled, 0);
end $$;


--
-- Name: leased_ids(outbox.leases); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.leased_ids(l outbox.leases) RETURNS bigint[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'on'
    SET plan_cache_mode TO 'force_custom_plan'
    AS $$
declare
    v_spilled bigint[] := '{}';
begin
    if l.spilled > 0 then
        v_spilled := array(select message_id from "outbox".holds where subscription_id = l.subscription_id and lease_id = l.id);
    end if;
    if l.ids is not null and cardinality(v_spilled) >= l.spilled then
        return v_spilled || array(select "outbox".ids_in(l.ids));
    end if;
    return array(select message_id from "outbox".deliveries where subscription_id = l.subscription_id and lease_id = l.id);
end $$;


--
-- Name: let_go(outbox.leases, int8multirange); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.let_go(INOUT l outbox.leases, p_left int8multirange, OUT lanes text[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
begin
    lanes := '{}';
    if l.spilled > 0 then
        with gone as (
            delete from "outbox".holds
            where message_id = any (array(select "outbox".ids_in(p_left))) and subscription_id = l.subscription_id and lease_id = l.id
            returning lane
        )
        select array(select lane from gone) into lanes;
        l.spilled := l.spilled - cardinality(lanes);
    end if;
    l.ids := l.ids - p_left;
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
-- Name: line_from(integer, text, outbox.place); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.line_from(p_subscription integer, p_tenant text, head outbox.place) RETURNS TABLE(rank smallint, due_at timestamp with time zone, message_id bigint, offer outbox.arrival, attempts integer, suspicion smallint, address tid)
    LANGUAGE sql STABLE
    AS $$
    select d.rank, d.due_at, d.message_id, "outbox".offer_of(d), d.attempts, d.suspicion, d.ctid from "outbox".deliveries d
    where d.subscription_id = p_subscription and coalesce(d.tenant, '') = p_tenant collate "C" and d.rank <= head.rank
      and (d.rank, d.due_at, d.message_id) >= (head.rank, head.due_at, head.message_id)
    order by d.rank, d.due_at, d.message_id
$$;


--
-- Name: line_up(integer, bigint[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.line_up(p_subscription integer, p_ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_lined "outbox".arrival[];
begin
    if p_ids <> '{}' then
        with lined as (
            update "outbox".deliveries d set rank = -coalesce(priority, 0)
            where message_id = any (p_ids) and subscription_id = p_subscription
            returning "outbox".offer_of(d) as offer
        )
        select array_agg(offer) into v_lined from lined;
        perform "outbox".note_lined(p_subscription, v_lined);
    end if;
end $$;


--
-- Name: line_up_marked(integer, outbox.place); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.line_up_marked(p_subscription integer, p_first outbox.place) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    c_rows constant integer := 2000;
    v_now   timestamptz := clock_timestamp();
    v_ids   bigint[];
begin
    v_ids := array(
        select message_id from "outbox".deliveries d
        where subscription_id = p_subscription and "outbox".in_pile(d, 'marked') and due_at <= v_now and (due_at, message_id) >= (p_first.due_at, p_first.message_id)
        order by due_at, message_id
        limit c_rows);
    perform "outbox".line_up(p_subscription, v_ids);
    return cardinality(v_ids) = c_rows;
end $$;


--
-- Name: line_up_plain(integer, integer, outbox.place); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.line_up_plain(p_subscription integer, p_room integer, p_first outbox.place) RETURNS integer
    LANGUAGE plpgsql
    AS $$
declare
    v_now   timestamptz := clock_timestamp();
    v_count integer;
    v_ids   bigint[];
    v_head  "outbox".place;
begin
    if p_room = 0 then
        return 0;
    end if;
    select h.* into v_head from "outbox".tenants t, unnest(t.heads) h where t.subscription_id = p_subscription and t.name = '' and h.rank = 0;
    select count(*), array_agg(message_id) filter (where rank is null) into v_count, v_ids
    from (
        (select rank, due_at, message_id from "outbox".deliveries d
         where subscription_id = p_subscription and "outbox".in_pile(d, 'plain') and due_at <= v_now and (due_at, message_id) >= (p_first.due_at, p_first.message_id)
         order by due_at, message_id limit p_room)
        union all
        (select rank, due_at, message_id from "outbox".line_from(p_subscription, '', v_head) limit p_room)
        order by 2, 3
        limit p_room) oldest;
    perform "outbox".line_up(p_subscription, v_ids);
    return v_count;
end $$;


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
        perform "outbox".check_writable();
        select * into s from "outbox".subscriptions where id = p_subscription;
    end if;
    if s.id is null or s.reshape is not null then
        perform "outbox".check_alive(s);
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
-- Name: lock_keys(text, text[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.lock_keys(p_job text, p_keys text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    insert into "outbox".unique_jobs (job, key)
    select distinct p_job, k collate "C" from unnest(p_keys) k where k <> '' order by 2
    on conflict (job, key) do update set message_id = null where false;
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
-- Name: lock_tables(text[], integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.lock_tables(p_tables text[], p_tries integer DEFAULT NULL::integer) RETURNS boolean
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
        execute (select format('lock table %s in share update exclusive mode', string_agg(format('"outbox".%I', t), ', ')) from unnest(p_tables) t);
    end if;
    loop
        v_tries := v_tries + 1;
        v_within := least(c_first + (v_tries - 1) * c_first / 4, c_longest);
        if "outbox".try_lock_tables(p_tables, v_within) then
            return true;
        elsif v_tries >= p_tries then
            return false;
        end if;
        if v_tries % 4 = 1 then
            raise notice 'Waiting for the transactions that use %: server processes %', array_to_string(p_tables, ', '), (
                select coalesce(string_agg(distinct coalesce(l.pid::text, 'none (a prepared transaction)'), ', '), 'that have just ended')
                from pg_locks l join pg_class c on c.oid = l.relation
                where l.database = (select oid from pg_database where datname = current_database()) and l.pid is distinct from pg_backend_pid()
                  and c.relnamespace = '"outbox"'::regnamespace and c.relname = any (p_tables)
            ) using errcode = 'OB030';
        end if;
        perform pg_sleep_for(4 * v_within);
    end loop;
end $$;


--
-- Name: lock_to_mend(integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.lock_to_mend(p_subscription integer) RETURNS outbox.subscriptions
    LANGUAGE plpgsql
    AS $$
declare
    s "outbox".subscriptions := "outbox".lock_subscription(p_subscription);
begin
    perform "outbox".check_alive(s);
    if s.reshape is not null then
        raise exception 'a replay or change of mode of this subscription is not finished' using errcode = 'OB021';
    end if;
    return s;
end $$;


--
-- Name: look(integer, boolean, boolean, text, outbox.request); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.look(p_subscription integer, p_serial boolean, p_dead_blocks boolean, p_pattern text, w outbox.request, OUT status text, OUT wait_us bigint, OUT new_pattern text) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    s      "outbox".subscriptions;
    v_next timestamptz;
begin
    -- Most often it is plain that the log has more, and that nobody else is at it.
    if exists (
        select from "outbox".subscriptions
        where id = p_subscription and last_id < pg_sequence_last_value('"outbox".messages_id_seq') and not paused
          and not exists (select from "outbox".leases where subscription_id = p_subscription)
    ) then
        return;
    end if;
    s := "outbox".load_subscription(p_subscription, p_serial, p_dead_blocks, false);
    new_pattern := case when s.pattern <> p_pattern then s.pattern end;
    status := case when s.paused or new_pattern is not null then 'paused' when "outbox".yields(s, w) then 'yielded' end;
    if status is null and "outbox".last_message_id() = s.last_id and s.target is null and s.reshape is null then
        v_next := "outbox".next_due(s.id, w.lease, w.suspect);
        if (v_next is null or v_next > clock_timestamp())
            and not exists (select from "outbox".stragglers(s, pg_current_snapshot(), 1))
        then
            status := 'ok';
            wait_us := date_part('epoch', v_next - clock_timestamp()) * 1e6;
        end if;
    end if;
end $$;


--
-- Name: lower_floor(integer, timestamp with time zone, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.lower_floor(p_subscription integer, p_due_at timestamp with time zone, p_id bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if p_due_at is not null then
        update "outbox".subscriptions set due_from = p_due_at, due_from_id = p_id
        where id = p_subscription and (due_from, due_from_id) > (p_due_at, p_id);
    end if;
end $$;


--
-- Name: mark_runs(integer[], bigint[], bigint[], bigint[], bigint[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.mark_runs(p_subscriptions integer[], p_messages bigint[], p_leases bigint[], p_claims bigint[], p_limits bigint[]) RETURNS integer[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    r        record;
    v_spent  integer;
    v_refund integer;
    v_all    integer[] := '{}';
begin
    for r in select * from unnest(p_subscriptions, p_messages, p_leases, p_claims, p_limits) u (subscription, message, lease, claim, most) loop
        select attempts, case when r.most > 0 then greatest(least(coalesce(unproven, 0), attempts - r.most + 1), 0) else 0 end into v_spent, v_refund
        from "outbox".deliveries
        where message_id = r.message and subscription_id = r.subscription and lease_id = r.lease and claim = r.claim
        for no key update skip locked;
        v_spent := v_spent - v_refund;
        v_all := v_all || v_spent;
        continue when not found;
        update "outbox".deliveries
        set attempts = v_spent, unproven = nullif(unproven - v_refund, 0), last_run = r.most > 0 and v_spent + 1 >= r.most
        where message_id = r.message and subscription_id = r.subscription;
        if v_refund > 0 and has_table_privilege('"outbox".history', 'delete') then
            delete from "outbox".history
            where message_id = r.message and subscription_id = r.subscription and kind = 'crashed' and n in (
                select n from "outbox".history where message_id = r.message and subscription_id = r.subscription order by n desc limit v_refund);
        end if;
    end loop;
    return v_all;
end $$;


--
-- Name: marked_topics(text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.marked_topics(p_pattern text) RETURNS text[]
    LANGUAGE plpgsql STABLE
    AS $$
declare
    c_most constant integer := 256;
    v_prefix text := split_part(p_pattern, '*', 1);
    v_topics text[];
begin
    if v_prefix = p_pattern then
        return array[p_pattern];
    end if;
    with recursive walk (topic) as (
        (select topic from "outbox".messages where "outbox".is_marked(metadata) and topic >= v_prefix order by topic, id limit 1)
        union all
        select (select m.topic from "outbox".messages m where "outbox".is_marked(m.metadata) and m.topic > walk.topic order by m.topic, m.id limit 1)
        from walk
        where starts_with(topic, v_prefix)
    )
    select case when count(*) <= c_most then coalesce(array_agg(topic) filter (where "outbox".matches(p_pattern, topic)), '{}') end
    into v_topics
    from (select topic from walk where starts_with(topic, v_prefix) limit c_most + 1) found;
    return v_topics;
end $$;


--
-- Name: marked_unread(outbox.subscriptions, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.marked_unread(s outbox.subscriptions, p_high bigint, OUT ids bigint[], OUT hidden boolean) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
declare
    c_most constant integer := 256;
    v_topics text[];
begin
    ids := '{}';
    hidden := false;
    if s.target is null and p_high - s.last_id <= c_most then
        if p_high > s.last_id then
            ids := array(
                select id from "outbox".messages
                where id > s.last_id and id <= p_high and "outbox".tenant_of(metadata) is not null and "outbox".matches(s.pattern, topic)
                  and id not in (select unnest(s.ahead))
                order by id);
        end if;
        return;
    end if;
    -- An upgrade builds the index last.
    if not exists (select from pg_index where indexrelid = to_regclass('"outbox".messages_marked') and indisvalid) then
        hidden := s.ranked;
        return;
    end if;
    v_topics := "outbox".marked_topics(s.pattern);
    if v_topics is null then
        hidden := true;
    elsif v_topics <> '{}' then
        ids := array(
            select m.id from unnest(v_topics) t cross join lateral (
                select m.id from "outbox".messages m
                where "outbox".is_marked(m.metadata) and m.topic = any (array[t]) and m.id > s.last_id and m.id not in (select unnest(s.ahead))
                order by m.topic, m.id
                limit 1 + c_most / cardinality(v_topics)) m
            order by m.id
            limit c_most + 1);
        -- One topic alone may have filled its part.
        hidden := cardinality(ids) > c_most / cardinality(v_topics);
        -- The index cannot tell stragglers from what has been admitted.
        if s.target is not null and not hidden then
            hidden := exists (
                select from unnest(v_topics) t cross join lateral (
                    select from "outbox".messages m where "outbox".is_marked(m.metadata) and m.topic = any (array[t])
                    order by m.topic desc, m.id desc limit 1) m);
        end if;
    end if;
end $$;


--
-- Name: marks_entries(text, integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.marks_entries(tenant text, priority integer) RETURNS jsonb
    LANGUAGE sql STABLE
    AS $$
    select jsonb_strip_nulls(jsonb_build_object('_outbox_tenant', nullif(tenant, ''), '_outbox_priority', nullif(priority, 0)::text))
$$;


--
-- Name: marks_problem(text, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.marks_problem(tenant text, priority text) RETURNS text
    LANGUAGE sql STABLE
    AS $_$
    select case
        when octet_length(tenant) > 255 then format('the tenant has %s bytes, over the limit of 255', octet_length(tenant))
        when priority !~ '^([+-]?0*([0-9]{1,3}|1000))?$' then format('the priority %L is not a whole number from -1000 to 1000', left(priority, 32))
    end
$_$;


--
-- Name: matches(text, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.matches(pattern text, topic text) RETURNS boolean
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $_$
    select topic like "outbox".like_pattern(pattern) and starts_with(topic, '$job/') = starts_with(pattern, '$job/')
$_$;


--
-- Name: may_end_temporary(); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.may_end_temporary() RETURNS boolean
    LANGUAGE sql STABLE
    AS $$
    select has_table_privilege('"outbox".subscriptions', 'delete')
        and (select bool_and(has_table_privilege('"outbox".listened', p)) from unnest('{insert,update,delete}'::text[]) p)
$$;


--
-- Name: maybe_parked(integer, text[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.maybe_parked(p_subscription integer, p_lanes text[]) RETURNS text[]
    LANGUAGE plpgsql STABLE
    AS $$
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
-- Name: microseconds(double precision); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.microseconds(us double precision) RETURNS interval
    LANGUAGE sql IMMUTABLE
    AS $$ select ceil(us) * interval '1 microsecond' $$;


--
-- Name: next_due(integer, bigint, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.next_due(p_subscription integer, p_lease bigint, p_suspect boolean) RETURNS timestamp with time zone
    LANGUAGE plpgsql STABLE
    AS $$
declare
    s      "outbox".subscriptions;
    v_next timestamptz;
    v_take timestamptz;
begin
    select * into s from "outbox".subscriptions where id = p_subscription;
    select least(s.due_until, case when "outbox".is_queue(s) and "outbox".has_requests(s) then now() end, min(expires_at)) into v_next
    from "outbox".leases where subscription_id = s.id and id <> p_lease;
    v_take := "outbox".pile_head(s.id, 'plain', s.due_from, s.due_from_id);
    if s.ranked is not true then
        return least(v_next, v_take, case when p_suspect then "outbox".pile_head(s.id, 'apart', '-infinity', 0) end);
    end if;

    -- These are lined up, or let in, whether or not a limit then allows a start.
    v_next := least(v_next, "outbox".pile_head(s.id, 'marked', s.due_from, s.due_from_id), (
        select opens_at from "outbox".tenants where subscription_id = s.id and opens_at < 'infinity' order by opens_at limit 1));
    if "outbox".places_left(s, null) <= 0 then
        return v_next;
    end if;
    if "outbox".has_probes(s) then
        v_take := least(v_take, "outbox".next_probe(s.id));
    end if;
    if s.turns is not null then
        v_take := now();
    else
        v_take := least(v_take, (select due_at from "outbox".first_suspect(s.id) where p_suspect), (
            select now() from "outbox".tenants where subscription_id = s.id and rank is not null and opens_at is null order by rank, "outbox".seat_of(name) limit 1));
    end if;
    return least(v_next, case when v_take < s.opens_at then s.opens_at else v_take end);
end $$;


--
-- Name: next_in_turn(integer, jsonb, integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.next_in_turn(p_subscription integer, INOUT turns jsonb, p_most integer, OUT rank smallint, OUT tenants outbox.tenants[]) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
#variable_conflict use_variable
declare
    v_last bigint;
begin
    loop
        -- The search passes over no entries of the rank being served, most of which may be of deleted rows.
        rank := (select min(key::smallint) from jsonb_each(turns));
        rank := coalesce((
            select t.rank from "outbox".tenants t
            where t.subscription_id = p_subscription and t.rank < coalesce(rank, 32767) and t.opens_at is null
            order by t.rank, "outbox".seat_of(t.name) limit 1), rank);
        exit when rank is null;
        v_last := "outbox".seat_of(turns ->> rank::text);
        tenants := array(
            (select t from "outbox".tenants t
             where t.subscription_id = p_subscription and (t.rank, "outbox".seat_of(t.name)) > (rank, v_last) and t.rank <= rank and t.opens_at is null
             order by t.rank, "outbox".seat_of(t.name) limit p_most)
            union all
            (select t from "outbox".tenants t
             where t.subscription_id = p_subscription and t.rank >= rank and t.rank <= rank and t.opens_at is null and ("outbox".seat_of(t.name) > v_last) is not true
             order by t.rank, "outbox".seat_of(t.name) limit p_most)
            limit p_most);
        exit when tenants <> '{}';
        turns := nullif(turns - rank::text, '{}');
    end loop;
end $$;


--
-- Name: next_probe(integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.next_probe(p_subscription integer) RETURNS timestamp with time zone
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return least(
        (select probe_at from "outbox".tenants
         where subscription_id = p_subscription and not slow and probe_at < 'infinity' and rank is not null order by probe_at limit 1),
        (select probe_at from "outbox".tenants
         where subscription_id = p_subscription and slow and probe_at < 'infinity' and rank is not null
           and not exists (select from "outbox".tenants where subscription_id = p_subscription and slow and probe_at = 'infinity')
         order by probe_at limit 1));
end $$;


--
-- Name: next_start(jsonb, timestamp with time zone, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.next_start(rate jsonb, started_at timestamp with time zone, now timestamp with time zone) RETURNS timestamp with time zone
    LANGUAGE plpgsql IMMUTABLE
    AS $$
begin
    if "outbox".gap_us(rate) is null then
        return null;
    elsif started_at is null then
        return now;
    end if;
    return greatest(started_at + "outbox".microseconds("outbox".gap_us(rate)), now - "outbox".microseconds("outbox".slack_us(rate)));
end $$;


--
-- Name: note(integer, outbox.entry[], jsonb); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.note(p_subscription integer, p_entries outbox.entry[], p_remarks jsonb DEFAULT NULL::jsonb) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    c_latest constant integer := 24;
    v_long "outbox".history[];
    h      "outbox".history;
begin
    if coalesce(cardinality(p_entries), 0) = 0 or exists (select from "outbox".subscriptions where id = p_subscription and expires_at is not null) then
        return;
    end if;
    -- A role with the grants of version 1 cannot say how these ended, so nobody may claim to know.
    if not has_table_privilege('"outbox".history', 'insert') then
        update "outbox".subscriptions set known_after = unknown.upto
        from (select max(message_id) from unnest(p_entries) where kind in ('discarded', 'cancelled', 'superseded')) unknown (upto)
        where id = p_subscription and known_after < unknown.upto;
        return;
    end if;
    with added as (
        insert into "outbox".history as h (message_id, subscription_id, n, at, kind, attempt, who, error, detail)
        select e.message_id, p_subscription, coalesce(last.n, 0) + 1, e.at, e.kind, e.attempt, nullif(e.who, ''), nullif(e.error, ''),
               p_remarks -> e.message_id::text -> 'detail'
        from unnest(p_entries) e
        left join lateral "outbox".last_entry(p_subscription, e.message_id) last on true
        where (last.kind, last.at) is distinct from (e.kind, e.at) -- a replay passes a cancelled job by again
        returning row(message_id, subscription_id, n, at, kind, attempt, null, null, null)::"outbox".history as entry
    )
    select array(select entry from added where (entry).n > c_latest + 1) into v_long;
    foreach h in array v_long loop
        delete from "outbox".history where message_id = h.message_id and subscription_id = h.subscription_id and n = h.n - c_latest;
    end loop;
end $$;


--
-- Name: note_due(integer, bigint[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.note_due(p_subscription integer, p_ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if exists (select from "outbox".subscriptions where id = p_subscription and due_until is not null) then
        perform "outbox".lower_floor(p_subscription, min(due_at) filter (where state = 'due'), min(message_id))
        from "outbox".deliveries
        where message_id = any (p_ids) and subscription_id = p_subscription;
    end if;
end $$;


--
-- Name: note_failures(integer, outbox.entry[], jsonb); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.note_failures(p_subscription integer, p_entries outbox.entry[], p_remarks jsonb DEFAULT NULL::jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if cardinality(p_entries) > 0 then
        perform "outbox".note(p_subscription, p_entries, p_remarks);
        update "outbox".subscriptions
        set failing_since = coalesce(failing_since, clock_timestamp()), failed_runs = failed_runs + cardinality(p_entries)
        where id = p_subscription;
    end if;
end $$;


--
-- Name: note_lined(integer, outbox.arrival[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.note_lined(p_subscription integer, p_lined outbox.arrival[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if p_lined is null then
        return;
    end if;
    insert into "outbox".tenants (subscription_id, name, rank, heads)
    select p_subscription, lined.name, (lowered.heads[1]).rank, lowered.heads
    from (
        select name, array_agg(head) as heads
        from (
            select coalesce(tenant, '') as name, row(-coalesce(priority, 0), min(due_at), min(id))::"outbox".place as head
            from unnest(p_lined) group by 1, coalesce(priority, 0)) by_rank
        group by name) lined
    left join lateral (select heads from "outbox".tenants t where t.subscription_id = p_subscription and t.name = lined.name offset 0) t on true
    cross join lateral (
        select case when cardinality(lined.heads) = 1 and t.heads is null then lined.heads
                    when cardinality(lined.heads) = 1 and (t.heads[1]).rank = (lined.heads[1]).rank and t.heads[1] <= lined.heads[1] then t.heads
                    else array(select distinct on (h.rank) h from unnest(t.heads || lined.heads) h order by h.rank, h.due_at, h.message_id) end as heads
        offset 0) lowered
    where lowered.heads is distinct from t.heads
    on conflict (subscription_id, name) do update set rank = excluded.rank, heads = excluded.heads;
end $$;


--
-- Name: offer_of(outbox.deliveries); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.offer_of(d outbox.deliveries) RETURNS outbox.arrival
    LANGUAGE sql IMMUTABLE
    AS $$ select row(d.message_id, d.due_at, d.size, d.lane, d.tenant, d.priority)::"outbox".arrival $$;


--
-- Name: open_subscription(text, text, boolean, boolean, boolean, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.open_subscription(p_group text, p_pattern text, p_serial boolean, p_dead_blocks boolean, p_from_newest boolean, p_waits boolean, OUT subscription_id integer, OUT created boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    s          "outbox".subscriptions;
    v_settings "outbox".settings;
    v_last_id  bigint := 0;
begin
    created := false;
    select * into s from "outbox".subscriptions where consumer_group = p_group and pattern = p_pattern;
    -- Where there are many cursors, a few tell whether they come from a copy of this cluster.
    if "outbox".cloned() or (s.id is null and exists (
        select from "outbox".settings
        where cluster <> (select system_identifier from pg_control_system()) or exists (
            select from (select seen from "outbox".subscriptions order by id desc limit 100) newest
            where pg_snapshot_xmax(seen) > pg_snapshot_xmax(pg_current_snapshot())))
    ) then
        perform "outbox".adopt_cluster();
    end if;
    -- Once the ids have wrapped around, one may be taken.
    while s.id is null loop
        if p_waits then
            perform from "outbox".settings for share;
        end if;
        select * into v_settings from "outbox".settings;
        if p_from_newest then
            v_last_id := "outbox".last_message_id();
        end if;
        insert into "outbox".subscriptions (consumer_group, pattern, serial, dead_blocks, last_id, known_after, seen, epoch, floor_id)
        values (p_group, p_pattern, p_serial, p_dead_blocks, v_last_id, v_last_id, pg_current_snapshot(), v_settings.epoch, v_settings.floor_id)
        on conflict do nothing;
        created := found;
        select * into s from "outbox".subscriptions where consumer_group = p_group and pattern = p_pattern;
    end loop;
    perform "outbox".check_alive(s);
    perform "outbox".check_modes(s, p_serial, p_dead_blocks);
    subscription_id := s.id;
end $$;


--
-- Name: open_tenants(outbox.subscriptions); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.open_tenants(s outbox.subscriptions) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    c_rows constant integer := 1000;
    v_now   timestamptz := clock_timestamp();
    v_names text[] := array(
        select name from "outbox".tenants where subscription_id = s.id and opens_at < 'infinity' and opens_at <= v_now order by opens_at limit c_rows);
begin
    perform "outbox".review_tenants(s, v_now, v_names, null, null);
    return cardinality(v_names) = c_rows;
end $$;


--
-- Name: override_limits(integer, text, jsonb, text[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.override_limits(p_subscription integer, p_tenant text, p_set jsonb, p_clear text[]) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    s     "outbox".subscriptions := "outbox".lock_subscription(p_subscription);
    v_old jsonb := case when p_tenant is null then s.overrides else ("outbox".tenant_row(s.id, p_tenant)).limits end;
    v_new jsonb := nullif((coalesce(v_old, '{}') - coalesce(p_clear, '{}')) || coalesce(p_set, '{}'), '{}');
begin
    perform "outbox".check_alive(s);
    if v_new is not distinct from v_old then
        return false;
    elsif p_tenant is null then
        s.overrides := v_new;
    else
        insert into "outbox".tenants (subscription_id, name, limits) values (s.id, p_tenant, v_new)
        on conflict (subscription_id, name) do update set limits = v_new;
    end if;
    perform "outbox".enforce(s);
    if p_tenant is not null then
        perform "outbox".review_tenants("outbox".lock_subscription(s.id), clock_timestamp(), array[p_tenant], null, null);
    end if;
    return true;
end $$;


--
-- Name: pair_up(integer[], text[], text[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.pair_up(p_ids integer[], p_patterns text[], p_topics text[]) RETURNS TABLE(pattern_id integer, topic text)
    LANGUAGE plpgsql STABLE
    SET enable_sort TO 'on'
    SET enable_nestloop TO 'on'
    SET jit TO 'off'
    AS $_$
declare
    c_whole constant integer := 1000; -- longer than any topic
begin
    return query
    with patterns as materialized (
        select s.id, s.pattern, split_part(s.pattern, '*', 1) || tail as ends, length(tail) as tail,
               case when strpos(s.pattern, '*') = 0 then c_whole else strpos(s.pattern, '*') - 1 end as head
        from unnest(p_ids, p_patterns collate "C") s (id, pattern),
             concat(case when strpos(s.pattern, '*') > 0 then split_part(s.pattern, '*', -1) end) tail
    ), groups as (
        select array_agg(k.id) filter (where k.id is not null) as ids, array_agg(k.name) filter (where k.id is not null) as patterns,
               array_agg(k.name) filter (where k.id is null) as topics
        from (
            select p.head, p.tail, p.ends, p.id, p.pattern from patterns p
            union all
            select shape.head, shape.tail, left(t, shape.head) || right(t, shape.tail), null, t
            from (select distinct p.head, p.tail from patterns p) shape, unnest(p_topics) t
        ) k (head, tail, ends, id, name)
        group by k.head, k.tail, k.ends
    )
    select p.id, t
    from groups g
    cross join lateral (
        select u.id, u.pattern, "outbox".like_pattern(u.pattern) as operand from unnest(g.ids, g.patterns) u (id, pattern) offset 0) p
    cross join lateral unnest(g.topics) t
    where t like p.operand and starts_with(t, '$job/') = starts_with(p.pattern, '$job/');
end $_$;


--
-- Name: park(integer, bigint, outbox.arrival[], bigint[], text[], boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.park(p_subscription integer, p_position bigint, p_arrivals outbox.arrival[], p_leased bigint[] DEFAULT '{}'::bigint[], p_held text[] DEFAULT NULL::text[], p_limited boolean DEFAULT false) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
declare
    v_now    timestamptz := clock_timestamp();
    v_firsts bigint[]; -- the places in p_arrivals of those that begin a lane
    v_lanes  text[];
    v_due_at timestamptz;
    v_id     bigint;
    v_marked boolean;
    v_lined  "outbox".arrival[];
begin
    p_held := coalesce(p_held, "outbox".held_lanes(p_subscription));
    v_firsts := array(
        select place
        from (select lane, min(ordinality) as place from unnest(p_arrivals) with ordinality where lane <> '' group by lane) firsts
        where lane not in (select unnest(p_held))
          and not exists (select from "outbox".parked_head(p_subscription, firsts.lane) offset 0)
          and not exists (select from "outbox".holds_in(p_subscription, firsts.lane) offset 0));
    with parked as (
        insert into "outbox".deliveries (message_id, subscription_id, position, due_at, size, lane, tenant, priority, state, rank)
        select id, p_subscription, p_position + ordinality, due_at, size, lane, tenant, priority,
               case when first then 'due'::"outbox".delivery_state else 'waiting' end,
               case when first then "outbox".rank_of(coalesce(priority, case when p_limited then 0::smallint end), due_at, v_now) end
        from (
            select *, lane = '' or ordinality in (select unnest(v_firsts)) as first
            from unnest(p_arrivals) with ordinality
            where id not in (select unnest(p_leased))) a
        returning lane, due_at, message_id, state, priority, rank, case when rank is not null then "outbox".offer_of(deliveries) end as offer
    )
    select coalesce(array_agg(lane) filter (where lane <> ''), '{}'), min(due_at) filter (where state = 'due' and rank is null), min(message_id),
           count(priority) > 0, array_agg(offer) filter (where rank is not null)
    into v_lanes, v_due_at, v_id, v_marked, v_lined
    from parked;
    perform "outbox".lower_floor(p_subscription, v_due_at, v_id), "outbox".note_lined(p_subscription, v_lined);
    if v_marked then
        update "outbox".subscriptions set ranked = true where id = p_subscription and not ranked;
    end if;
    return v_lanes;
end $$;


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
-- Name: partway(outbox.subscriptions, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.partway(s outbox.subscriptions, p_high bigint) RETURNS pg_snapshot
    LANGUAGE plpgsql STABLE
    AS $$
declare
    c_rows constant integer := 100000;
    v_now  pg_snapshot := pg_current_snapshot();
    v_stop xid8;
    v_open xid8[];
begin
    if p_high - s.last_id <= c_rows or s.last_id <= s.floor_id then
        return null;
    end if;
    select m.xid into v_stop
    from "outbox".finished_between(s.seen, v_now) r
    cross join lateral (
        select xid from "outbox".messages where xid >= r.low and xid <= r.high and xid <> '0' order by xid, id offset 0) m
    where r.low < r.high
    offset c_rows limit 1;
    v_open := array(select x from pg_snapshot_xip(v_now) x where x < v_stop) || v_stop;
    return v_open[1] || ':' || v_stop::text::bigint + 1 || ':' || array_to_string(v_open, ',');
end $$;


--
-- Name: pause_for_change(integer, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.pause_for_change(p_subscription integer, p_paused boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_pattern text;
begin
    update "outbox".subscriptions set paused = p_paused, paused_for_change = p_paused, resumed_at = case when not p_paused then clock_timestamp() end
    where id = p_subscription and case when p_paused then not paused else paused_for_change end
    returning pattern into v_pattern;
    if found then
        perform "outbox".wake(v_pattern);
    end if;
end $$;


--
-- Name: pause_tenant(integer, text, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.pause_tenant(p_subscription integer, p_tenant text, p_paused boolean) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    s "outbox".subscriptions := "outbox".lock_subscription(p_subscription);
begin
    perform "outbox".check_alive(s);
    if "outbox".is_paused(s.id, p_tenant) = p_paused then
        return false;
    end if;
    insert into "outbox".tenants (subscription_id, name, paused) values (s.id, p_tenant, p_paused)
    on conflict (subscription_id, name) do update set paused = p_paused;
    perform "outbox".review_tenants(s, clock_timestamp(), array[p_tenant], null, null);
    update "outbox".subscriptions set ranked = true, resumed_at = case when p_paused then resumed_at else clock_timestamp() end where id = s.id;
    perform "outbox".wake(s.pattern);
    return true;
end $$;


--
-- Name: pile_head(integer, text, timestamp with time zone, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.pile_head(p_subscription integer, p_pile text, p_due_at timestamp with time zone, p_id bigint) RETURNS timestamp with time zone
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return (
        select due_at from "outbox".deliveries d
        where subscription_id = p_subscription and "outbox".in_pile(d, p_pile) and (due_at, message_id) >= (p_due_at, p_id)
        order by due_at limit 1);
end $$;


--
-- Name: places_left(outbox.subscriptions, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.places_left(s outbox.subscriptions, p_except bigint) RETURNS integer
    LANGUAGE plpgsql STABLE
    AS $$
begin
    if (s.in_force ? 'concurrency') is not true then
        return null;
    end if;
    return (s.in_force -> 'concurrency')::integer
        - (select coalesce(sum("outbox".lease_size(l)), 0) from "outbox".leases l where subscription_id = s.id and id is distinct from p_except);
end $$;


--
-- Name: plan_reshape(text[], bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.plan_reshape(p_steps text[], p_start bigint DEFAULT 0) RETURNS jsonb
    LANGUAGE sql IMMUTABLE
    AS $$
    select jsonb_build_object('steps', p_steps, 'start', p_start, 'changed', 0, 'records', 0)
$$;


--
-- Name: priority_of(jsonb); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.priority_of(metadata jsonb) RETURNS smallint
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $_$
    select case
        when (metadata ? '_outbox_priority') is not true then case when metadata ? '_outbox_tenant' then 0 end
        when metadata ->> '_outbox_priority' ~ '^-?[0-9]{1,9}$' then greatest(least((metadata ->> '_outbox_priority')::integer, 1000), -1000)
        else 0 end::smallint
$_$;


--
-- Name: probe(outbox.subscriptions, outbox.request, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.probe(s outbox.subscriptions, INOUT w outbox.request, p_now timestamp with time zone, OUT ids bigint[], OUT attempts integer[], OUT suspicions integer[], OUT lanes text[], OUT tenants text[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
#variable_conflict use_column
declare
    c_most  constant integer := least((w.room + (random() < 0.5)::integer) / 2, 128); -- even of a room of one, half
    c_share constant integer := greatest(least(w.slots, (s.in_force -> 'concurrency')::integer) / 4, 1);
    v_round  record;
    v_leased record;
begin
    ids := '{}';
    select array_agg((due.t).name) as rested, array_agg(d.offer) filter (where d.address is not null) as offers,
           array_agg(d.address) filter (where d.address is not null) as rows, array_agg((due.t).name) filter (where d.address is not null) as tenants,
           array_agg(d.attempts) filter (where d.address is not null) as attempts,
           array_agg(d.suspicion::integer) filter (where d.address is not null) as suspicions
    into v_round
    from (
        (select t from "outbox".tenants t
         where subscription_id = s.id and slow and probe_at < 'infinity' and rank is not null and probe_at <= p_now
         order by probe_at limit greatest(c_share - "outbox".slow_probes(s.id), 0))
        union all
        (select t from "outbox".tenants t
         where subscription_id = s.id and not slow and probe_at < 'infinity' and rank is not null and probe_at <= p_now
         order by probe_at)
        limit c_most) due
    left join lateral "outbox".probe_of(due.t) d on true;
    if v_round.rested is null then
        return;
    end if;
    v_leased := "outbox".lease(s.id, w, v_round.offers, null, v_round.rows);
    w := v_leased.w;
    ids := v_leased.ids;
    attempts := v_round.attempts[:cardinality(ids)];
    suspicions := v_round.suspicions[:cardinality(ids)];
    lanes := array(select lane from unnest(v_round.offers[:cardinality(ids)]) where lane <> '');
    tenants := v_round.tenants[:cardinality(ids)];
    perform "outbox".review_tenants(s, p_now, v_round.rested, tenants, null);
end $$;


--
-- Name: probe_of(outbox.tenants); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.probe_of(t outbox.tenants) RETURNS TABLE(offer outbox.arrival, attempts integer, suspicion smallint, address tid)
    LANGUAGE sql STABLE
    AS $$
    (select * from (
        select "outbox".offer_of(d), d.attempts, d.suspicion, d.ctid from "outbox".deliveries d
        where t.asked_until is null and d.subscription_id = t.subscription_id and coalesce(d.tenant, '') = t.name and d.rank >= t.rank and d.rank <= t.rank
        order by d.rank desc, d.due_at desc, d.message_id desc
        limit 64) newest
     where newest.attempts = 0)
    union all
    select offer, attempts, suspicion, address from "outbox".line_from(t.subscription_id, t.name, t.heads[1])
    limit 1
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
declare
    v_now    timestamptz := clock_timestamp();
    v_due_at timestamptz;
    v_id     bigint;
    v_lined  "outbox".arrival[];
    v_heads  bigint[];
begin
    v_heads := array(
        select head.message_id
        from (select unnest(p_lanes) except select unnest(p_held)) freed (lane)
        cross join lateral "outbox".parked_head(p_subscription, freed.lane) head
        where head.state = 'waiting' and not exists (select from "outbox".holds_in(p_subscription, head.lane) offset 0));
    if v_heads = '{}' then
        return;
    end if;
    with promoted as (
        update "outbox".deliveries
        set state = 'due', rank = case when suspicion < 2 then "outbox".rank_of(priority, due_at, v_now) end
        where subscription_id = p_subscription and message_id = any (v_heads)
        returning due_at, message_id, rank, case when rank is not null then "outbox".offer_of(deliveries) end as offer
    )
    select min(due_at) filter (where rank is null), min(message_id), array_agg(offer) filter (where rank is not null)
    into v_due_at, v_id, v_lined
    from promoted;
    perform "outbox".lower_floor(p_subscription, v_due_at, v_id), "outbox".note_lined(p_subscription, v_lined);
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
    select array_agg(job), array_agg(key), array_agg(ctid) filter (where not exists (select from "outbox".messages where id = any (message_id || earlier)))
    into v_jobs, v_keys, v_free
    from (select ctid, * from "outbox".unique_jobs where (job, key) > (p_job, p_key) order by job, key limit p_limit) page;
    p_job := v_jobs[p_limit];
    p_key := v_keys[p_limit];

    -- Judge again under the row locks: an enqueue may have taken a key meanwhile.
    v_free := array(select ctid from "outbox".unique_jobs where ctid = any (v_free) for update skip locked);
    delete from "outbox".unique_jobs
    where ctid = any (v_free) and not exists (select from "outbox".messages where id = any (message_id || earlier) offset 0);
    get diagnostics deleted = row_count;
end $$;


--
-- Name: publish(text, bytea, text, jsonb, interval, timestamp with time zone, integer, text, boolean, text, integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.publish(topic text, payload bytea, key text DEFAULT NULL::text, metadata jsonb DEFAULT NULL::jsonb, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT NULL::integer, uuid text DEFAULT NULL::text, notify boolean DEFAULT true, tenant text DEFAULT NULL::text, priority integer DEFAULT NULL::integer) RETURNS text
    LANGUAGE plpgsql
    AS $$
declare
    v_uuid     text := coalesce(uuid, gen_random_uuid()::text);
    -- A handler sees the key as this entry, so metadata copied from a message may hold it.
    v_key      text := coalesce(nullif(key, ''), metadata ->> '_outbox_key', '');
    v_problem  text;
    v_priority text;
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
    v_problem := "outbox".publish_problem(topic, payload, v_key, metadata, delay, run_at, max_attempts, uuid);
    if v_problem is null and (tenant is not null or priority is not null or metadata ?| '{_outbox_tenant,_outbox_priority}') then
        tenant := coalesce(nullif(tenant, ''), metadata ->> '_outbox_tenant');
        v_priority := coalesce(priority::text, nullif(metadata ->> '_outbox_priority', ''));
        v_problem := "outbox".marks_problem(tenant, v_priority);
        if v_problem is null then
            metadata := coalesce(metadata - '{_outbox_tenant,_outbox_priority}'::text[], '{}') || "outbox".marks_entries(tenant, v_priority::integer);
        end if;
    end if;
    if v_problem is not null then
        raise exception 'outbox: cannot publish: %', v_problem using errcode = 'invalid_parameter_value';
    end if;
    insert into "outbox".messages (topic, key, uuid, metadata, payload, due_at, max_attempts)
    values (topic, v_key, v_uuid, nullif(metadata - '_outbox_key', '{}'), payload,
            coalesce(run_at, clock_timestamp() + delay), max_attempts);
    if notify then
        perform "outbox".wake(topic);
    end if;
    return v_uuid;
end $$;


--
-- Name: publish(text, json, text, jsonb, interval, timestamp with time zone, integer, text, boolean, text, integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.publish(topic text, payload json, key text DEFAULT NULL::text, metadata jsonb DEFAULT NULL::jsonb, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT NULL::integer, uuid text DEFAULT NULL::text, notify boolean DEFAULT true, tenant text DEFAULT NULL::text, priority integer DEFAULT NULL::integer) RETURNS text
    LANGUAGE sql
    AS $_$ select "outbox".publish($1, convert_to(payload::text, 'UTF8'), $3, $4, $5, $6, $7, $8, $9, $10, $11) $_$;


--
-- Name: publish(text, jsonb, text, jsonb, interval, timestamp with time zone, integer, text, boolean, text, integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.publish(topic text, payload jsonb, key text DEFAULT NULL::text, metadata jsonb DEFAULT NULL::jsonb, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT NULL::integer, uuid text DEFAULT NULL::text, notify boolean DEFAULT true, tenant text DEFAULT NULL::text, priority integer DEFAULT NULL::integer) RETURNS text
    LANGUAGE sql
    AS $_$ select "outbox".publish($1, convert_to(payload::text, 'UTF8'), $3, $4, $5, $6, $7, $8, $9, $10, $11) $_$;


--
-- Name: publish(text, text, text, jsonb, interval, timestamp with time zone, integer, text, boolean, text, integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.publish(topic text, payload text, key text DEFAULT NULL::text, metadata jsonb DEFAULT NULL::jsonb, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT NULL::integer, uuid text DEFAULT NULL::text, notify boolean DEFAULT true, tenant text DEFAULT NULL::text, priority integer DEFAULT NULL::integer) RETURNS text
    LANGUAGE sql
    AS $_$ select "outbox".publish($1, convert_to(payload, 'UTF8'), $3, $4, $5, $6, $7, $8, $9, $10, $11) $_$;


--
-- Name: publish_problem(text, bytea, text, jsonb, interval, timestamp with time zone, integer, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.publish_problem(topic text, payload bytea, key text, metadata jsonb, delay interval, run_at timestamp with time zone, max_attempts integer, uuid text) RETURNS text
    LANGUAGE sql STABLE
    AS $_$
    select case
        when coalesce(topic, '') = '' then 'the topic is empty'
        when octet_length(topic) > 255 then format('the topic has %s bytes, over the limit of 255', octet_length(topic))
        when strpos(topic, '*') > 0 then format('topic %L contains *, which only a subscription''s pattern may', topic)
        when starts_with(topic, '$job/') and not "outbox".can_run(topic)
            then format('no job has topic %L: it must be $job/<queue>/<name>, each of 1 to 100 ASCII letters, digits or _.:-', topic)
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
    end
$_$;


--
-- Name: publish_v1(text, bytea, text, jsonb, interval, timestamp with time zone, integer, text, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.publish_v1(topic text, payload bytea, key text DEFAULT NULL::text, metadata jsonb DEFAULT NULL::jsonb, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT NULL::integer, uuid text DEFAULT NULL::text, notify boolean DEFAULT true) RETURNS text
    LANGUAGE plpgsql
    AS $_$ begin return "outbox".publish($1, $2, $3, $4, $5, $6, $7, $8, $9); end $_$;


--
-- Name: publish_v1(text, json, text, jsonb, interval, timestamp with time zone, integer, text, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.publish_v1(topic text, payload json, key text DEFAULT NULL::text, metadata jsonb DEFAULT NULL::jsonb, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT NULL::integer, uuid text DEFAULT NULL::text, notify boolean DEFAULT true) RETURNS text
    LANGUAGE sql
    AS $_$ select "outbox".publish($1, convert_to(payload::text, 'UTF8'), $3, $4, $5, $6, $7, $8, $9) $_$;


--
-- Name: publish_v1(text, jsonb, text, jsonb, interval, timestamp with time zone, integer, text, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.publish_v1(topic text, payload jsonb, key text DEFAULT NULL::text, metadata jsonb DEFAULT NULL::jsonb, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT NULL::integer, uuid text DEFAULT NULL::text, notify boolean DEFAULT true) RETURNS text
    LANGUAGE sql
    AS $_$ select "outbox".publish($1, convert_to(payload::text, 'UTF8'), $3, $4, $5, $6, $7, $8, $9) $_$;


--
-- Name: publish_v1(text, text, text, jsonb, interval, timestamp with time zone, integer, text, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.publish_v1(topic text, payload text, key text DEFAULT NULL::text, metadata jsonb DEFAULT NULL::jsonb, delay interval DEFAULT NULL::interval, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, max_attempts integer DEFAULT NULL::integer, uuid text DEFAULT NULL::text, notify boolean DEFAULT true) RETURNS text
    LANGUAGE sql
    AS $_$ select "outbox".publish($1, convert_to(payload, 'UTF8'), $3, $4, $5, $6, $7, $8, $9) $_$;


--
-- Name: queue_of(text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.queue_of(topic text) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $_$ select '$job/' || split_part(topic, '/', 2) || '/*' $_$;


--
-- Name: ranges_of(bigint[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.ranges_of(p_ids bigint[]) RETURNS int8multirange
    LANGUAGE plpgsql IMMUTABLE
    AS $$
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


--
-- Name: rank_of(smallint, timestamp with time zone, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.rank_of(priority smallint, due_at timestamp with time zone, now timestamp with time zone) RETURNS smallint
    LANGUAGE sql IMMUTABLE
    AS $$ select case when due_at <= now then -priority end $$;


--
-- Name: read_ahead(outbox.subscriptions, bigint, integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.read_ahead(s outbox.subscriptions, p_high bigint, p_limit integer, OUT arrivals outbox.arrival[], OUT upto bigint) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $_$
declare
    c_near   constant integer := 256;   -- so few ids are simply read
    c_sample constant integer := 64;    -- the rows that show whether the log is mostly others'
    c_share  constant integer := 4;     -- it is not, if one in so many is ours
    c_topics constant integer := 64;    -- the most that are merged
    c_scan   constant integer := 20000; -- the most ids that are read in order
    v_like   text := "outbox".like_pattern(s.pattern);
    v_jobs   boolean := starts_with(s.pattern, '$job/');
    v_first  bigint;
    v_ours   integer;
    v_topics text[];
begin
    -- The conditions on the topic are matches(), with the pattern prepared once.
    upto := p_high;
    if p_high - s.last_id > c_near then
        select min(id), count(*) filter (where topic like v_like and starts_with(topic, '$job/') = v_jobs) into v_first, v_ours
        from (select id, topic from "outbox".messages where id > s.last_id and id <= p_high order by id limit c_sample) sample;
        if v_ours * c_share >= c_sample then
            upto := least(p_high, v_first + least(c_near + 2 * c_share * p_limit::bigint, c_scan));
        else
            v_topics := "outbox".topics_of(s.pattern, s.last_id, c_topics);
            upto := least(p_high, case when v_topics is null then v_first + c_scan end);
        end if;
    end if;

    if v_topics is null then
        arrivals := array(
            select "outbox".arrival_of(m, s.serial)
            from "outbox".messages m
            where m.id > s.last_id and m.id <= upto and m.topic like v_like and starts_with(m.topic, '$job/') = v_jobs
            order by m.id
            limit p_limit);
    else
        -- Each topic gets a part of the limit, and the first to fill its part ends the page.
        upto := least(upto, (
            select min(nth.id) from unnest(v_topics) t cross join lateral (
                select m.id from "outbox".messages m
                where m.topic <> '' and m.topic = any (array[t]) and m.id > s.last_id and m.id <= p_high
                order by m.topic, m.id
                offset least(p_limit, 1 + c_share * p_limit / greatest(cardinality(v_topics), 1)) - 1 limit 1) nth));
        arrivals := array(
            select m.arrival from unnest(v_topics) t cross join lateral (
                select m.id, "outbox".arrival_of(m, s.serial) as arrival from "outbox".messages m
                where m.topic <> '' and m.topic = any (array[t]) and m.id > s.last_id and m.id <= upto
                order by m.topic, m.id offset 0) m
            order by m.id
            limit p_limit);
    end if;
    if cardinality(arrivals) = p_limit then
        upto := (arrivals[p_limit]).id;
    end if;
end $_$;


--
-- Name: read_log(outbox.subscriptions, bigint, integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.read_log(s outbox.subscriptions, p_high bigint, p_limit integer, OUT arrivals outbox.arrival[], OUT moved outbox.subscriptions, OUT progress boolean, OUT more boolean) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
declare
    c_page constant integer := 1000; -- the fewest stragglers, of any topic, that a call passes over
    v_page     integer := greatest(p_limit, c_page);
    v_partway  pg_snapshot := case when s.target is null then "outbox".partway(s, p_high) end;
    v_snapshot pg_snapshot := coalesce(s.target, v_partway, pg_current_snapshot());
    v_late     record;
    v_fresh    record;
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
    if s.target is not null or v_partway is not null or p_limit <= 0 then
        return;
    end if;

    v_fresh := "outbox".read_ahead(s, p_high, p_limit);
    if s.ahead is not null then
        v_fresh.arrivals := array(select a from unnest(v_fresh.arrivals) a where a.id not in (select unnest(s.ahead)));
        moved.ahead := (select array_agg(id) from unnest(s.ahead) id where id > v_fresh.upto);
    end if;
    arrivals := arrivals || v_fresh.arrivals;
    moved.last_id := v_fresh.upto;
    progress := v_late.found > 0 or moved.last_id > s.last_id;
    more := moved.last_id < p_high;
end $$;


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
-- Name: readers(integer[], text[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.readers(p_subscriptions integer[], p_topics text[]) RETURNS TABLE(subscription integer, topic text)
    LANGUAGE plpgsql STABLE
    SET jit TO 'off'
    AS $$
declare
    v_ids      integer[];
    v_patterns text[];
begin
    select array_agg(id), array_agg(pattern) into v_ids, v_patterns from "outbox".subscriptions where id = any (p_subscriptions);
    return query select * from "outbox".pair_up(v_ids, v_patterns, p_topics);
end $$;


--
-- Name: reckon(outbox.tenants, jsonb, boolean, timestamp with time zone, integer, integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.reckon(t outbox.tenants, p_in_force jsonb, p_counted boolean, p_now timestamp with time zone, p_started integer, p_ended integer) RETURNS outbox.tenants
    LANGUAGE plpgsql IMMUTABLE
    AS $$
declare
    v_limits jsonb := "outbox".tenant_limits(p_in_force, t.name, t.limits);
begin
    t.running := case when p_counted and t.name <> '' then t.running + p_started - p_ended else 0 end;
    t.started_at := "outbox".after_starts(v_limits -> 'tenant_rate', t.started_at, p_now, p_started);
    t.opens_at := case
        when t.paused or t.running >= nullif((v_limits -> 'tenant_concurrency')::integer, 0) then 'infinity'
        else "outbox".closed_until(v_limits -> 'tenant_rate', t.started_at, p_now) end;
    t.probe_at := null;
    if coalesce(t.rests_until, t.asked_until) is not null then
        t.probe_at := case when t.running > 0 then 'infinity' when not t.paused then greatest(t.rests_until, t.asked_until, t.opens_at) end;
        t.opens_at := 'infinity';
    end if;
    return t;
end $$;


--
-- Name: recount_tenants(outbox.subscriptions); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.recount_tenants(s outbox.subscriptions) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    v_names text[];
begin
    with cleared as (update "outbox".tenants set running = 0 where subscription_id = s.id and running <> 0 returning name)
    select array_agg(name) into v_names from cleared;
    with counted as (
        insert into "outbox".tenants (subscription_id, name, running)
        select s.id, tenant, count(*) from "outbox".deliveries
        where message_id = any (array(select unnest("outbox".leased_ids(l)) from "outbox".leases l where subscription_id = s.id and s.counts_tenants))
          and subscription_id = s.id and lease_id is not null and tenant <> ''
        group by tenant
        on conflict (subscription_id, name) do update set running = excluded.running
        returning name
    )
    select v_names || array_agg(name) into v_names from counted;
    perform "outbox".review_tenants(s, clock_timestamp(), v_names, null, null);
end $$;


--
-- Name: recover(outbox.leases[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.recover(p_others outbox.leases[], OUT lanes text[], OUT spilled boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    c_time constant interval := '20 ms'; -- after which no further takeover begins
    l       "outbox".leases;
    v_until timestamptz;
begin
    lanes := '{}';
    spilled := false;
    foreach l in array p_others loop
        if l.expires_at <= clock_timestamp() and (v_until < clock_timestamp()) is not true then
            v_until := coalesce(v_until, clock_timestamp() + c_time);
            perform "outbox".take_over(l);
            select * into l from "outbox".leases where subscription_id = l.subscription_id and id = l.id;
        end if;
        lanes := lanes || l.lanes;
        spilled := spilled or coalesce(l.spilled > 0, false);
    end loop;
end $$;


--
-- Name: renew(integer[], bigint[], bigint[], bigint[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.renew(p_subscriptions integer[], p_leases bigint[], p_known bigint[], p_times_us bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    r         record;
    v_renewed bigint[] := '{}';
begin
    for r in select * from unnest(p_subscriptions, p_leases, p_known, p_times_us) u (subscription, lease, known, time_us) loop
        perform from "outbox".leases
        where subscription_id = r.subscription and id = r.lease and claim >= r.known and not revoked
        for no key update skip locked;
        if found then
            update "outbox".leases set expires_at = greatest(expires_at, clock_timestamp() + r.time_us * interval '1 microsecond')
            where subscription_id = r.subscription and id = r.lease;
            v_renewed := v_renewed || r.lease;
        end if;
    end loop;
    return v_renewed;
end $$;


--
-- Name: reopen(text, int8multirange); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.reopen(p_queue text, p_left int8multirange) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if (select min(message_id) from "outbox".cancels
        where queue = p_queue and deferred and message_id >= lower(p_left) and message_id < upper(p_left)) is not null
    then
        update "outbox".cancels set deferred = false
        where ctid = any (array(
            select c.ctid from unnest(p_left) r cross join lateral (
                select ctid from "outbox".cancels where queue = p_queue and deferred and message_id >= lower(r) and message_id < upper(r) offset 0) c));
    end if;
end $$;


--
-- Name: report(integer, bigint, bigint, bigint, text, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.report(p_subscription integer, p_message bigint, p_lease bigint, p_claim bigint, p_kind text, p_value text) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
begin
    insert into "outbox".reports (message_id, kind, value)
    select message_id, p_kind, p_value from "outbox".deliveries
    where message_id = p_message and subscription_id = p_subscription and lease_id = p_lease and claim = p_claim
    on conflict (message_id, kind) do update set at = excluded.at, value = excluded.value;
    return found;
end $$;


--
-- Name: requeue(integer, bigint[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.requeue(p_subscription integer, p_ids bigint[]) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
begin
    return "outbox".requeue(p_subscription, p_ids, null);
end $$;


--
-- Name: requeue(integer, bigint[], text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.requeue(p_subscription integer, p_ids bigint[], p_by text) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    s       "outbox".subscriptions := "outbox".lock_to_mend(p_subscription);
    v_lanes text[];
    v_entries "outbox".entry[];
begin
    with revived as (
        update "outbox".deliveries d
        set attempts = 0, unproven = null, suspicion = 0, due_at = clock_timestamp(),
            position = case when d.lane = '' then s.last_position + array_position(p_ids, d.message_id) else d.position end,
            (lane, state) = (
                select lane, "outbox".parked_state(lane)
                from coalesce(
                    nullif(d.lane, ''),
                    "outbox".lane_of(s.serial, (select key from "outbox".messages where id = d.message_id)),
                    '') lane)
        where d.message_id = any (p_ids) and d.subscription_id = s.id and d.state = 'dead'
          and not ("outbox".is_queue(s) and exists (select from "outbox".withdrawn(d.message_id, d)))
        returning d.message_id, d.lane
    )
    select coalesce(array_agg(lane), '{}'), array_agg(row(message_id, clock_timestamp(), 'requeued', null, p_by, null)::"outbox".entry)
    into v_lanes, v_entries
    from revived;
    perform "outbox".note(s.id, v_entries);
    update "outbox".subscriptions
    set last_position = last_position + cardinality(p_ids), unsuccessful = unsuccessful + cardinality(p_ids)
    where id = s.id;
    perform "outbox".promote(s.id, v_lanes, "outbox".held_lanes(s.id));
    perform "outbox".wake(s.pattern);
    return cardinality(v_lanes);
end $$;


--
-- Name: resend(text, text, bigint, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.resend(p_topic text, p_prefix text, p_id bigint, p_notify boolean) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    v_job record := "outbox".job_standing(p_id);
    d     "outbox".deliveries := v_job.d;
begin
    if not exists (select from "outbox".messages where id = p_id and (topic, starts_with(key, p_prefix)) is not distinct from (p_topic, true)) then
        return null;
    elsif v_job.state = 'dead' then
        perform "outbox".requeue(d.subscription_id, array[p_id], null);
    elsif v_job.state is not null and not v_job.stopping then
        perform "outbox".run_now(d.subscription_id, array[p_id]) where d.subscription_id is not null;
    else
        insert into "outbox".messages (topic, key, uuid, metadata, payload, max_attempts)
        select topic, key, uuid, metadata, payload, max_attempts from "outbox".messages where id = p_id
        returning id into p_id;
        perform "outbox".wake(p_topic) where p_notify;
    end if;
    return p_id;
end $$;


--
-- Name: reshape_page(outbox.subscriptions, text, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.reshape_page(s outbox.subscriptions, p_step text, p_after bigint, OUT upto bigint, OUT changed bigint) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    c_rows  constant integer := 5000;
    c_reach constant integer := 50000;
    v_ids   bigint[];
    v_lanes text[];
begin
    upto := (select message_id from "outbox".deliveries where message_id > p_after order by message_id offset c_reach limit 1);
    v_ids := array(
        select message_id from "outbox".deliveries
        where message_id > p_after and message_id <= coalesce(upto, 9223372036854775807) and subscription_id = s.id
        order by message_id
        limit c_rows);
    upto := coalesce(v_ids[c_rows], upto);
    changed := 0;

    case p_step
    when 'drop' then
        delete from "outbox".deliveries where message_id = any (v_ids) and subscription_id = s.id;
        get diagnostics changed = row_count;
    when 'forget' then
        -- One that an earlier pattern admitted would not be admitted again, so it remains.
        with forgotten as (
            delete from "outbox".deliveries d
            where message_id = any (v_ids) and subscription_id = s.id
              and (select "outbox".matches(s.pattern, topic) from "outbox".messages where id = d.message_id) is not false
            returning lane, state
        )
        select count(*), array_agg(lane) filter (where lane <> '' and state <> 'waiting') into changed, v_lanes from forgotten;
        update "outbox".subscriptions set unsuccessful = unsuccessful + changed where id = s.id;
    when 'unblock' then
        update "outbox".deliveries set lane = '' where message_id = any (v_ids) and subscription_id = s.id and state::text = 'dead' and lane > '';
        get diagnostics changed = row_count;
    when 'relane' then
        -- Positions count through the whole subscription, so lanes that merge or split keep their order.
        update "outbox".deliveries d
        set rank = null, (lane, state) = (
            select lane, case when d.state = 'dead' then d.state else "outbox".parked_state(lane) end
            from coalesce("outbox".lane_of(s.serial, (select key from "outbox".messages where id = d.message_id)), '') lane)
        where message_id = any (v_ids) and subscription_id = s.id and (state <> 'dead' or lane <> '');
        get diagnostics changed = row_count;
        perform "outbox".note_due(s.id, v_ids);
    when 'promote' then
        v_lanes := array(select lane from "outbox".deliveries where message_id = any (v_ids) and subscription_id = s.id);
    end case;
    perform "outbox".promote(s.id, v_lanes, '{}');
end $$;


--
-- Name: restore_holdings(integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.restore_holdings(p_subscription integer) RETURNS void
    LANGUAGE sql
    AS $$
    update "outbox".leases l
    set (ids, lanes, spilled) = (
        select "outbox".ranges_of(array_agg(message_id)), coalesce(array_agg(distinct lane) filter (where lane <> ''), '{}'), 0
        from "outbox".deliveries where subscription_id = l.subscription_id and lease_id = l.id)
    where subscription_id = p_subscription
      and spilled > 0 and spilled > (select count(*) from "outbox".holds where subscription_id = l.subscription_id and lease_id = l.id)
$$;


--
-- Name: restore_tenants(outbox.subscriptions); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.restore_tenants(s outbox.subscriptions) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if s.ranked then
        perform "outbox".note_lined(s.id, array(
            select distinct on (coalesce(tenant, ''), rank) "outbox".offer_of(d) from "outbox".deliveries d
            where subscription_id = s.id and rank is not null
            order by coalesce(tenant, ''), rank, due_at, message_id));
        perform "outbox".recount_tenants(s);
    end if;
end $$;


--
-- Name: retell_page(outbox.subscriptions, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.retell_page(s outbox.subscriptions, p_after bigint, OUT upto bigint, OUT changed bigint) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    c_reach constant integer := 5000;
    v_last "outbox".history[];
begin
    upto := (select message_id from "outbox".history where message_id > p_after order by message_id offset c_reach limit 1);
    v_last := array(
        select last
        from (
            select distinct message_id from "outbox".history
            where message_id > p_after and message_id <= coalesce(upto, 9223372036854775807) and subscription_id = s.id) page
        cross join lateral "outbox".last_entry(s.id, page.message_id) last
        where (select "outbox".matches(s.pattern, topic) from "outbox".messages where id = page.message_id));
    changed := cardinality(v_last);
    perform "outbox".note(s.id, array(
        select row(message_id, clock_timestamp(), 'replayed', null, null, null)::"outbox".entry
        from unnest(v_last) where kind not in ('cancelled', 'superseded', 'replayed')));
    if exists (select from unnest(v_last) where kind in ('cancelled', 'superseded')) then
        insert into "outbox".cancels (message_id, outcome, queue, at, who)
        select message_id, kind, s.pattern, at, who from unnest(v_last) where kind in ('cancelled', 'superseded')
        on conflict do nothing;
    end if;
end $$;


--
-- Name: review_tenants(outbox.subscriptions, timestamp with time zone, text[], text[], text[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.review_tenants(s outbox.subscriptions, p_now timestamp with time zone, p_names text[], p_started text[], p_ended text[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
begin
    if coalesce(p_names || p_started || p_ended, '{}') = '{}' then
        return;
    end if;
    with reviewed as materialized (
        select t.name, head.rank, head.heads, t.running, t.started_at, t.opens_at, t.probe_at,
               head.rank is null and t.running = 0 and t.opens_at is null and t.limits is null and t.failing_since is null as idle
        from (
            select name, sum(started)::integer as started, sum(ended)::integer as ended
            from (select unnest(p_names), 0, 0 union all select unnest(p_started), 1, 0 union all select unnest(p_ended), 0, 1) u (name, started, ended)
            group by name) runs
        cross join lateral "outbox".reckon(
            coalesce((select t from "outbox".tenants t where t.subscription_id = s.id and t.name = runs.name collate "C"), "outbox".tenant_row(s.id, runs.name)),
            s.in_force, s.counts_tenants, p_now, runs.started, runs.ended) t
        left join lateral (
            select d.rank, row(d.rank, d.due_at, d.message_id)::"outbox".place || t.heads[n + 1:] as heads
            from generate_series(1, cardinality(t.heads)) n
            cross join lateral (select * from "outbox".line_from(s.id, t.name, t.heads[n]) limit 1) d
            limit 1) head on true
    ), deleted as (
        delete from "outbox".tenants where subscription_id = s.id and name = any (array(select name from reviewed where idle))
    )
    insert into "outbox".tenants (subscription_id, name, rank, heads, running, started_at, opens_at, probe_at)
    select s.id, name, rank, heads, running, started_at, opens_at, probe_at from reviewed where not idle
    on conflict (subscription_id, name) do update
    set rank = excluded.rank, heads = excluded.heads, running = excluded.running, started_at = excluded.started_at,
        opens_at = excluded.opens_at, probe_at = excluded.probe_at;
end $$;


--
-- Name: rewind(integer, bigint, text, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.rewind(p_subscription integer, p_first bigint, p_consumer text, p_since timestamp with time zone) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
declare
    v_result bigint;
begin
    loop
        v_result := "outbox".rewind_page(p_subscription, p_first, p_consumer, p_since);
        exit when not exists (select from "outbox".subscriptions where id = p_subscription and reshape is not null);
    end loop;
    return v_result;
end $$;


--
-- Name: rewind_page(integer, bigint, text, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.rewind_page(p_subscription integer, p_first bigint, p_consumer text, p_since timestamp with time zone) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
declare
    v_request jsonb := jsonb_build_array(p_first, p_consumer, extract(epoch from p_since));
    s "outbox".subscriptions;
    r "outbox".reshaping;
begin
    perform from "outbox".settings for share; -- waits for a retention batch
    s := "outbox".lock_subscription(p_subscription);
    perform "outbox".check_alive(s);
    if not "outbox".vacate(s.id) then
        return null;
    elsif s.reshape is null then
        -- What a request to end a job does depends on the delivery, which is about to be forgotten.
        if "outbox".is_queue(s) then
            if "outbox".withdraw(s, '{}') then
                return null;
            end if;
        end if;
        update "outbox".subscriptions
        set last_id = least(last_id, p_first - 1), known_after = least(known_after, p_first - 1),
            ahead = (select array_agg(leapt) from unnest(ahead) leapt where leapt < p_first)
        where id = s.id;
        s.reshape := "outbox".plan_reshape(case when p_consumer is null then '{forget,retell}' else '{forget,retell,inbox}' end::text[], p_first - 1)
            || jsonb_build_object('request', v_request, 'consumer', p_consumer, 'since', p_since, 'until', clock_timestamp());
    end if;
    r := "outbox".carry_on(s);
    return case when r.steps = '{}' and r.request = v_request then r.records end;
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
    s       "outbox".subscriptions := "outbox".lock_to_mend(p_subscription);
    v_count bigint;
begin
    update "outbox".deliveries set due_at = clock_timestamp()
    where message_id = any (p_ids) and subscription_id = s.id and lease_id is null and state <> 'dead' and due_at > clock_timestamp();
    get diagnostics v_count = row_count;
    perform "outbox".wake(s.pattern);
    return v_count;
end $$;


--
-- Name: runnable(outbox.subscriptions, outbox.request, outbox.arrival[], text[], boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.runnable(s outbox.subscriptions, w outbox.request, p_arrivals outbox.arrival[], p_closed text[], p_spilled boolean, OUT offers outbox.arrival[], OUT positions bigint[], OUT lanes text[], OUT marked boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    v_now     timestamptz := clock_timestamp();
    v_longest integer;
    v_latest  timestamptz;
    v_blocked text[];
begin
    select coalesce(array_agg(lane) filter (where lane <> ''), '{}'), coalesce(max(messages) filter (where lane <> ''), 0), max(due_at),
           sum(marks) > 0
    into lanes, v_longest, v_latest, marked
    from (
        select (a).lane, count(*) as messages, max((a).due_at) as due_at, count((a).priority) as marks
        from (select unnest(p_arrivals) as a) arrivals
        group by 1) by_lane;

    v_blocked := array(select unnest(lanes) intersect select unnest(p_closed));
    if lanes <> '{}' then
        v_blocked := v_blocked || array(
            select l from unnest("outbox".maybe_parked(s.id, lanes)) l cross join lateral "outbox".parked_head(s.id, l));
    end if;
    if p_spilled then
        v_blocked := v_blocked || array(
            select l from unnest(lanes) l where exists (select from "outbox".holds_in(s.id, l) h where h.lease_id <> w.lease offset 0));
    end if;

    if v_blocked = '{}' and v_latest <= v_now and v_longest <= w.run then
        -- The usual case, which needs no sort.
        offers := p_arrivals;
        positions := array(select generate_series(s.last_position + 1, s.last_position + cardinality(p_arrivals)));
        return;
    end if;

    select array_agg(row(id, due_at, size, lane, tenant, priority)::"outbox".arrival), array_agg(s.last_position + ordinality)
    into offers, positions
    from (
        select * from (
            select a.*, case
                when a.lane = '' then a.due_at <= v_now
                else bool_and(a.due_at <= v_now) over in_lane and row_number() over in_lane <= w.run
            end as runs
            from unnest(p_arrivals) with ordinality a
            where a.lane not in (select unnest(v_blocked))
            window in_lane as (partition by a.lane order by a.ordinality rows unbounded preceding)
        ) judged
        where runs
        order by ordinality
    ) in_order;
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
        epoch = s.epoch, floor_id = s.floor_id, moved_at = s.moved_at, last_position = s.last_position, ahead = s.ahead
    where id = s.id;
end $$;


--
-- Name: seat_of(text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.seat_of(name text) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$ select hashtextextended(name, 0) $$;


--
-- Name: serve(outbox.subscriptions, outbox.request, outbox.leases, bigint[], boolean, integer, text[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.serve(s outbox.subscriptions, INOUT w outbox.request, p_mine outbox.leases, p_marked bigint[], p_hidden boolean, p_page integer, p_held text[], OUT ids bigint[], OUT attempts integer[], OUT suspicions integer[], OUT lanes text[], OUT more boolean, OUT behind boolean, OUT start_by timestamp with time zone) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    c_lead constant integer := 8;
    v_rate  jsonb := s.in_force -> 'rate';
    v_now   timestamptz;
    v_seen  record;
    v_taken record;
    v_tenants text[];
begin
    if s.in_force is not null then
        w.room := greatest(least(w.room, least(w.slots, "outbox".places_left(s, w.lease)) - "outbox".lease_size(p_mine)), 0);
    end if;
    v_seen := "outbox".gather(s, w, p_marked, p_hidden, p_page, p_held);
    more := v_seen.more;
    behind := v_seen.behind;
    -- Handlers that take nearly as much as is read would leave the end of the log unseen until they got there.
    if p_hidden and more and p_page > 0 then
        w.room := least(w.room, 1 + p_page / c_lead);
    end if;

    v_now := clock_timestamp();
    w.room := least(w.room, "outbox".starts_allowed(v_rate, s.started_at, v_now));
    if w.room > 0 and "outbox".has_probes(s) then
        v_taken := "outbox".probe(s, w, v_now);
        w := v_taken.w;
        ids := v_taken.ids;
        attempts := v_taken.attempts;
        suspicions := v_taken.suspicions;
        lanes := v_taken.lanes;
        v_tenants := v_taken.tenants;
    end if;
    v_taken := "outbox".take_turns(s, w, v_now);
    w := v_taken.w;
    ids := ids || v_taken.ids;
    attempts := attempts || v_taken.attempts;
    suspicions := suspicions || v_taken.suspicions;
    lanes := lanes || v_taken.lanes;
    v_tenants := v_tenants || v_taken.tenants;
    if s.in_force is null or ids = '{}' then
        return;
    end if;

    start_by := v_now + "outbox".microseconds(least("outbox".slack_us(s.in_force -> 'tenant_rate'), (
        select min("outbox".slack_us(limits -> 'tenant_rate')) from "outbox".tenants
        where subscription_id = s.id and name = any (v_tenants) and limits is not null)));
    if v_rate is not null then
        -- The later they count as leased, the more of the slack is left to the worker.
        v_now := clock_timestamp();
        s.started_at := "outbox".after_starts(v_rate, s.started_at, v_now, cardinality(ids));
        update "outbox".subscriptions set started_at = s.started_at, opens_at = "outbox".closed_until(v_rate, s.started_at, v_now) where id = s.id;
        start_by := least(start_by, v_now + "outbox".microseconds("outbox".slack_us(v_rate)));
    end if;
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
    if s.paused = p_paused and not s.paused_for_change then
        return false;
    end if;
    update "outbox".subscriptions set paused = p_paused, paused_for_change = false, resumed_at = case when not p_paused then clock_timestamp() end
    where id = s.id;
    perform "outbox".wake(s.pattern);
    return true;
end $$;


--
-- Name: settle(outbox.subscriptions, outbox.leases, bigint, bigint[], bigint[], bigint[], jsonb, jsonb, text[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.settle(s outbox.subscriptions, INOUT l outbox.leases, p_known bigint, p_acks bigint[], p_ack_runs bigint[], p_given_back bigint[], p_failures jsonb, p_remarks jsonb, p_lanes text[], OUT stalled bigint[], OUT stalled_lanes text[], OUT settled integer) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    v_left int8multirange := "outbox".ranges_of(p_acks || p_given_back);
    v_rest record;
begin
    stalled := '{}';
    stalled_lanes := '{}';
    settled := cardinality(p_acks) + cardinality(p_given_back);
    for i in 1 .. cardinality(p_ack_runs) by 2 loop
        v_left := v_left + int8multirange(int8range(p_ack_runs[i], p_ack_runs[i + 1] + 1));
        settled := settled + p_ack_runs[i + 1] - p_ack_runs[i] + 1;
    end loop;
    if l.claim > p_known then
        v_left := v_left + "outbox".ranges_of("outbox".forget_claims(s, l, p_known));
    end if;
    if p_remarks is not null and "outbox".has_probes(s) then
        p_failures := "outbox".heed(s, l.id, p_remarks, p_failures);
    end if;
    if s.counts_tenants then
        perform "outbox".free_places(s, l.id, p_acks || array(
            select generate_series(p_ack_runs[i], p_ack_runs[i + 1]) from generate_series(1, cardinality(p_ack_runs), 2) i));
    end if;
    perform "outbox".finish(s.id, l.id, l.worker, p_acks, p_ack_runs, p_remarks);
    if p_given_back <> '{}' then
        select g.stalled, g.stalled_lanes into stalled, stalled_lanes from "outbox".give_back(s, l, p_given_back, p_failures, p_remarks) g;
        v_left := v_left - "outbox".ranges_of(stalled);
    end if;
    if (p_acks <> '{}' or p_ack_runs <> '{}') and (s.failing_since is not null or p_given_back <> '{}') then
        update "outbox".subscriptions set failing_since = null, failed_runs = 0 where id = s.id and failing_since is not null;
    end if;
    if "outbox".is_queue(s) then
        perform "outbox".reopen(s.pattern, v_left);
    end if;
    v_rest := "outbox".let_go(l, v_left);
    l := v_rest.l;
    if l.lanes <> '{}' or v_rest.lanes <> '{}' then
        perform "outbox".promote(s.id, queued, p_lanes || stalled_lanes)
        from "outbox".maybe_parked(s.id, l.lanes || v_rest.lanes) queued
        where queued <> '{}';
    end if;
end $$;


--
-- Name: slack_us(jsonb); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.slack_us(rate jsonb) RETURNS double precision
    LANGUAGE sql IMMUTABLE
    AS $$ select case when (rate -> 'count')::float8 > 0 then least(0.015 * (rate -> 'per_us')::float8, 2e6) end $$;


--
-- Name: slow_probes(integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.slow_probes(p_subscription integer) RETURNS integer
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return (select count(*) from "outbox".tenants where subscription_id = p_subscription and slow and probe_at = 'infinity');
end $$;


--
-- Name: starts_allowed(jsonb, timestamp with time zone, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.starts_allowed(rate jsonb, started_at timestamp with time zone, now timestamp with time zone) RETURNS integer
    LANGUAGE plpgsql IMMUTABLE
    AS $$
declare
    v_late_us float8 := extract(epoch from now - "outbox".next_start(rate, started_at, now)) * 1e6;
begin
    return case when v_late_us < 0 then 0 when v_late_us >= 0 then floor(v_late_us / "outbox".gap_us(rate)) + 1 end;
end $$;


--
-- Name: store_lease(outbox.leases, text[], bigint[], text[], integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.store_lease(l outbox.leases, p_held text[], p_ids bigint[], p_lanes text[], p_moved integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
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
    if l.strained = c_patience and has_table_privilege('"outbox".holds', 'insert') then
        insert into "outbox".holds (message_id, subscription_id, lease_id, lane)
        select message_id, subscription_id, lease_id, lane from "outbox".deliveries
        where message_id = any (array(select "outbox".ids_in(l.ids))) and subscription_id = l.subscription_id and lease_id = l.id
        on conflict (message_id, subscription_id) do update set lease_id = excluded.lease_id, lane = excluded.lane;
        get diagnostics v_count = row_count;
        l.spilled := l.spilled + v_count;
        l.strained := 0;
        l.ids := '{}';
        l.lanes := '{}';
    end if;

    insert into "outbox".leases as was (
        subscription_id, id, claim, expires_at, hungry_until, lanes, ids, spilled, strained, slow_count, slow_ids, slow_since, worker)
    values (l.subscription_id, l.id, l.claim, l.expires_at, l.hungry_until, array(select distinct unnest(l.lanes || p_lanes)),
            l.ids + "outbox".ranges_of(p_ids), l.spilled, l.strained, l.slow_count, l.slow_ids, l.slow_since, l.worker)
    on conflict (subscription_id, id) do update
    set claim = excluded.claim, expires_at = greatest(was.expires_at, excluded.expires_at), hungry_until = excluded.hungry_until,
        lanes = excluded.lanes, ids = excluded.ids, spilled = excluded.spilled, strained = excluded.strained,
        slow_count = excluded.slow_count, slow_ids = excluded.slow_ids, slow_since = excluded.slow_since;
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
        select * from "outbox".written_by(
            greatest(r.low, s.resume_xid), r.high, case when s.resume_xid >= r.low then s.resume_id else 0 end, s.floor_id, s.last_id)
        limit page
    ) m
    where s.last_id > s.floor_id and (s.resume_xid is null or r.high >= s.resume_xid)
    limit page
$$;


--
-- Name: subscribe(text, text, boolean, boolean, boolean); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.subscribe(p_group text, p_pattern text, p_serial boolean, p_dead_blocks boolean, p_from_newest boolean, OUT subscription_id integer, OUT created boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
begin
    select * into subscription_id, created from "outbox".open_subscription(p_group, p_pattern, p_serial, p_dead_blocks, p_from_newest, true);
end $$;


--
-- Name: subscribe_temporary(text, text, boolean, boolean, interval, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.subscribe_temporary(p_group text, p_pattern text, p_serial boolean, p_dead_blocks boolean, p_lifetime interval, p_after bigint, OUT subscription_id integer, OUT after_id bigint) RETURNS record
    LANGUAGE plpgsql
    AS $$
begin
    if not "outbox".may_end_temporary() then
        raise exception 'role % could not end a temporary subscription: grant it DELETE on "outbox".subscriptions, and INSERT, UPDATE and DELETE on "outbox".listened',
            current_user using errcode = 'insufficient_privilege';
    end if;
    subscription_id := ("outbox".open_subscription(p_group, p_pattern, p_serial, p_dead_blocks, true, p_after is not null)).subscription_id;
    update "outbox".subscriptions s
    set expires_at = clock_timestamp() + p_lifetime, last_id = least(s.last_id, p_after), after_id = least(s.last_id, p_after)
    where s.id = subscription_id
    returning s.after_id into after_id;
end $$;


--
-- Name: unique_jobs; Type: TABLE; Schema: outbox; Owner: -
--

CREATE TABLE outbox.unique_jobs (
    message_id bigint,
    job text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    deadline timestamp with time zone,
    earlier bigint[]
);


--
-- Name: supersede(outbox.unique_jobs, interval); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.supersede(u outbox.unique_jobs, p_max_wait interval) RETURNS outbox.unique_jobs
    LANGUAGE plpgsql
    AS $$
declare
    v_latest record := "outbox".job_standing(u.message_id);
    v_waits  boolean;
    v_spare  boolean;
begin
    select array_agg(id), bool_or(j.state = 'waiting') into u.earlier, v_waits
    from unnest(u.earlier) id, "outbox".job_standing(id) j
    where j.state is not null;
    v_spare := v_latest.state = 'leased' or (u.deadline <= clock_timestamp() and (v_latest.d).failed_at is null and v_waits is not true);
    if v_latest.state is not null then
        insert into "outbox".cancels (message_id, outcome, queue, spare) values (u.message_id, 'superseded', v_latest.queue, v_spare is true);
        u.earlier := u.earlier || u.message_id;
    end if;
    if v_latest.state is null or v_spare or u.deadline is null or p_max_wait is null then
        u.deadline := clock_timestamp() + p_max_wait;
    end if;
    return u;
end $$;


--
-- Name: survey(integer[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.survey(p_subscriptions integer[], OUT ids integer[], OUT waits_us bigint[], OUT more boolean, OUT revisions jsonb) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_nestloop TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET max_parallel_workers_per_gather TO '0'
    AS $$
declare
    v_high bigint := "outbox".last_message_id();
    v      record := "outbox".inspect_idle(p_subscriptions, v_high);
    v_free integer[];
begin
    perform "outbox".check_writable();
    more := v.upto < v_high;
    revisions := v.revisions;
    -- A row that is locked, or has changed since it was judged, stays as it is.
    if v.movable <> '{}' then
        v_free := array(
            select free.id from unnest(v.movable) judged cross join lateral (
                select s.id from "outbox".subscriptions s
                where s.id = judged.id and s.reshape is null
                  and (s.moved_at, s.last_id, s.pattern, s.epoch) = (judged.moved_at, judged.last_id, judged.pattern, judged.epoch)
                  and s.ahead is not distinct from judged.ahead
                for no key update skip locked) free);
        update "outbox".subscriptions set last_id = v.upto, seen = v.seen, moved_at = clock_timestamp() where id = any (v_free);
        -- Such a cursor would keep the next call from getting further, so it needs an exchange.
        if more then
            v.quiet := array(select unnest(v.quiet) except (select id from unnest(v.movable) except select unnest(v_free)));
        end if;
    end if;
    ids := v.quiet || v.paused;
    waits_us := array(select (date_part('epoch', "outbox".next_due(id, 0, true) - clock_timestamp()) * 1e6)::bigint from unnest(v.quiet) id)
        || array(select null::bigint from unnest(v.paused));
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
    AS $$
begin
    select p.deleted, p.resume into deleted, resume from "outbox".sweep_page(w, p_after) p;
end $$;


--
-- Name: sweep_page(outbox.sweep, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.sweep_page(w outbox.sweep, p_after bigint, OUT deleted bigint, OUT kept bigint, OUT judged bigint, OUT resume bigint) RETURNS record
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
    select max(id) as upto, count(*) filter (where published_at < v_before) as aged, max(id) filter (where published_at < v_before) as last_aged,
           count(*) = c_rows or sum(size) >= c_bytes as filled
    into v_page
    from (
        select *, sum(size) over (order by id rows unbounded preceding) - size as bytes_before
        from (
            select id, published_at, pg_column_size(payload) as size from "outbox".messages
            where id > p_after order by id limit c_rows) m
    ) m
    where bytes_before < c_bytes;
    if v_page.aged = 0 then
        kept := 0;
        judged := p_after;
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
        perform "outbox".forget_accounts(v_ids);
    end if;
    kept := v_page.aged - deleted;
    judged := v_page.last_aged;
    resume := case when v_page.filled then v_page.upto end;
end $$;


--
-- Name: take_over(outbox.leases); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.take_over(l outbox.leases) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'on'
    SET jit TO 'off'
    AS $$
declare
    c_error constant text := 'lease expired: the worker crashed, froze or lost the database while it held this message';
    s       "outbox".subscriptions;
    v_all   bigint[];
    v_free  bigint[];
    v_busy  text[];
    v_alone boolean;
    v_lanes text[];
begin
    -- It may be being renewed, or have been since it was read.
    perform from "outbox".leases
    where subscription_id = l.subscription_id and id = l.id and expires_at <= clock_timestamp()
    for update skip locked;
    if not found then
        return;
    end if;
    v_all := "outbox".leased_ids(l);
    select coalesce(array_agg(message_id), '{}'), array_agg(lane) filter (where lane <> '') into v_all, v_lanes
    from "outbox".deliveries
    where message_id = any (v_all) and subscription_id = l.subscription_id and lease_id = l.id;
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

    select * into s from "outbox".subscriptions where id = l.subscription_id;
    perform "outbox".free_places(s, l.id, v_free);
    -- A committed delivery is done, and so is everything before it in its lane.
    perform "outbox".finish(l.subscription_id, l.id, l.worker, array(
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
        unproven = case when last_run is null and l.worker is not null then coalesce(unproven, 0) + 1 end,
        -- Requests that hang are in every lease that expires. Run apart, they would hold up other customers' for hours.
        suspicion = case when last_run then 3 when tenant is not null and "outbox".has_probes(s) then 1 when v_alone then 3 else least(suspicion + 1, 3) end,
        last_run = null,
        failed_at = clock_timestamp(),
        last_error = "outbox".beside_kept(c_error, coalesce(kept_error, last_error)),
        kept_error = coalesce(kept_error, last_error, '')
    where message_id = any (v_free) and subscription_id = l.subscription_id;
    perform "outbox".note_due(l.subscription_id, v_free);
    perform "outbox".note_failures(l.subscription_id, array(
        select row(message_id, failed_at, 'crashed', attempts, l.worker, c_error)::"outbox".entry
        from "outbox".deliveries where message_id = any (v_free) and subscription_id = l.subscription_id));
    perform "outbox".reopen(s.pattern, "outbox".ranges_of(v_free)) where "outbox".is_queue(s);

    if v_busy = '{}' then
        delete from "outbox".leases where subscription_id = l.subscription_id and id = l.id;
    else
        update "outbox".leases
        set revoked = true, lanes = array_remove(v_busy, ''), expires_at = clock_timestamp() + interval '250 ms',
            ids = "outbox".ranges_of(v_all) - "outbox".ranges_of(v_free), spilled = 0
        where subscription_id = l.subscription_id and id = l.id;
    end if;
    if l.spilled > 0 then
        perform "outbox".drop_ended_holds(l.subscription_id);
    end if;
    perform "outbox".promote(l.subscription_id, l.lanes || v_lanes, v_busy);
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
-- Name: take_turns(outbox.subscriptions, outbox.request, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.take_turns(s outbox.subscriptions, INOUT w outbox.request, p_now timestamp with time zone, OUT ids bigint[], OUT attempts integer[], OUT suspicions integer[], OUT lanes text[], OUT tenants text[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
#variable_conflict use_column
declare
    c_width  constant integer := 128; -- tenants in a round
    c_rounds constant integer := 32;
    c_stale  constant integer := 64;  -- a head is stored after about so many have been taken
    v_turns    jsonb := s.turns;
    v_next     record;
    v_quota    integer;
    v_round    record;
    v_leased   record;
    v_taken    integer;
    v_pauses   boolean;
    v_heads    bigint[] := '{}'; -- those that may have followers
begin
    ids := '{}';
    for i in 0 .. c_rounds loop
        exit when w.room <= 0 or w.bytes <= 0;
        if i = 0 then
            continue when not w.suspect or ("outbox".pile_head(s.id, 'apart', '-infinity', 0) <= p_now) is not true;
            select array_agg("outbox".offer_of(d)) as offers, array_agg(d.attempts) as attempts, array_agg(d.suspicion::integer) as suspicions,
                   array_agg(d.lane) as lanes, array_agg(t.name) as tenants, null::bigint[] as heads, array_agg(t.name) as changed,
                   null::tid[] as rows
            into v_round
            from "outbox".first_suspect(s.id) d, "outbox".tenant_row(s.id, coalesce(d.tenant, '')) t
            where d.due_at <= p_now;
            continue when v_round.offers is null;
            if "outbox".tenant_room(s, "outbox".tenant_row(s.id, v_round.tenants[1]), p_now) = 0 then
                v_round.offers := null;
            end if;
        else
            v_next := "outbox".next_in_turn(s.id, v_turns, least(w.room, c_width));
            v_turns := v_next.turns;
            exit when v_next.rank is null;
            v_quota := w.room / cardinality(v_next.tenants);
            -- One delivery more than a tenant may take shows that it stays at this rank.
            select array_agg(offer) filter (where taken) as offers, array_agg(attempts) filter (where taken) as attempts,
                   array_agg(suspicion::integer) filter (where taken) as suspicions, array_agg((offer).lane) filter (where taken) as lanes,
                   array_agg(name) filter (where taken) as tenants, array_agg((offer).id) filter (where taken and (offer).lane <> '') as heads,
                   array_agg(address) filter (where taken) as rows,
                   array_agg(name) filter (where not taken and n > 1 and hashint8((offer).id) & (c_stale - 1) >= n - 1) as changed
            into v_round
            from (
                select t.name, d.*, d.n <= a.most as taken
                from unnest(v_next.tenants) with ordinality t
                cross join lateral (
                    select least(v_quota, case when s.in_force is not null then "outbox".tenant_room(s, v_next.tenants[t.ordinality], p_now) end) as most
                    offset 0) a
                cross join lateral (
                    select *, row_number() over (rows unbounded preceding) as n
                    from (select offer, attempts, suspicion, address from "outbox".line_from(s.id, t.name, t.heads[1]) limit a.most + 1) d) d
                order by d.n, t.ordinality) in_turn;
            v_round.changed := array(select name from unnest(v_next.tenants) except select unnest(v_round.changed));
        end if;

        v_leased := "outbox".lease(s.id, w, v_round.offers, null, v_round.rows);
        w := v_leased.w;
        v_taken := cardinality(v_leased.ids);
        ids := ids || v_leased.ids;
        attempts := attempts || v_round.attempts[:v_taken];
        suspicions := suspicions || v_round.suspicions[:v_taken];
        lanes := lanes || array_remove(v_round.lanes[:v_taken], '');
        tenants := tenants || v_round.tenants[:v_taken];
        v_heads := v_heads || v_round.heads;
        if i = 0 then
            w.suspect := v_taken = 0;
        elsif v_taken > 0 then
            v_turns := coalesce(v_turns, '{}') || jsonb_build_object(v_next.rank::text, v_round.tenants[v_taken]);
        end if;
        perform "outbox".review_tenants(
            s, p_now, v_round.changed, case when s.in_force is not null then array_remove(v_round.tenants[:v_taken], '') end, null);
    end loop;
    -- Otherwise a plain backlog that fills the room would be ranked to its end.
    if v_turns ->> '0' = '' and not exists (select from "outbox".tenants where subscription_id = s.id) then
        v_turns := null;
    end if;
    if v_turns is distinct from s.turns then
        update "outbox".subscriptions set turns = v_turns where id = s.id;
    end if;

    -- Room that no first of a lane wants goes to their followers, unless only what can start may be leased.
    if v_turns is null and s.in_force is null and v_heads <> '{}' and w.room > 0 and w.bytes > 0 and w.run > 1 then
        v_pauses := "outbox".has_rules(s.id);
        v_quota := least(w.run - 1, 1 + w.room / cardinality(v_heads));
        select array_agg("outbox".offer_of(f)) as offers, array_agg(f.attempts) as attempts, array_agg(f.suspicion::integer) as suspicions
        into v_round
        from (select * from "outbox".deliveries where message_id = any (v_heads) and subscription_id = s.id offset 0) head
        cross join lateral "outbox".followers(head, v_quota, p_now, v_pauses) f;
        v_leased := "outbox".lease(s.id, w, v_round.offers, null);
        w := v_leased.w;
        ids := ids || v_leased.ids;
        attempts := attempts || v_round.attempts[:cardinality(v_leased.ids)];
        suspicions := suspicions || v_round.suspicions[:cardinality(v_leased.ids)];
    end if;
end $$;


--
-- Name: tenant_held_by(outbox.tenants); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.tenant_held_by(t outbox.tenants) RETURNS text
    LANGUAGE sql STABLE
    AS $$
    select case
        when t.paused then 'tenant_paused'
        -- Once its rest is over, a live worker probes it or has others to probe first.
        when coalesce(t.rests_until, t.asked_until) is not null then case
            when "outbox".just_closed(greatest(t.rests_until, t.asked_until)) or "outbox".is_worked(t.subscription_id) then 'tenant_down' end
        when t.opens_at = 'infinity' then case when "outbox".is_worked(t.subscription_id) then 'tenant_concurrency' end
        when "outbox".just_closed(t.opens_at) then 'tenant_rate' end
$$;


--
-- Name: tenant_limits(jsonb, text, jsonb); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.tenant_limits(p_in_force jsonb, p_name text, p_own jsonb) RETURNS jsonb
    LANGUAGE sql IMMUTABLE
    AS $$ select case when p_name = '' then null when p_own is null then p_in_force else p_in_force || p_own end $$;


--
-- Name: tenant_of(jsonb); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.tenant_of(metadata jsonb) RETURNS text
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$
    select case when metadata ? '_outbox_tenant' then coalesce(left(metadata ->> '_outbox_tenant', 255), '') when metadata ? '_outbox_priority' then '' end
$$;


--
-- Name: tenant_room(outbox.subscriptions, outbox.tenants, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.tenant_room(s outbox.subscriptions, t outbox.tenants, p_now timestamp with time zone) RETURNS integer
    LANGUAGE plpgsql IMMUTABLE
    AS $$
declare
    v_limits jsonb := "outbox".tenant_limits(s.in_force, t.name, t.limits);
    v_places integer := nullif((v_limits -> 'tenant_concurrency')::integer, 0) - t.running;
begin
    if coalesce(t.rests_until, t.asked_until) is not null then
        return (t.probe_at <= p_now is true)::integer;
    end if;
    return case when v_places <= 0 then 0 else least(v_places, "outbox".starts_allowed(v_limits -> 'tenant_rate', t.started_at, p_now)) end;
end $$;


--
-- Name: tenant_row(integer, text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.tenant_row(p_subscription integer, p_name text) RETURNS outbox.tenants
    LANGUAGE plpgsql STABLE
    AS $$
declare
    t "outbox".tenants;
begin
    select * into t from "outbox".tenants where subscription_id = p_subscription and name = p_name;
    if not found then
        t.subscription_id := p_subscription;
        t.name := p_name;
        t.running := 0;
        t.paused := false;
    end if;
    return t;
end $$;


--
-- Name: tidy(text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.tidy(p_chore text, OUT deleted bigint, OUT more boolean) RETURNS record
    LANGUAGE plpgsql
    SET "TimeZone" TO 'UTC'
    AS $_$
declare
    c_rest_each constant interval := case p_chore when 'keys' then '5 ms' else '1 ms' end; -- for a row that was kept
    c_shortest  constant interval := '15 s'; -- callers rest for that long anyway
    c_longest   constant interval := '1 hour';
    c_keys      constant integer := 1000;
    c_sweep     constant "outbox".sweep := row(null, false, true, false, false);
    v_name  text := '$tidy/' || p_chore;
    v_began timestamptz := clock_timestamp();
    v_until timestamptz;
    v_was   jsonb;
    v_now   jsonb;
    v_batch record;
    v_rest  interval;
    -- place is where the pass has got to. It counts what it keeps only if it began at the start.
    v       record;
begin
    deleted := 0;
    more := false;
    if exists (select from "outbox".periodic_jobs where name = v_name and done_until between v_began and v_began + c_longest)
        or not "outbox".take_turn(c_sweep)
    then
        return;
    end if;
    select state into v_was from "outbox".periodic_jobs where name = v_name;
    v_was := coalesce(v_was, '{}');
    select * into v from jsonb_to_record(v_was) as (place text[], kept bigint, frontier bigint, whole_at timestamptz);
    if v.place is null and (v.whole_at between v_began and v_began + c_longest) is not true then
        v.kept := 0;
        v.frontier := null;
        v.whole_at := null;
    elsif v.place is null and p_chore = 'keys' then
        return;
    end if;

    case p_chore
    when 'messages' then
        v_batch := "outbox".sweep_page(c_sweep, coalesce(v.place[1]::bigint, v.frontier, 0));
        if v_batch.judged is null then
            return;
        end if;
        v.place := array_remove(array[v_batch.resume::text], null);
        v.kept := v.kept + v_batch.kept;
        v.frontier := v_batch.judged;
    when 'inbox' then
        v_batch := "outbox".sweep_inbox(c_sweep, v.place[1]::timestamptz);
        v.place := array_remove(array[to_jsonb(v_batch.resume) #>> '{}'], null);
    when 'keys' then
        v_batch := "outbox".prune_unique_jobs(coalesce(v.place[1], ''), coalesce(v.place[2], ''), c_keys);
        v.place := array_remove(array[v_batch.p_job, v_batch.p_key], null);
        v.kept := v.kept + case when v.place <> '{}' then c_keys - v_batch.deleted else 0 end;
    end case;
    deleted := v_batch.deleted;
    more := v.place <> '{}';

    v_until := clock_timestamp();
    if more then
        v_until := v_until + (v_until - v_began);
    else
        v_rest := least(v.kept * c_rest_each, c_longest);
        if v.kept is not null then
            v.whole_at := case when v_rest > c_shortest then v_until + v_rest end;
        end if;
        v.place := null;
        v.kept := null;
        v.frontier := case when v.whole_at is not null then v.frontier end;
    end if;
    v_now := jsonb_strip_nulls(to_jsonb(v));
    if v_now <> v_was then
        insert into "outbox".periodic_jobs (name, done_until, state) values (v_name, v_until, v_now)
        on conflict (name) do update set done_until = excluded.done_until, state = excluded.state;
    end if;
end $_$;


--
-- Name: tidy_temporary(); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.tidy_temporary(OUT deleted bigint, OUT more boolean) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    c_time constant interval := '50 ms';
    v_until   timestamptz := clock_timestamp() + c_time;
    v_expired "outbox".subscriptions;
    v_span    "outbox".listened;
begin
    deleted := 0;
    more := false;
    if not "outbox".may_end_temporary() then
        return;
    end if;
    -- A lease is renewed even while its worker's exchanges are late.
    select * into v_expired from "outbox".subscriptions s
    where expires_at <= now() and not exists (select from "outbox".leases l where l.subscription_id = s.id and l.expires_at > now())
    limit 1 for update skip locked;
    if found then
        deleted := "outbox".end_temporary(v_expired.consumer_group, v_expired.pattern)::integer;
        more := true;
        return;
    end if;

    while not more loop
        select * into v_span from "outbox".listened
        where noted_at < now() - (select retention from "outbox".settings) - interval '2 hours'
        order by noted_at limit 1 for update skip locked;
        exit when not found;
        if (case when strpos(v_span.pattern, '*') = 0
            then (select m.id from "outbox".messages m
                  where m.topic <> '' and m.topic = any (array[v_span.pattern]) and m.id > v_span.after_id and m.id <= v_span.upto_id
                  order by m.topic, m.id limit 1)
            else (select m.id from "outbox".messages m
                  where m.id > v_span.after_id and m.id <= v_span.upto_id and "outbox".matches(v_span.pattern, m.topic) order by m.id limit 1)
            end) is null
        then
            delete from "outbox".listened where pattern = v_span.pattern and hour = v_span.hour;
            deleted := deleted + 1;
        else
            update "outbox".listened set noted_at = now() where pattern = v_span.pattern and hour = v_span.hour;
        end if;
        more := clock_timestamp() > v_until;
    end loop;
end $$;


--
-- Name: topics_of(text, bigint, integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.topics_of(p_pattern text, p_after bigint, p_most integer) RETURNS text[]
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
declare
    v_prefix text := split_part(p_pattern, '*', 1);
    v_topics text[];
begin
    if v_prefix = p_pattern then
        return array[p_pattern];
    elsif current_setting('server_encoding') <> 'UTF8' then
        return null; -- no text is known to sort after all others
    end if;
    with recursive walk (topic, id) as (
        select (v_prefix || repeat(chr(1114111), 64)) collate "C", 0::bigint
        union all
        select m.* from walk cross join lateral (
            select m.topic, m.id from "outbox".messages m
            where m.topic <> '' and m.topic >= v_prefix and m.topic < walk.topic
            order by m.topic desc, m.id desc
            limit 1) m
    )
    select case when count(*) > p_most then null
           else coalesce(array_agg(topic) filter (where id > p_after and "outbox".matches(p_pattern, topic)), '{}') end
    into v_topics
    from (select * from walk offset 1 limit p_most + 1) found;
    return v_topics;
end $$;


--
-- Name: try_lock_tables(text[], interval); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.try_lock_tables(p_tables text[], p_within interval) RETURNS boolean
    LANGUAGE plpgsql
    SET lock_timeout TO '0'
    AS $$
declare
    v_deadline timestamptz := clock_timestamp() + p_within;
    v_table    text;
begin
    perform set_config('lock_timeout', (date_part('epoch', p_within) * 1000)::integer::text, true);
    execute format('lock table "outbox".%I in access exclusive mode', p_tables[1]);
    foreach v_table in array p_tables[2:] loop
        loop
            begin
                execute format('lock table "outbox".%I in access exclusive mode nowait', v_table);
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


--
-- Name: turn_away(outbox.subscriptions, outbox.arrival[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.turn_away(s outbox.subscriptions, p_arrivals outbox.arrival[]) RETURNS outbox.arrival[]
    LANGUAGE plpgsql
    AS $$
declare
    v_entries "outbox".entry[];
begin
    if not "outbox".any_request(array(select id from unnest(p_arrivals))) then
        return p_arrivals;
    end if;
    v_entries := array(
        select row(a.id, c.at, c.outcome, null, c.who, null)::"outbox".entry from unnest(p_arrivals) a, "outbox".withdrawn(a.id, null) c);
    if v_entries = '{}' then
        return p_arrivals;
    end if;
    perform "outbox".note(s.id, v_entries);
    delete from "outbox".cancels where message_id = any (array(select message_id from unnest(v_entries)));
    return array(select a from unnest(p_arrivals) a where a.id not in (select message_id from unnest(v_entries)));
end $$;


--
-- Name: unfinished_job(bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.unfinished_job(p_message bigint) RETURNS text
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return (select uuid from "outbox".job_standing(p_message) where state <> 'dead' and not stopping);
end $$;


--
-- Name: unsubscribe(integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.unsubscribe(p_subscription integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    v_result boolean;
begin
    loop
        v_result := "outbox".unsubscribe_page(p_subscription);
        exit when not exists (select from "outbox".subscriptions where id = p_subscription and reshape is not null);
    end loop;
    return v_result;
end $$;


--
-- Name: unsubscribe_page(integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.unsubscribe_page(p_subscription integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    s "outbox".subscriptions := "outbox".lock_subscription(p_subscription);
begin
    if not "outbox".vacate(s.id) then
        return null;
    elsif (s.reshape -> 'steps' ? 'drop') is not true then
        s.reshape := "outbox".plan_reshape('{drop}');
    end if;
    if ("outbox".carry_on(s)).steps <> '{}' then
        return null;
    end if;
    perform "outbox".forget_tenants(s);
    delete from "outbox".subscriptions where id = s.id;
    return true;
end $$;


--
-- Name: vacate(integer); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.vacate(p_subscription integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    perform "outbox".take_over(l)
    from (select l from "outbox".leases l where subscription_id = p_subscription and expires_at <= clock_timestamp() limit 4) expired;
    return not exists (select from "outbox".leases where subscription_id = p_subscription);
end $$;


--
-- Name: waited_us(timestamp with time zone, timestamp with time zone); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.waited_us(due_at timestamp with time zone, published_at timestamp with time zone) RETURNS bigint
    LANGUAGE sql STABLE
    AS $$ select (date_part('epoch', statement_timestamp() - greatest(due_at, published_at)) * 1e6)::bigint $$;


--
-- Name: wake(text); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.wake(topic text) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    c_topics constant integer := 4; -- for which a transaction takes a lock
    v_taken  integer := coalesce(nullif(current_setting('outbox.topics', true), ''), '0');
    v_period integer := (date_part('epoch', clock_timestamp()) * 20)::bigint % 1000000000;
begin
    -- A transaction that notifies anyway takes no further locks.
    if current_setting('outbox.notifies', true) is distinct from 'on' then
        if v_taken < c_topics and not pg_try_advisory_xact_lock(hashtext('outbox:outbox:' || topic), v_period) then
            return;
        end if;
        if not exists (
            select from generate_series(1, 4) slot
            where pg_try_advisory_xact_lock(hashtext('outbox slot ' || slot), v_period)
        ) then
            perform set_config('outbox.topics', (v_taken + 1)::text, true);
            return;
        end if;
        perform set_config('outbox.notifies', 'on', true);
    end if;
    perform pg_notify('outbox:outbox', topic);
end $$;


--
-- Name: withdraw(outbox.subscriptions, text[]); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.withdraw(s outbox.subscriptions, p_held text[]) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    c_rows constant integer := 2000;
    v_rows  tid[];
    v_ids   bigint[];
    v_stop  bigint[];
    v_ended bigint[];
    v_lanes text[];
begin
    if not "outbox".has_requests(s) then
        return false;
    end if;
    select array_agg(ctid), array_agg(message_id), array_agg(message_id) filter (where outcome <> 'superseded') into v_rows, v_ids, v_stop
    from (
        select * from (
            select ctid, * from "outbox".cancels where message_id = any (s.ahead) and queue = s.pattern and not deferred for update skip locked) leapt
        union all
        select * from (
            select ctid, * from "outbox".cancels c
            where queue = s.pattern and not deferred and message_id <= s.last_id
              and (select "outbox".admitted(s, m.id, m.xid) from "outbox".messages m where m.id = c.message_id) is not false
            order by message_id
            limit c_rows
            for update skip locked) passed
        limit c_rows) page;
    if v_rows is null then
        return false;
    end if;

    select array_agg(message_id), array_agg(lane) into v_ended, v_lanes
    from "outbox".deliveries d
    where message_id = any (v_ids) and subscription_id = s.id and state <> 'leased' and exists (select from "outbox".withdrawn(d.message_id, d));
    if v_ended is not null then
        perform "outbox".finish(s.id, null, null, v_ended);
        perform "outbox".promote(s.id, v_lanes, p_held);
    end if;
    -- From here on neither its commit nor its ack counts. One that is committing now may succeed.
    update "outbox".deliveries set cancelled = true
    where subscription_id = s.id and message_id = any (array(
        select message_id from "outbox".deliveries
        where message_id = any (v_stop) and subscription_id = s.id and state = 'leased' and not committed and cancelled is null
        for update skip locked));

    delete from "outbox".cancels c
    where message_id = any (v_ids) and not exists (select from "outbox".deliveries d where d.message_id = c.message_id and d.subscription_id = s.id offset 0);
    update "outbox".cancels set deferred = true where ctid = any (v_rows);
    return cardinality(v_rows) = c_rows;
end $$;


--
-- Name: cancels; Type: TABLE; Schema: outbox; Owner: -
--

CREATE TABLE outbox.cancels (
    message_id bigint NOT NULL,
    xid xid8 DEFAULT pg_current_xact_id() NOT NULL,
    at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    spare boolean DEFAULT false NOT NULL,
    deferred boolean DEFAULT false NOT NULL,
    outcome text NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    who text
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000');


--
-- Name: withdrawn(bigint, outbox.deliveries); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.withdrawn(p_message bigint, d outbox.deliveries) RETURNS SETOF outbox.cancels
    LANGUAGE sql STABLE
    AS $$
    select * from "outbox".cancels c
    where c.message_id = p_message
      and case when d.state = 'leased' then d.cancelled is true else not c.spare or d.failed_at is not null end
    order by c.outcome = 'superseded', c.at
    limit 1
$$;


--
-- Name: written_by(xid8, xid8, bigint, bigint, bigint); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.written_by(p_low xid8, p_high xid8, p_after bigint, p_floor bigint, p_upto bigint) RETURNS SETOF outbox.messages
    LANGUAGE sql STABLE
    AS $$
    (select * from "outbox".messages m
     where p_low = p_high and m.xid = any (array[p_low]) and m.xid <> '0' and m.id > greatest(p_after, p_floor) and m.id <= p_upto
     order by m.xid, m.id)
    union all
    (select * from "outbox".messages m
     where p_low < p_high and (m.xid, m.id) > (p_low, p_after) and m.xid <= p_high and m.xid <> '0' and m.id > p_floor and m.id <= p_upto
     order by m.xid, m.id)
$$;


--
-- Name: yields(outbox.subscriptions, outbox.request); Type: FUNCTION; Schema: outbox; Owner: -
--

CREATE FUNCTION outbox.yields(s outbox.subscriptions, w outbox.request) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
declare
    c_sample constant integer := 32;           -- messages ahead that are judged
    c_reach  constant integer := 1024;         -- ids among which they are sought
    c_queued constant integer := c_sample / 8; -- how many of them may have to queue
    v_ahead  text[];
begin
    if coalesce(w.lease = (
        select max(id) from "outbox".leases where subscription_id = s.id and hungry_until > clock_timestamp() and lanes <> '{}'
    ), true) then
        return false;
    end if;
    v_ahead := array(
        select "outbox".lane_of(s.serial, key) from "outbox".messages
        where id > s.last_id and id <= s.last_id + c_reach and "outbox".matches(s.pattern, topic)
        order by id
        limit c_sample);
    return cardinality(v_ahead) = c_sample and c_queued < (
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
-- Name: listened; Type: TABLE; Schema: outbox; Owner: -
--

CREATE TABLE outbox.listened (
    hour bigint NOT NULL,
    after_id bigint NOT NULL,
    upto_id bigint NOT NULL,
    noted_at timestamp with time zone NOT NULL,
    pattern text NOT NULL COLLATE pg_catalog."C"
);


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
    done_until timestamp with time zone NOT NULL,
    state jsonb
);


--
-- Name: reports; Type: TABLE; Schema: outbox; Owner: -
--

CREATE TABLE outbox.reports (
    message_id bigint NOT NULL,
    at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    kind text NOT NULL,
    value text NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.05');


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
    CYCLE
);


--
-- Data for Name: cancels; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.cancels (message_id, xid, at, spare, deferred, outcome, queue, who) VALUES (19, '803', '2017-01-01 06:50:16.629637+00', false, false, 'cancelled', '$job/accounted/*', NULL);
INSERT INTO outbox.cancels (message_id, xid, at, spare, deferred, outcome, queue, who) VALUES (20, '804', '2017-01-01 06:50:16.631471+00', false, false, 'superseded', '$job/accounted/*', NULL);
INSERT INTO outbox.cancels (message_id, xid, at, spare, deferred, outcome, queue, who) VALUES (1036, '839', '2017-01-01 06:50:17.199143+00', true, true, 'superseded', '$job/held/*', NULL);
INSERT INTO outbox.cancels (message_id, xid, at, spare, deferred, outcome, queue, who) VALUES (1035, '840', '2017-01-01 06:50:17.253094+00', false, true, 'cancelled', '$job/held/*', 'Zoë');


--
-- Data for Name: deliveries; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (8, 6, '2017-01-01 06:50:15.007966+00', NULL, NULL, 1, 'waiting', 237, 0, 0, false, '$busy/=invoice', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'busy', 0, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (10, 8, '2017-01-01 06:50:15.007978+00', NULL, NULL, 1, 'waiting', 237, 0, 0, false, '$gone/=invoice', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'gone', 0, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (3, 1, '2017-01-01 07:52:57.932612+00', NULL, NULL, 1, 'due', 235, 1, 0, false, '$busy/=invoice', '2017-01-01 06:50:15.179758+00', 'status 429 Too Many Requests: "é"', 'its endpoint', NULL, NULL, NULL, NULL, 'busy', 0, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (6, 4, '2017-01-01 06:50:15.333006+00', NULL, NULL, 1, 'dead', 239, 2, 0, false, '', '2017-01-01 06:50:15.333008+00', 'status 400 Bad Request: "é"', 'its endpoint', NULL, NULL, NULL, NULL, 'refusing', 0, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (11, 9, '2017-01-01 07:54:23.98084+00', NULL, NULL, 1, 'due', 241, 1, 0, false, '$refusing/=invoice', '2017-01-01 06:50:15.378428+00', 'status 400 Bad Request: "é"', 'its endpoint', NULL, NULL, NULL, NULL, 'refusing', 0, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (24, 3, '2017-01-01 06:50:16.636967+00', 6511837760954472665, 1, 4, 'leased', 152, 1, 1, false, 'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa', '2017-01-01 06:50:16.720883+00', 'lease expired: the worker crashed, froze or lost the database while it held this message', NULL, '', NULL, 1, NULL, NULL, NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (5, 3, '2017-01-01 07:53:22.24304+00', NULL, NULL, 1, 'due', 235, 1, 0, false, '$gone/=invoice', '2017-01-01 06:50:16.143723+00', 'status 410 Gone: "é"', 'its endpoint', NULL, NULL, NULL, NULL, 'gone', 0, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (14, 12, '2017-01-01 07:50:16.166528+00', NULL, NULL, 1, 'due', 190, 1, 0, false, '', '2017-01-01 06:50:16.16653+00', 'later', '', NULL, NULL, NULL, NULL, '', 1, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (25, 4, '2017-01-01 06:50:16.636994+00', 6511837760954472665, 1, 4, 'leased', 152, 1, 1, false, 'bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb', '2017-01-01 06:50:16.720897+00', 'lease expired: the worker crashed, froze or lost the database while it held this message', NULL, '', NULL, 1, NULL, NULL, NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (23, 2, '2017-01-01 06:50:16.636886+00', 4672549534974001769, 1, 4, 'leased', 12, 0, 0, false, 'committing', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (22, 1, '2017-01-01 06:50:16.636525+00', 6511837760954472665, 1, 4, 'leased', 0, 1, 1, false, '', '2017-01-01 06:50:16.720793+00', 'lease expired: the worker crashed, froze or lost the database while it held this message', NULL, '', true, 1, NULL, NULL, NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1031, 1, '2017-01-01 06:50:16.991385+00', NULL, NULL, 6, 'due', 30, 0, 0, false, '', NULL, NULL, NULL, NULL, NULL, NULL, NULL, '', 5, -5);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1036, 2, '2017-01-01 06:50:17.172127+00', 7948674558953522175, 1, 8, 'leased', 39, 0, 0, false, '$debounce/held/key', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'acme', 0, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1035, 1, '2017-01-01 06:50:17.165253+00', 7948674558953522175, 1, 8, 'leased', 40, 0, 0, false, '', NULL, NULL, NULL, NULL, NULL, NULL, true, 'acme', 0, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1040, 5, '2017-01-01 07:50:17.722814+00', NULL, NULL, 9, 'due', 10, 0, 0, false, 'replayed', '2017-01-01 06:50:17.722816+00', 'no room', 'parked until destination "bus" recovers (busy)', '', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1043, 3, '2017-01-01 06:50:17.730194+00', NULL, NULL, 10, 'waiting', 3, 0, 0, false, 'x', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1041, 1, '2017-01-01 06:50:17.729987+00', NULL, NULL, 10, 'due', 3, 0, 0, false, 'x', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1042, 2, '2017-01-01 06:50:17.730159+00', NULL, NULL, 10, 'due', 3, 0, 0, false, 'y', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1045, 1, '2017-01-01 06:50:17.927124+00', NULL, NULL, 13, 'due', 43, 0, 0, false, '', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'paused', 0, 0);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1046, 2, '2017-01-01 06:50:17.92721+00', NULL, NULL, 13, 'due', 66, 0, 0, false, '', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'paused', 1, -1);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1059, 8, '2017-01-01 06:50:18.288056+00', 6040332710360200902, 1, 16, 'leased', 8, 0, 0, false, 'leased', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1058, 7, '2017-01-01 06:50:18.284463+00', NULL, NULL, 16, 'waiting', 6, 0, 0, false, 'dead', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1060, 9, '2017-01-01 06:50:18.288144+00', NULL, NULL, 16, 'waiting', 8, 0, 0, false, 'leased', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1062, 11, '2017-01-01 06:50:18.288161+00', NULL, NULL, 16, 'waiting', 11, 0, 0, false, 'committed', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1064, 13, '2017-01-01 06:50:18.288178+00', NULL, NULL, 16, 'waiting', 10, 0, 0, false, 'retrying', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1065, 14, '2017-01-01 07:50:18.288944+00', NULL, NULL, 16, 'due', 11, 0, 0, false, 'scheduled', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1066, 15, '2017-01-01 06:50:18.289015+00', NULL, NULL, 16, 'waiting', 11, 0, 0, false, 'scheduled', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1067, 16, '2017-01-01 07:50:18.289024+00', NULL, NULL, 16, 'due', 4, 0, 0, false, '', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1068, 17, '8990-01-01 00:00:00+00', NULL, NULL, 16, 'due', 9, 0, 0, false, 'distant', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1061, 10, '2017-01-01 06:50:18.288155+00', 6040332710360200902, 1, 16, 'leased', 11, 0, 0, true, 'committed', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1057, 6, '2017-01-01 06:50:18.60085+00', NULL, NULL, 16, 'dead', 6, 1, 0, false, 'dead', '2017-01-01 06:50:18.600855+00', 'the card was declined', '', NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO outbox.deliveries (message_id, "position", due_at, lease_id, claim, subscription_id, state, size, attempts, suspicion, committed, lane, failed_at, last_error, waits_for, kept_error, last_run, unproven, cancelled, tenant, priority, rank) VALUES (1063, 12, '2017-01-01 07:50:18.600933+00', NULL, NULL, 16, 'due', 10, 1, 0, false, 'retrying', '2017-01-01 06:50:18.600934+00', 'the bank is closed', '', NULL, NULL, NULL, NULL, NULL, NULL, NULL);


--
-- Data for Name: history; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (7, 1, 1, '2017-01-01 06:50:15.110137+00', 'succeeded', 1, 'vm:14950', NULL, '{"at": "2027-01-01T06:50:15.082957148Z", "us": 6544, "reply": "é", "status": 200}');
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (3, 1, 1, '2017-01-01 06:50:15.179758+00', 'failed', 1, 'vm:14950', 'status 429 Too Many Requests: "é"', '{"at": "2027-01-01T06:50:15.082478323Z", "us": 1232, "reply": "é", "status": 429}');
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (4, 1, 1, '2017-01-01 06:50:15.179815+00', 'failed', 1, 'vm:14950', 'EOF', '{"at": "2027-01-01T06:50:15.082436321Z", "us": 1118, "error": "EOF"}');
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (6, 1, 1, '2017-01-01 06:50:15.179827+00', 'failed', 1, 'vm:14950', 'status 400 Bad Request: "é"', '{"at": "2027-01-01T06:50:15.082604271Z", "us": 733, "reply": "é", "status": 400}');
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (12, 1, 1, '2017-01-01 06:50:15.196607+00', 'succeeded', 1, 'vm:14950', NULL, '{"at": "2027-01-01T06:50:15.165201203Z", "us": 7137, "reply": "é", "status": 200}');
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (4, 1, 2, '2017-01-01 06:50:15.268471+00', 'cancelled', NULL, NULL, 'EOF', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (9, 1, 1, '2017-01-01 06:50:15.268833+00', 'cancelled', NULL, NULL, NULL, NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (6, 1, 2, '2017-01-01 06:50:15.333008+00', 'failed', 2, 'vm:14950', 'status 400 Bad Request: "é"', '{"at": "2027-01-01T06:50:15.281114907Z", "us": 261, "reply": "é", "status": 400}');
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (11, 1, 1, '2017-01-01 06:50:15.378428+00', 'failed', 1, 'vm:14950', 'status 400 Bad Request: "é"', '{"at": "2027-01-01T06:50:15.355530728Z", "us": 221, "reply": "é", "status": 400}');
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (13, 1, 1, '2017-01-01 06:50:15.42916+00', 'succeeded', 1, 'vm:14950', NULL, '{"at": "2027-01-01T06:50:15.412310895Z", "us": 259, "reply": "é", "status": 200}');
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (5, 1, 1, '2017-01-01 06:50:16.143723+00', 'failed', 1, 'vm:14950', 'status 410 Gone: "é"', '{"at": "2027-01-01T06:50:15.082846092Z", "us": 1020173, "reply": "é", "status": 410}');
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (14, 1, 1, '2017-01-01 06:50:16.16653+00', 'failed', 1, 'vm:14950', 'later', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (16, 3, 1, '2017-01-01 06:50:16.241385+00', 'cancelled', NULL, NULL, NULL, NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (17, 3, 1, '2017-01-01 06:50:16.266202+00', 'superseded', NULL, NULL, NULL, NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (18, 3, 1, '2017-01-01 06:50:16.465212+00', 'failed', 1, 'vm:14950', 'a first attempt fails', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (18, 3, 2, '2017-01-01 06:50:16.508989+00', 'succeeded', 2, 'vm:14950', NULL, NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (22, 4, 1, '2017-01-01 06:50:16.720793+00', 'crashed', 1, 'puppet', 'lease expired: the worker crashed, froze or lost the database while it held this message', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (24, 4, 1, '2017-01-01 06:50:16.720883+00', 'crashed', 1, 'puppet', 'lease expired: the worker crashed, froze or lost the database while it held this message', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (25, 4, 1, '2017-01-01 06:50:16.720897+00', 'crashed', 1, 'puppet', 'lease expired: the worker crashed, froze or lost the database while it held this message', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1038, 9, 1, '2017-01-01 06:50:17.278457+00', 'failed', 1, 'puppet', 'refusé', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1039, 9, 1, '2017-01-01 06:50:17.278523+00', 'failed', 1, 'puppet', 'refusé', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1038, 9, 2, '2017-01-01 06:50:17.313334+00', 'discarded', NULL, 'Zoë', 'refusé', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1039, 9, 2, '2017-01-01 06:50:17.326875+00', 'requeued', NULL, 'Zoë', NULL, NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1039, 9, 3, '2017-01-01 06:50:17.348213+00', 'succeeded', 1, 'puppet', NULL, NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 1, '2017-01-01 06:50:17.364582+00', 'failed', 1, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 6, '2017-01-01 06:50:17.424082+00', 'failed', 6, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 7, '2017-01-01 06:50:17.4318+00', 'failed', 7, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 8, '2017-01-01 06:50:17.439115+00', 'failed', 8, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 9, '2017-01-01 06:50:17.449818+00', 'failed', 9, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 10, '2017-01-01 06:50:17.460632+00', 'failed', 10, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 11, '2017-01-01 06:50:17.469077+00', 'failed', 11, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 12, '2017-01-01 06:50:17.479361+00', 'failed', 12, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 13, '2017-01-01 06:50:17.488526+00', 'failed', 13, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 14, '2017-01-01 06:50:17.496913+00', 'failed', 14, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 15, '2017-01-01 06:50:17.503597+00', 'failed', 15, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 16, '2017-01-01 06:50:17.511238+00', 'failed', 16, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 17, '2017-01-01 06:50:17.519538+00', 'failed', 17, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 18, '2017-01-01 06:50:17.528422+00', 'failed', 18, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 19, '2017-01-01 06:50:17.537329+00', 'failed', 19, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 20, '2017-01-01 06:50:17.549241+00', 'failed', 20, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 21, '2017-01-01 06:50:17.563778+00', 'failed', 21, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 22, '2017-01-01 06:50:17.579121+00', 'failed', 22, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 23, '2017-01-01 06:50:17.587041+00', 'failed', 23, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 24, '2017-01-01 06:50:17.594293+00', 'failed', 24, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 25, '2017-01-01 06:50:17.60572+00', 'failed', 25, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 26, '2017-01-01 06:50:17.620232+00', 'failed', 26, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 27, '2017-01-01 06:50:17.633588+00', 'failed', 27, 'puppet', 'not yet', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 28, '2017-01-01 06:50:17.643693+00', 'succeeded', 28, 'puppet', NULL, NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1040, 9, 29, '2017-01-01 06:50:17.713094+00', 'replayed', NULL, NULL, NULL, NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1057, 16, 1, '2017-01-01 06:50:18.600855+00', 'failed', 1, 'vm:14950', 'the card was declined', NULL);
INSERT INTO outbox.history (message_id, subscription_id, n, at, kind, attempt, who, error, detail) VALUES (1063, 16, 1, '2017-01-01 06:50:18.600934+00', 'failed', 1, 'vm:14950', 'the bank is closed', NULL);


--
-- Data for Name: holds; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.holds (message_id, lease_id, subscription_id, lane) VALUES (22, 6511837760954472665, 4, '');
INSERT INTO outbox.holds (message_id, lease_id, subscription_id, lane) VALUES (24, 6511837760954472665, 4, 'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa');
INSERT INTO outbox.holds (message_id, lease_id, subscription_id, lane) VALUES (25, 6511837760954472665, 4, 'bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb');


--
-- Data for Name: inbox; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.inbox (created_at, consumer, message_id) VALUES ('2017-01-01 06:50:18.537615+00', 'billing', 'acked:1');
INSERT INTO outbox.inbox (created_at, consumer, message_id) VALUES ('2017-01-01 06:50:18.539247+00', 'billing', 'committed:1');
INSERT INTO outbox.inbox (created_at, consumer, message_id) VALUES ('2017-01-01 06:50:18.614474+00', 'billing', 'acked:2');
INSERT INTO outbox.inbox (created_at, consumer, message_id) VALUES ('2017-01-01 06:50:18.636894+00', 'billing', 'acked:3');
INSERT INTO outbox.inbox (created_at, consumer, message_id) VALUES ('2017-01-01 06:50:18.645697+00', 'billing', 'acked:4');
INSERT INTO outbox.inbox (created_at, consumer, message_id) VALUES ('2017-01-01 06:50:18.655912+00', 'billing', 'acked:5');


--
-- Data for Name: leases; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.leases (subscription_id, id, claim, expires_at, revoked, hungry_until, lanes, ids, spilled, strained, slow_count, slow_ids, slow_since, worker) VALUES (8, 7948674558953522175, 1, '2017-01-01 07:50:17.192383+00', false, NULL, '{$debounce/held/key}', '{[1035,1037)}', 0, 0, NULL, NULL, NULL, 'puppet');
INSERT INTO outbox.leases (subscription_id, id, claim, expires_at, revoked, hungry_until, lanes, ids, spilled, strained, slow_count, slow_ids, slow_since, worker) VALUES (4, 4672549534974001769, 1, '2017-01-01 06:50:16.990279+00', true, '2017-01-01 06:50:16.923466+00', '{committing}', '{[23,24)}', 0, 0, NULL, NULL, NULL, 'puppet');
INSERT INTO outbox.leases (subscription_id, id, claim, expires_at, revoked, hungry_until, lanes, ids, spilled, strained, slow_count, slow_ids, slow_since, worker) VALUES (4, 6511837760954472665, 4, '2017-01-01 07:50:16.853649+00', false, '2017-01-01 06:50:17.052174+00', '{}', '{}', 3, 0, 1, '{22}', '{"2027-01-01 06:49:16.853003+00"}', 'puppet');
INSERT INTO outbox.leases (subscription_id, id, claim, expires_at, revoked, hungry_until, lanes, ids, spilled, strained, slow_count, slow_ids, slow_since, worker) VALUES (16, 6040332710360200902, 13, '2017-01-01 07:50:18.661264+00', false, NULL, '{leased,committed}', '{[1059,1060),[1061,1062)}', 0, 0, NULL, NULL, NULL, 'vm:14950');


--
-- Data for Name: listened; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.listened (hour, after_id, upto_id, noted_at, pattern) VALUES (499662, 1043, 1044, '2017-01-01 06:50:17.77582+00', 'reply');


--
-- Data for Name: messages; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1, '735', '2017-01-01 06:50:14.85649+00', NULL, NULL, 'invoice', 'invoice', 'invoice:1', NULL, '\x696e766f6963653a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (2, '735', '2017-01-01 06:50:14.862072+00', NULL, NULL, 'invoice', 'invoice', 'invoice:2', NULL, '\x696e766f6963653a32');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (3, '741', '2017-01-01 06:50:15.007768+00', NULL, NULL, '$job/outbox.endpoints/deliver', '$busy/=invoice', 'invoice:1', '{"time": "2027-01-01T06:50:14.85649Z", "topic": "invoice", "_outbox_tenant": "busy"}', '\x7b226d6573736167655f6964223a22696e766f6963653a31222c226e616d65223a22696e766f696365222c226b6579223a22696e766f696365222c2268656164657273223a7b7d2c22637265617465645f6174223a22323032372d30312d30315430363a35303a31342e38353634395a222c227061796c6f61645f626173653634223a226157353262326c6a5a546f78227d');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (4, '741', '2017-01-01 06:50:15.007936+00', NULL, NULL, '$job/outbox.endpoints/deliver', '$dropped/=invoice', 'invoice:1', '{"time": "2027-01-01T06:50:14.85649Z", "topic": "invoice", "_outbox_tenant": "dropped"}', '\x7b226d6573736167655f6964223a22696e766f6963653a31222c226e616d65223a22696e766f696365222c226b6579223a22696e766f696365222c2268656164657273223a7b7d2c22637265617465645f6174223a22323032372d30312d30315430363a35303a31342e38353634395a222c227061796c6f61645f626173653634223a226157353262326c6a5a546f78227d');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (5, '741', '2017-01-01 06:50:15.007948+00', NULL, NULL, '$job/outbox.endpoints/deliver', '$gone/=invoice', 'invoice:1', '{"time": "2027-01-01T06:50:14.85649Z", "topic": "invoice", "_outbox_tenant": "gone"}', '\x7b226d6573736167655f6964223a22696e766f6963653a31222c226e616d65223a22696e766f696365222c226b6579223a22696e766f696365222c2268656164657273223a7b7d2c22637265617465645f6174223a22323032372d30312d30315430363a35303a31342e38353634395a222c227061796c6f61645f626173653634223a226157353262326c6a5a546f78227d');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (6, '741', '2017-01-01 06:50:15.007954+00', NULL, NULL, '$job/outbox.endpoints/deliver', '$refusing/=invoice', 'invoice:1', '{"time": "2027-01-01T06:50:14.85649Z", "topic": "invoice", "_outbox_tenant": "refusing"}', '\x7b226d6573736167655f6964223a22696e766f6963653a31222c226e616d65223a22696e766f696365222c226b6579223a22696e766f696365222c2268656164657273223a7b7d2c22637265617465645f6174223a22323032372d30312d30315430363a35303a31342e38353634395a222c227061796c6f61645f626173653634223a226157353262326c6a5a546f78227d');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (7, '741', '2017-01-01 06:50:15.00796+00', NULL, NULL, '$job/outbox.endpoints/deliver', '$well/=invoice', 'invoice:1', '{"time": "2027-01-01T06:50:14.85649Z", "topic": "invoice", "_outbox_tenant": "well"}', '\x7b226d6573736167655f6964223a22696e766f6963653a31222c226e616d65223a22696e766f696365222c226b6579223a22696e766f696365222c2268656164657273223a7b7d2c22637265617465645f6174223a22323032372d30312d30315430363a35303a31342e38353634395a222c227061796c6f61645f626173653634223a226157353262326c6a5a546f78227d');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (8, '741', '2017-01-01 06:50:15.007966+00', NULL, NULL, '$job/outbox.endpoints/deliver', '$busy/=invoice', 'invoice:2', '{"time": "2027-01-01T06:50:14.862072Z", "topic": "invoice", "_outbox_tenant": "busy"}', '\x7b226d6573736167655f6964223a22696e766f6963653a32222c226e616d65223a22696e766f696365222c226b6579223a22696e766f696365222c2268656164657273223a7b7d2c22637265617465645f6174223a22323032372d30312d30315430363a35303a31342e3836323037325a222c227061796c6f61645f626173653634223a226157353262326c6a5a546f79227d');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (9, '741', '2017-01-01 06:50:15.007971+00', NULL, NULL, '$job/outbox.endpoints/deliver', '$dropped/=invoice', 'invoice:2', '{"time": "2027-01-01T06:50:14.862072Z", "topic": "invoice", "_outbox_tenant": "dropped"}', '\x7b226d6573736167655f6964223a22696e766f6963653a32222c226e616d65223a22696e766f696365222c226b6579223a22696e766f696365222c2268656164657273223a7b7d2c22637265617465645f6174223a22323032372d30312d30315430363a35303a31342e3836323037325a222c227061796c6f61645f626173653634223a226157353262326c6a5a546f79227d');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (10, '741', '2017-01-01 06:50:15.007978+00', NULL, NULL, '$job/outbox.endpoints/deliver', '$gone/=invoice', 'invoice:2', '{"time": "2027-01-01T06:50:14.862072Z", "topic": "invoice", "_outbox_tenant": "gone"}', '\x7b226d6573736167655f6964223a22696e766f6963653a32222c226e616d65223a22696e766f696365222c226b6579223a22696e766f696365222c2268656164657273223a7b7d2c22637265617465645f6174223a22323032372d30312d30315430363a35303a31342e3836323037325a222c227061796c6f61645f626173653634223a226157353262326c6a5a546f79227d');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (11, '741', '2017-01-01 06:50:15.007983+00', NULL, NULL, '$job/outbox.endpoints/deliver', '$refusing/=invoice', 'invoice:2', '{"time": "2027-01-01T06:50:14.862072Z", "topic": "invoice", "_outbox_tenant": "refusing"}', '\x7b226d6573736167655f6964223a22696e766f6963653a32222c226e616d65223a22696e766f696365222c226b6579223a22696e766f696365222c2268656164657273223a7b7d2c22637265617465645f6174223a22323032372d30312d30315430363a35303a31342e3836323037325a222c227061796c6f61645f626173653634223a226157353262326c6a5a546f79227d');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (12, '741', '2017-01-01 06:50:15.007989+00', NULL, NULL, '$job/outbox.endpoints/deliver', '$well/=invoice', 'invoice:2', '{"time": "2027-01-01T06:50:14.862072Z", "topic": "invoice", "_outbox_tenant": "well"}', '\x7b226d6573736167655f6964223a22696e766f6963653a32222c226e616d65223a22696e766f696365222c226b6579223a22696e766f696365222c2268656164657273223a7b7d2c22637265617465645f6174223a22323032372d30312d30315430363a35303a31342e3836323037325a222c227061796c6f61645f626173653634223a226157353262326c6a5a546f79227d');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (13, '760', '2017-01-01 06:50:15.376837+00', NULL, 1, '$job/outbox.endpoints/deliver', '$well/!/', 'e11c10d4-452f-4a85-88cc-b5ae4862e46b', '{"time": "2027-01-01T06:50:15.373881538Z", "topic": "ping", "test_of": "well"}', '\x7b226d6573736167655f6964223a2265313163313064342d343532662d346138352d383863632d623561653438363265343662222c226e616d65223a2270696e67222c226b6579223a6e756c6c2c2268656164657273223a7b7d2c22637265617465645f6174223a22323032372d30312d30315430363a35303a31352e3337333838313533385a222c227061796c6f6164223a7b7d7d');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (14, '785', '2017-01-01 06:50:16.107886+00', NULL, NULL, '$job/outbox.endpoints/gave_up', '', 'e12c20e1-7ea3-42e6-8cc7-7012215436b2', '{"_outbox_priority": "1"}', '\x7b226c617374223a207b226174223a2022323032372d30312d30315430363a35303a31352e3038323834363039325a222c20227573223a20313032303137332c20227265706c79223a2022c3a9222c2022737461747573223a203431307d2c202273696e6365223a2022323032372d30312d30315430363a35303a31362e3130363532322b30303a3030222c2022656e64706f696e74223a2022676f6e65227d');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (15, '790', '2017-01-01 06:50:16.226843+00', NULL, NULL, 'invoice', 'invoice', 'invoice:3', NULL, '\x696e766f6963653a33');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (16, '791', '2017-01-01 06:50:16.240403+00', NULL, NULL, '$job/accounted/accounted', '', 'cancelled earlier', NULL, '\x2222');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (17, '792', '2017-01-01 06:50:16.25815+00', '2017-01-01 06:50:16.257885+00', NULL, '$job/accounted/accounted', '$debounce/accounted/first key', 'superseded earlier', NULL, '\x2273757065727365646564206561726c69657222');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1026, '817', '2017-01-01 06:50:16.944558+00', NULL, NULL, 'paging', 'late', 'late:2', NULL, '\x');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1027, '817', '2017-01-01 06:50:16.944708+00', NULL, NULL, 'paging', 'late', 'late:3', NULL, '\x');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1029, '825', '2017-01-01 06:50:16.990532+00', NULL, NULL, 'leaping', 'plain', 'plain:1', NULL, '\x706c61696e3a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1030, '825', '2017-01-01 06:50:16.990711+00', NULL, NULL, 'leaping', 'plain', 'plain:2', NULL, '\x706c61696e3a32');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1031, '826', '2017-01-01 06:50:16.991385+00', NULL, NULL, 'leaping', '', 'urgent', '{"_outbox_priority": "5"}', '\x');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1032, '831', '2017-01-01 06:50:17.091308+00', NULL, NULL, 'rates', '', 'rated 1', '{"_outbox_tenant": "acme"}', '\x');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1033, '831', '2017-01-01 06:50:17.091489+00', NULL, NULL, 'rates', '', 'rated 2', '{"_outbox_tenant": "acme"}', '\x');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1034, '831', '2017-01-01 06:50:17.091536+00', NULL, NULL, 'rates', '', 'rated 3', '{"_outbox_tenant": "acme"}', '\x');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1035, '836', '2017-01-01 06:50:17.165253+00', NULL, NULL, '$job/held/held', '', 'stopped', '{"_outbox_tenant": "acme"}', '\x2273746f7070656422');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1036, '837', '2017-01-01 06:50:17.172184+00', '2017-01-01 06:50:17.172127+00', NULL, '$job/held/held', '$debounce/held/key', 'spared', '{"_outbox_tenant": "acme"}', '\x2273706172656422');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1037, '839', '2017-01-01 06:50:17.19923+00', '2017-01-01 06:50:17.199186+00', NULL, '$job/held/held', '$debounce/held/key', 'latest', '{"_outbox_tenant": "acme"}', '\x226c617465737422');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1028, '818', '2017-01-01 06:50:16.945558+00', NULL, NULL, 'paging', 'early', 'early:1', NULL, '\x6561726c793a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1052, '943', '2017-01-01 06:50:18.28232+00', NULL, NULL, 'order.created', 'acked', 'acked:1', NULL, '\x61636b65643a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1053, '943', '2017-01-01 06:50:18.282388+00', NULL, NULL, 'order.created', 'acked', 'acked:2', NULL, '\x61636b65643a32');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1054, '943', '2017-01-01 06:50:18.282399+00', NULL, NULL, 'order.created', 'acked', 'acked:3', NULL, '\x61636b65643a33');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1055, '943', '2017-01-01 06:50:18.282406+00', NULL, NULL, 'order.created', 'acked', 'acked:4', NULL, '\x61636b65643a34');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1056, '943', '2017-01-01 06:50:18.282413+00', NULL, NULL, 'order.created', 'acked', 'acked:5', NULL, '\x61636b65643a35');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1057, '944', '2017-01-01 06:50:18.284393+00', NULL, NULL, 'order.created', 'dead', 'dead:1', NULL, '\x646561643a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1058, '944', '2017-01-01 06:50:18.284463+00', NULL, NULL, 'order.created', 'dead', 'dead:2', NULL, '\x646561643a32');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1059, '945', '2017-01-01 06:50:18.288056+00', NULL, NULL, 'order.created', 'leased', 'leased:1', NULL, '\x6c65617365643a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1060, '945', '2017-01-01 06:50:18.288144+00', NULL, NULL, 'order.created', 'leased', 'leased:2', NULL, '\x6c65617365643a32');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1061, '945', '2017-01-01 06:50:18.288155+00', NULL, NULL, 'order.created', 'committed', 'committed:1', NULL, '\x636f6d6d69747465643a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1062, '945', '2017-01-01 06:50:18.288161+00', NULL, NULL, 'order.created', 'committed', 'committed:2', NULL, '\x636f6d6d69747465643a32');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1063, '945', '2017-01-01 06:50:18.288171+00', NULL, NULL, 'order.created', 'retrying', 'retrying:1', NULL, '\x7265747279696e673a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1064, '945', '2017-01-01 06:50:18.288178+00', NULL, NULL, 'order.created', 'retrying', 'retrying:2', NULL, '\x7265747279696e673a32');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1065, '946', '2017-01-01 06:50:18.288955+00', '2017-01-01 07:50:18.288944+00', NULL, 'order.created', 'scheduled', 'scheduled:1', NULL, '\x7363686564756c65643a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1066, '946', '2017-01-01 06:50:18.289015+00', NULL, NULL, 'order.created', 'scheduled', 'scheduled:2', NULL, '\x7363686564756c65643a32');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1067, '946', '2017-01-01 06:50:18.289024+00', '2017-01-01 07:50:18.289024+00', NULL, 'order.created', '', ':due', NULL, '\x3a647565');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1068, '946', '2017-01-01 06:50:18.289044+00', '8990-01-01 00:00:00+00', NULL, 'order.created', 'distant', 'distant:1', NULL, '\x64697374616e743a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (18, '792', '2017-01-01 06:50:16.268744+00', '2017-01-01 06:50:16.268687+00', NULL, '$job/accounted/accounted', '$debounce/accounted/first key', 'succeeded', NULL, '\x2273756363656564656422');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (19, '803', '2017-01-01 06:50:16.628778+00', NULL, NULL, '$job/accounted/accounted', '', 'cancelled', NULL, '\x2263616e63656c6c656422');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (20, '804', '2017-01-01 06:50:16.630904+00', '2017-01-01 06:50:16.630862+00', NULL, '$job/accounted/accounted', '$debounce/accounted/key', 'superseded', NULL, '\x227375706572736564656422');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (21, '804', '2017-01-01 06:50:16.631512+00', '2017-01-01 06:50:16.631492+00', NULL, '$job/accounted/accounted', '$debounce/accounted/key', 'waiting', NULL, '\x2277616974696e6722');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (22, '806', '2017-01-01 06:50:16.636525+00', NULL, 2, 'crashes', '', 'last', NULL, '\x');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (23, '807', '2017-01-01 06:50:16.636886+00', NULL, NULL, 'crashes', 'committing', 'committing:1', NULL, '\x636f6d6d697474696e673a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (24, '807', '2017-01-01 06:50:16.636967+00', NULL, NULL, 'crashes', 'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa', 'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa:1', NULL, '\x6161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161616161613a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (25, '807', '2017-01-01 06:50:16.636994+00', NULL, NULL, 'crashes', 'bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb', 'bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb:1', NULL, '\x6262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262626262623a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (26, '817', '2017-01-01 06:50:16.866837+00', NULL, NULL, 'paging', 'late', 'late:1', NULL, '\x');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1038, '842', '2017-01-01 06:50:17.262252+00', NULL, NULL, 'history', 'discarded', 'discarded:1', NULL, '\x6469736361726465643a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1039, '842', '2017-01-01 06:50:17.262408+00', NULL, NULL, 'history', 'requeued', 'requeued:1', NULL, '\x72657175657565643a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1040, '850', '2017-01-01 06:50:17.352969+00', NULL, NULL, 'history', 'replayed', 'replayed:1', NULL, '\x7265706c617965643a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1041, '913', '2017-01-01 06:50:17.729987+00', NULL, NULL, 'change', 'x', 'x:1', NULL, '\x783a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1042, '913', '2017-01-01 06:50:17.730159+00', NULL, NULL, 'change', 'y', 'y:1', NULL, '\x793a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1043, '913', '2017-01-01 06:50:17.730194+00', NULL, NULL, 'change', 'x', 'x:2', NULL, '\x783a32');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1044, '920', '2017-01-01 06:50:17.775193+00', NULL, NULL, 'reply', 'heard', 'heard:1', NULL, '\x68656172643a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1045, '928', '2017-01-01 06:50:17.927124+00', NULL, NULL, '$job/tenants/note', '', 'd1431514-adf9-483e-b983-bc2d326cfff3', '{"_outbox_tenant": "paused"}', '\x226f7264696e61727922');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1046, '928', '2017-01-01 06:50:17.92721+00', NULL, NULL, '$job/tenants/note', '', '22f889f6-dbec-4c16-9dcf-d7391da2a701', '{"_outbox_tenant": "paused", "_outbox_priority": "1"}', '\x22757267656e7422');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1047, '928', '2017-01-01 06:50:17.927224+00', NULL, NULL, '$job/tenants/note', '', '05296467-4817-47a0-b296-7f0d1bbee8b6', '{"_outbox_tenant": "other"}', '\x226f7468657222');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1048, '932', '2017-01-01 06:50:18.11944+00', NULL, NULL, '$job/default/note', '', '0d3660d6-4ee4-4a94-8429-afc3f28a90f5', NULL, '\x7b226e616d65223a22646f6e65227d');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1049, '939', '2017-01-01 06:50:18.257058+00', NULL, NULL, '$job/default/note', '', 'a06137db-f19c-42f6-a580-e415fb2e5e20', NULL, '\x7b226e616d65223a2277616974696e67227d');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1050, '941', '2017-01-01 06:50:18.277405+00', NULL, NULL, 'order.created', 'straggler', 'straggler:1', NULL, '\x7374726167676c65723a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1069, '970', '2017-01-01 06:50:18.708095+00', NULL, NULL, 'order.created', 'straggler', 'straggler:2', NULL, '\x7374726167676c65723a32');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1070, '970', '2017-01-01 06:50:18.708171+00', NULL, NULL, 'order.created', 'leased', 'leased:3', NULL, '\x6c65617365643a33');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1071, '970', '2017-01-01 06:50:18.708183+00', NULL, NULL, 'order.created', 'unadmitted', 'unadmitted:1', NULL, '\x756e61646d69747465643a31');
INSERT INTO outbox.messages (id, xid, published_at, due_at, max_attempts, topic, key, uuid, metadata, payload) OVERRIDING SYSTEM VALUE VALUES (1072, '970', '2017-01-01 06:50:18.708193+00', NULL, NULL, 'order.created', 'unadmitted', 'unadmitted:2', NULL, '\x756e61646d69747465643a32');


--
-- Data for Name: outbox_migrations; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.outbox_migrations (version, applied_at) VALUES (1, '2017-01-01 06:50:14.647485+00');
INSERT INTO outbox.outbox_migrations (version, applied_at) VALUES (2, '2017-01-01 06:50:14.707249+00');


--
-- Data for Name: periodic_jobs; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.periodic_jobs (name, done_until, state) VALUES ('note', '2017-01-01 06:50:18.134376+00', '{"cron": "@yearly", "next": 1830297600, "zone": "UTC", "topic": "$job/default/note", "fingerprint": "55f9637900113006921f4eebcd449776"}');


--
-- Data for Name: reports; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.reports (message_id, at, kind, value) VALUES (18, '2017-01-01 06:50:16.484875+00', 'progress', '"succeeded"');
INSERT INTO outbox.reports (message_id, at, kind, value) VALUES (18, '2017-01-01 06:50:16.506246+00', 'result', '"succeeded"');


--
-- Data for Name: settings; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.settings (singleton, retention, inbox_retention, cluster, epoch, floor_id) VALUES (true, '200 years', '200 years', 7725727957474990722, 0, 0);


--
-- Data for Name: subscriptions; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.subscriptions (id, consumer_group, pattern, serial, dead_blocks, paused, created_at, last_id, seen, target, resume_xid, resume_id, epoch, floor_id, moved_at, last_position, due_from, due_from_id, due_until, reshape, paused_for_change, revision, expires_at, after_id, known_after, unsuccessful, failing_since, failed_runs, resumed_at, ranked, turns, ahead, limits, overrides, in_force, counts_tenants, started_at, opens_at) OVERRIDING SYSTEM VALUE VALUES (3, 'jobs', '$job/accounted/*', false, true, false, '2017-01-01 06:50:16.285276+00', 18, '794:794:', NULL, NULL, NULL, 0, 0, '2017-01-01 06:50:16.395434+00', 1, '-infinity', 0, NULL, NULL, false, 0, NULL, 0, 0, 0, NULL, 0, NULL, false, NULL, NULL, NULL, NULL, NULL, false, NULL, NULL);
INSERT INTO outbox.subscriptions (id, consumer_group, pattern, serial, dead_blocks, paused, created_at, last_id, seen, target, resume_xid, resume_id, epoch, floor_id, moved_at, last_position, due_from, due_from_id, due_until, reshape, paused_for_change, revision, expires_at, after_id, known_after, unsuccessful, failing_since, failed_runs, resumed_at, ranked, turns, ahead, limits, overrides, in_force, counts_tenants, started_at, opens_at) OVERRIDING SYSTEM VALUE VALUES (1, 'jobs', '$job/outbox.endpoints/*', false, false, false, '2017-01-01 06:50:14.8795+00', 14, '786:786:', NULL, NULL, NULL, 0, 0, '2017-01-01 06:50:16.116171+00', 12, '-infinity', 0, NULL, NULL, false, 0, NULL, 0, 0, 2, '2017-01-01 06:50:16.143914+00', 2, '2017-01-01 06:50:15.369734+00', true, NULL, NULL, '{"tenant_concurrency": 4}', NULL, '{"tenant_concurrency": 4}', true, NULL, NULL);
INSERT INTO outbox.subscriptions (id, consumer_group, pattern, serial, dead_blocks, paused, created_at, last_id, seen, target, resume_xid, resume_id, epoch, floor_id, moved_at, last_position, due_from, due_from_id, due_until, reshape, paused_for_change, revision, expires_at, after_id, known_after, unsuccessful, failing_since, failed_runs, resumed_at, ranked, turns, ahead, limits, overrides, in_force, counts_tenants, started_at, opens_at) OVERRIDING SYSTEM VALUE VALUES (2, 'outbox.endpoints', '*', false, true, false, '2017-01-01 06:50:14.916153+00', 14, '786:786:', NULL, NULL, NULL, 0, 0, '2017-01-01 06:50:16.135139+00', 2, '-infinity', 0, NULL, NULL, false, 0, NULL, 0, 0, 0, NULL, 0, NULL, false, NULL, NULL, NULL, NULL, NULL, false, NULL, NULL);
INSERT INTO outbox.subscriptions (id, consumer_group, pattern, serial, dead_blocks, paused, created_at, last_id, seen, target, resume_xid, resume_id, epoch, floor_id, moved_at, last_position, due_from, due_from_id, due_until, reshape, paused_for_change, revision, expires_at, after_id, known_after, unsuccessful, failing_since, failed_runs, resumed_at, ranked, turns, ahead, limits, overrides, in_force, counts_tenants, started_at, opens_at) OVERRIDING SYSTEM VALUE VALUES (6, 'leaping', 'leaping', false, true, false, '2017-01-01 06:50:16.989942+00', 0, '824:824:', NULL, NULL, NULL, 0, 0, '2017-01-01 06:50:16.989942+00', 1, '-infinity', 0, NULL, NULL, false, 0, NULL, 0, 0, 0, NULL, 0, NULL, true, NULL, '{1031}', NULL, NULL, NULL, false, NULL, NULL);
INSERT INTO outbox.subscriptions (id, consumer_group, pattern, serial, dead_blocks, paused, created_at, last_id, seen, target, resume_xid, resume_id, epoch, floor_id, moved_at, last_position, due_from, due_from_id, due_until, reshape, paused_for_change, revision, expires_at, after_id, known_after, unsuccessful, failing_since, failed_runs, resumed_at, ranked, turns, ahead, limits, overrides, in_force, counts_tenants, started_at, opens_at) OVERRIDING SYSTEM VALUE VALUES (4, 'crashes', 'crashes', false, true, false, '2017-01-01 06:50:16.63547+00', 25, '808:808:', NULL, NULL, NULL, 0, 0, '2017-01-01 06:50:16.659657+00', 4, '-infinity', 0, NULL, NULL, false, 0, NULL, 0, 0, 0, '2017-01-01 06:50:16.737122+00', 3, NULL, false, NULL, NULL, NULL, NULL, NULL, false, NULL, NULL);
INSERT INTO outbox.subscriptions (id, consumer_group, pattern, serial, dead_blocks, paused, created_at, last_id, seen, target, resume_xid, resume_id, epoch, floor_id, moved_at, last_position, due_from, due_from_id, due_until, reshape, paused_for_change, revision, expires_at, after_id, known_after, unsuccessful, failing_since, failed_runs, resumed_at, ranked, turns, ahead, limits, overrides, in_force, counts_tenants, started_at, opens_at) OVERRIDING SYSTEM VALUE VALUES (5, 'paging', 'paging', false, true, false, '2017-01-01 06:50:16.86423+00', 1028, '817:819:817', '821:821:', '817', 1025, 0, 0, '2017-01-01 06:50:16.982392+00', 2, '-infinity', 0, NULL, NULL, false, 0, NULL, 0, 0, 0, NULL, 0, NULL, false, NULL, NULL, NULL, NULL, NULL, false, NULL, NULL);
INSERT INTO outbox.subscriptions (id, consumer_group, pattern, serial, dead_blocks, paused, created_at, last_id, seen, target, resume_xid, resume_id, epoch, floor_id, moved_at, last_position, due_from, due_from_id, due_until, reshape, paused_for_change, revision, expires_at, after_id, known_after, unsuccessful, failing_since, failed_runs, resumed_at, ranked, turns, ahead, limits, overrides, in_force, counts_tenants, started_at, opens_at) OVERRIDING SYSTEM VALUE VALUES (7, 'rates', 'rates', false, true, false, '2017-01-01 06:50:17.039187+00', 1032, '832:832:', NULL, NULL, NULL, 0, 0, '2017-01-01 06:50:17.099396+00', 1, '-infinity', 0, NULL, NULL, false, 0, NULL, 0, 0, 0, NULL, 0, '2017-01-01 06:50:17.073846+00', true, '{"0": "acme"}', NULL, '{"rate": {"count": 1, "per_us": 86400000000}, "tenant_rate": {"count": 1, "per_us": 86400000000}}', NULL, '{"rate": {"count": 1, "per_us": 86400000000}, "tenant_rate": {"count": 1, "per_us": 86400000000}}', true, '2017-01-01 06:50:17.128888+00', '2017-01-02 06:50:21.128888+00');
INSERT INTO outbox.subscriptions (id, consumer_group, pattern, serial, dead_blocks, paused, created_at, last_id, seen, target, resume_xid, resume_id, epoch, floor_id, moved_at, last_position, due_from, due_from_id, due_until, reshape, paused_for_change, revision, expires_at, after_id, known_after, unsuccessful, failing_since, failed_runs, resumed_at, ranked, turns, ahead, limits, overrides, in_force, counts_tenants, started_at, opens_at) OVERRIDING SYSTEM VALUE VALUES (8, 'jobs', '$job/held/*', false, true, false, '2017-01-01 06:50:17.152379+00', 1036, '838:838:', NULL, NULL, NULL, 0, 0, '2017-01-01 06:50:17.176766+00', 2, '-infinity', 0, NULL, NULL, false, 0, NULL, 0, 0, 0, NULL, 0, '2017-01-01 06:50:17.254554+00', true, '{"0": "acme"}', NULL, '{"tenant_concurrency": 2}', NULL, '{"tenant_concurrency": 2}', true, NULL, NULL);
INSERT INTO outbox.subscriptions (id, consumer_group, pattern, serial, dead_blocks, paused, created_at, last_id, seen, target, resume_xid, resume_id, epoch, floor_id, moved_at, last_position, due_from, due_from_id, due_until, reshape, paused_for_change, revision, expires_at, after_id, known_after, unsuccessful, failing_since, failed_runs, resumed_at, ranked, turns, ahead, limits, overrides, in_force, counts_tenants, started_at, opens_at) OVERRIDING SYSTEM VALUE VALUES (9, 'history', 'history', false, true, false, '2017-01-01 06:50:17.259751+00', 1040, '910:910:', NULL, NULL, NULL, 0, 0, '2017-01-01 06:50:17.720119+00', 5, '-infinity', 0, NULL, NULL, false, 0, NULL, 0, 0, 2, NULL, 0, '2017-01-01 06:50:17.718873+00', false, NULL, NULL, NULL, NULL, NULL, false, NULL, NULL);
INSERT INTO outbox.subscriptions (id, consumer_group, pattern, serial, dead_blocks, paused, created_at, last_id, seen, target, resume_xid, resume_id, epoch, floor_id, moved_at, last_position, due_from, due_from_id, due_until, reshape, paused_for_change, revision, expires_at, after_id, known_after, unsuccessful, failing_since, failed_runs, resumed_at, ranked, turns, ahead, limits, overrides, in_force, counts_tenants, started_at, opens_at) OVERRIDING SYSTEM VALUE VALUES (10, 'change', 'change', true, true, true, '2017-01-01 06:50:17.727358+00', 1043, '914:914:', NULL, NULL, NULL, 0, 0, '2017-01-01 06:50:17.732153+00', 3, '-infinity', 0, NULL, '{"start": 0, "steps": ["relane", "promote"], "changed": 0, "records": 0}', true, 1, NULL, 0, 1043, 0, NULL, 0, NULL, false, NULL, NULL, NULL, NULL, NULL, false, NULL, NULL);
INSERT INTO outbox.subscriptions (id, consumer_group, pattern, serial, dead_blocks, paused, created_at, last_id, seen, target, resume_xid, resume_id, epoch, floor_id, moved_at, last_position, due_from, due_from_id, due_until, reshape, paused_for_change, revision, expires_at, after_id, known_after, unsuccessful, failing_since, failed_runs, resumed_at, ranked, turns, ahead, limits, overrides, in_force, counts_tenants, started_at, opens_at) OVERRIDING SYSTEM VALUE VALUES (12, 'replies~SL65ML6LZTIFAQH6', 'reply', false, false, false, '2017-01-01 06:50:17.785013+00', 1044, '922:922:', NULL, NULL, NULL, 0, 0, '2017-01-01 06:50:17.785014+00', 0, '-infinity', 0, NULL, NULL, false, 0, '2017-01-01 07:50:17.785381+00', 1044, 1044, 0, NULL, 0, NULL, false, NULL, NULL, NULL, NULL, NULL, false, NULL, NULL);
INSERT INTO outbox.subscriptions (id, consumer_group, pattern, serial, dead_blocks, paused, created_at, last_id, seen, target, resume_xid, resume_id, epoch, floor_id, moved_at, last_position, due_from, due_from_id, due_until, reshape, paused_for_change, revision, expires_at, after_id, known_after, unsuccessful, failing_since, failed_runs, resumed_at, ranked, turns, ahead, limits, overrides, in_force, counts_tenants, started_at, opens_at) OVERRIDING SYSTEM VALUE VALUES (14, 'jobs', '$job/default/*', false, true, false, '2017-01-01 06:50:18.137139+00', 1048, '936:936:', NULL, NULL, NULL, 0, 0, '2017-01-01 06:50:18.181466+00', 1, '-infinity', 0, NULL, NULL, false, 0, NULL, 0, 0, 0, NULL, 0, NULL, false, NULL, NULL, NULL, NULL, NULL, false, NULL, NULL);
INSERT INTO outbox.subscriptions (id, consumer_group, pattern, serial, dead_blocks, paused, created_at, last_id, seen, target, resume_xid, resume_id, epoch, floor_id, moved_at, last_position, due_from, due_from_id, due_until, reshape, paused_for_change, revision, expires_at, after_id, known_after, unsuccessful, failing_since, failed_runs, resumed_at, ranked, turns, ahead, limits, overrides, in_force, counts_tenants, started_at, opens_at) OVERRIDING SYSTEM VALUE VALUES (13, 'jobs', '$job/tenants/*', false, true, false, '2017-01-01 06:50:17.792291+00', 1047, '929:929:', NULL, NULL, NULL, 0, 0, '2017-01-01 06:50:17.986329+00', 3, '-infinity', 0, NULL, NULL, false, 0, NULL, 0, 0, 0, NULL, 0, '2017-01-01 06:50:17.915479+00', true, NULL, NULL, '{"concurrency": 1, "tenant_concurrency": 1}', '{"tenant_concurrency": 2}', '{"concurrency": 1, "tenant_concurrency": 2}', true, NULL, NULL);
INSERT INTO outbox.subscriptions (id, consumer_group, pattern, serial, dead_blocks, paused, created_at, last_id, seen, target, resume_xid, resume_id, epoch, floor_id, moved_at, last_position, due_from, due_from_id, due_until, reshape, paused_for_change, revision, expires_at, after_id, known_after, unsuccessful, failing_since, failed_runs, resumed_at, ranked, turns, ahead, limits, overrides, in_force, counts_tenants, started_at, opens_at) OVERRIDING SYSTEM VALUE VALUES (15, 'audit', 'order.*', false, true, false, '2017-01-01 06:50:18.265888+00', 0, '940:940:', NULL, NULL, NULL, 0, 0, '2017-01-01 06:50:18.265888+00', 0, '-infinity', 0, NULL, NULL, false, 0, NULL, 0, 0, 0, NULL, 0, NULL, false, NULL, NULL, NULL, NULL, NULL, false, NULL, NULL);
INSERT INTO outbox.subscriptions (id, consumer_group, pattern, serial, dead_blocks, paused, created_at, last_id, seen, target, resume_xid, resume_id, epoch, floor_id, moved_at, last_position, due_from, due_from_id, due_until, reshape, paused_for_change, revision, expires_at, after_id, known_after, unsuccessful, failing_since, failed_runs, resumed_at, ranked, turns, ahead, limits, overrides, in_force, counts_tenants, started_at, opens_at) OVERRIDING SYSTEM VALUE VALUES (16, 'billing', 'order.*', false, true, false, '2017-01-01 06:50:18.326786+00', 1068, '941:948:941', NULL, NULL, NULL, 0, 0, '2017-01-01 06:50:18.415204+00', 17, '-infinity', 0, NULL, NULL, false, 0, NULL, 0, 0, 0, NULL, 0, NULL, false, NULL, NULL, NULL, NULL, NULL, false, NULL, NULL);


--
-- Data for Name: tenants; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.tenants (subscription_id, running, rank, paused, started_at, opens_at, name, heads, limits, failing_since, lapses_at, rests_until, asked_until, probe_at, strikes, given_up, slow) VALUES (1, 0, NULL, false, NULL, 'infinity', 'busy', NULL, NULL, '2017-01-01 06:50:15.1661+00', '2017-01-02 07:52:57.918957+00', NULL, '2017-01-01 07:50:15.1661+00', '2017-01-01 07:50:15.1661+00', 1, NULL, false);
INSERT INTO outbox.tenants (subscription_id, running, rank, paused, started_at, opens_at, name, heads, limits, failing_since, lapses_at, rests_until, asked_until, probe_at, strikes, given_up, slow) VALUES (1, 0, NULL, false, NULL, NULL, 'refusing', NULL, NULL, '2017-01-01 06:50:15.1661+00', '2017-01-02 07:56:02.018692+00', NULL, NULL, NULL, 0, NULL, false);
INSERT INTO outbox.tenants (subscription_id, running, rank, paused, started_at, opens_at, name, heads, limits, failing_since, lapses_at, rests_until, asked_until, probe_at, strikes, given_up, slow) VALUES (1, 0, NULL, false, NULL, 'infinity', 'gone', NULL, NULL, '2017-01-01 06:50:16.106522+00', '2017-01-02 07:53:22.242176+00', '2017-01-01 06:50:16.964937+00', NULL, '2017-01-01 06:50:16.964937+00', 3, true, true);
INSERT INTO outbox.tenants (subscription_id, running, rank, paused, started_at, opens_at, name, heads, limits, failing_since, lapses_at, rests_until, asked_until, probe_at, strikes, given_up, slow) VALUES (6, 0, -5, false, NULL, NULL, '', '{"(-5,\"2017-01-01 06:50:16.991385+00\",1031)"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false);
INSERT INTO outbox.tenants (subscription_id, running, rank, paused, started_at, opens_at, name, heads, limits, failing_since, lapses_at, rests_until, asked_until, probe_at, strikes, given_up, slow) VALUES (7, 0, NULL, false, '2017-01-01 06:50:17.101438+00', '2017-01-01 07:20:19.101438+00', 'acme', NULL, '{"tenant_rate": {"count": 2, "per_us": 3600000000}}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, false);
INSERT INTO outbox.tenants (subscription_id, running, rank, paused, started_at, opens_at, name, heads, limits, failing_since, lapses_at, rests_until, asked_until, probe_at, strikes, given_up, slow) VALUES (8, 2, NULL, false, NULL, 'infinity', 'acme', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false);
INSERT INTO outbox.tenants (subscription_id, running, rank, paused, started_at, opens_at, name, heads, limits, failing_since, lapses_at, rests_until, asked_until, probe_at, strikes, given_up, slow) VALUES (13, 0, -1, true, NULL, 'infinity', 'paused', '{"(-1,\"2017-01-01 06:50:17.92721+00\",1046)","(0,\"2017-01-01 06:50:17.927124+00\",1045)"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false);


--
-- Data for Name: unique_jobs; Type: TABLE DATA; Schema: outbox; Owner: -
--

INSERT INTO outbox.unique_jobs (message_id, job, key, deadline, earlier) VALUES (18, 'accounted', 'first key', NULL, '{17}');
INSERT INTO outbox.unique_jobs (message_id, job, key, deadline, earlier) VALUES (21, 'accounted', 'key', NULL, '{20}');
INSERT INTO outbox.unique_jobs (message_id, job, key, deadline, earlier) VALUES (1037, 'held', 'key', '2017-01-01 07:50:17.199179+00', '{1036}');
INSERT INTO outbox.unique_jobs (message_id, job, key, deadline, earlier) VALUES (1048, 'note', 'done', NULL, NULL);
INSERT INTO outbox.unique_jobs (message_id, job, key, deadline, earlier) VALUES (1049, 'note', 'waiting', NULL, NULL);


--
-- Name: messages_id_seq; Type: SEQUENCE SET; Schema: outbox; Owner: -
--

SELECT pg_catalog.setval('outbox.messages_id_seq', 1072, true);


--
-- Name: subscriptions_id_seq; Type: SEQUENCE SET; Schema: outbox; Owner: -
--

SELECT pg_catalog.setval('outbox.subscriptions_id_seq', 16, true);


--
-- Name: cancels cancels_pkey; Type: CONSTRAINT; Schema: outbox; Owner: -
--

ALTER TABLE ONLY outbox.cancels
    ADD CONSTRAINT cancels_pkey PRIMARY KEY (message_id, xid, outcome);


--
-- Name: deliveries deliveries_pkey; Type: CONSTRAINT; Schema: outbox; Owner: -
--

ALTER TABLE ONLY outbox.deliveries
    ADD CONSTRAINT deliveries_pkey PRIMARY KEY (message_id, subscription_id);


--
-- Name: history history_pkey; Type: CONSTRAINT; Schema: outbox; Owner: -
--

ALTER TABLE ONLY outbox.history
    ADD CONSTRAINT history_pkey PRIMARY KEY (message_id, subscription_id, n);


--
-- Name: holds holds_pkey; Type: CONSTRAINT; Schema: outbox; Owner: -
--

ALTER TABLE ONLY outbox.holds
    ADD CONSTRAINT holds_pkey PRIMARY KEY (message_id, subscription_id);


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
-- Name: listened listened_pkey; Type: CONSTRAINT; Schema: outbox; Owner: -
--

ALTER TABLE ONLY outbox.listened
    ADD CONSTRAINT listened_pkey PRIMARY KEY (pattern, hour);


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
-- Name: reports reports_pkey; Type: CONSTRAINT; Schema: outbox; Owner: -
--

ALTER TABLE ONLY outbox.reports
    ADD CONSTRAINT reports_pkey PRIMARY KEY (message_id, kind);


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
-- Name: tenants tenants_pkey; Type: CONSTRAINT; Schema: outbox; Owner: -
--

ALTER TABLE ONLY outbox.tenants
    ADD CONSTRAINT tenants_pkey PRIMARY KEY (subscription_id, name);


--
-- Name: unique_jobs unique_jobs_pkey; Type: CONSTRAINT; Schema: outbox; Owner: -
--

ALTER TABLE ONLY outbox.unique_jobs
    ADD CONSTRAINT unique_jobs_pkey PRIMARY KEY (job, key);


--
-- Name: cancels_by_queue; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX cancels_by_queue ON outbox.cancels USING btree (queue, deferred, message_id);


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

CREATE INDEX deliveries_due ON outbox.deliveries USING btree (subscription_id, (
CASE
    WHEN (suspicion >= 2) THEN 2
    WHEN (priority IS NULL) THEN 0
    ELSE 1
END), due_at, message_id) WHERE ((state = 'due'::outbox.delivery_state) AND (rank IS NULL));


--
-- Name: deliveries_lined; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX deliveries_lined ON outbox.deliveries USING btree (subscription_id, COALESCE(tenant, ''::text), rank, due_at, message_id) WHERE (rank IS NOT NULL);


--
-- Name: history_endings; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX history_endings ON outbox.history USING btree (kind, message_id) WHERE (kind = ANY (ARRAY['discarded'::text, 'cancelled'::text, 'superseded'::text]));


--
-- Name: holds_by_lane; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX holds_by_lane ON outbox.holds USING btree (subscription_id, lane) WHERE (lane <> ''::text);


--
-- Name: inbox_by_age; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX inbox_by_age ON outbox.inbox USING btree (created_at);


--
-- Name: listened_by_age; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX listened_by_age ON outbox.listened USING btree (noted_at);


--
-- Name: listened_wildcards; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX listened_wildcards ON outbox.listened USING btree (after_id) WHERE (strpos(pattern, '*'::text) > 0);


--
-- Name: messages_by_bucket_key; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX messages_by_bucket_key ON outbox.messages USING btree (((id >> 15)), key, id) WHERE (key <> ''::text);


--
-- Name: messages_by_bucket_uuid; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX messages_by_bucket_uuid ON outbox.messages USING btree (((id >> 15)), hashtext(uuid)) WHERE (uuid <> ''::text);


--
-- Name: messages_by_topic; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX messages_by_topic ON outbox.messages USING btree (topic, id) INCLUDE (due_at) WHERE (topic <> ''::text);


--
-- Name: messages_by_xid; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX messages_by_xid ON outbox.messages USING btree (xid, id) WHERE (xid <> '0'::xid8);


--
-- Name: messages_marked; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX messages_marked ON outbox.messages USING btree (topic, id) WHERE (metadata ?| '{_outbox_tenant,_outbox_priority}'::text[]);


--
-- Name: subscriptions_expiring; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX subscriptions_expiring ON outbox.subscriptions USING btree (expires_at) WHERE (expires_at IS NOT NULL);


--
-- Name: tenants_in_turn; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX tenants_in_turn ON outbox.tenants USING btree (subscription_id, rank, hashtextextended(name, (0)::bigint)) WHERE ((rank IS NOT NULL) AND (opens_at IS NULL));


--
-- Name: tenants_opening; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX tenants_opening ON outbox.tenants USING btree (subscription_id, opens_at) WHERE (opens_at < 'infinity'::timestamp with time zone);


--
-- Name: tenants_probed; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX tenants_probed ON outbox.tenants USING btree (subscription_id) WHERE (slow AND (probe_at = 'infinity'::timestamp with time zone));


--
-- Name: tenants_resting; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX tenants_resting ON outbox.tenants USING btree (subscription_id, slow, probe_at) WHERE ((probe_at < 'infinity'::timestamp with time zone) AND (rank IS NOT NULL));


--
-- Name: tenants_ruled; Type: INDEX; Schema: outbox; Owner: -
--

CREATE INDEX tenants_ruled ON outbox.tenants USING btree (subscription_id, name) WHERE (paused OR (limits IS NOT NULL));


--
-- PostgreSQL database dump complete
--


