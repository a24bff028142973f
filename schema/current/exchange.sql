-- exchange is a worker's one call to the database. Under the subscription's lock it runs
-- five steps, each with a file of its own, and renews the worker's lease. It must run at
-- READ COMMITTED.
--
-- A worker numbers the exchanges of a lease in p_claim, and says in p_known which was the
-- last that it saw succeed, or 0 for a new lease. That makes it safe to send the same
-- results again after any error.
--
-- Workers name the arguments and the columns, so both can grow: give a new argument a
-- default. The reply holds ids, and at most 8 KiB of messages. PostgreSQL sends it before it
-- commits, so a reply that the sockets cannot buffer would let a frozen worker keep the lock.
--
-- The tables are nearly empty whenever they are analyzed, hence the planner settings.
-- When they are large instead, a parallel plan would start processes for a single probe.
create function @schema@.exchange(
    p_subscription integer, p_serial boolean, p_dead_blocks boolean,
    p_lease bigint, p_claim bigint, p_known bigint, p_lease_time interval, p_notify boolean,
    -- See the type request.
    p_room integer, p_bytes bigint, p_run integer, p_slots integer, p_suspect boolean, p_admit integer,
    p_hungry boolean,    -- whether its handlers are quick, and had to wait for its last exchange
    p_acks bigint[], p_ack_runs bigint[], -- consecutive ids come in runs, as pairs of the first and the last
    p_given_back bigint[], p_failures jsonb,
    p_holding boolean,   -- whether the worker holds anything besides these
    p_lanes text[],      -- the lanes in which it does
    p_full_lanes text[], -- those of them in which it wants no more
    p_group text default null,          -- what the worker subscribed to
    p_pattern text default null,
    p_keep_alive interval default null, -- how long a temporary subscription is to last
    p_worker text default null,
    -- Its runs that have lasted for some seconds: how many, and the oldest with their ages.
    p_slow integer default 0, p_slow_ids bigint[] default null, p_slow_us bigint[] default null,
    p_ahead integer default 1000, -- messages to read from the log in order to rank them, even with no room
    p_open_lanes text[] default null, -- those of p_lanes whose messages wait for a batch to fill
    -- By message id, what runs say besides their verdicts: a detail for the history, that an ack is a
    -- discard, and what heed reads.
    p_remarks jsonb default null,
    out status text,     -- ok, paused, yielded, or lost: the lease is gone and nothing was done
    out ids bigint[],
    out attempts integer[], out suspicions integer[], -- of the first ids; the others have none
    out bytes bigint,    -- of all of them
    out messages text,   -- those of ids, as JSON, if they are few and small
    out stalled bigint[],
    out more boolean,    -- the log has more to admit
    out contended boolean, -- most of what was admitted had to queue behind held lanes
    out wait_us bigint,  -- until next_due()
    out behind boolean,  -- call again at once, even with no room: see gather
    out backed_up boolean, -- one of p_open_lanes has more that is due, and gets none of it until it has moved on
    out start_within_us bigint, -- from the start of the statement. A rate forbids starting ids later
    out new_pattern text -- if that is not p_pattern, the subscription is paused for this worker
)
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
set plan_cache_mode = force_generic_plan set max_parallel_workers_per_gather = 0 set lock_timeout = '3s' as $$
declare
    c_hungry_for constant interval := '250 ms'; -- see yields()
    c_few        constant integer := 8;
    c_little     constant integer := 8192;
    w         @schema@.request := row(p_lease, p_claim, p_room, p_bytes, p_run, p_slots, p_suspect, p_admit);
    s         @schema@.subscriptions;
    l         @schema@.leases;
    v_mine    @schema@.leases;
    v_others  @schema@.leases[] := '{}';
    v_theirs  text[] := '{}';
    v_spilled boolean := false;
    v_moved   integer := 0;
    v_lanes   text[] := '{}'; -- of what this call leases
    v_looked  record;
    v_settled record;
    v_claimed record;
    v_new     record;
    v_sight   record;
    v_ranks   boolean := false;
begin
    ids := '{}';
    bytes := 0;
    stalled := '{}';
    more := false;
    contended := false;
    behind := false;

    if p_claim = 1 and p_keep_alive is null then
        v_looked := @schema@.look(p_subscription, p_serial, p_dead_blocks, p_pattern, w);
        status := v_looked.status;
        wait_us := v_looked.wait_us;
        new_pattern := v_looked.new_pattern;
        if status is not null then
            return;
        end if;
    end if;

    s := @schema@.load_subscription(p_subscription, p_serial, p_dead_blocks, true);
    -- A failover can lose a subscription, and give its id to another. Only a lasting one is renamed.
    if s.consumer_group <> p_group and (s.revision = 0 or p_keep_alive is not null) then
        perform @schema@.check_alive(null);
    end if;
    new_pattern := case when s.pattern <> p_pattern then s.pattern end;
    s.paused := s.paused or new_pattern is not null;
    if s.expires_at < clock_timestamp() + p_keep_alive * 0.9 then
        update @schema@.subscriptions set expires_at = clock_timestamp() + p_keep_alive where id = s.id;
    end if;
    for l in select * from @schema@.leases where subscription_id = s.id loop
        if l.id = p_lease then
            v_mine := l;
        else
            v_others := v_others || l;
        end if;
    end loop;
    -- A lease that is behind what its worker knows means that the database has lost
    -- commits, as in a failover to a standby that lagged.
    if v_mine.revoked or v_mine.claim >= p_claim or coalesce(v_mine.claim, 0) < p_known then
        status := 'lost';
        return;
    end if;

    -- An operator who was interrupted has left this to the workers.
    if s.reshape is not null then
        if not s.paused then
            perform @schema@.carry_on(s);
        end if;
        status := case when s.paused then 'paused' else 'ok' end;
        more := not s.paused;
        return;
    end if;

    if v_mine.id is not null then
        v_settled := @schema@.settle(s, v_mine, p_known, p_acks, p_ack_runs, p_given_back, p_failures, p_remarks, p_lanes);
        v_mine := v_settled.l;
        v_moved := v_settled.settled;
        stalled := v_settled.stalled;
        p_lanes := p_lanes || v_settled.stalled_lanes;
        p_full_lanes := p_full_lanes || v_settled.stalled_lanes;
        -- Under a limit, others wait for the places that this worker does not want again.
        if p_notify and (p_given_back <> '{}' or (s.in_force is not null and v_moved > 0 and w.room = 0)) then
            perform @schema@.wake(s.pattern);
        end if;
    end if;
    if v_others <> '{}' then
        select r.lanes, r.spilled into v_theirs, v_spilled from @schema@.recover(v_others) r;
    end if;

    if @schema@.is_queue(s) then
        more := @schema@.withdraw(s, v_theirs || p_lanes);
    end if;

    if not s.paused and not more and (w.room > 0 or p_ahead > 0) then
        v_sight := @schema@.foresee(s, w);
        v_ranks := v_sight.ranks;
    end if;

    status := 'ok';
    if s.paused then
        status := 'paused';
        more := false;
    elsif more then
        null; -- what is due may be withdrawn
    elsif v_ranks then
        -- Where only rates are limited, quick handlers may take what they start in 5 ms, as p_run is for 100.
        -- A worker of version 1 would not give back what then comes too late.
        if s.in_force is not null and not s.in_force ? 'concurrency' and not s.counts_tenants and p_worker is not null then
            w.slots := least(w.slots::bigint * (1 + w.run / 20), 1000000);
        end if;
        -- All the workers read ahead, and each waits for the pages of the others.
        v_claimed := @schema@.serve(
            s, w, v_mine, v_sight.marked, v_sight.hidden, (p_ahead + cardinality(v_others)) / (1 + cardinality(v_others) / 2), v_theirs || p_lanes);
        w := v_claimed.w;
        ids := v_claimed.ids;
        attempts := v_claimed.attempts;
        suspicions := v_claimed.suspicions;
        v_lanes := v_lanes || v_claimed.lanes;
        more := v_claimed.more;
        behind := v_claimed.behind;
        start_within_us := date_part('epoch', v_claimed.start_by - statement_timestamp()) * 1e6;
    elsif w.room > 0 and v_others <> '{}' and @schema@.yields(s, w) then
        status := 'yielded';
    elsif w.room > 0 then
        v_claimed := @schema@.claim(s, w);
        w := v_claimed.w;
        ids := v_claimed.ids;
        attempts := v_claimed.attempts;
        suspicions := v_claimed.suspicions;
        v_lanes := v_lanes || v_claimed.lanes;
        if w.admit > 0 then
            v_new := @schema@.admit(
                s, w, v_theirs || p_lanes || v_lanes, v_theirs || p_full_lanes || case when w.run = 1 then v_lanes end, v_spilled);
            w := v_new.w;
            ids := ids || v_new.ids;
            v_lanes := v_lanes || v_new.lanes;
            more := v_new.more;
            contended := v_new.contended;
        end if;
    end if;
    bytes := p_bytes - w.bytes;
    -- A job is read after the commit, to see a cancel that came while it was being leased.
    if cardinality(ids) between 1 and c_few and bytes < c_little * 3 / 4 and p_worker is not null and not @schema@.is_queue(s) then
        select json_agg(json_build_object(
            'id', m.id, 'topic', m.topic, 'key', m.key, 'uuid', m.uuid, 'metadata', m.metadata::text, 'payload', encode(m.payload, 'base64'),
            'max_attempts', m.max_attempts, 'published_us', (extract(epoch from m.published_at) * 1000000)::bigint,
            'waited_us', @schema@.waited_us(m.due_at, m.published_at)))
        into messages
        from @schema@.messages m where m.id = any (ids);
        messages := case when octet_length(messages) <= c_little then messages end;
    end if;
    if p_open_lanes <> '{}' then
        backed_up := exists (
            select from unnest(@schema@.maybe_parked(s.id, p_open_lanes)) open (lane) cross join lateral @schema@.parked_head(s.id, open.lane) head
            where head.due_at <= clock_timestamp());
    end if;

    if p_holding or ids <> '{}' or stalled <> '{}' then
        if v_mine.id is null then
            select s.id, p_lease, '{}', 0, 0 into v_mine.subscription_id, v_mine.id, v_mine.ids, v_mine.spilled, v_mine.strained;
        end if;
        v_mine.claim := p_claim;
        v_mine.worker := p_worker;
        v_mine.slow_count := nullif(p_slow, 0);
        v_mine.slow_ids := p_slow_ids;
        v_mine.slow_since := null;
        if p_slow > 0 then
            v_mine.slow_since := array(select statement_timestamp() - us * interval '1 microsecond' from unnest(p_slow_us) us);
        end if;
        v_mine.expires_at := clock_timestamp() + p_lease_time;
        if p_hungry and ids <> '{}' and not v_ranks then
            v_mine.hungry_until := clock_timestamp() + c_hungry_for;
        end if;
        perform @schema@.store_lease(v_mine, p_lanes, ids, v_lanes, v_moved + cardinality(ids));
    elsif v_mine.id is not null then
        delete from @schema@.leases where subscription_id = s.id and id = p_lease;
    end if;
    if s.in_force is null or @schema@.lease_size(v_mine) + cardinality(ids) < w.slots then
        wait_us := date_part('epoch', @schema@.next_due(s.id, w.lease, w.suspect) - clock_timestamp()) * 1e6;
    end if;
end $$;
