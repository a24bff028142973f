-- How deliveries failed and ended. Only the unusual is written: a delivery that is gone and has
-- no ending here has succeeded, unless it is from before the subscription's known_after.

create function @schema@.is_ending(kind text) returns boolean
language sql immutable as $$ select kind in ('succeeded', 'discarded', 'cancelled', 'superseded') $$;

create function @schema@.last_entry(p_subscription integer, p_message bigint) returns setof @schema@.history
language sql stable as $$
    select * from @schema@.history h where h.message_id = p_message and h.subscription_id = p_subscription order by h.n desc limit 1
$$;

-- note adds one entry each to some deliveries' histories. Each keeps its first entry, which
-- most often names the cause, and its latest. p_remarks is as in an exchange. It needs the subscription's lock.
create function @schema@.note(p_subscription integer, p_entries @schema@.entry[], p_remarks jsonb default null) returns void
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    c_latest constant integer := 24;
    v_long @schema@.history[];
    h      @schema@.history;
begin
    if coalesce(cardinality(p_entries), 0) = 0 or exists (select from @schema@.subscriptions where id = p_subscription and expires_at is not null) then
        return;
    end if;
    -- A role with the grants of version 1 cannot say how these ended, so nobody may claim to know.
    if not has_table_privilege('@schema@.history', 'insert') then
        update @schema@.subscriptions set known_after = unknown.upto
        from (select max(message_id) from unnest(p_entries) where kind in ('discarded', 'cancelled', 'superseded')) unknown (upto)
        where id = p_subscription and known_after < unknown.upto;
        return;
    end if;
    with added as (
        insert into @schema@.history as h (message_id, subscription_id, n, at, kind, attempt, who, error, detail)
        select e.message_id, p_subscription, coalesce(last.n, 0) + 1, e.at, e.kind, e.attempt, nullif(e.who, ''), nullif(e.error, ''),
               p_remarks -> e.message_id::text -> 'detail'
        from unnest(p_entries) e
        left join lateral @schema@.last_entry(p_subscription, e.message_id) last on true
        where (last.kind, last.at) is distinct from (e.kind, e.at) -- a replay passes a cancelled job by again
        returning row(message_id, subscription_id, n, at, kind, attempt, null, null, null)::@schema@.history as entry
    )
    select array(select entry from added where (entry).n > c_latest + 1) into v_long;
    foreach h in array v_long loop
        delete from @schema@.history where message_id = h.message_id and subscription_id = h.subscription_id and n = h.n - c_latest;
    end loop;
end $$;

-- note_failures also counts them towards the subscription's streak.
create function @schema@.note_failures(p_subscription integer, p_entries @schema@.entry[], p_remarks jsonb default null) returns void
language plpgsql as $$
begin
    if cardinality(p_entries) > 0 then
        perform @schema@.note(p_subscription, p_entries, p_remarks);
        update @schema@.subscriptions
        set failing_since = coalesce(failing_since, clock_timestamp()), failed_runs = failed_runs + cardinality(p_entries)
        where id = p_subscription;
    end if;
end $$;

-- ending says how a message ended in a subscription, or for NULL, how a job did whose queue has
-- none. The outcome is NULL if it is unfinished, or if that is not known.
create function @schema@.ending(
    s @schema@.subscriptions, p_message bigint, out outcome text, out at timestamptz, out who text, out error text
)
language plpgsql stable set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    d @schema@.deliveries;
begin
    select * into d from @schema@.deliveries where message_id = p_message and subscription_id = s.id;
    if d.committed then
        outcome := 'succeeded';
    elsif found or s.id is null or not (select @schema@.admitted(s, m.id, m.xid) from @schema@.messages m where m.id = p_message) then
        select c.outcome, c.at, c.who, d.last_error into outcome, at, who, error
        from @schema@.withdrawn(p_message, d) c
        where s.id is null or @schema@.is_queue(s);
    else
        select h.kind, h.at, h.who, h.error into outcome, at, who, error
        from @schema@.last_entry(s.id, p_message) h
        where @schema@.is_ending(h.kind);
        if not found and p_message > s.known_after and s.expires_at is null then
            outcome := 'succeeded';
        end if;
    end if;
end $$;

-- retell_page is the step of a replay that keeps the earlier endings from passing for the next.
-- A job that was cancelled or superseded stays so. It pages as reshape_page does.
create function @schema@.retell_page(s @schema@.subscriptions, p_after bigint, out upto bigint, out changed bigint)
language plpgsql as $$
declare
    c_reach constant integer := 5000;
    v_last @schema@.history[];
begin
    upto := (select message_id from @schema@.history where message_id > p_after order by message_id offset c_reach limit 1);
    v_last := array(
        select last
        from (
            select distinct message_id from @schema@.history
            where message_id > p_after and message_id <= coalesce(upto, 9223372036854775807) and subscription_id = s.id) page
        cross join lateral @schema@.last_entry(s.id, page.message_id) last
        where (select @schema@.matches(s.pattern, topic) from @schema@.messages where id = page.message_id));
    changed := cardinality(v_last);
    perform @schema@.note(s.id, array(
        select row(message_id, clock_timestamp(), 'replayed', null, null, null)::@schema@.entry
        from unnest(v_last) where kind not in ('cancelled', 'superseded', 'replayed')));
    if exists (select from unnest(v_last) where kind in ('cancelled', 'superseded')) then
        insert into @schema@.cancels (message_id, outcome, queue, at, who)
        select message_id, kind, s.pattern, at, who from unnest(v_last) where kind in ('cancelled', 'superseded')
        on conflict do nothing;
    end if;
end $$;

-- forget_accounts deletes all that is kept about messages that have left the log. It asks first,
-- so that it needs no right to delete from a table that nobody uses.
create function @schema@.forget_accounts(p_ids bigint[]) returns void
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    v_first bigint := (select min(id) from unnest(p_ids) id);
    v_last  bigint := (select max(id) from unnest(p_ids) id);
    v_table text;
    v_used  boolean;
begin
    foreach v_table in array '{history,cancels,reports}'::text[] loop
        execute format('select exists (select from @schema@.%I where message_id between $1 and $2)', v_table) into v_used using v_first, v_last;
        if v_used then
            execute format('delete from @schema@.%I where message_id = any ($1)', v_table) using p_ids;
        end if;
    end loop;
end $$;
