-- The messages that each consumer has handled. A row is inserted in the transaction
-- that does the work, so a second copy waits for the first, and runs only if that
-- rolls back. Rows are never updated.
create table @schema@.inbox (
    created_at timestamptz not null default now(),
    consumer   text collate "C" not null,
    message_id text collate "C" not null,
    primary key (consumer, message_id)
) with (autovacuum_vacuum_scale_factor = 0.05);

-- Retention deletes from the old end.
create index inbox_by_age on @schema@.inbox (created_at);
