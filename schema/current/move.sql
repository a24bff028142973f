-- How an installation carries on in another cluster, where its transaction ids mean nothing.

-- check_sequence fails if new messages would get ids that a cursor has passed.
create function @schema@.check_sequence(p_given bigint, p_needed bigint) returns void
language plpgsql as $$
begin
    if p_given < p_needed then
        raise exception 'the message id sequence is at %, behind id %, as after a move by logical replication: run "outbox cutover" or "select @schema@.cutover()"',
            p_given, p_needed using errcode = 'OB002';
    end if;
end $$;

-- highest_known_id is the highest message id in the log or in a cursor.
create function @schema@.highest_known_id() returns bigint
language sql stable as $$
    select greatest(0, (select max(id) from @schema@.messages), (select max(last_id) from @schema@.subscriptions))
$$;

-- cloned is true if the log comes from a cluster that only its transaction ids tell
-- from this one: physical copies of a cluster share its system identifier.
create function @schema@.cloned() returns boolean
language sql stable as $$
    select exists (
        select from (select xid, id from @schema@.messages where xid <> '0' order by xid desc, id desc limit 1) m, @schema@.settings
        where m.xid >= pg_snapshot_xmax(pg_current_snapshot()) and m.xid is distinct from pg_current_xact_id_if_assigned()
          and m.id > floor_id and cluster = (select system_identifier from pg_control_system()))
$$;

-- adopt_cluster notices that the data has moved to another cluster, where its
-- transaction ids mean nothing, and starts a new epoch with a floor above them.
-- With p_moved, the caller knows that it has.
create function @schema@.adopt_cluster(p_moved boolean default false) returns void
language plpgsql as $$
declare
    v_settings   @schema@.settings;
    v_cluster    bigint := (select system_identifier from pg_control_system());
    v_known      bigint;
    v_floor      bigint;
    v_publishers text[];
begin
    select * into v_settings from @schema@.settings;
    if not p_moved and v_settings.cluster = v_cluster and not @schema@.cloned() and not exists (
        select from @schema@.subscriptions
        where epoch = v_settings.epoch and pg_snapshot_xmax(seen) > pg_snapshot_xmax(pg_current_snapshot())
    ) then
        return;
    end if;
    v_known := @schema@.highest_known_id();
    v_floor := @schema@.last_message_id();
    perform @schema@.check_sequence(v_floor, v_known);

    -- Nothing at or below the floor may commit later. Outwait the transactions that
    -- are publishing now, without taking a lock that new ones would queue behind.
    loop
        v_publishers := array(
            select virtualtransaction from pg_locks
            where locktype = 'relation' and mode = 'RowExclusiveLock' and pid is distinct from pg_backend_pid()
              and database = (select oid from pg_database where datname = current_database())
              and relation = '@schema@.messages'::regclass
              and (v_publishers is null or virtualtransaction = any (v_publishers)));
        exit when v_publishers = '{}';
        perform pg_sleep(0.02);
    end loop;

    update @schema@.settings
    set cluster = v_cluster, floor_id = v_floor, epoch = greatest(epoch, (select max(s.epoch) from @schema@.subscriptions s)) + 1
    where epoch = v_settings.epoch;
end $$;

-- adopt_cursor brings a cursor into the current epoch. It first admits, once, what
-- the old cursor still owed: its stragglers, and rows that were published into
-- gaps below it while the sequence was behind.
create function @schema@.adopt_cursor(p_subscription integer) returns void
language plpgsql as $$
declare
    v_settings @schema@.settings;
    s          @schema@.subscriptions;
    v_owed     @schema@.arrival[];
    v_seen     pg_snapshot;
begin
    select * into s from @schema@.subscriptions where id = p_subscription for update;
    select * into v_settings from @schema@.settings;
    if s.id is null or s.epoch = v_settings.epoch then
        return;
    end if;
    perform @schema@.restore_holdings(s.id);
    perform @schema@.restore_tenants(s);
    select pg_current_snapshot(), array(
        select @schema@.arrival_of(m, s.serial)
        from @schema@.messages m
        where m.id <= s.last_id and (not @schema@.admitted(s, m.id, m.xid) or m.published_at > s.moved_at)
          and @schema@.matches(s.pattern, m.topic)
          and not exists (select from @schema@.deliveries d where d.message_id = m.id and d.subscription_id = s.id)
        order by m.published_at > s.moved_at, m.id)
    into v_seen, v_owed;
    perform @schema@.park(s.id, s.last_position, v_owed);

    s.last_position := s.last_position + cardinality(v_owed);
    s.epoch := v_settings.epoch;
    s.floor_id := v_settings.floor_id;
    s.seen := v_seen;
    s.target := null;
    s.resume_xid := null;
    s.resume_id := null;
    s.moved_at := clock_timestamp();
    perform @schema@.save_cursor(s);
end $$;

-- cutover completes a move by logical replication, which does not carry sequences.
-- It returns the id that the next message will follow. Running it again is harmless.
create function @schema@.cutover() returns bigint
language plpgsql set lock_timeout = '5s' as $$
begin
    lock table @schema@.messages, @schema@.subscriptions in exclusive mode;
    perform setval('@schema@.messages_id_seq', greatest(1, @schema@.last_message_id(), @schema@.highest_known_id()));
    perform setval('@schema@.subscriptions_id_seq', greatest(
        (select last_value from @schema@.subscriptions_id_seq), (select max(id) from @schema@.subscriptions)));
    perform @schema@.adopt_cluster(p_moved => true);
    return @schema@.last_message_id();
end $$;
