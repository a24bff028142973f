-- Tenants that fail. A run may leave a remark that says how its tenant fares. One that is down takes no
-- turns. It rests, and then gets a single run as a probe, so its backlog is neither read nor written.
-- The functions that write need the subscription's lock.

-- has_probes is true of the one queue whose runs leave remarks: that of package endpoints.
create function @schema@.has_probes(s @schema@.subscriptions) returns boolean
language sql immutable as $$ select s.consumer_group = 'jobs' and s.pattern = '$job/outbox.endpoints/*' $$;

-- failing_since is when a tenant's unbroken failures began, or NULL. After a long silence they say nothing of it.
create function @schema@.failing_since(t @schema@.tenants, p_now timestamptz) returns timestamptz
language sql immutable as $$ select case when t.lapses_at > p_now then t.failing_since end $$;

-- heed takes the remarks on the runs that a lease still holds, by message id, before they leave it. It counts
-- on free_places to review their tenants. A remark's sign is one of these:
--   well     ends the tenant's failures, even those beside it
--   refused  is a failure for the message's own sake, and so shows that the tenant is not down
--   failed   may be either, and a few in a row mean that it is down
--   down     needs no second opinion
-- With wait_us the tenant has asked for a rest, which no success cuts short. A run that acquit has overtaken
-- says nothing of its tenant, and heed returns the failures with no delay for it.
create function @schema@.heed(s @schema@.subscriptions, p_lease bigint, p_remarks jsonb, inout p_failures jsonb)
language plpgsql as $$
declare
    c_down     constant integer := 3;
    c_shortest constant interval := '1 second';
    c_silence  constant interval := '1 day'; -- after the last retry was due
    v_now timestamptz := clock_timestamp();
    t     @schema@.tenants;
    r     record;
begin
    for r in
        select message_id::text as id from @schema@.deliveries
        where message_id = any (array(select jsonb_object_keys(p_failures)::bigint)) and subscription_id = s.id and waits_for = 'acquitted'
    loop
        p_remarks := p_remarks - r.id;
        p_failures := jsonb_set(p_failures, array[r.id, 'delay_us'], '0');
    end loop;
    for r in
        select d.tenant, bool_or(k.sign = 'well') as well, bool_or(k.sign = 'refused') as refused, bool_or(k.slow) as slow,
               sum(case k.sign when 'failed' then 1 when 'down' then c_down else 0 end) as strikes,
               @schema@.microseconds(max(k.wait_us)) as wait, @schema@.microseconds(max(k.longest_us)) as longest,
               @schema@.microseconds(coalesce(max((p_failures -> e.key ->> 'delay_us')::bigint), 0)) as retry
        from jsonb_each(p_remarks) e
        cross join lateral jsonb_to_record(e.value) k (sign text, slow boolean, wait_us bigint, longest_us bigint)
        cross join lateral (
            select tenant from @schema@.deliveries
            where message_id = e.key::bigint and subscription_id = s.id and lease_id = p_lease and cancelled is null offset 0) d
        where d.tenant <> '' and k.sign is not null
        group by d.tenant
        having bool_or(k.sign <> 'well' or k.wait_us is not null) or exists (
            select from @schema@.tenants where subscription_id = s.id and name = d.tenant and coalesce(failing_since, asked_until) is not null offset 0)
    loop
        t := @schema@.tenant_row(s.id, r.tenant);
        if r.well or @schema@.failing_since(t, v_now) is null then
            select null, null, null, null, null into t.failing_since, t.lapses_at, t.strikes, t.given_up, t.rests_until;
        end if;
        t.asked_until := greatest(case when t.asked_until > v_now then t.asked_until end, v_now + r.wait);
        if not r.well then
            t.failing_since := coalesce(t.failing_since, v_now);
            t.strikes := case when r.refused then 0 else least(coalesce(t.strikes, 0) + r.strikes, c_down) end;
            -- It rests for as long as it has failed, so the rests double.
            t.rests_until := case when t.strikes = c_down
                then v_now + least(greatest(v_now - t.failing_since, c_shortest), r.longest) * (1 - random() / 4) end;
            t.lapses_at := greatest(t.lapses_at, greatest(v_now + r.retry, t.rests_until, t.asked_until) + c_silence);
        end if;
        update @schema@.tenants
        set failing_since = t.failing_since, lapses_at = t.lapses_at, strikes = t.strikes, given_up = t.given_up,
            rests_until = t.rests_until, asked_until = t.asked_until, slow = r.slow is true and not r.well
        where subscription_id = s.id and name = t.name;
    end loop;
end $$;

-- probe_of picks the delivery by which to probe a tenant. Its oldest may all be messages that it cannot take,
-- and would make it look down for as long as they last. So a failing one gets the newest that it has yet to see.
create function @schema@.probe_of(t @schema@.tenants)
returns table (offer @schema@.arrival, attempts integer, suspicion smallint, address tid)
language sql stable as $$
    (select * from (
        select @schema@.offer_of(d), d.attempts, d.suspicion, d.ctid from @schema@.deliveries d
        where t.asked_until is null and d.subscription_id = t.subscription_id and coalesce(d.tenant, '') = t.name and d.rank >= t.rank and d.rank <= t.rank
        order by d.rank desc, d.due_at desc, d.message_id desc
        limit 64) newest
     where newest.attempts = 0)
    union all
    select offer, attempts, suspicion, address from @schema@.line_from(t.subscription_id, t.name, t.heads[1])
    limit 1
$$;

-- slow_probes counts those in progress, in all workers.
create function @schema@.slow_probes(p_subscription integer) returns integer
language plpgsql stable as $$
begin
    return (select count(*) from @schema@.tenants where subscription_id = p_subscription and slow and probe_at = 'infinity');
end $$;

-- probe leases a delivery each of the tenants that have rested, and returns what take_turns does. Those whose
-- last failure was slow share a quarter of the handlers, however many they are.
create function @schema@.probe(
    s @schema@.subscriptions, inout w @schema@.request, p_now timestamptz,
    out ids bigint[], out attempts integer[], out suspicions integer[], out lanes text[], out tenants text[]
)
language plpgsql as $$
#variable_conflict use_column
declare
    c_most  constant integer := least((w.room + (random() < 0.5)::integer) / 2, 128); -- even of a room of one, half
    c_share constant integer := greatest(least(w.slots, (s.in_force -> 'concurrency')::integer) / 4, 1);
    v_round  record;
    v_leased record;
begin
    ids := '{}';
    select array_agg((due.t).name) as rested, array_agg(d.offer) filter (where d.address is not null) as offers,
           array_agg(d.address) filter (where d.address is not null) as rows, array_agg((due.t).name) filter (where d.address is not null) as tenants,
           array_agg(d.attempts) filter (where d.address is not null) as attempts,
           array_agg(d.suspicion::integer) filter (where d.address is not null) as suspicions
    into v_round
    from (
        (select t from @schema@.tenants t
         where subscription_id = s.id and slow and probe_at < 'infinity' and rank is not null and probe_at <= p_now
         order by probe_at limit greatest(c_share - @schema@.slow_probes(s.id), 0))
        union all
        (select t from @schema@.tenants t
         where subscription_id = s.id and not slow and probe_at < 'infinity' and rank is not null and probe_at <= p_now
         order by probe_at)
        limit c_most) due
    left join lateral @schema@.probe_of(due.t) d on true;
    if v_round.rested is null then
        return;
    end if;
    v_leased := @schema@.lease(s.id, w, v_round.offers, null, v_round.rows);
    w := v_leased.w;
    ids := v_leased.ids;
    attempts := v_round.attempts[:cardinality(ids)];
    suspicions := v_round.suspicions[:cardinality(ids)];
    lanes := array(select lane from unnest(v_round.offers[:cardinality(ids)]) where lane <> '');
    tenants := v_round.tenants[:cardinality(ids)];
    perform @schema@.review_tenants(s, p_now, v_round.rested, tenants, null);
end $$;

-- next_probe is when a tenant will have rested. While slow ones are being probed, their workers look for the next.
create function @schema@.next_probe(p_subscription integer) returns timestamptz
language plpgsql stable as $$
begin
    return least(
        (select probe_at from @schema@.tenants
         where subscription_id = p_subscription and not slow and probe_at < 'infinity' and rank is not null order by probe_at limit 1),
        (select probe_at from @schema@.tenants
         where subscription_id = p_subscription and slow and probe_at < 'infinity' and rank is not null
           and not exists (select from @schema@.tenants where subscription_id = p_subscription and slow and probe_at = 'infinity')
         order by probe_at limit 1));
end $$;

-- acquit forgets a tenant's failures, and ends its rest. It marks the runs in progress, which may still be
-- waiting for the tenant as it was. It takes the lock itself.
create function @schema@.acquit(p_subscription integer, p_tenant text) returns void
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    s @schema@.subscriptions := @schema@.lock_subscription(p_subscription);
begin
    update @schema@.deliveries set waits_for = 'acquitted'
    where message_id = any (array(select unnest(@schema@.leased_ids(l)) from @schema@.leases l where l.subscription_id = s.id))
      and subscription_id = s.id and lease_id is not null and tenant = p_tenant;
    update @schema@.tenants
    set failing_since = null, lapses_at = null, strikes = null, given_up = null, rests_until = null, asked_until = null, slow = false
    where subscription_id = s.id and name = p_tenant and coalesce(failing_since, asked_until) is not null;
    if found then
        perform @schema@.review_tenants(s, clock_timestamp(), array[p_tenant], null, null);
        update @schema@.subscriptions set resumed_at = clock_timestamp() where id = s.id;
        perform @schema@.wake(s.pattern);
    end if;
end $$;
