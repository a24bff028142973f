-- The first step of an exchange: a worker's results. Every write names the lease, so a worker
-- that has lost it changes nothing.

-- settle stores the results of the worker that holds l, and makes the next delivery of each
-- lane that it has left due. p_lanes are those in which it goes on. It returns what is left of
-- the lease, and what give_back does.
create function @schema@.settle(
    s @schema@.subscriptions, inout l @schema@.leases, p_known bigint,
    p_acks bigint[], p_ack_runs bigint[], p_given_back bigint[], p_failures jsonb, p_remarks jsonb, p_lanes text[],
    out stalled bigint[], out stalled_lanes text[], out settled integer
)
language plpgsql as $$
declare
    v_left int8multirange := @schema@.ranges_of(p_acks || p_given_back);
    v_rest record;
begin
    stalled := '{}';
    stalled_lanes := '{}';
    settled := cardinality(p_acks) + cardinality(p_given_back);
    for i in 1 .. cardinality(p_ack_runs) by 2 loop
        v_left := v_left + int8multirange(int8range(p_ack_runs[i], p_ack_runs[i + 1] + 1));
        settled := settled + p_ack_runs[i + 1] - p_ack_runs[i] + 1;
    end loop;
    if l.claim > p_known then
        v_left := v_left + @schema@.ranges_of(@schema@.forget_claims(s, l, p_known));
    end if;
    if p_remarks is not null and @schema@.has_probes(s) then
        p_failures := @schema@.heed(s, l.id, p_remarks, p_failures);
    end if;
    if s.counts_tenants then
        perform @schema@.free_places(s, l.id, p_acks || array(
            select generate_series(p_ack_runs[i], p_ack_runs[i + 1]) from generate_series(1, cardinality(p_ack_runs), 2) i));
    end if;
    perform @schema@.finish(s.id, l.id, l.worker, p_acks, p_ack_runs, p_remarks);
    if p_given_back <> '{}' then
        select g.stalled, g.stalled_lanes into stalled, stalled_lanes from @schema@.give_back(s, l, p_given_back, p_failures, p_remarks) g;
        v_left := v_left - @schema@.ranges_of(stalled);
    end if;
    if (p_acks <> '{}' or p_ack_runs <> '{}') and (s.failing_since is not null or p_given_back <> '{}') then
        update @schema@.subscriptions set failing_since = null, failed_runs = 0 where id = s.id and failing_since is not null;
    end if;
    if @schema@.is_queue(s) then
        perform @schema@.reopen(s.pattern, v_left);
    end if;
    v_rest := @schema@.let_go(l, v_left);
    l := v_rest.l;
    if l.lanes <> '{}' or v_rest.lanes <> '{}' then
        perform @schema@.promote(s.id, queued, p_lanes || stalled_lanes)
        from @schema@.maybe_parked(s.id, l.lanes || v_rest.lanes) queued
        where queued <> '{}';
    end if;
end $$;

-- beside_kept is the error to show for an event that is no handler's failure. A snooze that
-- gives no reason adds nothing to the earlier error.
create function @schema@.beside_kept(event text, kept text) returns text
language sql immutable as $$
    select case when coalesce(kept, '') = '' then event when starts_with(event, 'snoozed for ') then kept
                else event || '; the last error was: ' || kept end
$$;

-- give_back parks released and failed deliveries. p_failures maps a message id to
-- its verdict. A row that a handler's transaction has locked stays leased, and is
-- returned with its lane, for the worker to give back later.
create function @schema@.give_back(
    s @schema@.subscriptions, l @schema@.leases, p_ids bigint[], p_failures jsonb, p_remarks jsonb,
    out stalled bigint[], out stalled_lanes text[]
)
language plpgsql as $$
declare
    v_locked bigint[];
begin
    v_locked := array(
        select message_id from @schema@.deliveries
        where message_id = any (p_ids) and subscription_id = s.id and lease_id = l.id
        for update skip locked);
    select coalesce(array_agg(message_id), '{}'), coalesce(array_agg(lane) filter (where lane <> ''), '{}')
    into stalled, stalled_lanes
    from @schema@.deliveries
    where message_id = any (array(select unnest(p_ids) except select unnest(v_locked)))
      and subscription_id = s.id and lease_id = l.id;

    perform @schema@.free_places(s, l.id, v_locked);
    -- A commit whose reply was lost looked like a failure to the worker.
    perform @schema@.finish(s.id, l.id, l.worker, array(
        select message_id from @schema@.deliveries where message_id = any (v_locked) and subscription_id = s.id and committed));

    update @schema@.deliveries d
    set lease_id = null, claim = null, last_run = null,
        (state, lane, due_at, attempts, unproven, suspicion, failed_at, last_error, kept_error, waits_for) = (
            select case when f.dead then 'dead' else @schema@.parked_state(d.lane) end,
                   case when f.dead and (f.unblock or not s.dead_blocks) then '' else d.lane end,
                   coalesce(clock_timestamp() + f.delay_us * interval '1 microsecond', d.due_at),
                   least(d.attempts::bigint + coalesce(f.spend::integer, 0), 2147483646),
                   case when f.spend is not true then d.unproven end,
                   case verdict
                       when 'failed' then 0
                       -- It may come from a worker that could not judge a crash on the last attempt.
                       when 'snoozed' then case when d.suspicion = 3 then 3 else 0 end
                       when 'lapsed' then case when d.last_run then 3 else d.suspicion end
                       else d.suspicion end,
                   case verdict when 'released' then d.failed_at else clock_timestamp() end,
                   case verdict when 'released' then d.last_error when 'snoozed' then @schema@.beside_kept(f.error, kept) else f.error end,
                   case verdict when 'released' then d.kept_error when 'snoozed' then coalesce(kept, '') end,
                   case verdict when 'released' then d.waits_for else f.waits_for end
            from jsonb_to_record(coalesce(p_failures -> d.message_id::text, '{}'))
                    as f (spend boolean, dead boolean, unblock boolean, lapsed boolean, delay_us bigint, error text, waits_for text),
                lateral (
                    select case when f.spend is null then 'released' when f.lapsed then 'lapsed' when f.spend or f.dead then 'failed' else 'snoozed' end,
                           coalesce(d.kept_error, d.last_error)) judged (verdict, kept))
    where message_id = any (v_locked) and subscription_id = s.id;
    perform @schema@.note_due(s.id, v_locked);
    perform @schema@.note_failures(s.id, array(
        select row(message_id, failed_at, case when p_failures -> message_id::text -> 'lapsed' = 'true' then 'crashed' else 'failed' end,
                   attempts, l.worker, last_error)::@schema@.entry
        from @schema@.deliveries
        where message_id = any (array(select id from unnest(v_locked) id where p_failures -> id::text -> 'spend' = 'true')) and subscription_id = s.id
    ), p_remarks);
end $$;

-- commit_delivery is the last statement of a handler's transaction. It fails unless
-- the claim still holds the row, and its row lock makes a takeover skip the row
-- until the transaction ends. The lane stays with the lease, so this needs no
-- subscription lock. It also fails for a job that another transaction has cancelled.
create function @schema@.commit_delivery(p_subscription integer, p_message bigint, p_lease bigint, p_claim bigint) returns void
language plpgsql set enable_seqscan = off as $$
declare
    v_cancelled boolean;
begin
    update @schema@.deliveries set committed = true
    where message_id = p_message and subscription_id = p_subscription
      and lease_id = p_lease and claim = p_claim and not committed
    returning cancelled or exists (
        select from @schema@.cancels c
        where c.message_id = p_message and c.outcome <> 'superseded' and c.xid <> pg_current_xact_id()
          and (select @schema@.is_queue(s) from @schema@.subscriptions s where s.id = p_subscription))
    into v_cancelled;
    if not found then
        raise exception 'the lease on message % was lost', p_message using errcode = 'OB004';
    elsif v_cancelled then
        raise exception 'job % was cancelled', p_message using errcode = 'OB006';
    end if;
end $$;

-- commit_deliveries is commit_delivery for a batch, whose last claim is p_claim: what has been
-- leased again since has a later one. For one message it would cost a fifth of a small transaction more.
create function @schema@.commit_deliveries(p_subscription integer, p_messages bigint[], p_lease bigint, p_claim bigint) returns void
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    v_held      integer;
    v_cancelled bigint;
begin
    with marked as (
        update @schema@.deliveries d set committed = true
        where message_id = any (p_messages) and subscription_id = p_subscription
          and lease_id = p_lease and claim <= p_claim and not committed
          -- After a takeover, an earlier exchange that was held up can make a lease of this id again.
          and (select l.claim from @schema@.leases l where l.subscription_id = p_subscription and l.id = p_lease) >= p_claim
        returning message_id, cancelled or ((select @schema@.is_queue(s) from @schema@.subscriptions s where s.id = p_subscription) and exists (
            select from @schema@.cancels c
            where c.message_id = d.message_id and c.outcome <> 'superseded' and c.xid <> pg_current_xact_id()
            offset 0)) as cancelled
    )
    select count(*), min(message_id) filter (where cancelled) into v_held, v_cancelled from marked;
    if v_held < cardinality(p_messages) then
        raise exception 'the lease on message % was lost', p_messages[1] using errcode = 'OB004';
    elsif v_cancelled is not null then
        raise exception 'job % was cancelled', v_cancelled using errcode = 'OB006';
    end if;
end $$;
