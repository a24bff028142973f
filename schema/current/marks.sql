-- A message with a tenant or a priority is marked. Both are in its metadata, so the log needs no
-- column for them, and an index of marked messages alone finds them among any number of others.

create function @schema@.is_marked(metadata jsonb) returns boolean
language sql immutable parallel safe as $$ select metadata ?| '{_outbox_tenant,_outbox_priority}' $$;

-- These two are NULL unless it is marked. A publisher of version 1 checks neither entry.
create function @schema@.tenant_of(metadata jsonb) returns text
language sql immutable parallel safe as $$
    select case when metadata ? '_outbox_tenant' then coalesce(left(metadata ->> '_outbox_tenant', 255), '') when metadata ? '_outbox_priority' then '' end
$$;

create function @schema@.priority_of(metadata jsonb) returns smallint
language sql immutable parallel safe as $$
    select case
        when (metadata ? '_outbox_priority') is not true then case when metadata ? '_outbox_tenant' then 0 end
        when metadata ->> '_outbox_priority' ~ '^-?[0-9]{1,9}$' then greatest(least((metadata ->> '_outbox_priority')::integer, 1000), -1000)
        else 0 end::smallint
$$;

-- marked_topics lists the topics of a pattern that have marked messages, or returns NULL if very
-- many that begin as it does have.
create function @schema@.marked_topics(p_pattern text) returns text[]
language plpgsql stable as $$
declare
    c_most constant integer := 256;
    v_prefix text := split_part(p_pattern, '*', 1);
    v_topics text[];
begin
    if v_prefix = p_pattern then
        return array[p_pattern];
    end if;
    with recursive walk (topic) as (
        (select topic from @schema@.messages where @schema@.is_marked(metadata) and topic >= v_prefix order by topic, id limit 1)
        union all
        select (select m.topic from @schema@.messages m where @schema@.is_marked(m.metadata) and m.topic > walk.topic order by m.topic, m.id limit 1)
        from walk
        where starts_with(topic, v_prefix)
    )
    select case when count(*) <= c_most then coalesce(array_agg(topic) filter (where @schema@.matches(p_pattern, topic)), '{}') end
    into v_topics
    from (select topic from walk where starts_with(topic, v_prefix) limit c_most + 1) found;
    return v_topics;
end $$;

-- marked_unread lists, in order, some marked messages above the cursor that have not leapt. hidden
-- means that the unread log may have others.
create function @schema@.marked_unread(s @schema@.subscriptions, p_high bigint, out ids bigint[], out hidden boolean)
language plpgsql stable as $$
declare
    c_most constant integer := 256;
    v_topics text[];
begin
    ids := '{}';
    hidden := false;
    if s.target is null and p_high - s.last_id <= c_most then
        if p_high > s.last_id then
            ids := array(
                select id from @schema@.messages
                where id > s.last_id and id <= p_high and @schema@.tenant_of(metadata) is not null and @schema@.matches(s.pattern, topic)
                  and id not in (select unnest(s.ahead))
                order by id);
        end if;
        return;
    end if;
    -- An upgrade builds the index last.
    if not exists (select from pg_index where indexrelid = to_regclass('@schema@.messages_marked') and indisvalid) then
        hidden := s.ranked;
        return;
    end if;
    v_topics := @schema@.marked_topics(s.pattern);
    if v_topics is null then
        hidden := true;
    elsif v_topics <> '{}' then
        ids := array(
            select m.id from unnest(v_topics) t cross join lateral (
                select m.id from @schema@.messages m
                where @schema@.is_marked(m.metadata) and m.topic = any (array[t]) and m.id > s.last_id and m.id not in (select unnest(s.ahead))
                order by m.topic, m.id
                limit 1 + c_most / cardinality(v_topics)) m
            order by m.id
            limit c_most + 1);
        -- One topic alone may have filled its part.
        hidden := cardinality(ids) > c_most / cardinality(v_topics);
        -- The index cannot tell stragglers from what has been admitted.
        if s.target is not null and not hidden then
            hidden := exists (
                select from unnest(v_topics) t cross join lateral (
                    select from @schema@.messages m where @schema@.is_marked(m.metadata) and m.topic = any (array[t])
                    order by m.topic desc, m.id desc limit 1) m);
        end if;
    end if;
end $$;

-- leapers picks those of the unread messages that may be admitted out of turn, because nothing of
-- their keys is left to admit before them.
create function @schema@.leapers(s @schema@.subscriptions, p_ids bigint[]) returns @schema@.arrival[]
language plpgsql stable as $$
declare
    c_late constant integer := 1000;
    v_arrivals @schema@.arrival[] := array(select @schema@.arrival_of(m, s.serial) from @schema@.messages m where id = any (p_ids) order by id);
    v_late     text[];
begin
    if not exists (select from unnest(v_arrivals) where lane <> '') then
        return v_arrivals;
    end if;
    if s.target is null then
        v_late := array(select key from @schema@.stragglers(s, pg_current_snapshot(), c_late));
    end if;
    return array(
        select a from unnest(v_arrivals) a
        where a.lane = '' or (cardinality(v_late) < c_late and a.lane <> all (v_late) and not exists (
            select from generate_series(s.last_id >> 15, a.id >> 15) bucket cross join lateral (
                select from @schema@.messages m
                where m.id >> 15 = bucket and m.key = any (array[a.lane]) and m.key <> '' and m.id > s.last_id and m.id < a.id
                  and @schema@.matches(s.pattern, m.topic) and m.id not in (select unnest(s.ahead || p_ids))
                limit 1) earlier)));
end $$;

-- leap admits a few marked messages ahead of the cursor, which spares the plain backlog before them
-- a second write. It returns the subscription as it leaves it, and whether all of them could leap.
create function @schema@.leap(inout s @schema@.subscriptions, p_ids bigint[], p_held text[], out whole boolean)
language plpgsql as $$
declare
    c_most constant integer := 1024; -- ids in subscriptions.ahead
    v_arrivals @schema@.arrival[] := '{}';
begin
    if coalesce(cardinality(s.ahead), 0) + cardinality(p_ids) <= c_most then
        v_arrivals := @schema@.leapers(s, p_ids);
    end if;
    whole := cardinality(v_arrivals) = cardinality(p_ids);
    if v_arrivals = '{}' then
        return;
    end if;
    s.ahead := s.ahead || array(select id from unnest(v_arrivals));
    if @schema@.is_queue(s) then
        v_arrivals := @schema@.turn_away(s, v_arrivals);
    end if;
    perform @schema@.park(s.id, s.last_position, v_arrivals, '{}', p_held);
    s.last_position := s.last_position + cardinality(v_arrivals);
    perform @schema@.save_cursor(s);
end $$;
