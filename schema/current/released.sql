-- What only earlier releases call. Each function passes the call on to today's, so that
-- their workers keep today's rules. Neither arguments nor columns may change.

-- The exchange of a worker of version 1.
create function @schema@.exchange(
    p_subscription integer, p_serial boolean, p_dead_blocks boolean,
    w @schema@.demand, p_admit integer, p_known bigint, p_lease_time interval, p_notify boolean,
    p_acks bigint[], p_ack_runs bigint[], p_given_back bigint[], p_failures jsonb,
    p_holding boolean, p_lanes text[], p_full_lanes text[],
    out status text, out ids bigint[], out attempts integer[], out suspicions integer[],
    out stalled bigint[], out more boolean, out contended boolean, out wait_us bigint
)
language plpgsql as $$
begin
    select x.status, x.ids, x.attempts, x.suspicions, x.stalled, x.more, x.contended, x.wait_us
    into status, ids, attempts, suspicions, stalled, more, contended, wait_us
    from @schema@.exchange(
        p_subscription => p_subscription, p_serial => p_serial, p_dead_blocks => p_dead_blocks,
        p_lease => w.lease, p_claim => w.claim, p_known => p_known, p_lease_time => p_lease_time, p_notify => p_notify,
        p_room => w.room, p_bytes => w.bytes, p_run => w.run, p_slots => w.slots, p_suspect => w.suspect, p_admit => p_admit,
        p_hungry => w.hungry, p_acks => p_acks, p_ack_runs => p_ack_runs, p_given_back => p_given_back, p_failures => p_failures,
        p_holding => p_holding, p_lanes => p_lanes, p_full_lanes => p_full_lanes) x;
end $$;

-- The idle poll of version 1: the subscriptions that have nothing to admit.
create function @schema@.caught_up(p_subscriptions integer[]) returns table (id integer, wait_us bigint)
language plpgsql as $$
begin
    return query select u.* from @schema@.survey(p_subscriptions) s, unnest(s.ids, s.waits_us) u where not s.more;
end $$;

-- The command of version 1 takes NULL to mean that nothing has changed, so these three do all
-- the pages in its one transaction.
create function @schema@.unsubscribe(p_subscription integer) returns boolean
language plpgsql as $$
declare
    v_result boolean;
begin
    loop
        v_result := @schema@.unsubscribe_page(p_subscription);
        exit when not exists (select from @schema@.subscriptions where id = p_subscription and reshape is not null);
    end loop;
    return v_result;
end $$;

create function @schema@.rewind(p_subscription integer, p_first bigint, p_consumer text, p_since timestamptz) returns bigint
language plpgsql as $$
declare
    v_result bigint;
begin
    loop
        v_result := @schema@.rewind_page(p_subscription, p_first, p_consumer, p_since);
        exit when not exists (select from @schema@.subscriptions where id = p_subscription and reshape is not null);
    end loop;
    return v_result;
end $$;

create function @schema@.change_subscription(
    p_subscription integer, p_group text, p_pattern text, p_serial boolean, p_dead_blocks boolean
) returns boolean
language plpgsql as $$
declare
    v_result boolean;
begin
    loop
        v_result := @schema@.change_page(p_subscription, p_group, p_pattern, p_serial, p_dead_blocks);
        exit when not exists (select from @schema@.subscriptions where id = p_subscription and reshape is not null);
    end loop;
    return v_result;
end $$;

create function @schema@.requeue(p_subscription integer, p_ids bigint[]) returns bigint
language plpgsql as $$
begin
    return @schema@.requeue(p_subscription, p_ids, null);
end $$;

create function @schema@.discard(p_subscription integer, p_ids bigint[], p_only_dead boolean) returns bigint
language plpgsql as $$
begin
    return @schema@.discard(p_subscription, p_ids, p_only_dead, null);
end $$;

-- A unique enqueue of version 1 that has waited for the migration's locks goes on with its old body, which calls this.
create function @schema@.unfinished_job(p_message bigint) returns text
language plpgsql stable as $$
begin
    return (select uuid from @schema@.job_standing(p_message) where state <> 'dead' and not stopping);
end $$;

create function @schema@.read_messages(p_ids bigint[], p_runs bigint[])
returns table (
    id bigint, topic text, key text, uuid text, metadata jsonb, payload bytea,
    max_attempts integer, published_at timestamptz, waited_us bigint
)
language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set max_parallel_workers_per_gather = 0 as $$
begin
    return query
    select m.id, m.topic, m.key, m.uuid, m.metadata, m.payload, coalesce(m.max_attempts, 0), m.published_at,
           (date_part('epoch', statement_timestamp() - greatest(m.due_at, m.published_at)) * 1e6)::bigint
    from (
        select * from @schema@.messages m where m.id = any (p_ids)
        union all
        select m.*
        from generate_series(1, cardinality(p_runs), 2) i
        cross join lateral (select * from @schema@.messages m where m.id between p_runs[i] and p_runs[i + 1] offset 0) m
    ) m;
end $$;
