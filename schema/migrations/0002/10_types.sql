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
