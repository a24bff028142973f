-- What an exchange does in place of claim and admit when something must go before something older, or
-- wait. It cannot choose among messages that it has not seen, so it first admits without leasing.

-- foresee says whether an exchange must rank, and gives what marked_unread does. It need not while
-- the worker has room for everything, or where nothing is marked or limited.
create function @schema@.foresee(s @schema@.subscriptions, w @schema@.request, out ranks boolean, out marked bigint[], out hidden boolean)
language plpgsql as $$
declare
    v_high  bigint := @schema@.last_message_id();
    v_found record;
    v_first @schema@.place;
begin
    marked := '{}';
    hidden := false;
    if not s.serial and s.in_force is null then
        v_found := @schema@.marked_unread(s, v_high);
        marked := v_found.ids;
        hidden := v_found.hidden;
    end if;
    ranks := s.in_force is not null or s.turns is not null
        or ((hidden or marked <> '{}') and (s.target is not null or v_high - s.last_id > least(w.room, w.admit)));
    if ranks or not (s.ranked or hidden or marked <> '{}') then
        return;
    end if;

    v_first := @schema@.first_due(s);
    if v_first.due_at <= clock_timestamp() then
        ranks := hidden or marked <> '{}' or @schema@.pile_head(s.id, 'marked', v_first.due_at, v_first.message_id) <= clock_timestamp();
    end if;
    if s.ranked and ranks is not true then
        ranks := exists (select from @schema@.tenants where subscription_id = s.id);
    end if;
    ranks := ranks is true;
end $$;

-- gather brings into the tenants' lines what competes for the next w.room places. p_page is how many
-- messages it may read ahead. behind means that it has not seen everything, so the worker should
-- call again even if it has no room.
create function @schema@.gather(
    s @schema@.subscriptions, w @schema@.request, p_marked bigint[], p_hidden boolean, p_page integer, p_held text[],
    out more boolean, out behind boolean
)
language plpgsql as $$
declare
    c_new_share constant integer := 8; -- as in claim
    -- Starts wait while a page is read, and a limit does not make up for them afterwards.
    c_small constant integer := least(p_page, 500);
    -- Under a limit every message is parked anyway, and once it is, a waiting worker has nothing to poll for.
    v_ahead boolean := p_hidden or s.in_force is not null;
    v_room  integer := w.room;
    v_short boolean;
    v_leapt record;
    v_first @schema@.place;
begin
    if p_marked <> '{}' and not (p_hidden and s.target is null and p_marked[1] <= s.last_id + p_page) then
        v_leapt := @schema@.leap(s, p_marked, p_held);
        s := v_leapt.s;
        v_ahead := v_ahead or not v_leapt.whole;
    end if;

    v_short := v_ahead;
    if not v_ahead then
        v_short := @schema@.line_up_plain(s.id, v_room, @schema@.first_due(s)) < v_room;
    end if;
    w.room := 0;
    w.admit := case
        when s.in_force is not null then greatest(c_small, least(v_room, @schema@.starts_allowed(s.in_force -> 'rate', s.started_at, clock_timestamp())))
        when v_ahead then greatest(p_page, w.admit)
        when v_short then greatest(c_small, w.admit)
        else (w.admit + c_new_share - 1) / c_new_share end;
    more := false;
    if w.admit > 0 then
        more := (@schema@.admit(s, w, p_held, '{}', false)).more;
    end if;
    behind := false;
    v_first := @schema@.first_due(s);
    if v_first.due_at <= clock_timestamp() then
        perform @schema@.line_up_plain(s.id, v_room, v_first) where v_short;
        behind := @schema@.line_up_marked(s.id, v_first);
    end if;
    behind := @schema@.open_tenants(s) or behind or (v_ahead and more);
end $$;

-- serve ranks, and leases what the limits allow. p_mine is what settle has left of the worker's lease. If a rate
-- applies, start_by is when the runs must have started. See gather for the rest.
create function @schema@.serve(
    s @schema@.subscriptions, inout w @schema@.request, p_mine @schema@.leases, p_marked bigint[], p_hidden boolean, p_page integer, p_held text[],
    out ids bigint[], out attempts integer[], out suspicions integer[], out lanes text[], out more boolean, out behind boolean, out start_by timestamptz
)
language plpgsql as $$
declare
    c_lead constant integer := 8;
    v_rate  jsonb := s.in_force -> 'rate';
    v_now   timestamptz;
    v_seen  record;
    v_taken record;
    v_tenants text[];
begin
    if s.in_force is not null then
        w.room := greatest(least(w.room, least(w.slots, @schema@.places_left(s, w.lease)) - @schema@.lease_size(p_mine)), 0);
    end if;
    v_seen := @schema@.gather(s, w, p_marked, p_hidden, p_page, p_held);
    more := v_seen.more;
    behind := v_seen.behind;
    -- Handlers that take nearly as much as is read would leave the end of the log unseen until they got there.
    if p_hidden and more and p_page > 0 then
        w.room := least(w.room, 1 + p_page / c_lead);
    end if;

    v_now := clock_timestamp();
    w.room := least(w.room, @schema@.starts_allowed(v_rate, s.started_at, v_now));
    if w.room > 0 and @schema@.has_probes(s) then
        v_taken := @schema@.probe(s, w, v_now);
        w := v_taken.w;
        ids := v_taken.ids;
        attempts := v_taken.attempts;
        suspicions := v_taken.suspicions;
        lanes := v_taken.lanes;
        v_tenants := v_taken.tenants;
    end if;
    v_taken := @schema@.take_turns(s, w, v_now);
    w := v_taken.w;
    ids := ids || v_taken.ids;
    attempts := attempts || v_taken.attempts;
    suspicions := suspicions || v_taken.suspicions;
    lanes := lanes || v_taken.lanes;
    v_tenants := v_tenants || v_taken.tenants;
    if s.in_force is null or ids = '{}' then
        return;
    end if;

    start_by := v_now + @schema@.microseconds(least(@schema@.slack_us(s.in_force -> 'tenant_rate'), (
        select min(@schema@.slack_us(limits -> 'tenant_rate')) from @schema@.tenants
        where subscription_id = s.id and name = any (v_tenants) and limits is not null)));
    if v_rate is not null then
        -- The later they count as leased, the more of the slack is left to the worker.
        v_now := clock_timestamp();
        s.started_at := @schema@.after_starts(v_rate, s.started_at, v_now, cardinality(ids));
        update @schema@.subscriptions set started_at = s.started_at, opens_at = @schema@.closed_until(v_rate, s.started_at, v_now) where id = s.id;
        start_by := least(start_by, v_now + @schema@.microseconds(@schema@.slack_us(v_rate)));
    end if;
end $$;

-- in_rank_order sorts offers from the log as take_turns would, each lane by its first.
create function @schema@.in_rank_order(inout offers @schema@.arrival[], inout positions bigint[])
language sql immutable as $$
    select array_agg(offers[n]), array_agg(positions[n])
    from (
        select n
        from (
            select *, count(*) filter (where n = head) over (partition by priority, tenant order by head) as turn
            from (
                select ordinality as n, first_value(ordinality) over in_lane as head,
                       coalesce(first_value(priority) over in_lane, 0) as priority, coalesce(first_value(tenant) over in_lane, '') as tenant
                from unnest(offers) with ordinality
                window in_lane as (partition by lane, case when lane = '' then ordinality end order by ordinality)
            ) by_head
        ) by_turn
        order by case when n = head then row(-priority, turn, @schema@.seat_of(tenant)) end, n
    ) sorted
$$;
