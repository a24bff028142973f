-- unfinished_job is the UUID of a job that is waiting or running, and NULL for one that
-- is done, dead, discarded or deleted.
create function @schema@.unfinished_job(p_message bigint) returns text
language plpgsql stable set enable_seqscan = off set jit = off as $$
begin
    return (
        select m.uuid
        from @schema@.messages m
        left join @schema@.subscriptions s
            on s.consumer_group = 'jobs' and s.pattern = '$job/' || split_part(m.topic, '/', 2) || '/*'
        where m.id = p_message and (
            s.id is null
            or not @schema@.admitted(s, m.id, m.xid)
            or (select d.state <> 'dead' and not d.committed
                from @schema@.deliveries d where d.message_id = m.id and d.subscription_id = s.id)));
end $$;

-- append_unique appends, in order, the jobs whose unique key is '' or free. It returns,
-- for each, its own UUID or that of the job that holds its key.
create function @schema@.append_unique(
    p_topic text, p_uuids text[], p_keys text[], p_metadata text[], p_payloads bytea[],
    p_run_ats text[], p_delays bigint[], p_max_attempts bigint[], p_notify boolean, p_unique_keys text[]
) returns text[]
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    v_job     text := split_part(p_topic, '/', 3);
    v_holders text[] := '{}';
    v_holder  text;
    v_id      bigint;
    j         record;
begin
    -- Lock the keys in one order, so that two batches cannot deadlock. The update is
    -- never made, but its row is locked all the same.
    insert into @schema@.unique_jobs (job, key)
    select distinct v_job, k collate "C" from unnest(p_unique_keys) k where k <> '' order by 2
    on conflict (job, key) do update set message_id = null where false;

    for j in
        select * from unnest(p_uuids, p_keys, p_metadata, p_payloads, p_run_ats, p_delays, p_max_attempts, p_unique_keys)
            as j (uuid, key, metadata, payload, run_at, delay, max_attempts, unique_key)
    loop
        v_holder := (select @schema@.unfinished_job(message_id) from @schema@.unique_jobs where job = v_job and key = j.unique_key);
        if v_holder is null then
            insert into @schema@.messages (topic, uuid, key, metadata, payload, due_at, max_attempts)
            values (p_topic, j.uuid, j.key, nullif(j.metadata, '')::jsonb, j.payload,
                    least(nullif(j.run_at, '')::timestamptz, clock_timestamp() + nullif(j.delay, 0) * interval '1 microsecond'),
                    nullif(j.max_attempts, 0))
            returning id into v_id;
            update @schema@.unique_jobs set message_id = v_id where job = v_job and key = j.unique_key;
        end if;
        v_holders := v_holders || coalesce(v_holder, j.uuid);
    end loop;
    if p_notify and v_id is not null then
        perform @schema@.wake(p_topic);
    end if;
    return v_holders;
end $$;

-- prune_unique_jobs deletes the free keys among the next p_limit after (p_job, p_key),
-- and returns the last that it looked at, or NULLs at the end. It waits for no lock.
create function @schema@.prune_unique_jobs(inout p_job text, inout p_key text, p_limit integer, out deleted bigint)
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off as $$
declare
    v_jobs text[];
    v_keys text[];
    v_free tid[];
begin
    select array_agg(job), array_agg(key), array_agg(ctid) filter (where @schema@.unfinished_job(message_id) is null)
    into v_jobs, v_keys, v_free
    from (select ctid, * from @schema@.unique_jobs where (job, key) > (p_job, p_key) order by job, key limit p_limit) page;
    p_job := v_jobs[p_limit];
    p_key := v_keys[p_limit];

    -- Judge again under the row locks: an enqueue may have taken a key meanwhile.
    v_free := array(select ctid from @schema@.unique_jobs where ctid = any (v_free) for update skip locked);
    delete from @schema@.unique_jobs where ctid = any (v_free) and @schema@.unfinished_job(message_id) is null;
    get diagnostics deleted = row_count;
end $$;
