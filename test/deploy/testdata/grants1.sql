-- The grants that the manual of schema version 1 gave, in its blocks.

grant usage on schema outbox to outbox_publisher;
grant insert on outbox.messages to outbox_publisher;

grant select, insert, update on outbox.unique_jobs to outbox_publisher;
grant select (id, xid, topic, uuid) on outbox.messages to outbox_publisher;
grant select on outbox.subscriptions, outbox.deliveries to outbox_publisher;

grant usage on schema outbox to outbox_worker;
grant select on all tables in schema outbox to outbox_worker;
grant select on sequence outbox.messages_id_seq to outbox_worker;
grant insert, delete on outbox.messages to outbox_worker;
grant insert, update on outbox.subscriptions, outbox.periodic_jobs to outbox_worker;
grant insert, update, delete on outbox.deliveries, outbox.leases, outbox.inbox, outbox.unique_jobs to outbox_worker;
grant update (cluster, epoch, floor_id) on outbox.settings to outbox_worker;

grant usage on schema outbox to outbox_operator;
grant select on all tables in schema outbox to outbox_operator;
grant select, update on all sequences in schema outbox to outbox_operator;
grant insert, delete on outbox.messages to outbox_operator;
grant update on outbox.settings to outbox_operator;
grant update, delete on outbox.subscriptions, outbox.leases, outbox.inbox, outbox.unique_jobs to outbox_operator;
grant insert, update, delete on outbox.deliveries to outbox_operator;
