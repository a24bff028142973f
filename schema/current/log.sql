-- How a cursor moves through the log. Each call does a bounded amount of work.

-- Its body is one expression, so that the planner inlines it.
create function @schema@.arrival_of(m @schema@.messages, serial boolean) returns @schema@.arrival
language sql stable as $$
    select row(m.id, coalesce(m.due_at, m.published_at), octet_length(m.payload) + coalesce(pg_column_size(m.metadata), 0),
               @schema@.lane_of(serial, m.key), @schema@.tenant_of(m.metadata), @schema@.priority_of(m.metadata))::@schema@.arrival
$$;

-- read_log returns the subscription's next messages and its cursor after them.
--
-- Being STABLE, all its statements share the snapshot that it stores. The caller
-- reads p_high from last_message_id() in an earlier statement, so every id that
-- the cursor passes was given out before that snapshot.
create function @schema@.read_log(
    s @schema@.subscriptions, p_high bigint, p_limit integer,
    out arrivals @schema@.arrival[], out moved @schema@.subscriptions,
    out progress boolean, -- the cursor has passed something, and must be stored
    out more boolean
)
language plpgsql stable as $$
declare
    c_page constant integer := 1000; -- the fewest stragglers, of any topic, that a call passes over
    v_page     integer := greatest(p_limit, c_page);
    v_partway  pg_snapshot := case when s.target is null then @schema@.partway(s, p_high) end;
    v_snapshot pg_snapshot := coalesce(s.target, v_partway, pg_current_snapshot());
    v_late     record;
    v_fresh    record;
begin
    moved := s;
    moved.moved_at := clock_timestamp();

    select count(*) as found, array_agg(m.xid) as xids, array_agg(m.id) as ids,
           array_agg(@schema@.arrival_of(m, s.serial)) filter (where @schema@.matches(s.pattern, m.topic)) as arrivals
    into v_late
    from @schema@.stragglers(s, v_snapshot, v_page) m;
    arrivals := coalesce(v_late.arrivals, '{}');

    -- Stragglers finish before any newer id, which may depend on them for its order.
    progress := true;
    more := true;
    if v_late.found = v_page then
        moved.target := v_snapshot;
        moved.resume_xid := v_late.xids[v_page];
        moved.resume_id := v_late.ids[v_page];
        return;
    end if;
    moved.seen := v_snapshot;
    moved.target := null;
    moved.resume_xid := null;
    moved.resume_id := null;
    p_limit := p_limit - cardinality(arrivals);
    if s.target is not null or v_partway is not null or p_limit <= 0 then
        return;
    end if;

    v_fresh := @schema@.read_ahead(s, p_high, p_limit);
    if s.ahead is not null then
        v_fresh.arrivals := array(select a from unnest(v_fresh.arrivals) a where a.id not in (select unnest(s.ahead)));
        moved.ahead := (select array_agg(id) from unnest(s.ahead) id where id > v_fresh.upto);
    end if;
    arrivals := arrivals || v_fresh.arrivals;
    moved.last_id := v_fresh.upto;
    progress := v_late.found > 0 or moved.last_id > s.last_id;
    more := moved.last_id < p_high;
end $$;

-- partway is NULL unless so much has been written since the cursor's snapshot that the search
-- for stragglers must go in steps. Then it is a snapshot in between. The transaction at which
-- that stops counts as open in it, so the next step probes that one by itself.
create function @schema@.partway(s @schema@.subscriptions, p_high bigint) returns pg_snapshot
language plpgsql stable as $$
declare
    c_rows constant integer := 100000;
    v_now  pg_snapshot := pg_current_snapshot();
    v_stop xid8;
    v_open xid8[];
begin
    if p_high - s.last_id <= c_rows or s.last_id <= s.floor_id then
        return null;
    end if;
    select m.xid into v_stop
    from @schema@.finished_between(s.seen, v_now) r
    cross join lateral (
        select xid from @schema@.messages where xid >= r.low and xid <= r.high and xid <> '0' order by xid, id offset 0) m
    where r.low < r.high
    offset c_rows limit 1;
    v_open := array(select x from pg_snapshot_xip(v_now) x where x < v_stop) || v_stop;
    return v_open[1] || ':' || v_stop::text::bigint + 1 || ':' || array_to_string(v_open, ',');
end $$;

-- read_ahead returns up to p_limit of the subscription's messages above its cursor, and the id
-- up to which that is all of them. Where most of the log is others', it reads by topic.
create function @schema@.read_ahead(
    s @schema@.subscriptions, p_high bigint, p_limit integer, out arrivals @schema@.arrival[], out upto bigint
)
language plpgsql stable as $$
declare
    c_near   constant integer := 256;   -- so few ids are simply read
    c_sample constant integer := 64;    -- the rows that show whether the log is mostly others'
    c_share  constant integer := 4;     -- it is not, if one in so many is ours
    c_topics constant integer := 64;    -- the most that are merged
    c_scan   constant integer := 20000; -- the most ids that are read in order
    v_like   text := @schema@.like_pattern(s.pattern);
    v_jobs   boolean := starts_with(s.pattern, '$job/');
    v_first  bigint;
    v_ours   integer;
    v_topics text[];
begin
    -- The conditions on the topic are matches(), with the pattern prepared once.
    upto := p_high;
    if p_high - s.last_id > c_near then
        select min(id), count(*) filter (where topic like v_like and starts_with(topic, '$job/') = v_jobs) into v_first, v_ours
        from (select id, topic from @schema@.messages where id > s.last_id and id <= p_high order by id limit c_sample) sample;
        if v_ours * c_share >= c_sample then
            upto := least(p_high, v_first + least(c_near + 2 * c_share * p_limit::bigint, c_scan));
        else
            v_topics := @schema@.topics_of(s.pattern, s.last_id, c_topics);
            upto := least(p_high, case when v_topics is null then v_first + c_scan end);
        end if;
    end if;

    if v_topics is null then
        arrivals := array(
            select @schema@.arrival_of(m, s.serial)
            from @schema@.messages m
            where m.id > s.last_id and m.id <= upto and m.topic like v_like and starts_with(m.topic, '$job/') = v_jobs
            order by m.id
            limit p_limit);
    else
        -- Each topic gets a part of the limit, and the first to fill its part ends the page.
        upto := least(upto, (
            select min(nth.id) from unnest(v_topics) t cross join lateral (
                select m.id from @schema@.messages m
                where m.topic <> '' and m.topic = any (array[t]) and m.id > s.last_id and m.id <= p_high
                order by m.topic, m.id
                offset least(p_limit, 1 + c_share * p_limit / greatest(cardinality(v_topics), 1)) - 1 limit 1) nth));
        arrivals := array(
            select m.arrival from unnest(v_topics) t cross join lateral (
                select m.id, @schema@.arrival_of(m, s.serial) as arrival from @schema@.messages m
                where m.topic <> '' and m.topic = any (array[t]) and m.id > s.last_id and m.id <= upto
                order by m.topic, m.id offset 0) m
            order by m.id
            limit p_limit);
    end if;
    if cardinality(arrivals) = p_limit then
        upto := (arrivals[p_limit]).id;
    end if;
end $$;
