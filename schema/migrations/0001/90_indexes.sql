-- Indexes for operators. Each is partial, so that no query of a worker can be planned
-- onto it: a topic is never empty, but only a query that says so may use that index.

-- Lists the topics, and counts a backlog without reading its rows.
create index messages_by_topic on @schema@.messages (topic, id) include (due_at) where topic <> '';
create index messages_by_key on @schema@.messages (key, id) where key <> '';
-- UUIDs are random, so this is written all over. Their hashes keep it small.
create index messages_by_uuid on @schema@.messages (hashtext(uuid)) where uuid <> '';

create index deliveries_dead on @schema@.deliveries (message_id, subscription_id) where state = 'dead';
