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
