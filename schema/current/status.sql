-- What a job tells the application that enqueued it.

-- report stores a run's progress or result, and returns false if its claim no longer holds the job.
create function @schema@.report(p_subscription integer, p_message bigint, p_lease bigint, p_claim bigint, p_kind text, p_value text) returns boolean
language plpgsql set enable_seqscan = off as $$
begin
    insert into @schema@.reports (message_id, kind, value)
    select message_id, p_kind, p_value from @schema@.deliveries
    where message_id = p_message and subscription_id = p_subscription and lease_id = p_lease and claim = p_claim
    on conflict (message_id, kind) do update set at = excluded.at, value = excluded.value;
    return found;
end $$;

-- job_status describes a job as find_jobs finds it, in one snapshot, or returns NULL.
create function @schema@.job_status(p_topic text, p_uuid text, p_unique_key text) returns json
language plpgsql stable set enable_seqscan = off set enable_bitmapscan = off set jit = off set timezone = 'UTC' as $$
declare
    v_id     bigint := (@schema@.find_jobs(p_topic, p_uuid, p_unique_key))[1];
    v_job    record := @schema@.job_standing(v_id);
    v_ending record;
    v_due_at timestamptz;
    s        @schema@.subscriptions;
    d        @schema@.deliveries := v_job.d;
begin
    if v_job.uuid is null then
        return null;
    end if;
    select * into s from @schema@.subscriptions where consumer_group = 'jobs' and pattern = v_job.queue;
    v_ending := @schema@.ending(s, v_id);
    if v_job.state = 'waiting' then
        v_due_at := coalesce(d.due_at, (select due_at from @schema@.messages where id = v_id));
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
            from @schema@.history where message_id = v_id and subscription_id = s.id and kind in ('failed', 'crashed')),
        'progress', (select value from @schema@.reports where message_id = v_id and kind = 'progress'),
        'result', (select value from @schema@.reports where message_id = v_id and kind = 'result' and v_ending.outcome = 'succeeded'));
end $$;
