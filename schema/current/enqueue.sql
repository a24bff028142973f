-- How jobs are enqueued with a unique key, and debounced.

-- append_jobs appends jobs in order. One whose unique key is taken is left out, unless it has a
-- debounce. It returns, for each, its own UUID or that of the job that holds its key.
create function @schema@.append_jobs(
    p_topic text, p_uuids text[], p_keys text[], p_metadata text[], p_payloads bytea[],
    p_run_ats text[], p_delays bigint[], p_max_attempts bigint[], p_notify boolean, p_unique_keys text[],
    p_debounces bigint[], p_max_waits bigint[]
) returns text[]
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    v_job     text := split_part(p_topic, '/', 3);
    v_holders text[] := '{}';
    v_holder  text;
    v_due_at  timestamptz;
    v_latest  record;
    u         @schema@.unique_jobs;
    j         record;
begin
    perform @schema@.lock_keys(v_job, p_unique_keys);
    for j in
        select * from unnest(p_uuids, p_keys, p_metadata, p_payloads, p_run_ats, p_delays, p_max_attempts, p_unique_keys, p_debounces, p_max_waits)
            as j (uuid, key, metadata, payload, run_at, delay, max_attempts, unique_key, debounce, max_wait)
    loop
        select * into u from @schema@.unique_jobs where job = v_job and key = j.unique_key;
        v_holder := null;
        if j.debounce > 0 then
            u := @schema@.supersede(u, nullif(j.max_wait, 0) * interval '1 microsecond');
            v_due_at := least(clock_timestamp() + j.debounce * interval '1 microsecond', u.deadline);
            j.key := coalesce(nullif(j.key, ''), @schema@.debounce_key(v_job, u.key));
        else
            if u.message_id is not null then
                v_latest := @schema@.job_standing(u.message_id);
                v_holder := case when v_latest.state <> 'dead' and not v_latest.stopping then v_latest.uuid end;
                -- Once it is not the latest, nothing else would keep it from blocking later debounced jobs.
                if v_latest.state = 'dead' and starts_with((v_latest.d).lane, '$debounce/') then
                    u := @schema@.supersede(u, null);
                end if;
            end if;
            v_due_at := least(nullif(j.run_at, '')::timestamptz, clock_timestamp() + nullif(j.delay, 0) * interval '1 microsecond');
            u.deadline := null;
        end if;
        if v_holder is null then
            insert into @schema@.messages (topic, uuid, key, metadata, payload, due_at, max_attempts)
            values (p_topic, j.uuid, j.key, nullif(j.metadata, '')::jsonb, j.payload, v_due_at, nullif(j.max_attempts, 0))
            returning id into u.message_id;
            update @schema@.unique_jobs set message_id = u.message_id, deadline = u.deadline, earlier = u.earlier where job = u.job and key = u.key;
            if p_notify then
                perform @schema@.wake(p_topic);
                p_notify := false;
            end if;
        end if;
        v_holders := v_holders || coalesce(v_holder, j.uuid);
    end loop;
    return v_holders;
end $$;

-- append_unique is append_jobs with no debounce.
create function @schema@.append_unique(
    p_topic text, p_uuids text[], p_keys text[], p_metadata text[], p_payloads bytea[],
    p_run_ats text[], p_delays bigint[], p_max_attempts bigint[], p_notify boolean, p_unique_keys text[]
) returns text[]
language plpgsql as $$ begin return @schema@.append_jobs($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, null, null); end $$;

-- lock_keys locks unique keys in one order, so that two batches cannot deadlock. The update is
-- never made, but its row is locked all the same.
create function @schema@.lock_keys(p_job text, p_keys text[]) returns void
language plpgsql as $$
begin
    insert into @schema@.unique_jobs (job, key)
    select distinct p_job, k collate "C" from unnest(p_keys) k where k <> '' order by 2
    on conflict (job, key) do update set message_id = null where false;
end $$;

-- debounce_key is the ordering key that keeps the runs of a unique key apart.
create function @schema@.debounce_key(p_job text, p_key text) returns text
language sql stable as $$
    select '$debounce/' || p_job || '/' || case when octet_length(p_key) <= 900 then p_key else encode(sha256(convert_to(p_key, 'UTF8')), 'hex') end
$$;

-- supersede makes way for a debounced job, and returns its key's row with the new deadline.
--
-- The latest job is spared if it is leased, or has reached its deadline without a run: under steady
-- enqueues, a queue that lags would otherwise never run any. One spared job that waits is enough,
-- however long workers are away.
create function @schema@.supersede(u @schema@.unique_jobs, p_max_wait interval) returns @schema@.unique_jobs
language plpgsql as $$
declare
    v_latest record := @schema@.job_standing(u.message_id);
    v_waits  boolean;
    v_spare  boolean;
begin
    select array_agg(id), bool_or(j.state = 'waiting') into u.earlier, v_waits
    from unnest(u.earlier) id, @schema@.job_standing(id) j
    where j.state is not null;
    v_spare := v_latest.state = 'leased' or (u.deadline <= clock_timestamp() and (v_latest.d).failed_at is null and v_waits is not true);
    if v_latest.state is not null then
        insert into @schema@.cancels (message_id, outcome, queue, spare) values (u.message_id, 'superseded', v_latest.queue, v_spare is true);
        u.earlier := u.earlier || u.message_id;
    end if;
    if v_latest.state is null or v_spare or u.deadline is null or p_max_wait is null then
        u.deadline := clock_timestamp() + p_max_wait;
    end if;
    return u;
end $$;

-- enqueue is publish for a job with a unique key. It returns the job's UUID, or that of the job that holds the key.
create function @schema@.enqueue(
    topic        text,
    args         jsonb,
    unique_key   text default null,
    key          text default null,
    delay        interval default null,
    run_at       timestamptz default null,
    max_attempts integer default null,
    debounce     interval default null,
    max_wait     interval default null,
    uuid         text default null,
    notify       boolean default true,
    tenant       text default null,
    priority     integer default null
) returns text
language plpgsql as $$
declare
    v_payload bytea := convert_to(args::text, 'UTF8');
    v_problem text := case
        when not @schema@.is_job_topic(coalesce(topic, ''))
            then format('no job has topic %L: it must be $job/<queue>/<name>, each of 1 to 100 ASCII letters, digits or _.:-', left(topic, 255))
        when args is null then 'args is NULL; pass ''null'' or ''{}'' for none'
        when octet_length(unique_key) > 1024 then format('unique_key has %s bytes, over the limit of 1024', octet_length(unique_key))
        when debounce is not null and coalesce(unique_key, '') = '' then 'debounce needs a unique_key'
        when debounce is not null and num_nonnulls(delay, run_at) > 0 then 'give debounce, or delay or run_at, not both'
        when debounce not between '1 microsecond' and '100 years' then format('debounce %s must be positive, and 100 years at most', debounce)
        when max_wait is not null and (max_wait between debounce and '100 years') is not true then 'max_wait needs a debounce, and must lie between that and 100 years'
        else coalesce(
            @schema@.publish_problem(topic, v_payload, key, null, delay, run_at, max_attempts, uuid),
            @schema@.marks_problem(tenant, priority::text))
    end;
begin
    if v_problem is not null then
        raise exception 'outbox: cannot enqueue: %', v_problem using errcode = 'invalid_parameter_value';
    elsif coalesce(unique_key, '') = '' then
        return @schema@.publish(topic, v_payload, key, null, delay, run_at, max_attempts, uuid, notify, tenant, priority);
    end if;
    return (@schema@.append_jobs(
        topic, array[coalesce(uuid, gen_random_uuid()::text)], array[coalesce(key, '')],
        array[nullif(@schema@.marks_entries(tenant, priority), '{}')::text], array[v_payload],
        array[to_jsonb(coalesce(run_at, clock_timestamp() + delay)) #>> '{}'], null, array[max_attempts], notify, array[unique_key],
        array[extract(epoch from debounce) * 1e6]::bigint[], array[extract(epoch from max_wait) * 1e6]::bigint[]))[1];
end $$;
