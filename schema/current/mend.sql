-- An operator's changes to deliveries. Each function is one short batch under the
-- subscription's lock, leaves leased rows alone, and must run at READ COMMITTED.

create function @schema@.lock_subscription(p_subscription integer) returns @schema@.subscriptions
language plpgsql as $$
declare
    s @schema@.subscriptions;
begin
    select * into s from @schema@.subscriptions where id = p_subscription for no key update;
    if not found then
        raise exception 'the subscription was deleted' using errcode = 'OB005';
    end if;
    return s;
end $$;

-- lock_to_mend also refuses a subscription whose deliveries are half rewritten.
create function @schema@.lock_to_mend(p_subscription integer) returns @schema@.subscriptions
language plpgsql as $$
declare
    s @schema@.subscriptions := @schema@.lock_subscription(p_subscription);
begin
    perform @schema@.check_alive(s);
    if s.reshape is not null then
        raise exception 'a replay or change of mode of this subscription is not finished' using errcode = 'OB021';
    end if;
    return s;
end $$;

-- admit_page moves the cursor one page towards an id, as a worker with no room would, and returns
-- whether it has moved. It needs the subscription's lock.
create function @schema@.admit_page(s @schema@.subscriptions, p_id bigint) returns boolean
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off as $$
declare
    v_log record;
begin
    -- Fails unless the cursor belongs to this cluster.
    perform @schema@.load_subscription(s.id, s.serial, s.dead_blocks, false);
    if p_id is null then
        return false;
    end if;
    perform @schema@.check_sequence(@schema@.last_message_id(), greatest(s.last_id, p_id));
    select * into v_log from @schema@.read_log(s, greatest(s.last_id, p_id), 2000);
    if v_log.progress then
        perform @schema@.park(s.id, s.last_position, v_log.arrivals);
        s := v_log.moved;
        s.last_position := s.last_position + cardinality(v_log.arrivals);
        perform @schema@.save_cursor(s);
    end if;
    return v_log.progress;
end $$;

-- admit_towards gives these messages deliveries to change. It returns whether to call again.
create function @schema@.admit_towards(p_subscription integer, p_ids bigint[]) returns boolean
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off as $$
declare
    s @schema@.subscriptions := @schema@.lock_to_mend(p_subscription);
begin
    return @schema@.admit_page(s, (select max(id) filter (where not @schema@.admitted(s, id, xid)) from @schema@.messages where id = any (p_ids)));
end $$;

-- requeue revives dead letters. One that has kept its lane is still first in it. The
-- others join the tails of their lanes, in the order of p_ids.
create function @schema@.requeue(p_subscription integer, p_ids bigint[], p_by text) returns bigint
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    s       @schema@.subscriptions := @schema@.lock_to_mend(p_subscription);
    v_lanes text[];
    v_entries @schema@.entry[];
begin
    with revived as (
        update @schema@.deliveries d
        set attempts = 0, unproven = null, suspicion = 0, due_at = clock_timestamp(),
            position = case when d.lane = '' then s.last_position + array_position(p_ids, d.message_id) else d.position end,
            (lane, state) = (
                select lane, @schema@.parked_state(lane)
                from coalesce(
                    nullif(d.lane, ''),
                    @schema@.lane_of(s.serial, (select key from @schema@.messages where id = d.message_id)),
                    '') lane)
        where d.message_id = any (p_ids) and d.subscription_id = s.id and d.state = 'dead'
          and not (@schema@.is_queue(s) and exists (select from @schema@.withdrawn(d.message_id, d)))
        returning d.message_id, d.lane
    )
    select coalesce(array_agg(lane), '{}'), array_agg(row(message_id, clock_timestamp(), 'requeued', null, p_by, null)::@schema@.entry)
    into v_lanes, v_entries
    from revived;
    perform @schema@.note(s.id, v_entries);
    update @schema@.subscriptions
    set last_position = last_position + cardinality(p_ids), unsuccessful = unsuccessful + cardinality(p_ids)
    where id = s.id;
    perform @schema@.promote(s.id, v_lanes, @schema@.held_lanes(s.id));
    perform @schema@.wake(s.pattern);
    return cardinality(v_lanes);
end $$;

-- discard finishes deliveries that no worker holds.
create function @schema@.discard(p_subscription integer, p_ids bigint[], p_only_dead boolean, p_by text) returns bigint
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    s       @schema@.subscriptions := @schema@.lock_to_mend(p_subscription);
    v_lanes text[];
begin
    select coalesce(array_agg(message_id), '{}'), coalesce(array_agg(lane), '{}') into p_ids, v_lanes
    from @schema@.deliveries
    where message_id = any (p_ids) and subscription_id = s.id and lease_id is null and (state = 'dead' or not p_only_dead);
    perform @schema@.finish(s.id, null, p_by, p_ids);
    update @schema@.subscriptions set resumed_at = clock_timestamp() where id = s.id and v_lanes <> '{}';
    perform @schema@.promote(s.id, v_lanes, @schema@.held_lanes(s.id));
    perform @schema@.wake(s.pattern);
    return cardinality(v_lanes);
end $$;

-- run_now makes deliveries due that are not yet. They keep their places in their lanes.
create function @schema@.run_now(p_subscription integer, p_ids bigint[]) returns bigint
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    s       @schema@.subscriptions := @schema@.lock_to_mend(p_subscription);
    v_count bigint;
begin
    update @schema@.deliveries set due_at = clock_timestamp()
    where message_id = any (p_ids) and subscription_id = s.id and lease_id is null and state <> 'dead' and due_at > clock_timestamp();
    get diagnostics v_count = row_count;
    perform @schema@.wake(s.pattern);
    return v_count;
end $$;
