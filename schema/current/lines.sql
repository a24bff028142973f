-- The tenants' lines. A due delivery whose time has come is lined up by giving it a rank, which moves
-- it from the index deliveries_due to deliveries_lined. Its tenant's row then has a head, before
-- which nothing is lined up. The functions that write need the subscription's lock.

-- rank_of is the rank of a delivery that becomes due, or NULL if it is not lined up at once.
create function @schema@.rank_of(priority smallint, due_at timestamptz, now timestamptz) returns smallint
language sql immutable as $$ select case when due_at <= now then -priority end $$;

-- line_from lists a tenant's line from its head on.
create function @schema@.line_from(p_subscription integer, p_tenant text, p_rank smallint, p_due_at timestamptz, p_id bigint)
returns setof @schema@.deliveries
language sql stable as $$
    select * from @schema@.deliveries d
    where d.subscription_id = p_subscription and coalesce(d.tenant, '') = p_tenant collate "C" and d.rank is not null
      and (d.rank, d.due_at, d.message_id) >= (p_rank, p_due_at, p_id)
    order by d.rank, d.due_at, d.message_id
$$;

-- note_lined lowers the tenants' heads. Whoever lines deliveries up must call it.
create function @schema@.note_lined(p_subscription integer, p_lined @schema@.arrival[]) returns void
language plpgsql as $$
begin
    if p_lined is null then
        return;
    end if;
    insert into @schema@.tenants (subscription_id, name, rank, due_at, message_id)
    select p_subscription, h.*
    from (
        select coalesce(tenant, '') as name, -coalesce(max(priority), 0) as rank, min(due_at) as due_at, min(id) as id
        from unnest(p_lined) group by 1) h
    left join lateral (select * from @schema@.tenants t where t.subscription_id = p_subscription and t.name = h.name offset 0) t on true
    where ((t.rank, t.due_at, t.message_id) <= (h.rank, h.due_at, h.id)) is not true
    on conflict (subscription_id, name) do update set rank = excluded.rank, due_at = excluded.due_at, message_id = excluded.message_id;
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
create function @schema@.line_up_marked(s @schema@.subscriptions) returns boolean
language plpgsql as $$
declare
    c_rows constant integer := 2000;
    v_first record := @schema@.first_due(s);
    v_now   timestamptz := clock_timestamp();
    v_ids   bigint[];
begin
    if (v_first.due_at <= v_now) is not true then
        return false;
    end if;
    v_ids := array(
        select message_id from @schema@.deliveries d
        where subscription_id = s.id and @schema@.in_pile(d, 'marked') and due_at <= v_now and (due_at, message_id) >= (v_first.due_at, v_first.id)
        order by due_at, message_id
        limit c_rows);
    perform @schema@.line_up(s.id, v_ids);
    return cardinality(v_ids) = c_rows;
end $$;

-- line_up_plain sees to it that the p_room oldest with neither tenant nor priority are lined up, and returns
-- how many there are. The rest stay where claim finds them once nothing is left to rank.
create function @schema@.line_up_plain(s @schema@.subscriptions, p_room integer) returns integer
language plpgsql as $$
declare
    v_first record;
    v_now   timestamptz := clock_timestamp();
    v_count integer;
    v_ids   bigint[];
    t       @schema@.tenants;
begin
    if p_room = 0 then
        return 0;
    end if;
    v_first := @schema@.first_due(s);
    select * into t from @schema@.tenants where subscription_id = s.id and name = '';
    select count(*), array_agg(message_id) filter (where rank is null) into v_count, v_ids
    from (
        (select rank, due_at, message_id from @schema@.deliveries d
         where subscription_id = s.id and @schema@.in_pile(d, 'plain') and due_at <= v_now and (due_at, message_id) >= (v_first.due_at, v_first.id)
         order by due_at, message_id limit p_room)
        union all
        (select rank, due_at, message_id from @schema@.line_from(s.id, '', t.rank, t.due_at, t.message_id) where rank <= 0 limit p_room)
        order by 2, 3
        limit p_room) oldest;
    perform @schema@.line_up(s.id, v_ids);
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
        select from @schema@.tenants t
        cross join lateral (select from @schema@.line_from(s.id, t.name, t.rank, t.due_at, t.message_id) where message_id + 0 <= p_upto limit 1) d
        where t.subscription_id = s.id and t.paused = p_paused);
end $$;
