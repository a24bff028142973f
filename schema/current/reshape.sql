-- An operator's changes to a whole subscription, at READ COMMITTED. Those that rewrite deliveries
-- need a subscription with no leases: the caller pauses it, and calls again while they return NULL.
--
-- Each call does a page. Half of a change would lose messages or break their order, so from the
-- first page to the last the change is noted in the subscription, and nothing is leased. Once
-- begun it cannot be undone. If its caller stops, workers or a later call finish it.

-- set_paused is an operator's pause or resume. It returns whether it changed anything.
create function @schema@.set_paused(p_subscription integer, p_paused boolean) returns boolean
language plpgsql as $$
declare
    s @schema@.subscriptions := @schema@.lock_subscription(p_subscription);
begin
    if s.paused = p_paused and not s.paused_for_change then
        return false;
    end if;
    update @schema@.subscriptions set paused = p_paused, paused_for_change = false, resumed_at = case when not p_paused then clock_timestamp() end
    where id = s.id;
    perform @schema@.wake(s.pattern);
    return true;
end $$;

-- pause_for_change begins or ends the pause that a change needs. It leaves an operator's alone.
create function @schema@.pause_for_change(p_subscription integer, p_paused boolean) returns void
language plpgsql as $$
declare
    v_pattern text;
begin
    update @schema@.subscriptions set paused = p_paused, paused_for_change = p_paused, resumed_at = case when not p_paused then clock_timestamp() end
    where id = p_subscription and case when p_paused then not paused else paused_for_change end
    returning pattern into v_pattern;
    if found then
        perform @schema@.wake(v_pattern);
    end if;
end $$;

-- vacate ends an expired lease, which no worker may be left to do, and returns whether none
-- remains. It needs the subscription's lock.
create function @schema@.vacate(p_subscription integer) returns boolean
language plpgsql as $$
begin
    perform @schema@.take_over(l)
    from (select l from @schema@.leases l where subscription_id = p_subscription and expires_at <= clock_timestamp() limit 4) expired;
    return not exists (select from @schema@.leases where subscription_id = p_subscription);
end $$;

-- reshape_page does one of the steps for a subscription's next deliveries. upto is NULL after
-- the last. Other subscriptions' rows lie between them, so it also bounds how many it passes.
create function @schema@.reshape_page(s @schema@.subscriptions, p_step text, p_after bigint, out upto bigint, out changed bigint)
language plpgsql as $$
declare
    c_rows  constant integer := 5000;
    c_reach constant integer := 50000;
    v_ids   bigint[];
    v_lanes text[];
begin
    upto := (select message_id from @schema@.deliveries where message_id > p_after order by message_id offset c_reach limit 1);
    v_ids := array(
        select message_id from @schema@.deliveries
        where message_id > p_after and message_id <= coalesce(upto, 9223372036854775807) and subscription_id = s.id
        order by message_id
        limit c_rows);
    upto := coalesce(v_ids[c_rows], upto);
    changed := 0;

    case p_step
    when 'drop' then
        delete from @schema@.deliveries where message_id = any (v_ids) and subscription_id = s.id;
        get diagnostics changed = row_count;
    when 'forget' then
        -- One that an earlier pattern admitted would not be admitted again, so it remains.
        with forgotten as (
            delete from @schema@.deliveries d
            where message_id = any (v_ids) and subscription_id = s.id
              and (select @schema@.matches(s.pattern, topic) from @schema@.messages where id = d.message_id) is not false
            returning lane, state
        )
        select count(*), array_agg(lane) filter (where lane <> '' and state <> 'waiting') into changed, v_lanes from forgotten;
        update @schema@.subscriptions set unsuccessful = unsuccessful + changed where id = s.id;
    when 'unblock' then
        update @schema@.deliveries set lane = '' where message_id = any (v_ids) and subscription_id = s.id and state::text = 'dead' and lane > '';
        get diagnostics changed = row_count;
    when 'relane' then
        -- Positions count through the whole subscription, so lanes that merge or split keep their order.
        update @schema@.deliveries d
        set rank = null, (lane, state) = (
            select lane, case when d.state = 'dead' then d.state else @schema@.parked_state(lane) end
            from coalesce(@schema@.lane_of(s.serial, (select key from @schema@.messages where id = d.message_id)), '') lane)
        where message_id = any (v_ids) and subscription_id = s.id and (state <> 'dead' or lane <> '');
        get diagnostics changed = row_count;
        perform @schema@.note_due(s.id, v_ids);
    when 'promote' then
        v_lanes := array(select lane from @schema@.deliveries where message_id = any (v_ids) and subscription_id = s.id);
    end case;
    perform @schema@.promote(s.id, v_lanes, '{}');
end $$;

-- carry_on does the next page of the change that a subscription is in, and returns its
-- progress. It is finished when no step is left. It needs the subscription's lock.
create function @schema@.carry_on(s @schema@.subscriptions) returns @schema@.reshaping
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off as $$
declare
    c_records constant integer := 5000;
    r       @schema@.reshaping := jsonb_populate_record(null::@schema@.reshaping, s.reshape);
    v_page  record;
    v_upto  timestamptz;
    v_count bigint;
begin
    while r.steps <> '{}' loop
        if r.steps[1] = 'inbox' then
            v_upto := (
                select created_at from @schema@.inbox where created_at >= r.since and created_at <= r.until
                order by created_at offset c_records limit 1);
            with gone as (
                delete from @schema@.inbox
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
                v_page := @schema@.retell_page(s, coalesce(r.reached, r.start));
            else
                v_page := @schema@.reshape_page(s, r.steps[1], coalesce(r.reached, r.start));
            end if;
            r.changed := r.changed + v_page.changed;
            r.reached := v_page.upto;
            exit when r.reached is not null;
        end if;
        r.steps := r.steps[2:];
    end loop;
    update @schema@.subscriptions set reshape = case when r.steps <> '{}' then to_jsonb(r) end where id = s.id;
    return r;
end $$;

create function @schema@.plan_reshape(p_steps text[], p_start bigint default 0) returns jsonb
language sql immutable as $$
    select jsonb_build_object('steps', p_steps, 'start', p_start, 'changed', 0, 'records', 0)
$$;

-- unsubscribe_page deletes a subscription and its deliveries. It takes the place of any other change.
create function @schema@.unsubscribe_page(p_subscription integer) returns boolean
language plpgsql as $$
declare
    s @schema@.subscriptions := @schema@.lock_subscription(p_subscription);
begin
    if not @schema@.vacate(s.id) then
        return null;
    elsif (s.reshape -> 'steps' ? 'drop') is not true then
        s.reshape := @schema@.plan_reshape('{drop}');
    end if;
    if (@schema@.carry_on(s)).steps <> '{}' then
        return null;
    end if;
    perform @schema@.forget_tenants(s);
    delete from @schema@.subscriptions where id = s.id;
    return true;
end $$;

-- rewind_page moves the cursor back to just before message p_first, and forgets the deliveries
-- from there on, which are admitted again behind all that remain. The snapshots stay, since they
-- still say what is owed below the cursor. If p_consumer is given, its inbox records from p_since
-- on go too, and the result is their number.
create function @schema@.rewind_page(p_subscription integer, p_first bigint, p_consumer text, p_since timestamptz) returns bigint
language plpgsql as $$
declare
    v_request jsonb := jsonb_build_array(p_first, p_consumer, extract(epoch from p_since));
    s @schema@.subscriptions;
    r @schema@.reshaping;
begin
    perform from @schema@.settings for share; -- waits for a retention batch
    s := @schema@.lock_subscription(p_subscription);
    perform @schema@.check_alive(s);
    if not @schema@.vacate(s.id) then
        return null;
    elsif s.reshape is null then
        -- What a request to end a job does depends on the delivery, which is about to be forgotten.
        if @schema@.is_queue(s) then
            if @schema@.withdraw(s, '{}') then
                return null;
            end if;
        end if;
        update @schema@.subscriptions
        set last_id = least(last_id, p_first - 1), known_after = least(known_after, p_first - 1),
            ahead = (select array_agg(leapt) from unnest(ahead) leapt where leapt < p_first)
        where id = s.id;
        s.reshape := @schema@.plan_reshape(case when p_consumer is null then '{forget,retell}' else '{forget,retell,inbox}' end::text[], p_first - 1)
            || jsonb_build_object('request', v_request, 'consumer', p_consumer, 'since', p_since, 'until', clock_timestamp());
    end if;
    r := @schema@.carry_on(s);
    return case when r.steps = '{}' and r.request = v_request then r.records end;
end $$;

-- change_page sets what is not NULL, and keeps the cursor and the deliveries.
create function @schema@.change_page(
    p_subscription integer, p_group text, p_pattern text, p_serial boolean, p_dead_blocks boolean
) returns boolean
language plpgsql as $$
declare
    s       @schema@.subscriptions;
    v_steps text[];
begin
    perform from @schema@.settings for share; -- waits for a retention batch
    s := @schema@.lock_subscription(p_subscription);
    perform @schema@.check_alive(s);
    if s.reshape is not null then
        if (@schema@.carry_on(s)).steps <> '{}' then
            return null;
        end if;
    end if;
    p_serial := coalesce(p_serial, s.serial);
    p_dead_blocks := coalesce(p_dead_blocks, s.dead_blocks);
    -- What has leapt has overtaken nothing of its own key, which another pattern could make untrue.
    if s.ahead is not null and p_pattern <> s.pattern then
        if @schema@.admit_page(s, (select max(leapt) from unnest(s.ahead) leapt)) then
            return null;
        end if;
    end if;
    if (p_serial, p_dead_blocks) <> (s.serial, s.dead_blocks) then
        if not @schema@.vacate(s.id) then
            return null;
        end if;
        -- A dead letter can only be first in a lane.
        if p_serial and not s.serial and p_dead_blocks
            and exists (select from @schema@.deliveries where subscription_id = s.id and state = 'dead' and lane <> '')
        then
            raise exception 'dead letters block some keys' using errcode = 'OB020';
        end if;
        v_steps := array_remove(array[case when not p_dead_blocks then 'unblock' end, case when p_serial <> s.serial then 'relane' end, 'promote'], null);
    end if;
    update @schema@.subscriptions
    set consumer_group = coalesce(p_group, consumer_group), pattern = coalesce(p_pattern, pattern),
        serial = p_serial, dead_blocks = p_dead_blocks, revision = revision + 1,
        -- The cursor has passed topics that only the new pattern matches.
        known_after = case when p_pattern <> pattern then greatest(known_after, last_id) else known_after end
    where id = s.id
    returning * into s;
    if v_steps is null then
        return true;
    end if;
    s.reshape := @schema@.plan_reshape(v_steps);
    return nullif((@schema@.carry_on(s)).steps = '{}', false);
end $$;
