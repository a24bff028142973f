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

create type @schema@.entry as (message_id bigint, at timestamptz, kind text, attempt integer, who text, error text);

-- A place in a tenant's line, or with no rank, among the due deliveries.
create type @schema@.place as (rank smallint, due_at timestamptz, message_id bigint);
