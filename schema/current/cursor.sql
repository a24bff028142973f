-- like_pattern turns a pattern, whose only wildcard is *, into an operand of LIKE.
create function @schema@.like_pattern(pattern text) returns text
language sql immutable parallel safe as $$
    select replace(replace(replace(replace(pattern, E'\\', E'\\\\'), '%', E'\\%'), '_', E'\\_'), '*', '%')
$$;

-- matches is true if a subscription to the pattern receives the topic. Jobs go
-- only to patterns that spell out their prefix.
create function @schema@.matches(pattern text, topic text) returns boolean
language sql immutable parallel safe as $$
    select topic like @schema@.like_pattern(pattern) and starts_with(topic, '$job/') = starts_with(pattern, '$job/')
$$;

-- lane_of gives the lane of a message with this key.
create function @schema@.lane_of(serial boolean, key text) returns text
language sql immutable parallel safe as $$ select case when serial then '*' else key end $$;

-- admitted is true if the subscription's cursor has passed the message.
--
-- The cursor covers the ids up to last_id whose transactions were visible in the
-- snapshot seen. A row below last_id that commits later is a straggler. While a
-- large set of stragglers is paged, the cursor also covers those that are visible
-- in target, up to (resume_xid, resume_id). Up to floor_id, transaction ids may
-- come from another cluster and are ignored.
create function @schema@.admitted(s @schema@.subscriptions, id bigint, xid xid8) returns boolean
language sql immutable parallel safe as $$
    select $2 <= s.last_id and (
        $2 <= s.floor_id
        or pg_visible_in_snapshot($3, s.seen)
        or (s.target is not null and pg_visible_in_snapshot($3, s.target) and ($3, $2) <= (s.resume_xid, s.resume_id))
    )
$$;

-- last_message_id is the highest id given out so far, committed or not.
--
-- A SELECT from the sequence takes no page lock, and can see the value 32 ahead that
-- nextval puts there while it writes WAL. So that serves only for an unused sequence.
create function @schema@.last_message_id() returns bigint
language plpgsql as $$
declare
    v_last bigint := pg_sequence_last_value('@schema@.messages_id_seq');
begin
    if v_last is not null then
        return v_last;
    end if;
    select last_value - 1 into v_last from @schema@.messages_id_seq;
    return coalesce(pg_sequence_last_value('@schema@.messages_id_seq'), v_last);
end $$;

-- finished_between lists, in order, the ranges of transaction ids that were open
-- or unborn in the older snapshot and had ended in the newer.
create function @schema@.finished_between(older pg_snapshot, newer pg_snapshot)
returns table (low xid8, high xid8)
language sql immutable as $$
    select x, x from pg_snapshot_xip(older) x where pg_visible_in_snapshot(x, newer)
    union all
    select low::text::xid8, high::text::xid8
    from (
        select lag(x + 1, 1, pg_snapshot_xmax(older)::text::bigint) over () as low, x - 1 as high
        from (
            select x::text::bigint as x from pg_snapshot_xip(newer) x where x >= pg_snapshot_xmax(older)
            union all
            select pg_snapshot_xmax(newer)::text::bigint
        ) still_open
    ) gaps
    where low <= high
$$;

-- stragglers lists the rows at or below the cursor's last_id that it has not
-- passed and that are visible in the given snapshot, of any topic. It never reads
-- the rows of an open transaction.
--
-- The order is (xid, id). That keeps every promised order: two stragglers both
-- had their ids when neither had committed, so their transactions overlapped.
create function @schema@.stragglers(s @schema@.subscriptions, upto pg_snapshot, page integer)
returns setof @schema@.messages
language sql stable as $$
    select m.*
    from @schema@.finished_between(s.seen, upto) r
    cross join lateral (
        select *
        from @schema@.messages m
        where (m.xid, m.id) > (greatest(r.low, s.resume_xid), case when s.resume_xid >= r.low then s.resume_id else 0 end)
          and m.xid <= r.high and m.xid <> '0'
          and m.id > s.floor_id and m.id <= s.last_id
        order by m.xid, m.id
        limit page
    ) m
    where s.resume_xid is null or r.high >= s.resume_xid
    limit page
$$;

-- Its body is one expression, so that the planner inlines it.
create function @schema@.arrival_of(m @schema@.messages, serial boolean) returns @schema@.arrival
language sql stable as $$
    select row(m.id, coalesce(m.due_at, m.published_at), octet_length(m.payload) + coalesce(pg_column_size(m.metadata), 0),
               @schema@.lane_of(serial, m.key))::@schema@.arrival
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
    c_scan constant integer := 20000; -- the most ids that one call passes over
    v_page     integer := greatest(p_limit, 1000);
    v_snapshot pg_snapshot := coalesce(s.target, pg_current_snapshot());
    v_like     text := @schema@.like_pattern(s.pattern);
    v_jobs     boolean := starts_with(s.pattern, '$job/');
    v_late     record;
    v_upto     bigint;
    v_fresh    @schema@.arrival[];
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
    if s.target is not null or p_limit <= 0 then
        return;
    end if;

    v_upto := least(p_high, c_scan + (
        select id from @schema@.messages where id > s.last_id and id <= p_high order by id limit 1));
    -- The condition on the topic is matches(), with the pattern prepared once.
    v_fresh := array(
        select @schema@.arrival_of(m, s.serial)
        from @schema@.messages m
        where m.id > s.last_id and m.id <= v_upto and m.topic like v_like and starts_with(m.topic, '$job/') = v_jobs
        order by m.id
        limit p_limit);
    arrivals := arrivals || v_fresh;
    moved.last_id := case when cardinality(v_fresh) = p_limit then (v_fresh[p_limit]).id else v_upto end;
    progress := v_late.found > 0 or moved.last_id > s.last_id;
    more := moved.last_id < p_high;
end $$;

create function @schema@.save_cursor(s @schema@.subscriptions) returns void
language plpgsql as $$
begin
    update @schema@.subscriptions
    set last_id = s.last_id, seen = s.seen, target = s.target, resume_xid = s.resume_xid, resume_id = s.resume_id,
        epoch = s.epoch, floor_id = s.floor_id, moved_at = s.moved_at, last_position = s.last_position
    where id = s.id;
end $$;
