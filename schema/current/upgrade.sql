-- How an installation changes while it is in use.

-- try_lock_tables locks all the tables exclusively within the time, or none. Everyone who
-- wants one of them queues behind it, so that time is how long they stall. It waits in the
-- queue for the first only, and polls for the others: a wait while it holds one could close a
-- circle, which PostgreSQL would break by failing somebody else's transaction.
create function @schema@.try_lock_tables(p_tables text[], p_within interval) returns boolean
language plpgsql set lock_timeout = 0 as $$
declare
    v_deadline timestamptz := clock_timestamp() + p_within;
    v_table    text;
begin
    perform set_config('lock_timeout', (date_part('epoch', p_within) * 1000)::integer::text, true);
    execute format('lock table @schema@.%I in access exclusive mode', p_tables[1]);
    foreach v_table in array p_tables[2:] loop
        loop
            begin
                execute format('lock table @schema@.%I in access exclusive mode nowait', v_table);
                exit;
            exception when lock_not_available then
                if clock_timestamp() >= v_deadline then
                    raise;
                end if;
                perform pg_sleep(0.001);
            end;
        end loop;
    end loop;
    return true;
exception when lock_not_available or deadlock_detected then
    return false; -- which releases those that it got
end $$;

-- lock_tables tries until it has the tables, or has failed p_tries times. Between tries it
-- lets the others work, and says what is in the way.
create function @schema@.lock_tables(p_tables text[], p_tries integer default null) returns boolean
language plpgsql set lock_timeout = 0 as $$
declare
    c_first   constant interval := '100 ms';
    c_longest constant interval := '500 ms';
    v_tries   integer := 0;
    v_within  interval;
begin
    -- Autovacuum gives way only to a longer wait than a try's. This one holds up no reader or writer.
    if p_tries is null then
        execute (select format('lock table %s in share update exclusive mode', string_agg(format('@schema@.%I', t), ', ')) from unnest(p_tables) t);
    end if;
    loop
        v_tries := v_tries + 1;
        v_within := least(c_first + (v_tries - 1) * c_first / 4, c_longest);
        if @schema@.try_lock_tables(p_tables, v_within) then
            return true;
        elsif v_tries >= p_tries then
            return false;
        end if;
        if v_tries % 4 = 1 then
            raise notice 'Waiting for the transactions that use %: server processes %', array_to_string(p_tables, ', '), (
                select coalesce(string_agg(distinct coalesce(l.pid::text, 'none (a prepared transaction)'), ', '), 'that have just ended')
                from pg_locks l join pg_class c on c.oid = l.relation
                where l.database = (select oid from pg_database where datname = current_database()) and l.pid is distinct from pg_backend_pid()
                  and c.relnamespace = '@schema@'::regnamespace and c.relname = any (p_tables)
            ) using errcode = 'OB030';
        end if;
        perform pg_sleep_for(4 * v_within);
    end loop;
end $$;

-- index_changes lists, in order, the statements that give the log this version's indexes.
-- A build that was interrupted leaves an invalid index, which is made anew. Old indexes go
-- last, so that searches always have one. It reads the catalog only.
create function @schema@.index_changes(p_concurrently boolean) returns table (summary text, statement text)
language sql stable as $$
    select change.summary, change.statement
    from (values
        (1, 'messages_by_bucket_key', $i$((id >> 15), key, id) where key <> ''$i$),
        (2, 'messages_by_bucket_uuid', $i$((id >> 15), hashtext(uuid)) where uuid <> ''$i$),
        (3, 'messages_marked', $i$(topic, id) where metadata ?| '{_outbox_tenant,_outbox_priority}'$i$),
        (4, 'messages_by_key', null),
        (5, 'messages_by_uuid', null)
    ) wanted (place, name, definition)
    left join pg_index i on i.indexrelid = (select oid from pg_class where relnamespace = '@schema@'::regnamespace and relname = wanted.name)
    cross join concat(case when p_concurrently then 'concurrently' end) how
    cross join lateral (values
        (1, 'Dropping index ' || name, format('drop index %s @schema@.%I', how, name),
            not i.indisvalid or (i.indisvalid and definition is null)),
        (2, 'Building index ' || name, format('create index %s %I on @schema@.messages %s', how, name, definition),
            i.indisvalid is not true and definition is not null)
    ) change (step, summary, statement, needed)
    where needed
    order by place, step
$$;
