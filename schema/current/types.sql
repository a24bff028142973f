-- A message on its way into a subscription, or into a lease.
create type @schema@.arrival as (id bigint, due_at timestamptz, size integer, lane text collate "C", tenant text collate "C", priority smallint);

-- What a worker asks for in one exchange. The steps lower it as they fill it.
create type @schema@.request as (
    lease    bigint,
    claim    bigint,
    room     integer, -- messages to lease
    bytes    bigint,  -- a message is taken while less than this has been
    run      integer, -- messages of one lane
    slots    integer, -- handlers that can run at once
    suspect  boolean, -- whether it can take a delivery that must run apart
    admit    integer  -- messages to read from the log, leased or not
);

-- What is to be added to a delivery's history.
create type @schema@.entry as (message_id bigint, at timestamptz, kind text, attempt integer, who text, error text);

-- The progress of a change to a whole subscription, as stored in subscriptions.reshape.
create type @schema@.reshaping as (
    request  jsonb,       -- what was asked for, to tell a repeated call from another
    steps    text[],      -- those that are left
    start    bigint,      -- each step goes through the deliveries above this id
    reached  bigint,      -- and the present one has got this far
    changed  bigint,      -- rows so far
    consumer text,        -- whose inbox records go: those from since to until
    since    timestamptz,
    until    timestamptz,
    records  bigint
);

-- Released workers and commands build the two types below by position, so neither can
-- gain an attribute.

-- The request of a worker of version 1.
create type @schema@.demand as (
    lease bigint, claim bigint, room integer, bytes bigint, run integer, slots integer, suspect boolean, hungry boolean
);

-- What a cleanup asks for.
create type @schema@.sweep as (
    older_than   interval, -- NULL: the stored period
    unsubscribed boolean,  -- messages that no subscription matches go too
    yield        boolean,  -- give up rather than wait for another cleanup
    dry          boolean,  -- only count
    dry_dead     boolean   -- count as if the old dead letters had been discarded
);
