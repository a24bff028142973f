-- The choice of what runs next: the best rank, then its tenants in turn, then the oldest of each. A
-- tenant that must wait is in no index that this reads, so neither it nor its backlog costs anything.
--
-- Tenants take turns in a fixed circle. For each rank that is being served, subscriptions.turns has the
-- name of the last. So a turn writes no tenant's row.

-- seat_of is a tenant's place in the circle. If that were its name, a stream of new tenants with rising
-- names would keep the turn from ever coming round.
create function @schema@.seat_of(name text) returns bigint
language sql immutable as $$ select hashtextextended(name, 0) $$;

-- next_in_turn returns up to p_most tenants of the best rank, and the turns without the ranks that have none left.
create function @schema@.next_in_turn(p_subscription integer, inout turns jsonb, p_most integer, out rank smallint, out tenants @schema@.tenants[])
language plpgsql stable as $$
#variable_conflict use_variable
declare
    v_last bigint;
begin
    loop
        -- The search passes over no entries of the rank being served, most of which may be of deleted rows.
        rank := (select min(key::smallint) from jsonb_each(turns));
        rank := coalesce((
            select t.rank from @schema@.tenants t
            where t.subscription_id = p_subscription and t.rank < coalesce(rank, 32767) and t.opens_at is null
            order by t.rank, @schema@.seat_of(t.name) limit 1), rank);
        exit when rank is null;
        v_last := @schema@.seat_of(turns ->> rank::text);
        tenants := array(
            (select t from @schema@.tenants t
             where t.subscription_id = p_subscription and (t.rank, @schema@.seat_of(t.name)) > (rank, v_last) and t.rank <= rank and t.opens_at is null
             order by t.rank, @schema@.seat_of(t.name) limit p_most)
            union all
            (select t from @schema@.tenants t
             where t.subscription_id = p_subscription and t.rank >= rank and t.rank <= rank and t.opens_at is null and (@schema@.seat_of(t.name) > v_last) is not true
             order by t.rank, @schema@.seat_of(t.name) limit p_most)
            limit p_most);
        exit when tenants <> '{}';
        turns := nullif(turns - rank::text, '{}');
    end loop;
end $$;

-- first_suspect is the first delivery that must run apart, of a tenant that need not wait or may be probed.
create function @schema@.first_suspect(p_subscription integer) returns setof @schema@.deliveries
language sql stable as $$
    select * from @schema@.deliveries d
    where d.subscription_id = p_subscription and @schema@.in_pile(d, 'apart')
      and (select t.opens_at is null or t.probe_at <= statement_timestamp() is true from @schema@.tenants t
           where t.subscription_id = p_subscription and t.name = d.tenant) is not false
    order by d.due_at, d.message_id
    limit 1
$$;

-- take_turns is claim for deliveries that are lined up. It also returns their tenants.
create function @schema@.take_turns(
    s @schema@.subscriptions, inout w @schema@.request, p_now timestamptz,
    out ids bigint[], out attempts integer[], out suspicions integer[], out lanes text[], out tenants text[]
)
language plpgsql as $$
#variable_conflict use_column
declare
    c_width  constant integer := 128; -- tenants in a round
    c_rounds constant integer := 32;
    c_stale  constant integer := 64;  -- a head is stored after about so many have been taken
    v_turns    jsonb := s.turns;
    v_next     record;
    v_quota    integer;
    v_round    record;
    v_leased   record;
    v_taken    integer;
    v_pauses   boolean;
    v_heads    bigint[] := '{}'; -- those that may have followers
begin
    ids := '{}';
    for i in 0 .. c_rounds loop
        exit when w.room <= 0 or w.bytes <= 0;
        if i = 0 then
            continue when not w.suspect or (@schema@.pile_head(s.id, 'apart', '-infinity', 0) <= p_now) is not true;
            select array_agg(@schema@.offer_of(d)) as offers, array_agg(d.attempts) as attempts, array_agg(d.suspicion::integer) as suspicions,
                   array_agg(d.lane) as lanes, array_agg(t.name) as tenants, null::bigint[] as heads, array_agg(t.name) as changed,
                   null::tid[] as rows
            into v_round
            from @schema@.first_suspect(s.id) d, @schema@.tenant_row(s.id, coalesce(d.tenant, '')) t
            where d.due_at <= p_now;
            continue when v_round.offers is null;
            if @schema@.tenant_room(s, @schema@.tenant_row(s.id, v_round.tenants[1]), p_now) = 0 then
                v_round.offers := null;
            end if;
        else
            v_next := @schema@.next_in_turn(s.id, v_turns, least(w.room, c_width));
            v_turns := v_next.turns;
            exit when v_next.rank is null;
            v_quota := w.room / cardinality(v_next.tenants);
            -- One delivery more than a tenant may take shows that it stays at this rank.
            select array_agg(offer) filter (where taken) as offers, array_agg(attempts) filter (where taken) as attempts,
                   array_agg(suspicion::integer) filter (where taken) as suspicions, array_agg((offer).lane) filter (where taken) as lanes,
                   array_agg(name) filter (where taken) as tenants, array_agg((offer).id) filter (where taken and (offer).lane <> '') as heads,
                   array_agg(address) filter (where taken) as rows,
                   array_agg(name) filter (where not taken and n > 1 and hashint8((offer).id) & (c_stale - 1) >= n - 1) as changed
            into v_round
            from (
                select t.name, d.*, d.n <= a.most as taken
                from unnest(v_next.tenants) with ordinality t
                cross join lateral (
                    select least(v_quota, case when s.in_force is not null then @schema@.tenant_room(s, v_next.tenants[t.ordinality], p_now) end) as most
                    offset 0) a
                cross join lateral (
                    select *, row_number() over (rows unbounded preceding) as n
                    from (select offer, attempts, suspicion, address from @schema@.line_from(s.id, t.name, t.heads[1]) limit a.most + 1) d) d
                order by d.n, t.ordinality) in_turn;
            v_round.changed := array(select name from unnest(v_next.tenants) except select unnest(v_round.changed));
        end if;

        v_leased := @schema@.lease(s.id, w, v_round.offers, null, v_round.rows);
        w := v_leased.w;
        v_taken := cardinality(v_leased.ids);
        ids := ids || v_leased.ids;
        attempts := attempts || v_round.attempts[:v_taken];
        suspicions := suspicions || v_round.suspicions[:v_taken];
        lanes := lanes || array_remove(v_round.lanes[:v_taken], '');
        tenants := tenants || v_round.tenants[:v_taken];
        v_heads := v_heads || v_round.heads;
        if i = 0 then
            w.suspect := v_taken = 0;
        elsif v_taken > 0 then
            v_turns := coalesce(v_turns, '{}') || jsonb_build_object(v_next.rank::text, v_round.tenants[v_taken]);
        end if;
        perform @schema@.review_tenants(
            s, p_now, v_round.changed, case when s.in_force is not null then array_remove(v_round.tenants[:v_taken], '') end, null);
    end loop;
    -- Otherwise a plain backlog that fills the room would be ranked to its end.
    if v_turns ->> '0' = '' and not exists (select from @schema@.tenants where subscription_id = s.id) then
        v_turns := null;
    end if;
    if v_turns is distinct from s.turns then
        update @schema@.subscriptions set turns = v_turns where id = s.id;
    end if;

    -- Room that no first of a lane wants goes to their followers, unless only what can start may be leased.
    if v_turns is null and s.in_force is null and v_heads <> '{}' and w.room > 0 and w.bytes > 0 and w.run > 1 then
        v_pauses := @schema@.has_rules(s.id);
        v_quota := least(w.run - 1, 1 + w.room / cardinality(v_heads));
        select array_agg(@schema@.offer_of(f)) as offers, array_agg(f.attempts) as attempts, array_agg(f.suspicion::integer) as suspicions
        into v_round
        from (select * from @schema@.deliveries where message_id = any (v_heads) and subscription_id = s.id offset 0) head
        cross join lateral @schema@.followers(head, v_quota, p_now, v_pauses) f;
        v_leased := @schema@.lease(s.id, w, v_round.offers, null);
        w := v_leased.w;
        ids := ids || v_leased.ids;
        attempts := attempts || v_round.attempts[:cardinality(v_leased.ids)];
        suspicions := suspicions || v_round.suspicions[:cardinality(v_leased.ids)];
    end if;
end $$;
