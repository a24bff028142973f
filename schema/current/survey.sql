-- The poll of idle subscriptions. One call serves thousands, and reads the log once for all.

-- late_rows lists the rows that may be stragglers of any of the subscriptions, and are visible
-- in p_upto. It cuts the transaction ids into ranges that are alike for every cursor, so it
-- passes over each index entry once, and never reads the rows of an open transaction.
-- Where one transaction wrote most of the log, the planner would rather read all of it and sort.
create function @schema@.late_rows(p_subscriptions integer[], p_upto pg_snapshot) returns setof @schema@.messages
language sql stable set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off as $$
    with cursors as materialized (
        select seen, last_id, floor_id from @schema@.subscriptions where id = any (p_subscriptions) and last_id > floor_id
    ), points (x, from_here, only_here) as (
        select pg_snapshot_xmax(seen)::text::bigint, last_id, null::bigint from cursors
        union all
        select x::text::bigint + step, null, case when step = 0 then last_id end from cursors, pg_snapshot_xip(seen) x, generate_series(0, 1) step
        union all
        select x::text::bigint + step, null, null from pg_snapshot_xip(p_upto) x, generate_series(0, 1) step
        union all
        select pg_snapshot_xmax(p_upto)::text::bigint, null, null
    ), ranges as materialized (
        select x::text::xid8 as low, (lead(x) over up - 1)::text::xid8 as high, greatest(max(max(from_here)) over up, max(only_here)) as last_id
        from points
        group by x
        window up as (order by x)
    )
    select m.*
    from ranges r
    cross join lateral (select * from @schema@.written_by(r.low, r.high, 0, (select min(floor_id) from cursors), r.last_id) offset 0) m
    where r.last_id is not null and pg_visible_in_snapshot(r.low, p_upto)
$$;

-- inspect_idle judges subscriptions in one snapshot, which it returns. It reads the log up to
-- the id upto. Those that are quiet have nothing there, and those in movable also have a cursor
-- that is due to be stored. Those in neither quiet nor paused need an exchange. revisions maps
-- the ids of those that were ever changed to their revisions.
--
-- A quiet cursor must move some time, or each call would read more. But moving thousands at
-- each poll would make everybody pay for one busy topic. So the more there are, the further
-- they may fall behind, and the longer they may wait.
create function @schema@.inspect_idle(
    p_subscriptions integer[], p_high bigint,
    out quiet integer[], out paused integer[], out movable @schema@.subscriptions[], out upto bigint, out seen pg_snapshot,
    out revisions jsonb
)
language plpgsql stable as $$
#variable_conflict use_column
declare
    c_lag_each  constant integer := 20;
    c_wait_each constant interval := '10 ms';
    c_window    constant integer := 50000;
    v_lag    bigint := c_lag_each * cardinality(p_subscriptions);
    v_epoch  integer := (select epoch from @schema@.settings where cluster = (select system_identifier from pg_control_system()));
    v_now    pg_snapshot := pg_current_snapshot();
    v_usable integer[];
    v_from   bigint;
    v_upto   bigint;
    v_busy   integer[];
    v_late   boolean;
begin
    select array_agg(id) filter (where not paused), array_agg(id) filter (where paused), min(last_id) filter (where not paused),
           jsonb_object_agg(id, revision) filter (where revision > 0)
    into v_usable, paused, v_from, revisions
    from @schema@.subscriptions s
    where id = any (p_subscriptions) and @schema@.is_current(s, v_epoch) and last_id <= p_high
      and (paused or (target is null and reshape is null));
    v_upto := least(p_high, greatest(c_window, 2 * v_lag) + (select id from @schema@.messages where id > v_from order by id limit 1));

    -- For each topic, its newest row, and of each late transaction its first.
    with news as materialized (
        select topic, null::xid8 as xid, max(id) as id from @schema@.messages where id > v_from and id <= v_upto group by topic
        union all
        select topic, xid, min(id) from @schema@.late_rows(v_usable, v_now) group by topic, xid
    )
    select exists (select from news where xid is not null), array(
        select s.id
        from @schema@.readers(case when exists (select from news) then v_usable end, array(select distinct topic from news)) r
        join (select topic, array_agg(xid) as xids, array_agg(id) as ids from news group by topic) n on n.topic = r.topic
        cross join lateral (select * from @schema@.subscriptions where id = r.subscription offset 0) s
        where exists (
            select from unnest(n.xids, n.ids) m (xid, id)
            where m.id > s.last_id or (m.xid is not null and not pg_visible_in_snapshot(m.xid, s.seen))))
    into v_late, v_busy;

    select array_agg(id), array_agg(s) filter (
        where (last_id < v_upto or (last_id = v_upto and v_late))
          and (v_upto < p_high or v_upto - last_id >= v_lag or moved_at <= clock_timestamp() - c_wait_each * (cardinality(p_subscriptions) - 1)))
    into quiet, movable
    from @schema@.subscriptions s
    where id = any (array(select unnest(v_usable) except select unnest(v_busy)));
    upto := v_upto;
    seen := v_now;
end $$;

-- survey returns those of the subscriptions that have nothing to admit, each with the time until
-- next_due(), and moves their cursors past what is not theirs. If the log has grown too much
-- for one call, it says so in more, and a quiet subscription may yet have something.
create function @schema@.survey(p_subscriptions integer[], out ids integer[], out waits_us bigint[], out more boolean, out revisions jsonb)
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_nestloop = off set jit = off
set plan_cache_mode = force_generic_plan set max_parallel_workers_per_gather = 0 as $$
declare
    v_high bigint := @schema@.last_message_id();
    v      record := @schema@.inspect_idle(p_subscriptions, v_high);
    v_free integer[];
begin
    perform @schema@.check_writable();
    more := v.upto < v_high;
    revisions := v.revisions;
    -- A row that is locked, or has changed since it was judged, stays as it is.
    if v.movable <> '{}' then
        v_free := array(
            select free.id from unnest(v.movable) judged cross join lateral (
                select s.id from @schema@.subscriptions s
                where s.id = judged.id and s.reshape is null
                  and (s.moved_at, s.last_id, s.pattern, s.epoch) = (judged.moved_at, judged.last_id, judged.pattern, judged.epoch)
                  and s.ahead is not distinct from judged.ahead
                for no key update skip locked) free);
        update @schema@.subscriptions set last_id = v.upto, seen = v.seen, moved_at = clock_timestamp() where id = any (v_free);
        -- Such a cursor would keep the next call from getting further, so it needs an exchange.
        if more then
            v.quiet := array(select unnest(v.quiet) except (select id from unnest(v.movable) except select unnest(v_free)));
        end if;
    end if;
    ids := v.quiet || v.paused;
    waits_us := array(select (date_part('epoch', @schema@.next_due(id, 0, true) - clock_timestamp()) * 1e6)::bigint from unnest(v.quiet) id)
        || array(select null::bigint from unnest(v.paused));
end $$;
