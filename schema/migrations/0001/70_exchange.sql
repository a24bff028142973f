-- advance admits the next messages of the log and stores the cursor. p_theirs and
-- p_mine are the lanes that other workers and this one hold.
create function @schema@.advance(
    s @schema@.subscriptions, w @schema@.demand, p_limit integer, p_theirs text[], p_mine text[], p_full text[],
    out ids bigint[], out lanes text[], out more boolean, out contended boolean
)
language plpgsql as $$
declare
    v_high   bigint := @schema@.last_message_id();
    v_log    record;
    v_parked text[];
begin
    perform @schema@.check_sequence(v_high, s.last_id);
    select * into v_log from @schema@.read_log(s, v_high, p_limit);
    more := v_log.more;
    contended := false;
    if v_log.arrivals <> '{}' then
        select a.ids, a.lanes, a.parked_lanes into ids, lanes, v_parked
        from @schema@.admit(s, w, v_log.arrivals, p_theirs || p_full) a;
        if v_parked <> '{}' then
            perform @schema@.promote(s.id, v_parked, p_theirs || p_mine || lanes);
            contended := cardinality(v_parked) > cardinality(ids)
                and exists (select unnest(v_parked) intersect select unnest(p_theirs || p_mine || lanes));
        end if;
    end if;
    if v_log.progress then
        s := v_log.moved;
        s.last_position := s.last_position + cardinality(v_log.arrivals);
        perform @schema@.save_cursor(s);
    end if;
end $$;

-- exchange is a worker's one call to the database. Under the subscription's lock it
-- stores the worker's results, renews its lease, takes over expired leases, leases
-- due deliveries and admits new messages. It must run at READ COMMITTED.
--
-- A worker numbers the exchanges of a lease in w.claim, and says in p_known which
-- was the last that it saw succeed, or 0 for a new lease. That makes it safe to send
-- the same results again after any error.
--
-- The reply holds ids only. PostgreSQL sends it before it commits, so a large reply
-- would let a frozen worker keep the lock.
--
-- The tables are nearly empty whenever they are analyzed, hence the planner settings.
-- When they are large instead, a parallel plan would start processes for a single probe.
create function @schema@.exchange(
    p_subscription integer, p_serial boolean, p_dead_blocks boolean,
    w @schema@.demand, p_admit integer, p_known bigint, p_lease_time interval, p_notify boolean,
    p_acks bigint[], p_ack_runs bigint[], -- as for read_messages
    p_given_back bigint[], p_failures jsonb,
    p_holding boolean,   -- whether the worker holds anything besides these
    p_lanes text[],      -- the lanes in which it does
    p_full_lanes text[], -- those of them in which it wants no more
    out status text,     -- ok, paused, yielded, or lost: the lease is gone and nothing was done
    out ids bigint[],
    out attempts integer[], out suspicions integer[], -- of the first ids; the others have none
    out stalled bigint[],
    out more boolean,    -- the log has more to admit
    out contended boolean, -- most of what was admitted had to queue behind held lanes
    out wait_us bigint   -- until next_due()
)
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
set plan_cache_mode = force_generic_plan set max_parallel_workers_per_gather = 0 set lock_timeout = '3s' as $$
declare
    s        @schema@.subscriptions;
    l        @schema@.leases;
    v_mine   @schema@.leases;
    v_others @schema@.leases[] := '{}';
    v_theirs text[] := '{}';
    v_lanes  text[] := p_lanes;
    v_stuck  text[];
    v_next   timestamptz;
    v_due    record;
    v_new    record;
begin
    status := 'ok';
    ids := '{}';
    stalled := '{}';
    more := false;
    contended := false;

    -- Taking the lock writes WAL, so a worker that brings nothing looks first, unless
    -- it is plain that the log has more and that nobody else is at it.
    if w.claim = 1 and not exists (
        select from @schema@.subscriptions
        where id = p_subscription and last_id < pg_sequence_last_value('@schema@.messages_id_seq') and not paused
          and not exists (select from @schema@.leases where subscription_id = p_subscription)
    ) then
        s := @schema@.load_subscription(p_subscription, p_serial, p_dead_blocks, false);
        status := case when s.paused then 'paused' when @schema@.yields(s, w) then 'yielded' else 'ok' end;
        if status <> 'ok' then
            return;
        end if;
        if @schema@.last_message_id() = s.last_id and s.target is null then
            v_next := @schema@.next_due(s.id, w.lease, w.suspect);
            if (v_next is null or v_next > clock_timestamp())
                and not exists (select from @schema@.stragglers(s, pg_current_snapshot(), 1))
            then
                wait_us := date_part('epoch', v_next - clock_timestamp()) * 1e6;
                return;
            end if;
        end if;
    end if;

    s := @schema@.load_subscription(p_subscription, p_serial, p_dead_blocks, true);
    for l in select * from @schema@.leases where subscription_id = s.id loop
        if l.id = w.lease then
            v_mine := l;
        else
            v_others := v_others || l;
        end if;
    end loop;
    -- A lease that is behind what its worker knows means that the database has lost
    -- commits, as in a failover to a standby that lagged.
    if v_mine.revoked or v_mine.claim >= w.claim or coalesce(v_mine.claim, 0) < p_known then
        status := 'lost';
        return;
    end if;

    -- Store the worker's results.
    if v_mine.claim > p_known then
        perform @schema@.forget_claims(s.id, w.lease, p_known);
    end if;
    if p_acks <> '{}' then
        delete from @schema@.deliveries where message_id = any (p_acks) and subscription_id = s.id and lease_id = w.lease;
    end if;
    for i in 1 .. cardinality(p_ack_runs) by 2 loop
        delete from @schema@.deliveries
        where message_id between p_ack_runs[i] and p_ack_runs[i + 1] and subscription_id = s.id and lease_id = w.lease;
    end loop;
    if p_given_back <> '{}' then
        select g.stalled, g.stalled_lanes into stalled, v_stuck from @schema@.give_back(s, w.lease, p_given_back, p_failures) g;
        v_lanes := v_lanes || v_stuck;
        p_full_lanes := p_full_lanes || v_stuck;
        if p_notify then
            perform @schema@.wake(s.pattern);
        end if;
    end if;
    if v_mine.lanes <> '{}' then
        perform @schema@.promote(s.id, queued, v_lanes) from @schema@.maybe_parked(s.id, v_mine.lanes) queued where queued <> '{}';
    end if;

    foreach l in array v_others loop
        if l.expires_at <= clock_timestamp() then
            perform @schema@.take_over(l);
            l.lanes := (select lanes from @schema@.leases where subscription_id = s.id and id = l.id);
        end if;
        v_theirs := v_theirs || l.lanes;
    end loop;

    if s.paused then
        status := 'paused';
    elsif w.room > 0 and v_others <> '{}' and @schema@.yields(s, w) then
        status := 'yielded';
    elsif w.room > 0 then
        if @schema@.next_due(s.id, w.lease, w.suspect) <= clock_timestamp() then
            select * into v_due from @schema@.claim_due(s.id, w);
            ids := v_due.ids;
            attempts := v_due.attempts;
            suspicions := v_due.suspicions;
            v_lanes := v_lanes || v_due.lanes;
            -- New messages keep a share, or a crowd of retries would shut them out.
            p_admit := greatest(p_admit - cardinality(ids), (p_admit + 7) / 8);
            w.room := w.room - cardinality(ids);
            w.bytes := w.bytes - v_due.bytes;
            w.suspect := w.suspect and not coalesce(suspicions[1] >= 2, false);
        end if;

        if p_admit > 0 then
            select * into v_new from @schema@.advance(s, w, p_admit, v_theirs, v_lanes, p_full_lanes);
            ids := ids || v_new.ids;
            v_lanes := v_lanes || v_new.lanes;
            more := v_new.more;
            contended := v_new.contended;
        end if;
    end if;

    if p_holding or ids <> '{}' or stalled <> '{}' then
        insert into @schema@.leases (subscription_id, id, claim, expires_at, hungry_until, lanes)
        values (s.id, w.lease, w.claim, clock_timestamp() + p_lease_time,
                case when w.hungry and ids <> '{}' then clock_timestamp() + interval '250 ms' else v_mine.hungry_until end,
                array(select distinct unnest(v_lanes)))
        on conflict (subscription_id, id) do update
        set claim = excluded.claim, expires_at = excluded.expires_at, hungry_until = excluded.hungry_until, lanes = excluded.lanes;
    elsif v_mine.id is not null then
        delete from @schema@.leases where subscription_id = s.id and id = w.lease;
    end if;
    wait_us := date_part('epoch', @schema@.next_due(s.id, w.lease, w.suspect) - clock_timestamp()) * 1e6;
end $$;
