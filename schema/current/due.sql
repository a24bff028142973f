-- Where the search for due deliveries starts.
--
-- While an old snapshot keeps finished deliveries from vacuum, their entries pile up at the
-- front of the index. A subscription that meets such a pile gets a floor, below which none of its
-- deliveries is due. Whoever makes one due in the past must call lower_floor. The floor lasts
-- for a minute and is then found anew, so a clock that steps back only delays a delivery.

-- in_pile is true of the due deliveries that are not lined up and are 'plain', 'marked', or must run 'apart'.
-- The planner inlines it, as a condition on the index deliveries_due. The floor is that of the first two.
create function @schema@.in_pile(d @schema@.deliveries, pile text) returns boolean
language sql immutable parallel safe as $$
    select d.state = 'due' and d.rank is null
        and case when d.suspicion >= 2 then 2 when d.priority is null then 0 else 1 end = case pile when 'plain' then 0 when 'marked' then 1 when 'apart' then 2 end
$$;

create function @schema@.in_piles(d @schema@.deliveries) returns boolean
language sql immutable parallel safe as $$
    select d.state = 'due' and d.rank is null and case when d.suspicion >= 2 then 2 when d.priority is null then 0 else 1 end in (0, 1, 2)
$$;

-- pile_head is the earliest due time in a pile, from a place on.
create function @schema@.pile_head(p_subscription integer, p_pile text, p_due_at timestamptz, p_id bigint) returns timestamptz
language plpgsql stable as $$
begin
    return (
        select due_at from @schema@.deliveries d
        where subscription_id = p_subscription and @schema@.in_pile(d, p_pile) and (due_at, message_id) >= (p_due_at, p_id)
        order by due_at limit 1);
end $$;

-- next_due is when a worker could next take something that is already admitted: the earliest
-- due time, or the expiry of another worker's lease or of the floor. A job to withdraw is due at once.
create function @schema@.next_due(p_subscription integer, p_lease bigint, p_suspect boolean) returns timestamptz
language plpgsql stable as $$
declare
    s      @schema@.subscriptions;
    v_next timestamptz;
    v_take timestamptz;
begin
    select * into s from @schema@.subscriptions where id = p_subscription;
    select least(s.due_until, case when @schema@.is_queue(s) and @schema@.has_requests(s) then now() end, min(expires_at)) into v_next
    from @schema@.leases where subscription_id = s.id and id <> p_lease;
    v_take := @schema@.pile_head(s.id, 'plain', s.due_from, s.due_from_id);
    if s.ranked is not true then
        return least(v_next, v_take, case when p_suspect then @schema@.pile_head(s.id, 'apart', '-infinity', 0) end);
    end if;

    -- These are lined up, or let in, whether or not a limit then allows a start.
    v_next := least(v_next, @schema@.pile_head(s.id, 'marked', s.due_from, s.due_from_id), (
        select opens_at from @schema@.tenants where subscription_id = s.id and opens_at < 'infinity' order by opens_at limit 1));
    if @schema@.places_left(s, null) <= 0 then
        return v_next;
    end if;
    if @schema@.has_probes(s) then
        v_take := least(v_take, @schema@.next_probe(s.id));
    end if;
    if s.turns is not null then
        v_take := now();
    else
        v_take := least(v_take, (select due_at from @schema@.first_suspect(s.id) where p_suspect), (
            select now() from @schema@.tenants where subscription_id = s.id and rank is not null and opens_at is null order by rank, @schema@.seat_of(name) limit 1));
    end if;
    return least(v_next, case when v_take < s.opens_at then s.opens_at else v_take end);
end $$;

-- first_due finds the place of a subscription's first due delivery, and keeps the floor. It
-- needs the subscription's lock.
create function @schema@.first_due(s @schema@.subscriptions, out first @schema@.place)
language plpgsql as $$
declare
    c_pile  constant integer := 1000; -- index entries
    c_lasts constant interval := '1 minute';
    v_now     timestamptz := clock_timestamp();
    v_expired boolean := s.due_until <= v_now;
    v_read    bigint := pg_stat_get_xact_tuples_returned('@schema@.deliveries_due'::regclass);
begin
    if v_expired then
        s.due_from := '-infinity';
    elsif s.due_until is not null then
        select f.due_from, f.due_from_id into s.due_from, s.due_from_id from @schema@.subscriptions f where f.id = s.id;
    end if;
    select d.due_at, d.message_id into first.due_at, first.message_id
    from unnest('{plain,marked}'::text[]) pile cross join lateral (
        select d.due_at, d.message_id from @schema@.deliveries d
        where d.subscription_id = s.id and @schema@.in_pile(d, pile) and (d.due_at, d.message_id) >= (s.due_from, s.due_from_id)
        order by d.due_at, d.message_id
        limit 1) d
    order by d.due_at, d.message_id
    limit 1;

    if pg_stat_get_xact_tuples_returned('@schema@.deliveries_due'::regclass) - v_read > c_pile then
        update @schema@.subscriptions f
        set due_from = least(first.due_at, v_now), due_from_id = case when first.due_at <= v_now then first.message_id else 0 end,
            due_until = case when v_expired is false then f.due_until else v_now + c_lasts end
        where f.id = s.id;
    elsif v_expired then
        update @schema@.subscriptions f set due_from = default, due_from_id = default, due_until = null where f.id = s.id;
    end if;
end $$;

-- lower_floor takes the least due time and the least id of the deliveries that have become due.
create function @schema@.lower_floor(p_subscription integer, p_due_at timestamptz, p_id bigint) returns void
language plpgsql as $$
begin
    if p_due_at is not null then
        update @schema@.subscriptions set due_from = p_due_at, due_from_id = p_id
        where id = p_subscription and (due_from, due_from_id) > (p_due_at, p_id);
    end if;
end $$;

-- note_due is lower_floor for those of the deliveries that are due.
create function @schema@.note_due(p_subscription integer, p_ids bigint[]) returns void
language plpgsql as $$
begin
    if exists (select from @schema@.subscriptions where id = p_subscription and due_until is not null) then
        perform @schema@.lower_floor(p_subscription, min(due_at) filter (where state = 'due'), min(message_id))
        from @schema@.deliveries
        where message_id = any (p_ids) and subscription_id = p_subscription;
    end if;
end $$;
