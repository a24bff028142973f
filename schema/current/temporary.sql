-- Temporary subscriptions. Each has one worker, whose exchanges put off its expiry. That worker
-- ends it, and after a crash any other does. It has no dead letters: the worker acks them.

-- may_end_temporary is false for a role that could not clean up after one.
create function @schema@.may_end_temporary() returns boolean
language sql stable as $$
    select has_table_privilege('@schema@.subscriptions', 'delete')
        and (select bool_and(has_table_privilege('@schema@.listened', p)) from unnest('{insert,update,delete}'::text[]) p)
$$;

-- subscribe_temporary creates one for a group that is new. It starts after the message p_after,
-- or for NULL with those that commit from now on, and returns where that is. Retention cannot
-- have judged those yet, so a request neither waits for it nor makes it give way.
create function @schema@.subscribe_temporary(
    p_group text, p_pattern text, p_serial boolean, p_dead_blocks boolean, p_lifetime interval, p_after bigint,
    out subscription_id integer, out after_id bigint
)
language plpgsql as $$
begin
    if not @schema@.may_end_temporary() then
        raise exception 'role % could not end a temporary subscription: grant it DELETE on @schema@.subscriptions, and INSERT, UPDATE and DELETE on @schema@.listened',
            current_user using errcode = 'insufficient_privilege';
    end if;
    subscription_id := (@schema@.open_subscription(p_group, p_pattern, p_serial, p_dead_blocks, true, p_after is not null)).subscription_id;
    update @schema@.subscriptions s
    set expires_at = clock_timestamp() + p_lifetime, last_id = least(s.last_id, p_after), after_id = least(s.last_id, p_after)
    where s.id = subscription_id
    returning s.after_id into after_id;
end $$;

-- end_temporary deletes a page of one, and returns whether it is gone. Unlike unsubscribe_page, it
-- reads no rows of other subscriptions, since it may run for every request.
create function @schema@.end_temporary(p_group text, p_pattern text) returns boolean
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off set lock_timeout = '3s' as $$
declare
    c_rows constant integer := 5000;
    s      @schema@.subscriptions;
    l      @schema@.leases;
    v_ids  bigint[];
    v_page bigint[];
    v_upto bigint;
begin
    select * into s from @schema@.subscriptions where consumer_group = p_group and pattern = p_pattern and expires_at is not null for update;
    if not found then
        return true;
    end if;
    -- After a crash, nobody has listened to what lies beyond the cursor.
    v_upto := case when s.expires_at > now() then @schema@.last_message_id() else s.last_id end;
    v_page := array(
        (select message_id from @schema@.deliveries d where subscription_id = s.id and @schema@.in_piles(d) limit c_rows)
        union all
        (select message_id from @schema@.deliveries where subscription_id = s.id and rank is not null order by coalesce(tenant, ''), rank limit c_rows)
        union all
        (select message_id from @schema@.deliveries where subscription_id = s.id and state <> 'leased' and lane <> ''
         order by lane, position limit c_rows));
    v_ids := v_page;
    for l in select * from @schema@.leases where subscription_id = s.id loop
        v_ids := v_ids || @schema@.leased_ids(l);
        delete from @schema@.leases where subscription_id = s.id and id = l.id;
        if l.spilled > 0 then
            perform @schema@.drop_ended_holds(s.id);
        end if;
    end loop;
    delete from @schema@.deliveries where message_id = any (v_ids) and subscription_id = s.id;
    if cardinality(v_page) >= c_rows then
        update @schema@.subscriptions set expires_at = '-infinity', last_id = v_upto, reshape = @schema@.plan_reshape('{drop}') where id = s.id;
        return false;
    end if;

    perform @schema@.forget_tenants(s);
    delete from @schema@.subscriptions where id = s.id;
    insert into @schema@.listened as old (pattern, hour, after_id, upto_id, noted_at)
    select s.pattern, floor(date_part('epoch', now()) / 3600), s.after_id, v_upto, now()
    where v_upto > s.after_id
    on conflict (pattern, hour) do update set after_id = least(old.after_id, excluded.after_id), upto_id = greatest(old.upto_id, excluded.upto_id);
    return true;
end $$;

-- heard gives the ids during which topics had temporary subscriptions that have ended, at least
-- those in (p_after, p_upto]. Messages from then do not wait for a first subscription, so replies
-- do not pile up.
create function @schema@.heard(p_topics text[], p_after bigint, p_upto bigint) returns table (topic text, ids int8multirange)
language plpgsql stable set enable_seqscan = off set enable_sort = on set enable_nestloop = on set jit = off as $$
declare
    v_patterns text[];
    v_ids      int8multirange[];
begin
    select array_agg(pattern), array_agg(spans) into v_patterns, v_ids
    from (
        select pattern, range_agg(int8range(after_id, upto_id, '(]')) as spans from @schema@.listened
        where strpos(pattern, '*') > 0 and after_id < p_upto and upto_id > p_after
        group by pattern) wild;
    return query
    select t, range_agg(span) -- PostgreSQL 14 has none of multiranges
    from (
        select pattern collate "default", int8range(after_id, upto_id, '(]') from @schema@.listened where pattern = any (p_topics)
        union all
        select pair.topic, unnest(wild.spans)
        from @schema@.pair_up(array(select generate_subscripts(v_patterns, 1)), v_patterns, p_topics) pair
        join unnest(v_ids) with ordinality wild (spans, n) on wild.n = pair.pattern_id
    ) found (t, span)
    group by t;
end $$;

-- tidy_temporary is a batch of a chore, as tidy is. It ends a subscription that has expired, or else forgets
-- what was listened to and has left the log.
create function @schema@.tidy_temporary(out deleted bigint, out more boolean)
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    c_time constant interval := '50 ms';
    v_until   timestamptz := clock_timestamp() + c_time;
    v_expired @schema@.subscriptions;
    v_span    @schema@.listened;
begin
    deleted := 0;
    more := false;
    if not @schema@.may_end_temporary() then
        return;
    end if;
    -- A lease is renewed even while its worker's exchanges are late.
    select * into v_expired from @schema@.subscriptions s
    where expires_at <= now() and not exists (select from @schema@.leases l where l.subscription_id = s.id and l.expires_at > now())
    limit 1 for update skip locked;
    if found then
        deleted := @schema@.end_temporary(v_expired.consumer_group, v_expired.pattern)::integer;
        more := true;
        return;
    end if;

    while not more loop
        select * into v_span from @schema@.listened
        where noted_at < now() - (select retention from @schema@.settings) - interval '2 hours'
        order by noted_at limit 1 for update skip locked;
        exit when not found;
        if (case when strpos(v_span.pattern, '*') = 0
            then (select m.id from @schema@.messages m
                  where m.topic <> '' and m.topic = any (array[v_span.pattern]) and m.id > v_span.after_id and m.id <= v_span.upto_id
                  order by m.topic, m.id limit 1)
            else (select m.id from @schema@.messages m
                  where m.id > v_span.after_id and m.id <= v_span.upto_id and @schema@.matches(v_span.pattern, m.topic) order by m.id limit 1)
            end) is null
        then
            delete from @schema@.listened where pattern = v_span.pattern and hour = v_span.hour;
            deleted := deleted + 1;
        else
            update @schema@.listened set noted_at = now() where pattern = v_span.pattern and hour = v_span.hour;
        end if;
        more := clock_timestamp() > v_until;
    end loop;
end $$;
