-- What package endpoints asks beyond a job queue. An endpoint is a tenant, and a delivery to it is a job whose
-- key begins with the endpoint's prefix, which ends in a slash. So the index on keys leads to an endpoint's jobs.

-- give_up publishes a notice about the tenant of a delivery that has just failed, if it has been failing for p_after.
-- It does so once for each run of failures. Only then does it take the subscription's lock.
create function @schema@.give_up(p_subscription integer, p_message bigint, p_after interval, p_topic text, p_notice jsonb, p_notify boolean) returns void
language plpgsql set enable_seqscan = off set timezone = 'UTC' as $$
declare
    t        @schema@.tenants;
    v_tenant text;
    v_since  timestamptz;
begin
    for locked in 0 .. 1 loop
        perform @schema@.lock_subscription(p_subscription) where locked = 1;
        select tenant into v_tenant from @schema@.deliveries
        where message_id = p_message and subscription_id = p_subscription and waits_for is distinct from 'acquitted';
        t := @schema@.tenant_row(p_subscription, v_tenant);
        v_since := @schema@.failing_since(t, clock_timestamp());
        if v_tenant is null or (t.given_up and v_since is not null) or coalesce(clock_timestamp() - v_since, '0') < p_after then
            return;
        end if;
    end loop;
    v_since := coalesce(v_since, clock_timestamp());
    update @schema@.tenants set given_up = true, failing_since = v_since, lapses_at = greatest(lapses_at, clock_timestamp() + interval '1 day')
    where subscription_id = p_subscription and name = v_tenant;
    if found then
        perform @schema@.publish(p_topic, p_notice || jsonb_build_object('since', v_since), notify => p_notify, priority => 1);
    end if;
end $$;

-- endpoint_jobs lists the newest ids below p_before that have a topic and a prefix. It probes each bucket of the log.
create function @schema@.endpoint_jobs(p_topic text, p_prefix text, p_before bigint, p_limit integer) returns bigint[]
language plpgsql stable set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    v_end   text := left(p_prefix, -1) || '0'; -- which follows the slash
    v_whole boolean := exists (select from pg_index where indexrelid = to_regclass('@schema@.messages_by_key') and indisvalid);
    v_ids   bigint[] := '{}';
    v_found bigint[];
    v_bucket bigint;
begin
    loop
        v_bucket := (select max(id) >> 15 from @schema@.messages where id < p_before);
        exit when v_bucket is null or cardinality(v_ids) = p_limit;
        if v_whole then -- an upgrade has yet to replace the index of version 1
            v_found := array(select id from @schema@.messages where key <> '' and key >= p_prefix and key < v_end and id + 0 < p_before order by id + 0 desc);
        else
            v_found := array(
                select id from @schema@.messages
                where id >> 15 = v_bucket and key <> '' and key >= p_prefix and key < v_end and id + 0 < p_before order by id + 0 desc);
        end if;
        v_ids := v_ids || array(
            select found.id from unnest(v_found) found (id) where (select topic from @schema@.messages m where m.id = found.id) = p_topic
            limit p_limit - cardinality(v_ids));
        exit when v_whole;
        p_before := v_bucket << 15;
    end loop;
    return v_ids;
end $$;

-- endpoint_log describes a page of endpoint_jobs, in one snapshot. An attempt is an entry with a remark's detail, or a crash.
create function @schema@.endpoint_log(p_topic text, p_prefix text, p_before bigint, p_limit integer) returns json
language plpgsql stable set enable_seqscan = off set enable_bitmapscan = off set jit = off set timezone = 'UTC' as $$
declare
    s @schema@.subscriptions;
begin
    select * into s from @schema@.subscriptions where consumer_group = 'jobs' and pattern = @schema@.queue_of(p_topic);
    return (
        select json_agg(json_build_object(
            'id', m.id, 'uuid', m.uuid, 'metadata', m.metadata, 'state', j.state,
            'outcome', case when j.state is null then (@schema@.ending(s, m.id)).outcome end,
            'due_at', case when j.state = 'waiting' and due.at > clock_timestamp() then least(due.at, '9999-12-31Z') end,
            'attempts', (
                select json_agg(json_build_object('at', at, 'detail', detail) order by n) from @schema@.history
                where message_id = m.id and subscription_id = s.id and (detail is not null or kind = 'crashed'))
        ) order by m.id desc)
        from unnest(@schema@.endpoint_jobs(p_topic, p_prefix, p_before, p_limit)) page (id)
        cross join lateral (select id, uuid, metadata from @schema@.messages where id = page.id offset 0) m
        cross join lateral @schema@.job_standing(m.id) j
        cross join lateral (
            select greatest((j.d).due_at, t.rests_until, t.asked_until) from @schema@.tenant_row(s.id, @schema@.tenant_of(m.metadata)) t) due (at));
end $$;

-- drop_endpoint cancels the unfinished jobs of a page of endpoint_jobs. It returns their number, and where the
-- next page begins, or NULL. Only the log leads to those that are dead or unread.
create function @schema@.drop_endpoint(p_topic text, p_prefix text, p_before bigint, out dropped bigint, out next bigint)
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    c_rows constant integer := 2000;
    s     @schema@.subscriptions;
    v_ids bigint[] := @schema@.endpoint_jobs(p_topic, p_prefix, p_before, c_rows);
begin
    next := v_ids[c_rows];
    select * into s from @schema@.subscriptions where consumer_group = 'jobs' and pattern = @schema@.queue_of(p_topic);
    v_ids := array(
        select id from @schema@.messages m
        where id = any (v_ids) and (
            s.id is null or not @schema@.admitted(s, m.id, m.xid)
            or exists (select from @schema@.deliveries where message_id = m.id and subscription_id = s.id offset 0)));
    dropped := case when v_ids = '{}' then 0 else @schema@.end_jobs(v_ids, 'cancelled', null) end;
end $$;

-- hurry_endpoint ends the waits of the first deliveries in a page of an endpoint's lanes, after p_lane. The others
-- have had no attempt. It returns where the next page begins, or NULL.
create function @schema@.hurry_endpoint(p_subscription integer, p_prefix text, p_lane text) returns text
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off as $$
declare
    v_end text := left(p_prefix, -1) || '0';
    v_ids bigint[];
    d     record;
begin
    for i in 1 .. 2000 loop
        select message_id, lane, due_at into d from @schema@.deliveries
        where subscription_id = p_subscription and state <> 'leased' and lane <> '' and lane > p_lane and lane < v_end
        order by lane, position limit 1;
        p_lane := d.lane;
        exit when p_lane is null;
        if d.due_at > clock_timestamp() then
            v_ids := v_ids || d.message_id;
        end if;
    end loop;
    perform @schema@.run_now(p_subscription, v_ids) where v_ids is not null;
    return p_lane;
end $$;

-- resend makes one of an endpoint's jobs run again: the same if it is unfinished, and otherwise a copy. It
-- returns the id of that, or NULL if the endpoint has no such job.
create function @schema@.resend(p_topic text, p_prefix text, p_id bigint, p_notify boolean) returns bigint
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    v_job record := @schema@.job_standing(p_id);
    d     @schema@.deliveries := v_job.d;
begin
    if not exists (select from @schema@.messages where id = p_id and (topic, starts_with(key, p_prefix)) is not distinct from (p_topic, true)) then
        return null;
    elsif v_job.state = 'dead' then
        perform @schema@.requeue(d.subscription_id, array[p_id], null);
    elsif v_job.state is not null and not v_job.stopping then
        perform @schema@.run_now(d.subscription_id, array[p_id]) where d.subscription_id is not null;
    else
        insert into @schema@.messages (topic, key, uuid, metadata, payload, max_attempts)
        select topic, key, uuid, metadata, payload, max_attempts from @schema@.messages where id = p_id
        returning id into p_id;
        perform @schema@.wake(p_topic) where p_notify;
    end if;
    return p_id;
end $$;
