-- What a worker reads without the subscription's lock, since taking that writes WAL.

-- yields is true if a worker should take nothing for now: another's handlers already
-- wait for the database, and much of the backlog ahead would have to queue behind
-- busy lanes, which doubles a message's writes. Of several such workers, the one with
-- the highest lease id goes on. This is only advice, and needs no lock.
create function @schema@.yields(s @schema@.subscriptions, w @schema@.request) returns boolean
language plpgsql stable as $$
declare
    c_sample constant integer := 32;           -- messages ahead that are judged
    c_reach  constant integer := 1024;         -- ids among which they are sought
    c_queued constant integer := c_sample / 8; -- how many of them may have to queue
    v_ahead  text[];
begin
    if coalesce(w.lease = (
        select max(id) from @schema@.leases where subscription_id = s.id and hungry_until > clock_timestamp() and lanes <> '{}'
    ), true) then
        return false;
    end if;
    v_ahead := array(
        select @schema@.lane_of(s.serial, key) from @schema@.messages
        where id > s.last_id and id <= s.last_id + c_reach and @schema@.matches(s.pattern, topic)
        order by id
        limit c_sample);
    return cardinality(v_ahead) = c_sample and c_queued < (
        select count(*) from unnest(v_ahead) ahead (lane)
        where lane in (select unnest(lanes) from @schema@.leases where subscription_id = s.id and id <> w.lease)
           or exists (select from @schema@.parked_head(s.id, ahead.lane)));
end $$;

-- look spares a worker that brings nothing the lock. Its status is NULL if there may be
-- something to take, and otherwise it is the exchange's whole reply.
create function @schema@.look(
    p_subscription integer, p_serial boolean, p_dead_blocks boolean, p_pattern text, w @schema@.request,
    out status text, out wait_us bigint, out new_pattern text
)
language plpgsql as $$
declare
    s      @schema@.subscriptions;
    v_next timestamptz;
begin
    -- Most often it is plain that the log has more, and that nobody else is at it.
    if exists (
        select from @schema@.subscriptions
        where id = p_subscription and last_id < pg_sequence_last_value('@schema@.messages_id_seq') and not paused
          and not exists (select from @schema@.leases where subscription_id = p_subscription)
    ) then
        return;
    end if;
    s := @schema@.load_subscription(p_subscription, p_serial, p_dead_blocks, false);
    new_pattern := case when s.pattern <> p_pattern then s.pattern end;
    status := case when s.paused or new_pattern is not null then 'paused' when @schema@.yields(s, w) then 'yielded' end;
    if status is null and @schema@.last_message_id() = s.last_id and s.target is null and s.reshape is null then
        v_next := @schema@.next_due(s.id, w.lease, w.suspect);
        if (v_next is null or v_next > clock_timestamp())
            and not exists (select from @schema@.stragglers(s, pg_current_snapshot(), 1))
        then
            status := 'ok';
            wait_us := date_part('epoch', v_next - clock_timestamp()) * 1e6;
        end if;
    end if;
end $$;

create function @schema@.waited_us(due_at timestamptz, published_at timestamptz) returns bigint
language sql stable as $$ select (date_part('epoch', statement_timestamp() - greatest(due_at, published_at)) * 1e6)::bigint $$;

-- read_messages returns what a worker needs of the messages that it has leased. It
-- is a function so that a plan made while the log was tiny cannot scan it.
--
-- Consecutive ids come in p_runs, as pairs of the first and the last. A run costs one
-- descent of the index, where a list costs one for each id.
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
           @schema@.waited_us(m.due_at, m.published_at)
    from (
        select * from @schema@.messages m where m.id = any (p_ids)
        union all
        select m.*
        from generate_series(1, cardinality(p_runs), 2) i
        cross join lateral (select * from @schema@.messages m where m.id between p_runs[i] and p_runs[i + 1] offset 0) m
    ) m;
end $$;
