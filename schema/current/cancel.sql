-- How a job ends early. Its caller may not take the subscription's lock, so it only inserts a
-- request into the table cancels. Exchanges carry that out, and delete it.
--
-- Four checks keep a job from running on. Admission turns it away, and withdraw finishes it if it is
-- parked. Its worker asks for requests when it reads the job and while it holds it. And the job's
-- transaction looks for one as it commits.

create function @schema@.queue_of(topic text) returns text
language sql immutable as $$ select '$job/' || split_part(topic, '/', 2) || '/*' $$;

create function @schema@.is_queue(s @schema@.subscriptions) returns boolean
language sql immutable as $$ select s.consumer_group = 'jobs' and starts_with(s.pattern, '$job/') $$;

-- withdrawn returns the request by which an unfinished job is sure not to succeed, if any. d is its
-- delivery, or NULL if it has yet to be admitted.
create function @schema@.withdrawn(p_message bigint, d @schema@.deliveries) returns setof @schema@.cancels
language sql stable as $$
    select * from @schema@.cancels c
    where c.message_id = p_message
      and case when d.state = 'leased' then d.cancelled is true else not c.spare or d.failed_at is not null end
    order by c.outcome = 'superseded', c.at
    limit 1
$$;

-- ask_to_end asks for those of the jobs to end that are unfinished and not already ending, and
-- returns the queue of each. It waits for no lock.
create function @schema@.ask_to_end(p_ids bigint[], p_outcome text, p_by text) returns text[]
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    v_queues text[];
begin
    with asked as (
        insert into @schema@.cancels (message_id, outcome, queue, who)
        select id, p_outcome, j.queue, nullif(p_by, '')
        from (select distinct unnest(p_ids)) ids (id), @schema@.job_standing(id) j
        where j.state is not null and not j.stopping
        returning queue
    )
    select array(select queue from asked) into v_queues;
    return v_queues;
end $$;

-- cancel ends a job if the calling transaction commits, and returns whether it was unfinished.
create function @schema@.cancel(
    topic text, uuid text default null, unique_key text default null, cancelled_by text default null, notify boolean default true
) returns boolean
language plpgsql as $$
declare
    v_problem text := case
        when not @schema@.is_job_topic(coalesce(topic, '')) then format('no job has topic %L: it must be $job/<queue>/<name>', left(topic, 255))
        when num_nonnulls(nullif(uuid, ''), nullif(unique_key, '')) <> 1 then 'give uuid or unique_key, and not both'
        when octet_length(cancelled_by) > 255 then format('cancelled_by has %s bytes, over the limit of 255', octet_length(cancelled_by))
    end;
    v_queues text[];
begin
    if v_problem is not null then
        raise exception 'outbox: cannot cancel: %', v_problem using errcode = 'invalid_parameter_value';
    end if;
    v_queues := @schema@.ask_to_end(@schema@.find_jobs(topic, uuid, unique_key), 'cancelled', cancelled_by);
    if notify then
        perform @schema@.wake(queue) from unnest(v_queues) queue;
    end if;
    return v_queues <> '{}';
end $$;

-- end_jobs is an operator's cancel or discard of jobs. It also does what an exchange would.
create function @schema@.end_jobs(p_ids bigint[], p_outcome text, p_by text) returns bigint
language plpgsql as $$
declare
    v_queues text[] := @schema@.ask_to_end(p_ids, p_outcome, p_by);
    s        @schema@.subscriptions;
begin
    for s in
        select * from @schema@.subscriptions where consumer_group = 'jobs' and pattern = any (v_queues) and reshape is null
        order by id for no key update
    loop
        perform @schema@.withdraw(s, @schema@.held_lanes(s.id));
        update @schema@.subscriptions set resumed_at = clock_timestamp() where id = s.id;
        perform @schema@.wake(s.pattern);
    end loop;
    return cardinality(v_queues);
end $$;

-- withdraw is the third step of an exchange. It carries out a page of the requests for admitted jobs, and returns
-- whether there are more. p_held lists the lanes in the leases. It needs the subscription's lock.
--
-- A request for a job that is leased, or is spared, is deferred until that leaves a lease. So each
-- is read once or twice, however long its job takes.
create function @schema@.withdraw(s @schema@.subscriptions, p_held text[]) returns boolean
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    c_rows constant integer := 2000;
    v_rows  tid[];
    v_ids   bigint[];
    v_stop  bigint[];
    v_ended bigint[];
    v_lanes text[];
begin
    if not @schema@.has_requests(s) then
        return false;
    end if;
    select array_agg(ctid), array_agg(message_id), array_agg(message_id) filter (where outcome <> 'superseded') into v_rows, v_ids, v_stop
    from (
        select * from (
            select ctid, * from @schema@.cancels where message_id = any (s.ahead) and queue = s.pattern and not deferred for update skip locked) leapt
        union all
        select * from (
            select ctid, * from @schema@.cancels c
            where queue = s.pattern and not deferred and message_id <= s.last_id
              and (select @schema@.admitted(s, m.id, m.xid) from @schema@.messages m where m.id = c.message_id) is not false
            order by message_id
            limit c_rows
            for update skip locked) passed
        limit c_rows) page;
    if v_rows is null then
        return false;
    end if;

    select array_agg(message_id), array_agg(lane) into v_ended, v_lanes
    from @schema@.deliveries d
    where message_id = any (v_ids) and subscription_id = s.id and state <> 'leased' and exists (select from @schema@.withdrawn(d.message_id, d));
    if v_ended is not null then
        perform @schema@.finish(s.id, null, null, v_ended);
        perform @schema@.promote(s.id, v_lanes, p_held);
    end if;
    -- From here on neither its commit nor its ack counts. One that is committing now may succeed.
    update @schema@.deliveries set cancelled = true
    where subscription_id = s.id and message_id = any (array(
        select message_id from @schema@.deliveries
        where message_id = any (v_stop) and subscription_id = s.id and state = 'leased' and not committed and cancelled is null
        for update skip locked));

    delete from @schema@.cancels c
    where message_id = any (v_ids) and not exists (select from @schema@.deliveries d where d.message_id = c.message_id and d.subscription_id = s.id offset 0);
    update @schema@.cancels set deferred = true where ctid = any (v_rows);
    return cardinality(v_rows) = c_rows;
end $$;

-- has_requests is true if withdraw may have something to do.
create function @schema@.has_requests(s @schema@.subscriptions) returns boolean
language plpgsql stable as $$
begin
    if s.ahead is not null then
        if exists (select from @schema@.cancels where message_id = any (s.ahead) and queue = s.pattern and not deferred) then
            return true;
        end if;
    end if;
    return (
        select message_id from @schema@.cancels where queue = s.pattern and not deferred and message_id <= s.last_id order by message_id limit 1
    ) is not null;
end $$;

-- reopen hands withdraw the deferred requests for deliveries that have left a lease.
create function @schema@.reopen(p_queue text, p_left int8multirange) returns void
language plpgsql as $$
begin
    if (select min(message_id) from @schema@.cancels
        where queue = p_queue and deferred and message_id >= lower(p_left) and message_id < upper(p_left)) is not null
    then
        update @schema@.cancels set deferred = false
        where ctid = any (array(
            select c.ctid from unnest(p_left) r cross join lateral (
                select ctid from @schema@.cancels where queue = p_queue and deferred and message_id >= lower(r) and message_id < upper(r) offset 0) c));
    end if;
end $$;

-- any_request is false if none of the jobs has one, which a single probe most often shows. It keeps to
-- their span, since deleted requests pile up below that under an old snapshot.
create function @schema@.any_request(p_ids bigint[]) returns boolean
language plpgsql stable as $$
declare
    v_first bigint;
    v_last  bigint;
begin
    select min(id), max(id) into v_first, v_last from unnest(p_ids) id;
    return (select min(message_id) from @schema@.cancels where message_id between v_first and v_last) is not null;
end $$;

-- turn_away ends the arrivals that are withdrawn before they get a delivery, and returns the others.
create function @schema@.turn_away(s @schema@.subscriptions, p_arrivals @schema@.arrival[]) returns @schema@.arrival[]
language plpgsql as $$
declare
    v_entries @schema@.entry[];
begin
    if not @schema@.any_request(array(select id from unnest(p_arrivals))) then
        return p_arrivals;
    end if;
    v_entries := array(
        select row(a.id, c.at, c.outcome, null, c.who, null)::@schema@.entry from unnest(p_arrivals) a, @schema@.withdrawn(a.id, null) c);
    if v_entries = '{}' then
        return p_arrivals;
    end if;
    perform @schema@.note(s.id, v_entries);
    delete from @schema@.cancels where message_id = any (array(select message_id from unnest(v_entries)));
    return array(select a from unnest(p_arrivals) a where a.id not in (select message_id from unnest(v_entries)));
end $$;

-- jobs_to_stop lists those of a worker's jobs that it should give back. Being superseded stops
-- only one that it has just leased.
create function @schema@.jobs_to_stop(p_ids bigint[], p_just_leased boolean) returns bigint[]
language plpgsql stable set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
begin
    if not @schema@.any_request(p_ids) then
        return '{}';
    end if;
    return array(
        select message_id from @schema@.cancels
        where message_id = any (p_ids) and (outcome <> 'superseded' or (p_just_leased and not spare)));
end $$;
