-- This comes last, because the locks are held until the commit.
do $$
declare
    -- Publishers wait while the indexes are built here, so only a small log is worth it.
    c_rows  constant integer := 50000;
    c_bytes constant bigint := 16 * 1024 * 1024;
    c_tries constant integer := 4;
    v_whole     boolean := false;
    v_statement text;
begin
    if pg_relation_size('@schema@.messages') <= c_bytes then
        if not exists (select from @schema@.messages offset c_rows) then
            v_whole := @schema@.lock_tables('{subscriptions,deliveries,messages}', c_tries);
        end if;
    end if;
    -- Every exchange begins with its subscription, so that lock also ends those in progress.
    if not v_whole then
        perform @schema@.lock_tables('{subscriptions,deliveries}');
    end if;

    alter table @schema@.deliveries add waits_for text collate "C";

    if v_whole then
        foreach v_statement in array array(select statement from @schema@.index_changes(false)) loop
            execute v_statement;
        end loop;
    else
        raise warning 'The outbox''s log is too large or too busy for its indexes to change in a transaction'
            using hint = 'The outbox works as it is. Run "outbox migrate" to change them while it runs, which makes publishing cheaper.';
    end if;
end $$;
