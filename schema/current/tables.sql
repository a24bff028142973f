-- The migrations that have been applied.
create table @schema@.outbox_migrations (
    version    integer primary key,
    applied_at timestamptz not null default now()
);

-- One row that describes the installation. Its row lock also orders retention
-- (FOR UPDATE) against the creation or rewinding of a subscription (FOR SHARE).
create table @schema@.settings (
    singleton       boolean primary key default true check (singleton),
    -- How long finished messages and inbox records are kept. NULL is for ever.
    retention       interval default '7 days' check (retention >= interval '0'),
    inbox_retention interval default '30 days' check (inbox_retention >= interval '0'),
    -- The cluster whose transaction ids the log holds above floor_id. The epoch
    -- counts the moves from one cluster to another.
    cluster         bigint not null,
    epoch           integer not null default 0,
    floor_id        bigint not null default 0
);

-- The log. Rows are never updated, and only retention deletes them.
-- The id sequence must keep CACHE 1: order depends on ids rising with time.
create table @schema@.messages (
    id           bigint generated always as identity primary key,
    xid          xid8 not null default pg_current_xact_id(),
    published_at timestamptz not null default clock_timestamp(),
    due_at       timestamptz, -- NULL: at once
    max_attempts integer,     -- NULL: as the consumer is configured
    topic        text collate "C" not null,
    key          text collate "C" not null default '',
    uuid         text collate "C" not null,
    metadata     jsonb,       -- NULL: none
    payload      bytea not null
) with (
    autovacuum_vacuum_scale_factor = 0.05,
    autovacuum_vacuum_insert_scale_factor = 0.05
);

-- Finds the rows of transactions that committed after a cursor passed their ids.
-- No transaction id is 0, but only a query that says so may use this index. Otherwise a
-- plan made while the log was tiny could scan all of it to find an id.
create index messages_by_xid on @schema@.messages (xid, id) where xid <> '0';

-- Finds the few urgent messages in a long backlog: see marks.sql.
create index messages_marked on @schema@.messages (topic, id) where metadata ?| '{_outbox_tenant,_outbox_priority}';

-- A consumer group's interest in a topic or pattern, and its cursor in the log.
-- Every write to a subscription's deliveries and leases holds this row's lock,
-- except for a worker's own marks on a delivery that it runs (see commit_delivery and
-- mark_runs), and a renewal (see renew).
create table @schema@.subscriptions (
    id             integer generated always as identity (cycle) primary key, -- temporary ones use many
    consumer_group text collate "C" not null,
    pattern        text collate "C" not null,
    serial         boolean not null,
    dead_blocks    boolean not null,
    paused         boolean not null default false,
    created_at     timestamptz not null default clock_timestamp(),
    -- The cursor: see admitted() for its meaning.
    last_id        bigint not null,
    seen           pg_snapshot not null,
    target         pg_snapshot,
    resume_xid     xid8,
    resume_id      bigint,
    epoch          integer not null,
    floor_id       bigint not null,
    moved_at       timestamptz not null default clock_timestamp(),
    last_position  bigint not null default 0,
    -- Where a scan for due deliveries may start, and until when: see due.sql.
    due_from       timestamptz not null default '-infinity',
    due_from_id    bigint not null default 0,
    due_until      timestamptz,
    -- A replay, deletion or change of mode that has begun: see reshape.sql.
    reshape        jsonb,
    -- The pause is not an operator's, and ends with the change that needs it.
    paused_for_change boolean not null default false,
    -- Counts the changes of name and mode, so that an idle worker notices one.
    revision       integer not null default 0,
    -- A temporary subscription has an expiry, and began after this message: see temporary.sql.
    expires_at     timestamptz,
    after_id       bigint not null default 0,
    -- Up to this id, only the table history can say that a message has succeeded.
    known_after    bigint not null default 0,
    -- The positions that led to no success. The others have, or still have a delivery.
    unsuccessful   bigint not null default 0,
    -- The runs that have failed since the last success, and when the first of them did.
    failing_since  timestamptz,
    failed_runs    bigint not null default 0,
    -- When an operator last let work go on that had long been due. A worker that polls may take a while to notice.
    resumed_at     timestamptz,
    -- It has had a marked message, a limit or a paused tenant. Until then nothing reads the table tenants.
    ranked         boolean not null default false,
    turns          jsonb,    -- see turns.sql
    ahead          bigint[], -- the ids above the cursor that have been admitted: see leap
    -- See rules.sql. in_force is NULL if nothing is limited.
    limits         jsonb,
    overrides      jsonb,
    in_force       jsonb,
    counts_tenants boolean not null default false, -- whether tenants.running is kept
    -- The rate's state, and until when the last start used it up: see rates.sql.
    started_at     timestamptz,
    opens_at       timestamptz,
    unique (consumer_group, pattern)
) with (fillfactor = 20, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

create index subscriptions_expiring on @schema@.subscriptions (expires_at) where expires_at is not null;

-- The ids during which a pattern had temporary subscriptions, for all that ended in one hour.
create table @schema@.listened (
    hour     bigint not null, -- since 1970
    after_id bigint not null,
    upto_id  bigint not null,
    noted_at timestamptz not null,
    pattern  text collate "C" not null,
    primary key (pattern, hour)
);

create index listened_wildcards on @schema@.listened (after_id) where strpos(pattern, '*') > 0;
create index listened_by_age on @schema@.listened (noted_at);

-- Everything that one worker holds in one subscription, with one expiry, so that
-- a renewal writes one row. It exists only while the worker holds something.
create table @schema@.leases (
    subscription_id integer not null,
    id              bigint not null,
    -- The number of the worker's latest exchange.
    claim           bigint not null,
    expires_at      timestamptz not null,
    -- Set when a takeover has begun but must wait for a handler's commit.
    revoked         boolean not null default false,
    -- Until then, the worker's handlers are known to outrun the database: see yields().
    hungry_until    timestamptz,
    -- The lanes and ids of its deliveries, but for those in holds: see holdings.sql. The ids
    -- are NULL in a lease that began under version 1.
    lanes           text[] collate "C" not null,
    ids             int8multirange,
    -- How many of its deliveries are in holds, and for how many exchanges in a row more should be.
    spilled         integer not null default 0,
    strained        smallint not null default 0,
    -- How many runs have lasted for some seconds, and the oldest of them. NULL: none.
    slow_count      integer,
    slow_ids        bigint[],
    slow_since      timestamptz[],
    -- Its host and process. A worker of version 1 gives none, and marks no last attempt.
    worker          text,
    primary key (subscription_id, id)
) with (fillfactor = 20, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

alter table @schema@.leases alter lanes set storage external, alter ids set storage external;

-- Deliveries that a large lease holds for long, so that its exchanges need not rewrite them.
create table @schema@.holds (
    message_id      bigint not null,
    lease_id        bigint not null,
    subscription_id integer not null,
    lane            text collate "C" not null,
    primary key (message_id, subscription_id)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);

create index holds_by_lane on @schema@.holds (subscription_id, lane) where lane <> '';

create type @schema@.delivery_state as enum (
    'leased',  -- held by a worker
    'due',     -- first in its lane: may be leased from due_at on
    'waiting', -- behind another delivery of its lane
    'dead'
);

-- A row for each admitted, unfinished message of a subscription. An ack deletes it.
--
-- A lane is what runs in order: the message's key, one constant in serial mode,
-- or '' for a delivery that waits for no other. In position order, a lane has
--   * some leased rows, all of one lease that lists the lane, then waiting rows; or
--   * one due or dead row, then waiting rows.
create table @schema@.deliveries (
    message_id      bigint not null,
    position        bigint not null,
    due_at          timestamptz not null,
    -- The fencing token: the lease, and the exchange of that lease that took the row.
    lease_id        bigint,
    claim           bigint,
    subscription_id integer not null,
    state           @schema@.delivery_state not null,
    size            integer not null,
    attempts        integer not null default 0, -- spent so far
    -- Raised by each lease that expires on the row, and cleared by a handler's
    -- verdict. From 2 on, a worker holds one such row at a time, so 3 means that
    -- this very message is the likely cause.
    suspicion       smallint not null default 0,
    -- The handler's transaction has committed: the row never runs again.
    committed       boolean not null default false,
    lane            text collate "C" not null,
    failed_at       timestamptz,
    last_error      text,
    -- What the last failure waits for, as a destination's recovery, or ''. It is NULL
    -- before the first failure, and after one that a worker of version 1 reported. See also acquit.
    waits_for       text collate "C",
    -- After a snooze or an expired lease, the handler's error from before, or ''. Otherwise NULL.
    kept_error      text,
    -- A run has started under this lease, and whether it is the last: see attempts.sql.
    last_run        boolean,
    -- How many of the latest attempts were charged by takeovers that found no such mark.
    unproven        integer,
    -- The job was cancelled while it was leased, and can no longer succeed. Otherwise NULL.
    cancelled       boolean,
    -- Both are NULL unless the message is marked: see marks.sql.
    tenant          text collate "C",
    priority        smallint,
    -- While it is due and lined up, the negative of its priority: see lines.sql. Otherwise NULL.
    rank            smallint,
    primary key (message_id, subscription_id)
) with (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 20000, autovacuum_vacuum_cost_delay = 1);

-- Leased rows are in none of these, so a message that is leased on admission and
-- then acked writes only the primary key. Their predicates also leave each query
-- one index to choose, however stale the statistics are.
-- Query the first through in_pile or in_piles.
create index deliveries_due on @schema@.deliveries (
    subscription_id, (case when suspicion >= 2 then 2 when priority is null then 0 else 1 end), due_at, message_id
) where state = 'due' and rank is null;
create index deliveries_lined on @schema@.deliveries (subscription_id, coalesce(tenant, ''), rank, due_at, message_id)
    where rank is not null;
create index deliveries_by_lane on @schema@.deliveries (subscription_id, lane, position)
    where state <> 'leased' and lane <> '';

-- A place in a tenant's line, or with no rank, among the due deliveries.
create type @schema@.place as (rank smallint, due_at timestamptz, message_id bigint);

-- A tenant of a subscription, for as long as it has deliveries lined up, runs under a limit, a rate to
-- wait out, failures, a pause or limits of its own. '' stands for the messages that have none.
create table @schema@.tenants (
    subscription_id integer not null,
    running         integer not null default 0,
    rank            smallint, -- that of the first head
    paused          boolean not null default false,
    started_at      timestamptz, -- see rates.sql
    -- NULL if it may start a run. Infinity if it is paused, is down or has no place free.
    opens_at        timestamptz,
    name            text collate "C" not null,
    -- For each rank that it has lined up, best first, a place before which it has nothing. NULL: none.
    heads           @schema@.place[],
    limits          jsonb,
    -- See probes.sql. It is down while it has a rest, ours or one that it asked for, even a past one.
    failing_since   timestamptz,
    lapses_at       timestamptz,
    rests_until     timestamptz,
    asked_until     timestamptz,
    probe_at        timestamptz, -- NULL unless it is down and may be probed. Infinity during a run.
    strikes         smallint,
    given_up        boolean,
    slow            boolean not null default false,
    primary key (subscription_id, name)
) with (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 1000);

create index tenants_in_turn on @schema@.tenants (subscription_id, rank, hashtextextended(name, 0)) where rank is not null and opens_at is null;
create index tenants_opening on @schema@.tenants (subscription_id, opens_at) where opens_at < 'infinity';
create index tenants_ruled on @schema@.tenants (subscription_id, name) where paused or limits is not null;
create index tenants_resting on @schema@.tenants (subscription_id, slow, probe_at) where probe_at < 'infinity' and rank is not null;
create index tenants_probed on @schema@.tenants (subscription_id) where slow and probe_at = 'infinity';

-- A delivery's failed attempts, what operators did to it, and how it ended: see history.sql.
create table @schema@.history (
    message_id      bigint not null,
    subscription_id integer not null,
    n               integer not null, -- from 1, with a gap where entries were dropped
    at              timestamptz not null,
    kind            text not null,    -- failed, crashed, requeued, replayed, or an ending
    attempt         integer,
    who             text,             -- the worker or the operator, if known
    error           text,             -- for an ending other than success, the last one
    detail          jsonb,            -- from the run's remark, if it left one
    primary key (message_id, subscription_id, n)
) with (autovacuum_vacuum_scale_factor = 0.05);

create index history_endings on @schema@.history (kind, message_id) where kind in ('discarded', 'cancelled', 'superseded');

-- Requests to end jobs, until an exchange has carried them out: see cancel.sql. Each
-- transaction inserts a row of its own, so that none waits for another.
create table @schema@.cancels (
    message_id bigint not null,
    xid        xid8 not null default pg_current_xact_id(),
    at         timestamptz not null default clock_timestamp(),
    -- The job may have one run, and ends by this request only if that fails.
    spare      boolean not null default false,
    deferred   boolean not null default false,
    outcome    text not null,             -- cancelled, discarded, or superseded, which interrupts no run
    queue      text collate "C" not null, -- the pattern of the job's queue
    who        text,
    primary key (message_id, xid, outcome)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

create index cancels_by_queue on @schema@.cancels (queue, deferred, message_id);

-- A job's progress and its result, as JSON. Its transaction writes the one and not the other, so
-- each has a row of its own.
create table @schema@.reports (
    message_id bigint not null,
    at         timestamptz not null default clock_timestamp(),
    kind       text not null,
    value      text not null,
    primary key (message_id, kind)
) with (autovacuum_vacuum_scale_factor = 0.05);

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

-- The latest job that was enqueued with each unique key. Whether it still holds the key
-- follows from the log, so nothing that ends a job needs to know of this table.
create table @schema@.unique_jobs (
    message_id bigint,
    job        text collate "C" not null,
    key        text collate "C" not null,
    -- For a debounced job: when it must run at the latest, and those that it superseded and that may yet run.
    deadline   timestamptz,
    earlier    bigint[],
    primary key (job, key)
);

-- For each schedule, the time up to which its ticks have been enqueued, and in state which
-- expression has been in force since when, and what workers tell operators of it. Retention keeps
-- its own schedules here too, with their progress in state: see tidy.sql.
create table @schema@.periodic_jobs (
    name       text collate "C" primary key,
    done_until timestamptz not null,
    state      jsonb
);

-- Indexes for operators. Each is partial, so that no query of a worker can be planned
-- onto it: a topic is never empty, but only a query that says so may use that index.

-- Lists the topics, and counts a backlog without reading its rows.
create index messages_by_topic on @schema@.messages (topic, id) include (due_at) where topic <> '';
-- Keys and UUIDs are random, so an index on them alone is written all over, and in an old
-- log most publishes would put two whole pages into the WAL. These begin with a bucket of
-- 32,768 ids, so publishes write to the newest one only. A look-up probes every bucket.
create index messages_by_bucket_key on @schema@.messages ((id >> 15), key, id) where key <> '';
create index messages_by_bucket_uuid on @schema@.messages ((id >> 15), hashtext(uuid)) where uuid <> '';

create index deliveries_dead on @schema@.deliveries (message_id, subscription_id) where state = 'dead';
