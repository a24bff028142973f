-- 5,000,000 finished messages, 100,000 dead letters and a backlog of 1,000,000, with
-- 256-byte payloads on ten topics. Half of the backlog is blocked behind the dead letters,
-- and half has not been read. Indexes are built after the load, which is quicker.
create temporary table saved_indexes as
select indexname, indexdef from pg_indexes where schemaname = 'outbox' and indexname like any (array['messages\_by\_%', 'deliveries\_by\_%']);
do $$
declare v_name text;
begin
    for v_name in select indexname from saved_indexes loop
        execute format('drop index outbox.%I', v_name);
    end loop;
end $$;

insert into outbox.messages (topic, key, uuid, payload, published_at)
select case when i % 1000 = 0 and i < 5000000 then 'audit' when i < 100 then 'refund' else 'order.' || i % 10 end,
       case when i <= 5000000 then 'customer-' || i % 1000000 when i <= 5600000 then 'stuck-' || i % 100000 else 'fresh-' || i % 100000 end,
       md5(i::text)::uuid::text, convert_to(repeat('x', 256), 'UTF8'), now() - (6100000 - i) * interval '50 ms'
from generate_series(1, 6100000) i;

-- Group "refunds" was abandoned at the start of the log.
insert into outbox.subscriptions (consumer_group, pattern, serial, dead_blocks, last_id, last_position, seen, epoch, floor_id)
select g, p, false, true, last_id, last_id, (x || ':' || x || ':')::pg_snapshot, 0, 0
from (values ('shop', 'order.*', 5600000), ('mail', 'order.1', 6100000), ('refunds', 'refund', 0)) s (g, p, last_id),
     (select pg_current_xact_id()::text::bigint + 1 as x) next_xid;

insert into outbox.deliveries (message_id, subscription_id, position, due_at, size, lane, state, attempts, failed_at, last_error)
select m.id, s.id, m.id, m.published_at, 256, m.key, case when dead then 'dead' else 'waiting' end::outbox.delivery_state,
       case when dead then 10 else 0 end, case when dead then now() end, case when dead then 'charge ' || m.uuid || ': the card was declined' end
from outbox.subscriptions s, outbox.messages m, lateral (select m.id <= 5100000 as dead) d
where s.consumer_group = 'shop' and m.id between 5000001 and 5600000;

set local maintenance_work_mem = '512MB';
do $$
declare v_definition text;
begin
    for v_definition in select indexdef from saved_indexes loop
        execute v_definition;
    end loop;
end $$;
