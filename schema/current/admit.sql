-- The last step of an exchange: new messages.

-- admit moves the cursor past the next messages of the log, and gives each a delivery. It
-- returns the ids that it has leased, in order, and their lanes. p_held lists the lanes
-- in the leases, and p_closed those of them to which this worker may not add. p_spilled says
-- whether other workers have more in the table holds.
create function @schema@.admit(
    s @schema@.subscriptions, inout w @schema@.request, p_held text[], p_closed text[], p_spilled boolean,
    out ids bigint[], out lanes text[], out more boolean, out contended boolean
)
language plpgsql as $$
declare
    v_high   bigint := @schema@.last_message_id();
    v_log    record;
    v_offer  record;
    v_leased record;
    v_parked text[];
begin
    perform @schema@.check_sequence(v_high, s.last_id);
    v_log := @schema@.read_log(s, v_high, w.admit);
    more := v_log.more;
    contended := false;
    if v_log.arrivals <> '{}' and @schema@.is_queue(s) then
        v_log.arrivals := @schema@.turn_away(s, v_log.arrivals);
    end if;
    if v_log.arrivals <> '{}' and w.room = 0 then
        perform @schema@.park(s.id, s.last_position, v_log.arrivals, '{}', p_held, s.in_force is not null);
    elsif v_log.arrivals <> '{}' then
        v_offer := @schema@.runnable(s, w, v_log.arrivals, p_closed, p_spilled);
        if v_offer.marked then
            select * into v_offer.offers, v_offer.positions from @schema@.in_rank_order(v_offer.offers, v_offer.positions);
            update @schema@.subscriptions set ranked = true where id = s.id and not ranked;
        end if;
        v_leased := @schema@.lease(s.id, w, v_offer.offers, v_offer.positions);
        w := v_leased.w;
        ids := v_leased.ids;
        if cardinality(ids) = cardinality(v_log.arrivals) then
            lanes := v_offer.lanes;
        else
            lanes := array(select lane from unnest(v_offer.offers[:cardinality(ids)]) where lane <> '');
            v_parked := @schema@.park(s.id, s.last_position, v_log.arrivals, ids, p_held || lanes);
            contended := cardinality(v_parked) > cardinality(ids)
                and exists (select unnest(v_parked) intersect select unnest(p_held || lanes));
        end if;
    end if;
    if v_log.progress then
        s := v_log.moved;
        s.last_position := s.last_position + cardinality(v_log.arrivals);
        perform @schema@.save_cursor(s);
    end if;
end $$;

-- runnable picks the arrivals that need not queue: those that are due, in a lane that is free
-- or ends in this worker's hands, and up to w.run of each lane. It returns them with their
-- positions, the lanes of all the arrivals, and whether any is marked.
create function @schema@.runnable(
    s @schema@.subscriptions, w @schema@.request, p_arrivals @schema@.arrival[], p_closed text[], p_spilled boolean,
    out offers @schema@.arrival[], out positions bigint[], out lanes text[], out marked boolean
)
language plpgsql as $$
declare
    v_now     timestamptz := clock_timestamp();
    v_longest integer;
    v_latest  timestamptz;
    v_blocked text[];
begin
    select coalesce(array_agg(lane) filter (where lane <> ''), '{}'), coalesce(max(messages) filter (where lane <> ''), 0), max(due_at),
           sum(marks) > 0
    into lanes, v_longest, v_latest, marked
    from (
        select (a).lane, count(*) as messages, max((a).due_at) as due_at, count((a).priority) as marks
        from (select unnest(p_arrivals) as a) arrivals
        group by 1) by_lane;

    v_blocked := array(select unnest(lanes) intersect select unnest(p_closed));
    if lanes <> '{}' then
        v_blocked := v_blocked || array(
            select l from unnest(@schema@.maybe_parked(s.id, lanes)) l cross join lateral @schema@.parked_head(s.id, l));
    end if;
    if p_spilled then
        v_blocked := v_blocked || array(
            select l from unnest(lanes) l where exists (select from @schema@.holds_in(s.id, l) h where h.lease_id <> w.lease offset 0));
    end if;

    if v_blocked = '{}' and v_latest <= v_now and v_longest <= w.run then
        -- The usual case, which needs no sort.
        offers := p_arrivals;
        positions := array(select generate_series(s.last_position + 1, s.last_position + cardinality(p_arrivals)));
        return;
    end if;

    select array_agg(row(id, due_at, size, lane, tenant, priority)::@schema@.arrival), array_agg(s.last_position + ordinality)
    into offers, positions
    from (
        select * from (
            select a.*, case
                when a.lane = '' then a.due_at <= v_now
                else bool_and(a.due_at <= v_now) over in_lane and row_number() over in_lane <= w.run
            end as runs
            from unnest(p_arrivals) with ordinality a
            where a.lane not in (select unnest(v_blocked))
            window in_lane as (partition by a.lane order by a.ordinality rows unbounded preceding)
        ) judged
        where runs
        order by ordinality
    ) in_order;
end $$;
