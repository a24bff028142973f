-- The rows of the table tenants. The functions that write need the subscription's lock.

-- tenant_row is a tenant's row, or a blank one.
create function @schema@.tenant_row(p_subscription integer, p_name text) returns @schema@.tenants
language plpgsql stable as $$
declare
    t @schema@.tenants;
begin
    select * into t from @schema@.tenants where subscription_id = p_subscription and name = p_name;
    if not found then
        t.subscription_id := p_subscription;
        t.name := p_name;
        t.running := 0;
        t.paused := false;
    end if;
    return t;
end $$;

create function @schema@.is_paused(p_subscription integer, p_tenant text) returns boolean
language plpgsql stable as $$
begin
    return exists (select from @schema@.tenants where subscription_id = p_subscription and name = p_tenant and paused);
end $$;

-- has_rules is true if some tenant is paused or has limits of its own.
create function @schema@.has_rules(p_subscription integer) returns boolean
language plpgsql stable as $$
begin
    return exists (select from @schema@.tenants where subscription_id = p_subscription and (paused or limits is not null));
end $$;

-- tenant_limits are those that bind a tenant.
create function @schema@.tenant_limits(p_in_force jsonb, p_name text, p_own jsonb) returns jsonb
language sql immutable as $$ select case when p_name = '' then null when p_own is null then p_in_force else p_in_force || p_own end $$;

-- tenant_room is how many runs a tenant may start, or NULL for any number.
create function @schema@.tenant_room(s @schema@.subscriptions, t @schema@.tenants, p_now timestamptz) returns integer
language plpgsql immutable as $$
declare
    v_limits jsonb := @schema@.tenant_limits(s.in_force, t.name, t.limits);
    v_places integer := nullif((v_limits -> 'tenant_concurrency')::integer, 0) - t.running;
begin
    if coalesce(t.rests_until, t.asked_until) is not null then
        return (t.probe_at <= p_now is true)::integer;
    end if;
    return case when v_places <= 0 then 0 else least(v_places, @schema@.starts_allowed(v_limits -> 'tenant_rate', t.started_at, p_now)) end;
end $$;

-- reckon returns a tenant's row after runs have started and ended.
create function @schema@.reckon(
    t @schema@.tenants, p_in_force jsonb, p_counted boolean, p_now timestamptz, p_started integer, p_ended integer
) returns @schema@.tenants
language plpgsql immutable as $$
declare
    v_limits jsonb := @schema@.tenant_limits(p_in_force, t.name, t.limits);
begin
    t.running := case when p_counted and t.name <> '' then t.running + p_started - p_ended else 0 end;
    t.started_at := @schema@.after_starts(v_limits -> 'tenant_rate', t.started_at, p_now, p_started);
    t.opens_at := case
        when t.paused or t.running >= nullif((v_limits -> 'tenant_concurrency')::integer, 0) then 'infinity'
        else @schema@.closed_until(v_limits -> 'tenant_rate', t.started_at, p_now) end;
    t.probe_at := null;
    if coalesce(t.rests_until, t.asked_until) is not null then
        t.probe_at := case when t.running > 0 then 'infinity' when not t.paused then greatest(t.rests_until, t.asked_until, t.opens_at) end;
        t.opens_at := 'infinity';
    end if;
    return t;
end $$;

-- review_tenants brings rows up to date: their heads, their runs, and whether they must wait. It deletes
-- those with nothing left to remember. p_started and p_ended name a tenant once for each run.
create function @schema@.review_tenants(s @schema@.subscriptions, p_now timestamptz, p_names text[], p_started text[], p_ended text[]) returns void
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off as $$
begin
    if coalesce(p_names || p_started || p_ended, '{}') = '{}' then
        return;
    end if;
    with reviewed as materialized (
        select t.name, head.rank, head.heads, t.running, t.started_at, t.opens_at, t.probe_at,
               head.rank is null and t.running = 0 and t.opens_at is null and t.limits is null and t.failing_since is null as idle
        from (
            select name, sum(started)::integer as started, sum(ended)::integer as ended
            from (select unnest(p_names), 0, 0 union all select unnest(p_started), 1, 0 union all select unnest(p_ended), 0, 1) u (name, started, ended)
            group by name) runs
        cross join lateral @schema@.reckon(
            coalesce((select t from @schema@.tenants t where t.subscription_id = s.id and t.name = runs.name collate "C"), @schema@.tenant_row(s.id, runs.name)),
            s.in_force, s.counts_tenants, p_now, runs.started, runs.ended) t
        left join lateral (
            select d.rank, row(d.rank, d.due_at, d.message_id)::@schema@.place || t.heads[n + 1:] as heads
            from generate_series(1, cardinality(t.heads)) n
            cross join lateral (select * from @schema@.line_from(s.id, t.name, t.heads[n]) limit 1) d
            limit 1) head on true
    ), deleted as (
        delete from @schema@.tenants where subscription_id = s.id and name = any (array(select name from reviewed where idle))
    )
    insert into @schema@.tenants (subscription_id, name, rank, heads, running, started_at, opens_at, probe_at)
    select s.id, name, rank, heads, running, started_at, opens_at, probe_at from reviewed where not idle
    on conflict (subscription_id, name) do update
    set rank = excluded.rank, heads = excluded.heads, running = excluded.running, started_at = excluded.started_at,
        opens_at = excluded.opens_at, probe_at = excluded.probe_at;
end $$;

-- open_tenants reviews a page of those that have waited out their rates, and returns whether there are more.
create function @schema@.open_tenants(s @schema@.subscriptions) returns boolean
language plpgsql as $$
declare
    c_rows constant integer := 1000;
    v_now   timestamptz := clock_timestamp();
    v_names text[] := array(
        select name from @schema@.tenants where subscription_id = s.id and opens_at < 'infinity' and opens_at <= v_now order by opens_at limit c_rows);
begin
    perform @schema@.review_tenants(s, v_now, v_names, null, null);
    return cardinality(v_names) = c_rows;
end $$;

-- free_places must be called before deliveries leave a lease, in whatever way.
create function @schema@.free_places(s @schema@.subscriptions, p_lease bigint, p_ids bigint[]) returns void
language plpgsql as $$
begin
    if s.counts_tenants then
        perform @schema@.review_tenants(s, clock_timestamp(), null, null, array(
            select tenant from @schema@.deliveries where message_id = any (p_ids) and subscription_id = s.id and lease_id = p_lease and tenant <> ''));
    end if;
end $$;

-- recount_tenants counts their runs anew, from the leases.
create function @schema@.recount_tenants(s @schema@.subscriptions) returns void
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    v_names text[];
begin
    with cleared as (update @schema@.tenants set running = 0 where subscription_id = s.id and running <> 0 returning name)
    select array_agg(name) into v_names from cleared;
    with counted as (
        insert into @schema@.tenants (subscription_id, name, running)
        select s.id, tenant, count(*) from @schema@.deliveries
        where message_id = any (array(select unnest(@schema@.leased_ids(l)) from @schema@.leases l where subscription_id = s.id and s.counts_tenants))
          and subscription_id = s.id and lease_id is not null and tenant <> ''
        group by tenant
        on conflict (subscription_id, name) do update set running = excluded.running
        returning name
    )
    select v_names || array_agg(name) into v_names from counted;
    perform @schema@.review_tenants(s, clock_timestamp(), v_names, null, null);
end $$;

-- restore_tenants gives each line its heads again, where a move has left the table behind.
create function @schema@.restore_tenants(s @schema@.subscriptions) returns void
language plpgsql as $$
begin
    if s.ranked then
        perform @schema@.note_lined(s.id, array(
            select distinct on (coalesce(tenant, ''), rank) @schema@.offer_of(d) from @schema@.deliveries d
            where subscription_id = s.id and rank is not null
            order by coalesce(tenant, ''), rank, due_at, message_id));
        perform @schema@.recount_tenants(s);
    end if;
end $$;

create function @schema@.forget_tenants(s @schema@.subscriptions) returns void
language plpgsql as $$
begin
    if s.ranked then
        delete from @schema@.tenants where subscription_id = s.id;
    end if;
end $$;
