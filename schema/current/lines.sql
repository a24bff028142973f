-- The tenants' lines. A due delivery whose time has come is lined up by giving it a rank, which moves
-- it from the index deliveries_due to deliveries_lined. Its tenant's row then has a head for that rank. Searches
-- begin there, past the entries of finished deliveries. The functions that write need the subscription's lock.

-- rank_of is the rank of a delivery that becomes due, or NULL if it is not lined up at once.
create function @schema@.rank_of(priority smallint, due_at timestamptz, now timestamptz) returns smallint
language sql immutable as $$ select case when due_at <= now then -priority end $$;

-- line_from lists a tenant's deliveries of one rank, from a head on.
create function @schema@.line_from(p_subscription integer, p_tenant text, head @schema@.place)
returns table (rank smallint, due_at timestamptz, message_id bigint, offer @schema@.arrival, attempts integer, suspicion smallint, address tid)
language sql stable as $$
    select d.rank, d.due_at, d.message_id, @schema@.offer_of(d), d.attempts, d.suspicion, d.ctid from @schema@.deliveries d
    where d.subscription_id = p_subscription and coalesce(d.tenant, '') = p_tenant collate "C" and d.rank <= head.rank
      and (d.rank, d.due_at, d.message_id) >= (head.rank, head.due_at, head.message_id)
    order by d.rank, d.due_at, d.message_id
$$;

-- note_lined lowers the tenants' heads. Whoever lines deliveries up must call it.
create function @schema@.note_lined(p_subscription integer, p_lined @schema@.arrival[]) returns void
language plpgsql as $$
begin
    if p_lined is null then
        return;
    end if;
    insert into @schema@.tenants (subscription_id, name, rank, heads)
    select p_subscription, lined.name, (lowered.heads[1]).rank, lowered.heads
    from (
        select name, array_agg(head) as heads
        from (
            select coalesce(tenant, '') as name, row(-coalesce(priority, 0), min(due_at), min(id))::@schema@.place as head
            from unnest(p_lined) group by 1, coalesce(priority, 0)) by_rank
        group by name) lined
    left join lateral (select heads from @schema@.tenants t where t.subscription_id = p_subscription and t.name = lined.name offset 0) t on true
    cross join lateral (
        select case when cardinality(lined.heads) = 1 and t.heads is null then lined.heads
                    when cardinality(lined.heads) = 1 and (t.heads[1]).rank = (lined.heads[1]).rank and t.heads[1] <= lined.heads[1] then t.heads
                    else array(select distinct on (h.rank) h from unnest(t.heads || lined.heads) h order by h.rank, h.due_at, h.message_id) end as heads
        offset 0) lowered
    where lowered.heads is distinct from t.heads
    on conflict (subscription_id, name) do update set rank = excluded.rank, heads = excluded.heads;
end $$;

create function @schema@.line_up(p_subscription integer, p_ids bigint[]) returns void
language plpgsql as $$
declare
    v_lined @schema@.arrival[];
begin
    if p_ids <> '{}' then
        with lined as (
            update @schema@.deliveries d set rank = -coalesce(priority, 0)
            where message_id = any (p_ids) and subscription_id = p_subscription
            returning @schema@.offer_of(d) as offer
        )
        select array_agg(offer) into v_lined from lined;
        perform @schema@.note_lined(p_subscription, v_lined);
    end if;
end $$;

-- line_up_marked does a page of the marked deliveries whose time has come, and returns whether there are more.
-- p_first is what first_due gives.
create function @schema@.line_up_marked(p_subscription integer, p_first @schema@.place) returns boolean
language plpgsql as $$
declare
    c_rows constant integer := 2000;
    v_now   timestamptz := clock_timestamp();
    v_ids   bigint[];
begin
    v_ids := array(
        select message_id from @schema@.deliveries d
        where subscription_id = p_subscription and @schema@.in_pile(d, 'marked') and due_at <= v_now and (due_at, message_id) >= (p_first.due_at, p_first.message_id)
        order by due_at, message_id
        limit c_rows);
    perform @schema@.line_up(p_subscription, v_ids);
    return cardinality(v_ids) = c_rows;
end $$;

-- line_up_plain sees to it that the p_room oldest with neither tenant nor priority are lined up, and returns
-- how many there are. The rest stay where claim finds them once nothing is left to rank.
create function @schema@.line_up_plain(p_subscription integer, p_room integer, p_first @schema@.place) returns integer
language plpgsql as $$
declare
    v_now   timestamptz := clock_timestamp();
    v_count integer;
    v_ids   bigint[];
    v_head  @schema@.place;
begin
    if p_room = 0 then
        return 0;
    end if;
    select h.* into v_head from @schema@.tenants t, unnest(t.heads) h where t.subscription_id = p_subscription and t.name = '' and h.rank = 0;
    select count(*), array_agg(message_id) filter (where rank is null) into v_count, v_ids
    from (
        (select rank, due_at, message_id from @schema@.deliveries d
         where subscription_id = p_subscription and @schema@.in_pile(d, 'plain') and due_at <= v_now and (due_at, message_id) >= (p_first.due_at, p_first.message_id)
         order by due_at, message_id limit p_room)
        union all
        (select rank, due_at, message_id from @schema@.line_from(p_subscription, '', v_head) limit p_room)
        order by 2, 3
        limit p_room) oldest;
    perform @schema@.line_up(p_subscription, v_ids);
    return v_count;
end $$;

-- has_lined is true if a tenant that is paused, or one that is not, has a delivery up to an id lined up.
create function @schema@.has_lined(s @schema@.subscriptions, p_paused boolean, p_upto bigint) returns boolean
language plpgsql stable set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off as $$
begin
    if not s.ranked then
        return false;
    end if;
    return exists (
        select from @schema@.tenants t cross join unnest(t.heads) h
        cross join lateral (select from @schema@.line_from(s.id, t.name, h) where message_id + 0 <= p_upto limit 1) d
        where t.subscription_id = s.id and t.paused = p_paused);
end $$;
