

-- lane_of gives the lane of a message with this key.
create function @schema@.lane_of(serial boolean, key text) returns text
language sql immutable parallel safe as $$ select case when serial then '*' else key end $$;

-- admitted is true if the subscription's cursor has passed the message.
--
-- The cursor covers the ids up to last_id whose transactions were visible in the
-- snapshot seen. A row below last_id that commits later is a straggler. While a
-- large set of stragglers is paged, the cursor also covers those that are visible
-- in target, up to (resume_xid, resume_id). Up to floor_id, transaction ids may
-- come from another cluster and are ignored. A few ids above last_id may have leapt ahead.
create function @schema@.admitted(s @schema@.subscriptions, id bigint, xid xid8) returns boolean
language sql immutable parallel safe as $$
    select case when $2 > s.last_id then $2 = any (s.ahead) is true else
        $2 <= s.floor_id
        or pg_visible_in_snapshot($3, s.seen)
        or (s.target is not null and pg_visible_in_snapshot($3, s.target) and ($3, $2) <= (s.resume_xid, s.resume_id))
    end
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

-- written_by lists, in (xid, id) order, the rows in (p_floor, p_upto] that a range of
-- transactions wrote, leaving out those of the first up to p_after. A range passes over the
-- index entries of all its rows. A single transaction stops at p_upto, however large it is.
create function @schema@.written_by(p_low xid8, p_high xid8, p_after bigint, p_floor bigint, p_upto bigint)
returns setof @schema@.messages
language sql stable as $$
    (select * from @schema@.messages m
     where p_low = p_high and m.xid = any (array[p_low]) and m.xid <> '0' and m.id > greatest(p_after, p_floor) and m.id <= p_upto
     order by m.xid, m.id)
    union all
    (select * from @schema@.messages m
     where p_low < p_high and (m.xid, m.id) > (p_low, p_after) and m.xid <= p_high and m.xid <> '0' and m.id > p_floor and m.id <= p_upto
     order by m.xid, m.id)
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
        select * from @schema@.written_by(
            greatest(r.low, s.resume_xid), r.high, case when s.resume_xid >= r.low then s.resume_id else 0 end, s.floor_id, s.last_id)
        limit page
    ) m
    where s.last_id > s.floor_id and (s.resume_xid is null or r.high >= s.resume_xid)
    limit page
$$;

create function @schema@.save_cursor(s @schema@.subscriptions) returns void
language plpgsql as $$
begin
    update @schema@.subscriptions
    set last_id = s.last_id, seen = s.seen, target = s.target, resume_xid = s.resume_xid, resume_id = s.resume_id,
        epoch = s.epoch, floor_id = s.floor_id, moved_at = s.moved_at, last_position = s.last_position, ahead = s.ahead
    where id = s.id;
end $$;
