-- How deliveries leave a lease. Every write names the lease, so a worker that has
-- lost it changes nothing.

-- commit_delivery is the last statement of a handler's transaction. It fails unless
-- the claim still holds the row, and its row lock makes a takeover skip the row
-- until the transaction ends. The lane stays with the lease, so this needs no
-- subscription lock.
create function @schema@.commit_delivery(p_subscription integer, p_message bigint, p_lease bigint, p_claim bigint) returns void
language plpgsql set enable_seqscan = off as $$
begin
    update @schema@.deliveries set committed = true
    where message_id = p_message and subscription_id = p_subscription
      and lease_id = p_lease and claim = p_claim and not committed;
    if not found then
        raise exception 'the lease on message % was lost', p_message using errcode = 'OB004';
    end if;
end $$;

-- give_back parks released and failed deliveries. p_failures maps a message id to
-- its verdict. A row that a handler's transaction has locked stays leased, and is
-- returned with its lane, for the worker to give back later.
create function @schema@.give_back(
    s @schema@.subscriptions, p_lease bigint, p_ids bigint[], p_failures jsonb,
    out stalled bigint[], out stalled_lanes text[]
)
language plpgsql as $$
declare
    v_locked bigint[];
begin
    v_locked := array(
        select message_id from @schema@.deliveries
        where message_id = any (p_ids) and subscription_id = s.id and lease_id = p_lease
        for update skip locked);
    select coalesce(array_agg(message_id), '{}'), coalesce(array_agg(lane) filter (where lane <> ''), '{}')
    into stalled, stalled_lanes
    from @schema@.deliveries
    where message_id = any (array(select unnest(p_ids) except select unnest(v_locked)))
      and subscription_id = s.id and lease_id = p_lease;

    -- A commit whose reply was lost looked like a failure to the worker.
    delete from @schema@.deliveries where message_id = any (v_locked) and subscription_id = s.id and committed;

    update @schema@.deliveries d
    set lease_id = null, claim = null,
        (state, lane, due_at, attempts, suspicion, failed_at, last_error) = (
            select case when f.dead then 'dead' else @schema@.parked_state(d.lane) end,
                   case when f.dead and (f.unblock or not s.dead_blocks) then '' else d.lane end,
                   coalesce(clock_timestamp() + f.delay_us * interval '1 microsecond', d.due_at),
                   least(d.attempts::bigint + coalesce(f.spend::integer, 0), 2147483646),
                   case when f.spend is null then d.suspicion else 0 end,
                   case when f.spend is null then d.failed_at else clock_timestamp() end,
                   coalesce(f.error, d.last_error)
            from jsonb_to_record(coalesce(p_failures -> d.message_id::text, '{}'))
                as f (spend boolean, dead boolean, unblock boolean, delay_us bigint, error text))
    where message_id = any (v_locked) and subscription_id = s.id;
end $$;

-- No index leads from a lease to its rows: it would cost every message a write, and
-- only the two functions below, which follow a fault, would read it.

-- forget_claims parks what was leased by exchanges whose replies never arrived.
create function @schema@.forget_claims(p_subscription integer, p_lease bigint, p_known bigint) returns void
language plpgsql set enable_seqscan = on as $$
begin
    update @schema@.deliveries
    set state = @schema@.parked_state(lane), lease_id = null, claim = null
    where subscription_id = p_subscription and lease_id = p_lease and claim > p_known;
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
    delete from @schema@.deliveries
    where subscription_id = l.subscription_id and message_id = any (array(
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
