-- Changes to limits and to a tenant's pause, at READ COMMITTED. Each returns whether it changed anything.
--
-- Limits come in three layers: what workers declare, an operator's overrides, and a tenant's own. A layer
-- has some of the keys concurrency, rate, tenant_concurrency and tenant_rate, and a zero lifts a limit.

-- enforce stores the first two layers, and works out what follows from all three. It needs the subscription's lock.
create function @schema@.enforce(s @schema@.subscriptions) returns void
language plpgsql as $$
declare
    v_was jsonb := s.in_force;
    -- Then some tenants have limits of their own, as one that is down has.
    v_own boolean := @schema@.has_probes(s) or exists (select from @schema@.tenants where subscription_id = s.id and limits is not null);
    v_now timestamptz := clock_timestamp();
begin
    select coalesce(jsonb_object_agg(key, value), case when v_own then '{}'::jsonb end) into s.in_force
    from jsonb_each(coalesce(s.limits, '{}') || coalesce(s.overrides, '{}'))
    where coalesce(value -> 'count', value) <> '0';
    update @schema@.subscriptions
    set limits = s.limits, overrides = s.overrides, in_force = s.in_force, ranked = true,
        counts_tenants = v_own or coalesce(s.in_force ? 'tenant_concurrency', false),
        started_at = @schema@.after_starts(s.in_force -> 'rate', started_at, v_now, 0),
        opens_at = @schema@.closed_until(s.in_force -> 'rate', started_at, v_now), resumed_at = v_now
    where id = s.id
    returning * into s;

    update @schema@.leases l set ids = @schema@.ranges_of(@schema@.leased_ids(l)) where subscription_id = s.id and ids is null;
    perform @schema@.recount_tenants(s);
    -- Exchanges review these in pages.
    if v_was -> 'tenant_rate' is distinct from s.in_force -> 'tenant_rate' then
        update @schema@.tenants set opens_at = v_now where subscription_id = s.id and opens_at < 'infinity' and opens_at > v_now;
    end if;
    perform @schema@.wake(s.pattern);
end $$;

-- declare_limits takes no lock unless they differ from the stored ones.
create function @schema@.declare_limits(p_subscription integer, p_limits jsonb) returns boolean
language plpgsql as $$
declare
    s @schema@.subscriptions;
begin
    p_limits := nullif(p_limits, '{}');
    if exists (select from @schema@.subscriptions where id = p_subscription and limits is not distinct from p_limits) then
        return false;
    end if;
    s := @schema@.lock_subscription(p_subscription);
    s.limits := p_limits;
    perform @schema@.enforce(s);
    return true;
end $$;

-- override_limits changes a tenant's own limits, or for NULL the subscription's overrides.
create function @schema@.override_limits(p_subscription integer, p_tenant text, p_set jsonb, p_clear text[]) returns boolean
language plpgsql as $$
declare
    s     @schema@.subscriptions := @schema@.lock_subscription(p_subscription);
    v_old jsonb := case when p_tenant is null then s.overrides else (@schema@.tenant_row(s.id, p_tenant)).limits end;
    v_new jsonb := nullif((coalesce(v_old, '{}') - coalesce(p_clear, '{}')) || coalesce(p_set, '{}'), '{}');
begin
    perform @schema@.check_alive(s);
    if v_new is not distinct from v_old then
        return false;
    elsif p_tenant is null then
        s.overrides := v_new;
    else
        insert into @schema@.tenants (subscription_id, name, limits) values (s.id, p_tenant, v_new)
        on conflict (subscription_id, name) do update set limits = v_new;
    end if;
    perform @schema@.enforce(s);
    if p_tenant is not null then
        perform @schema@.review_tenants(@schema@.lock_subscription(s.id), clock_timestamp(), array[p_tenant], null, null);
    end if;
    return true;
end $$;

create function @schema@.pause_tenant(p_subscription integer, p_tenant text, p_paused boolean) returns boolean
language plpgsql as $$
declare
    s @schema@.subscriptions := @schema@.lock_subscription(p_subscription);
begin
    perform @schema@.check_alive(s);
    if @schema@.is_paused(s.id, p_tenant) = p_paused then
        return false;
    end if;
    insert into @schema@.tenants (subscription_id, name, paused) values (s.id, p_tenant, p_paused)
    on conflict (subscription_id, name) do update set paused = p_paused;
    perform @schema@.review_tenants(s, clock_timestamp(), array[p_tenant], null, null);
    update @schema@.subscriptions set ranked = true, resumed_at = case when p_paused then resumed_at else clock_timestamp() end where id = s.id;
    perform @schema@.wake(s.pattern);
    return true;
end $$;
