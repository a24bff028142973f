create table @schema@.holds (
    message_id      bigint not null,
    lease_id        bigint not null,
    subscription_id integer not null,
    lane            text collate "C" not null,
    primary key (message_id, subscription_id)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);

create index holds_by_lane on @schema@.holds (subscription_id, lane) where lane <> '';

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

-- Whoever has a right on an earlier table gets the same on the new ones that go with it. A job's
-- result may be as private as its payload, so a publisher that cannot read the leases cannot read that.
do $$
declare
    g record;
begin
    for g in
        select a.privilege_type, heir.tables, case when a.grantee = 0 then 'public' else a.grantee::regrole::text end as grantee
        from (values
            ('leases', '@schema@.holds, @schema@.listened, @schema@.reports'),
            ('deliveries', '@schema@.history, @schema@.cancels, @schema@.tenants')
        ) heir (earlier, tables), pg_class c, aclexplode(coalesce(c.relacl, acldefault('r', c.relowner))) a
        where c.relnamespace = '@schema@'::regnamespace and c.relname = heir.earlier
    loop
        execute format('grant %s on %s to %s', g.privilege_type, g.tables, g.grantee);
    end loop;
end $$;
