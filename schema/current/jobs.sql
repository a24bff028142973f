-- How a job is found again, and where it stands.

create function @schema@.is_job_topic(topic text) returns boolean
language sql immutable as $$
    select topic collate "C" ~ '^[$]job(/[A-Za-z0-9_.:-]+){2}$' and greatest(length(split_part(topic, '/', 2)), length(split_part(topic, '/', 3))) <= 100
$$;

-- job_standing says whether a job is waiting, leased or dead. The state is NULL if it is finished, withdrawn
-- or no job. stopping means that it is leased, and has been asked to stop. d is its delivery, if any.
create function @schema@.job_standing(
    p_message bigint, out uuid text, out queue text, out state text, out stopping boolean, out d @schema@.deliveries
)
language plpgsql stable set enable_seqscan = off set jit = off as $$
declare
    v_xid xid8;
    s     @schema@.subscriptions;
begin
    stopping := false;
    select m.uuid, @schema@.queue_of(m.topic), m.xid into uuid, queue, v_xid from @schema@.messages m where m.id = p_message and starts_with(m.topic, '$job/');
    select * into s from @schema@.subscriptions where consumer_group = 'jobs' and pattern = queue;
    select * into d from @schema@.deliveries where message_id = p_message and subscription_id = s.id;
    state := case
        when uuid is null or d.committed then null
        when d.state in ('leased', 'dead') then d.state::text
        when found or s.id is null or not @schema@.admitted(s, p_message, v_xid) then 'waiting' end;
    -- A publisher with the grants of version 1 has none on the table.
    if state is not null and has_table_privilege('@schema@.cancels', 'select') then
        if exists (select from @schema@.withdrawn(p_message, d)) then
            state := null;
        elsif state = 'leased' then
            stopping := exists (select from @schema@.cancels where message_id = p_message and outcome <> 'superseded');
        end if;
    end if;
end $$;

-- find_jobs returns the newest job with a UUID, or else the latest with a unique key, followed by
-- those that it superseded and that may yet run. A job is known by its name, in whichever queue.
create function @schema@.find_jobs(p_topic text, p_uuid text, p_unique_key text) returns bigint[]
language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan set max_parallel_workers_per_gather = 0 as $$
declare
    c_buckets constant integer := 64; -- of the index on UUIDs, for each statement
    v_name   text := split_part(p_topic, '/', 3);
    v_bucket bigint := (select max(id) >> 15 from @schema@.messages);
    v_id     bigint;
begin
    if p_unique_key <> '' then
        return (select message_id || earlier from @schema@.unique_jobs where job = v_name and key = p_unique_key);
    elsif exists (select from pg_index where indexrelid = to_regclass('@schema@.messages_by_uuid') and indisvalid) then
        return array(
            select max(id + 0) from @schema@.messages
            where uuid <> '' and hashtext(uuid) = hashtext(p_uuid collate "C") and uuid = p_uuid and topic like '$job/%' and split_part(topic, '/', 3) = v_name);
    end if;
    while v_id is null and v_bucket is not null loop
        select max(id + 0), (select max(id) >> 15 from @schema@.messages where id < (v_bucket - c_buckets + 1) << 15) into v_id, v_bucket
        from @schema@.messages
        where id >> 15 = any (array(select generate_series(v_bucket - c_buckets + 1, v_bucket)))
          and uuid <> '' and hashtext(uuid) = hashtext(p_uuid collate "C") and uuid = p_uuid and topic like '$job/%' and split_part(topic, '/', 3) = v_name;
    end loop;
    return array[v_id];
end $$;

-- prune_unique_jobs deletes the keys whose jobs have left the log, among the next p_limit after (p_job, p_key),
-- and returns the last that it looked at, or NULLs at the end. It waits for no lock.
create function @schema@.prune_unique_jobs(inout p_job text, inout p_key text, p_limit integer, out deleted bigint)
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off as $$
declare
    v_jobs text[];
    v_keys text[];
    v_free tid[];
begin
    select array_agg(job), array_agg(key), array_agg(ctid) filter (where not exists (select from @schema@.messages where id = any (message_id || earlier)))
    into v_jobs, v_keys, v_free
    from (select ctid, * from @schema@.unique_jobs where (job, key) > (p_job, p_key) order by job, key limit p_limit) page;
    p_job := v_jobs[p_limit];
    p_key := v_keys[p_limit];

    -- Judge again under the row locks: an enqueue may have taken a key meanwhile.
    v_free := array(select ctid from @schema@.unique_jobs where ctid = any (v_free) for update skip locked);
    delete from @schema@.unique_jobs
    where ctid = any (v_free) and not exists (select from @schema@.messages where id = any (message_id || earlier) offset 0);
    get diagnostics deleted = row_count;
end $$;
