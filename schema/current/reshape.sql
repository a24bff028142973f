-- An operator's changes to a whole subscription. Half of one would lose messages or
-- break their order, so each is one transaction, at READ COMMITTED. Those that rewrite
-- deliveries need a subscription with no leases: the caller pauses it, and calls again
-- while they return NULL. So no worker is kept waiting, however long they take.

-- set_paused returns whether it changed anything.
create function @schema@.set_paused(p_subscription integer, p_paused boolean) returns boolean
language plpgsql as $$
declare
    s @schema@.subscriptions := @schema@.lock_subscription(p_subscription);
begin
    if s.paused = p_paused then
        return false;
    end if;
    update @schema@.subscriptions set paused = p_paused where id = s.id;
    perform @schema@.wake(s.pattern);
    return true;
end $$;

-- vacate ends the expired leases, which no worker may be left to do, and returns whether
-- none remains. It needs the subscription's lock.
create function @schema@.vacate(p_subscription integer) returns boolean
language plpgsql as $$
declare
    l @schema@.leases;
begin
    for l in select * from @schema@.leases where subscription_id = p_subscription and expires_at <= clock_timestamp() loop
        perform @schema@.take_over(l);
    end loop;
    return not exists (select from @schema@.leases where subscription_id = p_subscription);
end $$;

-- unsubscribe deletes a subscription and its deliveries.
create function @schema@.unsubscribe(p_subscription integer) returns boolean
language plpgsql as $$
begin
    perform @schema@.lock_subscription(p_subscription);
    if not @schema@.vacate(p_subscription) then
        return null;
    end if;
    delete from @schema@.deliveries where subscription_id = p_subscription;
    delete from @schema@.subscriptions where id = p_subscription;
    return true;
end $$;

-- rewind moves the cursor back to just before message p_first, and forgets the deliveries
-- from there on, which are admitted again behind all that remain. One that an earlier
-- pattern admitted would not be, so it remains. The snapshots stay, since they still say
-- what is owed below the cursor. If p_consumer is given, its inbox records from p_since
-- on go in the same transaction, and the result is their number.
create function @schema@.rewind(p_subscription integer, p_first bigint, p_consumer text, p_since timestamptz) returns bigint
language plpgsql set jit = off as $$
declare
    s         @schema@.subscriptions;
    v_lanes   text[];
    v_records bigint;
begin
    perform from @schema@.settings for share; -- waits for a retention batch
    s := @schema@.lock_subscription(p_subscription);
    if not @schema@.vacate(p_subscription) then
        return null;
    end if;
    with forgotten as (
        delete from @schema@.deliveries d
        where message_id >= p_first and subscription_id = p_subscription
          and (select @schema@.matches(s.pattern, topic) from @schema@.messages where id = d.message_id) is not false
        returning lane, state
    )
    select array_agg(lane) into v_lanes from forgotten where lane <> '' and state <> 'waiting';
    perform @schema@.promote(p_subscription, v_lanes, '{}');
    update @schema@.subscriptions set last_id = least(last_id, p_first - 1) where id = p_subscription;

    delete from @schema@.inbox where consumer = p_consumer and created_at >= p_since;
    get diagnostics v_records = row_count;
    return v_records;
end $$;

-- relane puts every delivery in the lane that the new modes give it. Positions count
-- through the whole subscription, so lanes that merge or split keep their order.
create function @schema@.relane(s @schema@.subscriptions, p_serial boolean, p_dead_blocks boolean) returns void
language plpgsql set jit = off as $$
begin
    if not p_dead_blocks then
        update @schema@.deliveries set lane = '' where subscription_id = s.id and state = 'dead' and lane <> '';
    end if;
    if p_serial <> s.serial then
        -- A dead letter can only be first in a lane.
        if p_serial and exists (select from @schema@.deliveries where subscription_id = s.id and state = 'dead' and lane <> '') then
            raise exception 'dead letters block some keys' using errcode = 'OB020';
        end if;
        update @schema@.deliveries d
        set (lane, state) = (
            select lane, case when d.state = 'dead' then d.state else @schema@.parked_state(lane) end
            from coalesce(@schema@.lane_of(p_serial, (select key from @schema@.messages where id = d.message_id)), '') lane)
        where subscription_id = s.id and (state <> 'dead' or lane <> '');
    end if;
    perform @schema@.promote(s.id, array(select distinct lane from @schema@.deliveries where subscription_id = s.id), '{}');
end $$;

-- change_subscription sets what is not NULL, and keeps the cursor and the deliveries.
create function @schema@.change_subscription(
    p_subscription integer, p_group text, p_pattern text, p_serial boolean, p_dead_blocks boolean
) returns boolean
language plpgsql as $$
declare
    s @schema@.subscriptions;
begin
    perform from @schema@.settings for share; -- waits for a retention batch
    s := @schema@.lock_subscription(p_subscription);
    p_serial := coalesce(p_serial, s.serial);
    p_dead_blocks := coalesce(p_dead_blocks, s.dead_blocks);
    if (p_serial, p_dead_blocks) <> (s.serial, s.dead_blocks) then
        if not @schema@.vacate(s.id) then
            return null;
        end if;
        perform @schema@.relane(s, p_serial, p_dead_blocks);
    end if;
    update @schema@.subscriptions
    set consumer_group = coalesce(p_group, consumer_group), pattern = coalesce(p_pattern, pattern),
        serial = p_serial, dead_blocks = p_dead_blocks
    where id = s.id;
    return true;
end $$;
