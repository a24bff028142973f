-- check_modes refuses a worker whose modes are not those of the subscription.
create function @schema@.check_modes(s @schema@.subscriptions, p_serial boolean, p_dead_blocks boolean) returns void
language plpgsql as $$
begin
    if (s.serial, s.dead_blocks) <> (p_serial, p_dead_blocks) then
        raise exception 'the subscription of group % to % has Serial=% and SkipDead=%, but this subscriber has Serial=% and SkipDead=%: match it, or change it with "outbox subscription change"',
            quote_literal(s.consumer_group), quote_literal(s.pattern),
            s.serial::text, (not s.dead_blocks)::text, p_serial::text, (not p_dead_blocks)::text
            using errcode = 'OB003';
    end if;
end $$;

-- check_alive refuses a subscription that is gone, or half gone.
create function @schema@.check_alive(s @schema@.subscriptions) returns void
language plpgsql as $$
begin
    if s.id is null then
        raise exception 'the subscription was deleted: subscribe again to create it anew' using errcode = 'OB005';
    elsif s.reshape -> 'steps' ? 'drop' then
        raise exception 'the subscription is being deleted: if that was interrupted, run "outbox subscription delete" again' using errcode = 'OB005';
    end if;
end $$;

-- check_writable refuses a connection on which a worker would find nothing to do, for ever.
create function @schema@.check_writable() returns void
language plpgsql stable as $$
begin
    if current_setting('transaction_read_only')::boolean then
        raise exception 'the connection is read-only' using errcode = 'read_only_sql_transaction';
    end if;
end $$;

-- open_subscription returns the id of a subscription, creating it if need be. If p_waits, a new one
-- waits for a retention batch, whose deletions its cursor must not see half done.
create function @schema@.open_subscription(
    p_group text, p_pattern text, p_serial boolean, p_dead_blocks boolean, p_from_newest boolean, p_waits boolean,
    out subscription_id integer, out created boolean
)
language plpgsql as $$
declare
    s          @schema@.subscriptions;
    v_settings @schema@.settings;
    v_last_id  bigint := 0;
begin
    created := false;
    select * into s from @schema@.subscriptions where consumer_group = p_group and pattern = p_pattern;
    -- Where there are many cursors, a few tell whether they come from a copy of this cluster.
    if @schema@.cloned() or (s.id is null and exists (
        select from @schema@.settings
        where cluster <> (select system_identifier from pg_control_system()) or exists (
            select from (select seen from @schema@.subscriptions order by id desc limit 100) newest
            where pg_snapshot_xmax(seen) > pg_snapshot_xmax(pg_current_snapshot())))
    ) then
        perform @schema@.adopt_cluster();
    end if;
    -- Once the ids have wrapped around, one may be taken.
    while s.id is null loop
        if p_waits then
            perform from @schema@.settings for share;
        end if;
        select * into v_settings from @schema@.settings;
        if p_from_newest then
            v_last_id := @schema@.last_message_id();
        end if;
        insert into @schema@.subscriptions (consumer_group, pattern, serial, dead_blocks, last_id, known_after, seen, epoch, floor_id)
        values (p_group, p_pattern, p_serial, p_dead_blocks, v_last_id, v_last_id, pg_current_snapshot(), v_settings.epoch, v_settings.floor_id)
        on conflict do nothing;
        created := found;
        select * into s from @schema@.subscriptions where consumer_group = p_group and pattern = p_pattern;
    end loop;
    perform @schema@.check_alive(s);
    perform @schema@.check_modes(s, p_serial, p_dead_blocks);
    subscription_id := s.id;
end $$;

create function @schema@.subscribe(
    p_group text, p_pattern text, p_serial boolean, p_dead_blocks boolean, p_from_newest boolean,
    out subscription_id integer, out created boolean
)
language plpgsql as $$
begin
    select * into subscription_id, created from @schema@.open_subscription(p_group, p_pattern, p_serial, p_dead_blocks, p_from_newest, true);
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
        perform @schema@.check_writable();
        select * into s from @schema@.subscriptions where id = p_subscription;
    end if;
    if s.id is null or s.reshape is not null then
        perform @schema@.check_alive(s);
    end if;
    perform @schema@.check_modes(s, p_serial, p_dead_blocks)
    from @schema@.settings
    where @schema@.is_current(s, epoch) and cluster = (select system_identifier from pg_control_system());
    if not found then
        raise exception 'the cursor comes from another cluster and must be adopted' using errcode = 'OB001';
    end if;
    return s;
end $$;
