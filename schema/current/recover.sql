-- The second step of an exchange: what faults have left behind.
--
-- No index leads from a lease to its rows: it would cost every message a write, and only
-- the functions here, which follow a fault, would read it.

-- recover takes over those of other workers' leases that have expired, and returns the
-- lanes that the rest hold.
create function @schema@.recover(p_others @schema@.leases[]) returns text[]
language plpgsql as $$
declare
    l      @schema@.leases;
    v_held text[] := '{}';
begin
    foreach l in array p_others loop
        if l.expires_at <= clock_timestamp() then
            perform @schema@.take_over(l);
            l.lanes := (select lanes from @schema@.leases where subscription_id = l.subscription_id and id = l.id);
        end if;
        v_held := v_held || l.lanes;
    end loop;
    return v_held;
end $$;

-- take_over ends an expired lease. Nobody knows which of its deliveries had started,
-- so each spends an attempt, but none dies here. A lane in which a handler is
-- committing stays with the revoked lease until a later call.
create function @schema@.take_over(l @schema@.leases) returns void
language plpgsql set enable_seqscan = on set enable_sort = on set plan_cache_mode = force_custom_plan as $$
declare
    v_all   bigint[];
    v_free  bigint[];
    v_busy  text[];
    v_alone boolean;
begin
    v_all := array(select message_id from @schema@.deliveries where subscription_id = l.subscription_id and lease_id = l.id);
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

    -- A committed delivery is done, and so is everything before it in its lane.
    perform @schema@.finish(l.subscription_id, l.id, array(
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
        suspicion = case when v_alone then 3 else least(suspicion + 1, 3) end,
        failed_at = clock_timestamp(),
        last_error = 'lease expired: the worker crashed, froze or lost the database while it held this message'
    where message_id = any (v_free) and subscription_id = l.subscription_id;

    if v_busy = '{}' then
        delete from @schema@.leases where subscription_id = l.subscription_id and id = l.id;
    else
        update @schema@.leases
        set revoked = true, lanes = array_remove(v_busy, ''), expires_at = clock_timestamp() + interval '250 ms'
        where subscription_id = l.subscription_id and id = l.id;
    end if;
    perform @schema@.promote(l.subscription_id, l.lanes, v_busy);
end $$;

-- forget_claims parks what was leased by exchanges whose replies never arrived.
create function @schema@.forget_claims(p_subscription integer, p_lease bigint, p_known bigint) returns void
language plpgsql set enable_seqscan = on as $$
begin
    update @schema@.deliveries
    set state = @schema@.parked_state(lane), lease_id = null, claim = null
    where subscription_id = p_subscription and lease_id = p_lease and claim > p_known;
end $$;
