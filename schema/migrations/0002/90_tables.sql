-- This comes last, because the locks are held until the commit.
do $$
declare
    -- Publishers wait while the indexes are built here, so only a small log is worth it.
    c_rows  constant integer := 50000;
    c_bytes constant bigint := 16 * 1024 * 1024;
    c_tries constant integer := 4;
    c_changed constant text[] := '{subscriptions,deliveries,leases,periodic_jobs,unique_jobs}';
    v_whole     boolean := false;
    v_statement text;
begin
    if pg_relation_size('@schema@.messages') <= c_bytes then
        if not exists (select from @schema@.messages offset c_rows) then
            v_whole := @schema@.lock_tables(c_changed || 'messages'::text, c_tries);
        end if;
    end if;
    -- Every exchange begins with its subscription, so that lock also ends those in progress.
    if not v_whole then
        perform @schema@.lock_tables(c_changed);
    end if;

    alter table @schema@.deliveries add waits_for text collate "C", add kept_error text,
        add last_run boolean, add unproven integer, add cancelled boolean,
        add tenant text collate "C", add priority smallint, add rank smallint;
    drop index @schema@.deliveries_due;
    create index deliveries_due on @schema@.deliveries (
        subscription_id, (case when suspicion >= 2 then 2 when priority is null then 0 else 1 end), due_at, message_id
    ) where state = 'due' and rank is null;
    create index deliveries_lined on @schema@.deliveries (subscription_id, coalesce(tenant, ''), rank, due_at, message_id)
        where rank is not null;
    alter type @schema@.arrival add attribute tenant text collate "C", add attribute priority smallint;
    alter table @schema@.subscriptions
        add due_from timestamptz not null default '-infinity', add due_from_id bigint not null default 0, add due_until timestamptz,
        add reshape jsonb, add paused_for_change boolean not null default false, add revision integer not null default 0,
        add expires_at timestamptz, add after_id bigint not null default 0, alter id set cycle,
        add known_after bigint not null default 0, add unsuccessful bigint not null default 0,
        add failing_since timestamptz, add failed_runs bigint not null default 0, add resumed_at timestamptz,
        add ranked boolean not null default false, add turns jsonb, add ahead bigint[],
        add limits jsonb, add overrides jsonb, add in_force jsonb, add counts_tenants boolean not null default false,
        add started_at timestamptz, add opens_at timestamptz;
    update @schema@.subscriptions set known_after = last_id;
    create index subscriptions_expiring on @schema@.subscriptions (expires_at) where expires_at is not null;
    alter table @schema@.leases add ids int8multirange, add spilled integer not null default 0, add strained smallint not null default 0,
        add slow_count integer, add slow_ids bigint[], add slow_since timestamptz[], add worker text;
    alter table @schema@.leases alter ids set storage external;
    alter table @schema@.periodic_jobs add state jsonb;
    alter table @schema@.unique_jobs add deadline timestamptz, add earlier bigint[];

    if v_whole then
        foreach v_statement in array array(select statement from @schema@.index_changes(false)) loop
            execute v_statement;
        end loop;
    else
        raise warning 'The outbox''s log is too large or too busy for its indexes to change in a transaction'
            using hint = 'The outbox works as it is. Run "outbox migrate" to change them while it runs, which makes publishing cheaper.';
    end if;
end $$;
