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

-- serve ranks, and leases what the limits allow. p_mine is what settle has left of the worker's lease. If a rate
-- applies, start_by is when the runs must have started. See gather for the rest.
create function @schema@.serve(
    s @schema@.subscriptions, inout w @schema@.request, p_mine @schema@.leases, p_marked bigint[], p_hidden boolean, p_page integer, p_held text[],
    out ids bigint[], out attempts integer[], out suspicions integer[], out lanes text[], out more boolean, out behind boolean, out start_by timestamptz
)
language plpgsql as $$
declare
    v_rate  jsonb := s.in_force -> 'rate';
    v_now   timestamptz;
    v_seen  record;
    v_taken record;
begin
    if s.in_force is not null then
        w.room := greatest(least(w.room, least(w.slots, @schema@.places_left(s, w.lease)) - @schema@.lease_size(p_mine)), 0);
    end if;
    v_seen := @schema@.gather(s, w, p_marked, p_hidden, p_page, p_held);
    more := v_seen.more;
    behind := v_seen.behind;

    v_now := clock_timestamp();
    w.room := least(w.room, @schema@.starts_allowed(v_rate, s.started_at, v_now));
    v_taken := @schema@.take_turns(s, w, v_now);
    w := v_taken.w;
    ids := v_taken.ids;
    attempts := v_taken.attempts;
    suspicions := v_taken.suspicions;
    lanes := v_taken.lanes;
    if s.in_force is null or ids = '{}' then
        return;
    end if;

    if v_rate is not null then
        s.started_at := @schema@.after_starts(v_rate, s.started_at, v_now, cardinality(ids));
        update @schema@.subscriptions set started_at = s.started_at, opens_at = @schema@.closed_until(v_rate, s.started_at, v_now) where id = s.id;
    end if;
    start_by := v_now + @schema@.microseconds(least(@schema@.slack_us(v_rate), @schema@.slack_us(s.in_force -> 'tenant_rate'), (
        select min(@schema@.slack_us(limits -> 'tenant_rate')) from @schema@.tenants
        where subscription_id = s.id and name = any (v_taken.tenants) and limits is not null)));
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
        when v_own = 'tenant_paused' then v_own
        when @schema@.places_left(s, null) <= 0 and @schema@.is_worked(s.id) then 'concurrency'
        when @schema@.just_closed(s.opens_at) then 'rate'
        else v_own end;
end $$;
