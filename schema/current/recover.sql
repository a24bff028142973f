-- The second step of an exchange: what faults have left behind.

-- recover takes over a few of the other workers' leases that have expired, and returns the
-- lanes in the rest.
create function @schema@.recover(p_others @schema@.leases[], out lanes text[], out spilled boolean)
language plpgsql as $$
declare
    c_time constant interval := '20 ms'; -- after which no further takeover begins
    l       @schema@.leases;
    v_until timestamptz;
begin
    lanes := '{}';
    spilled := false;
    foreach l in array p_others loop
        if l.expires_at <= clock_timestamp() and (v_until < clock_timestamp()) is not true then
            v_until := coalesce(v_until, clock_timestamp() + c_time);
            perform @schema@.take_over(l);
            select * into l from @schema@.leases where subscription_id = l.subscription_id and id = l.id;
        end if;
        lanes := lanes || l.lanes;
        spilled := spilled or coalesce(l.spilled > 0, false);
    end loop;
end $$;

-- take_over ends an expired lease. Nobody knows which of its deliveries had started,
-- so each spends an attempt (see attempts.sql), but none dies here. A lane in which a handler is
-- committing stays with the revoked lease until a later call.
create function @schema@.take_over(l @schema@.leases) returns void
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set enable_sort = on set jit = off as $$
declare
    c_error constant text := 'lease expired: the worker crashed, froze or lost the database while it held this message';
    s       @schema@.subscriptions;
    v_all   bigint[];
    v_free  bigint[];
    v_busy  text[];
    v_alone boolean;
    v_lanes text[];
begin
    -- It may be being renewed, or have been since it was read.
    perform from @schema@.leases
    where subscription_id = l.subscription_id and id = l.id and expires_at <= clock_timestamp()
    for update skip locked;
    if not found then
        return;
    end if;
    v_all := @schema@.leased_ids(l);
    select coalesce(array_agg(message_id), '{}'), array_agg(lane) filter (where lane <> '') into v_all, v_lanes
    from @schema@.deliveries
    where message_id = any (v_all) and subscription_id = l.subscription_id and lease_id = l.id;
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

    select * into s from @schema@.subscriptions where id = l.subscription_id;
    perform @schema@.free_places(s, l.id, v_free);
    -- A committed delivery is done, and so is everything before it in its lane.
    perform @schema@.finish(l.subscription_id, l.id, l.worker, array(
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
        unproven = case when last_run is null and l.worker is not null then coalesce(unproven, 0) + 1 end,
        -- Requests that hang are in every lease that expires. Run apart, they would hold up other customers' for hours.
        suspicion = case when last_run then 3 when tenant is not null and @schema@.has_probes(s) then 1 when v_alone then 3 else least(suspicion + 1, 3) end,
        last_run = null,
        failed_at = clock_timestamp(),
        last_error = @schema@.beside_kept(c_error, coalesce(kept_error, last_error)),
        kept_error = coalesce(kept_error, last_error, '')
    where message_id = any (v_free) and subscription_id = l.subscription_id;
    perform @schema@.note_due(l.subscription_id, v_free);
    perform @schema@.note_failures(l.subscription_id, array(
        select row(message_id, failed_at, 'crashed', attempts, l.worker, c_error)::@schema@.entry
        from @schema@.deliveries where message_id = any (v_free) and subscription_id = l.subscription_id));
    perform @schema@.reopen(s.pattern, @schema@.ranges_of(v_free)) where @schema@.is_queue(s);

    if v_busy = '{}' then
        delete from @schema@.leases where subscription_id = l.subscription_id and id = l.id;
    else
        update @schema@.leases
        set revoked = true, lanes = array_remove(v_busy, ''), expires_at = clock_timestamp() + interval '250 ms',
            ids = @schema@.ranges_of(v_all) - @schema@.ranges_of(v_free), spilled = 0
        where subscription_id = l.subscription_id and id = l.id;
    end if;
    if l.spilled > 0 then
        perform @schema@.drop_ended_holds(l.subscription_id);
    end if;
    perform @schema@.promote(l.subscription_id, l.lanes || v_lanes, v_busy);
end $$;

-- forget_claims parks what was leased by exchanges whose replies never arrived, and returns it.
create function @schema@.forget_claims(s @schema@.subscriptions, l @schema@.leases, p_known bigint) returns bigint[]
language plpgsql as $$
declare
    v_ids bigint[] := @schema@.leased_ids(l);
begin
    v_ids := array(
        select message_id from @schema@.deliveries where message_id = any (v_ids) and subscription_id = s.id and lease_id = l.id and claim > p_known);
    perform @schema@.free_places(s, l.id, v_ids);
    update @schema@.deliveries set state = @schema@.parked_state(lane), lease_id = null, claim = null
    where message_id = any (v_ids) and subscription_id = s.id;
    perform @schema@.note_due(s.id, v_ids);
    return v_ids;
end $$;
