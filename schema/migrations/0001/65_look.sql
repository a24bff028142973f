-- What a worker reads before it takes a lock, which would write WAL.

-- next_due is when a worker could next take something that is already admitted:
-- the earliest due time, or the expiry of another worker's lease.
create function @schema@.next_due(p_subscription integer, p_lease bigint, p_suspect boolean) returns timestamptz
language plpgsql stable as $$
begin
    return least(
        (select due_at from @schema@.deliveries
         where subscription_id = p_subscription and state = 'due' and (suspicion >= 2) is false order by due_at limit 1),
        (select due_at from @schema@.deliveries
         where subscription_id = p_subscription and state = 'due' and (suspicion >= 2) is true and p_suspect order by due_at limit 1),
        (select min(expires_at) from @schema@.leases where subscription_id = p_subscription and id <> p_lease));
end $$;

-- is_current is false for a cursor that must be adopted after a move.
create function @schema@.is_current(s @schema@.subscriptions, epoch integer) returns boolean
language sql stable as $$
    select s.epoch = $2 and pg_snapshot_xmax(s.seen) <= pg_snapshot_xmax(pg_current_snapshot())
$$;

-- load_subscription reads a subscription, and fails if the worker cannot use it.
create function @schema@.load_subscription(p_subscription integer, p_serial boolean, p_dead_blocks boolean, p_lock boolean)
returns @schema@.subscriptions
language plpgsql as $$
declare
    s @schema@.subscriptions;
begin
    if p_lock then
        select * into s from @schema@.subscriptions where id = p_subscription for no key update;
    else
        select * into s from @schema@.subscriptions where id = p_subscription;
    end if;
    if not found then
        raise exception 'the subscription was deleted: subscribe again to create it anew' using errcode = 'OB005';
    end if;
    perform @schema@.check_modes(s, p_serial, p_dead_blocks)
    from @schema@.settings
    where @schema@.is_current(s, epoch) and cluster = (select system_identifier from pg_control_system());
    if not found then
        raise exception 'the cursor comes from another cluster and must be adopted' using errcode = 'OB001';
    end if;
    return s;
end $$;

-- caught_up lists those of the subscriptions that have nothing to admit, each with the
-- time until next_due(). One call serves all the idle workers of a process.
create function @schema@.caught_up(p_subscriptions integer[]) returns table (id integer, wait_us bigint)
language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
set plan_cache_mode = force_generic_plan set max_parallel_workers_per_gather = 0 as $$
declare
    v_high  bigint := @schema@.last_message_id();
    v_epoch integer := (select epoch from @schema@.settings where cluster = (select system_identifier from pg_control_system()));
begin
    return query
    select s.id, (date_part('epoch', @schema@.next_due(s.id, 0, true) - clock_timestamp()) * 1e6)::bigint
    from @schema@.subscriptions s
    where s.id = any (p_subscriptions) and s.last_id = v_high and s.target is null and @schema@.is_current(s, v_epoch)
      and not exists (select from @schema@.stragglers(s, pg_current_snapshot(), 1));
end $$;

-- yields is true if a worker should take nothing for now: another's handlers already
-- wait for the database, and much of the backlog ahead would have to queue behind
-- busy lanes, which doubles a message's writes. Of several such workers, the one with
-- the highest lease id goes on. This is only advice, and needs no lock.
create function @schema@.yields(s @schema@.subscriptions, w @schema@.demand) returns boolean
language plpgsql stable as $$
declare
    c_sample constant integer := 32;
    v_ahead  text[];
begin
    if coalesce(w.lease = (
        select max(id) from @schema@.leases where subscription_id = s.id and hungry_until > clock_timestamp() and lanes <> '{}'
    ), true) then
        return false;
    end if;
    v_ahead := array(
        select @schema@.lane_of(s.serial, key) from @schema@.messages
        where id > s.last_id and id <= s.last_id + 32 * c_sample and @schema@.matches(s.pattern, topic)
        order by id
        limit c_sample);
    return cardinality(v_ahead) = c_sample and c_sample / 8 < (
        select count(*) from unnest(v_ahead) ahead (lane)
        where lane in (select unnest(lanes) from @schema@.leases where subscription_id = s.id and id <> w.lease)
           or exists (select from @schema@.parked_head(s.id, ahead.lane)));
end $$;
