-- A subscription's limits in an exchange. Under any limit a worker leases only what it can start at once, so
-- the leases count the runs, and a place is freed by whatever ends a lease.

create function @schema@.lease_size(l @schema@.leases) returns integer
language plpgsql immutable as $$
begin
    return coalesce((select sum(upper(r) - lower(r)) from unnest(l.ids) r), 0) + coalesce(l.spilled, 0);
end $$;

-- places_left is what the limit on concurrency leaves beside the leases other than p_except, or NULL if there is none.
create function @schema@.places_left(s @schema@.subscriptions, p_except bigint) returns integer
language plpgsql stable as $$
begin
    if (s.in_force ? 'concurrency') is not true then
        return null;
    end if;
    return (s.in_force -> 'concurrency')::integer
        - (select coalesce(sum(@schema@.lease_size(l)), 0) from @schema@.leases l where subscription_id = s.id and id is distinct from p_except);
end $$;

-- is_worked is true if a live worker holds something.
create function @schema@.is_worked(p_subscription integer) returns boolean
language plpgsql stable as $$
begin
    return exists (select from @schema@.leases where subscription_id = p_subscription and expires_at > now());
end $$;

-- just_closed is true while a rate allows no start, and for as long after as a live worker may take to make one.
create function @schema@.just_closed(opens_at timestamptz) returns boolean
language sql stable as $$ select opens_at > now() - interval '3 seconds' $$;

-- tenant_held_by is a tenant's part of held_by.
create function @schema@.tenant_held_by(t @schema@.tenants) returns text
language sql stable as $$
    select case
        when t.paused then 'tenant_paused'
        -- Once its rest is over, a live worker probes it or has others to probe first.
        when coalesce(t.rests_until, t.asked_until) is not null then case
            when @schema@.just_closed(greatest(t.rests_until, t.asked_until)) or @schema@.is_worked(t.subscription_id) then 'tenant_down' end
        when t.opens_at = 'infinity' then case when @schema@.is_worked(t.subscription_id) then 'tenant_concurrency' end
        when @schema@.just_closed(t.opens_at) then 'tenant_rate' end
$$;

-- held_by says why a tenant's ready messages may not start, or returns NULL. A limit that no live worker
-- is using up holds nothing.
create function @schema@.held_by(s @schema@.subscriptions, p_tenant text) returns text
language plpgsql stable as $$
declare
    v_own text;
begin
    if s.ranked and p_tenant <> '' then
        v_own := @schema@.tenant_held_by(@schema@.tenant_row(s.id, p_tenant));
    end if;
    return case
        when v_own in ('tenant_paused', 'tenant_down') then v_own
        when @schema@.places_left(s, null) <= 0 and @schema@.is_worked(s.id) then 'concurrency'
        when @schema@.just_closed(s.opens_at) then 'rate'
        else v_own end;
end $$;
