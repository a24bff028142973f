-- How old rows are deleted. Each call is one batch, at READ COMMITTED, and writes nothing
-- unless it deletes something.

-- deletable lists the messages in (p_after, p_upto] that are old and finished: every
-- subscription that matches one has admitted it, and no delivery refers to it. One that was never
-- meant for any subscription, not even for a temporary one, waits for its first, unless it is a
-- job that has been withdrawn.
--
-- A message newer than a cursor's last move has not been admitted, whatever its id and
-- transaction id suggest after a move to another cluster: see adopt_cursor.
create function @schema@.deletable(w @schema@.sweep, p_before timestamptz, p_after bigint, p_upto bigint) returns bigint[]
language plpgsql stable
set enable_seqscan = off set enable_nestloop = off set jit = off set plan_cache_mode = force_custom_plan as $$
begin
    return array(
        with aged as materialized (
            select id, xid, topic, published_at from @schema@.messages
            where id > p_after and id <= p_upto and published_at < p_before
        ), readers as materialized (
            select r.topic, array_agg((select s from @schema@.subscriptions s where s.id = r.subscription)) as subscriptions
            from @schema@.readers(array(select id from @schema@.subscriptions), array(select distinct topic from aged)) r
            group by r.topic
        )
        select m.id
        from aged m
        left join readers r on r.topic = m.topic
        left join @schema@.heard(array(select distinct topic from aged), p_after, p_upto) h on h.topic = m.topic
        where (
            select bool_and(m.id <= s.last_id and @schema@.admitted(s, m.id, m.xid) and m.published_at <= s.moved_at) is not false
                and (bool_or(m.id > s.after_id) or h.ids @> m.id or w.unsubscribed
                    or m.id in (select message_id from @schema@.cancels where message_id > p_after and message_id <= p_upto and not spare))
            from unnest(r.subscriptions) s)
        except
        select message_id from @schema@.deliveries
        where message_id > p_after and message_id <= p_upto and not (w.dry_dead and state = 'dead' and failed_at < p_before));
end $$;

-- take_turn makes cleanups run one batch at a time, with no state beyond the transaction.
create function @schema@.take_turn(w @schema@.sweep) returns boolean
language plpgsql as $$
declare
    c_lock constant bigint := hashtextextended('outbox cleanup @name@', 0);
begin
    if w.yield then
        return pg_try_advisory_xact_lock(c_lock);
    elsif not w.dry then
        perform pg_advisory_xact_lock(c_lock);
    end if;
    return true;
end $$;

-- sweep_page deletes what it may of the next messages after p_after, and counts the old ones that
-- it keeps. judged is the last old one, or NULL if it gave way to another cleanup. resume is where
-- the next batch begins, or NULL if there is no more to do.
create function @schema@.sweep_page(w @schema@.sweep, p_after bigint, out deleted bigint, out kept bigint, out judged bigint, out resume bigint)
language plpgsql set enable_seqscan = off set jit = off set plan_cache_mode = force_custom_plan as $$
declare
    c_rows  constant integer := 5000;
    c_bytes constant bigint := 64 * 1024 * 1024;
    v_before timestamptz;
    v_page   record;
    v_ids    bigint[];
begin
    deleted := 0;
    select now() - coalesce(w.older_than, retention) into v_before from @schema@.settings;
    if v_before is null or not @schema@.take_turn(w) then
        return;
    end if;

    -- Ids rise with time, so a page with nothing old in it is the end.
    select max(id) as upto, count(*) filter (where published_at < v_before) as aged, max(id) filter (where published_at < v_before) as last_aged,
           count(*) = c_rows or sum(size) >= c_bytes as filled
    into v_page
    from (
        select *, sum(size) over (order by id rows unbounded preceding) - size as bytes_before
        from (
            select id, published_at, pg_column_size(payload) as size from @schema@.messages
            where id > p_after order by id limit c_rows) m
    ) m
    where bytes_before < c_bytes;
    if v_page.aged = 0 then
        kept := 0;
        judged := p_after;
        return;
    end if;

    v_ids := @schema@.deletable(w, v_before, p_after, v_page.upto);
    if w.dry then
        deleted := cardinality(v_ids);
    elsif v_ids <> '{}' then
        if w.yield then
            perform from @schema@.settings for update skip locked;
        else
            perform from @schema@.settings for update;
        end if;
        if not found then
            return;
        end if;
        -- Judged again, now that no subscription can appear or move back, nor the period change.
        select now() - coalesce(w.older_than, retention) into v_before from @schema@.settings;
        v_ids := @schema@.deletable(w, v_before, p_after, v_page.upto);
        delete from @schema@.messages where id = any (v_ids);
        get diagnostics deleted = row_count;
        perform @schema@.forget_accounts(v_ids);
    end if;
    kept := v_page.aged - deleted;
    judged := v_page.last_aged;
    resume := case when v_page.filled then v_page.upto end;
end $$;

-- sweep_messages is a batch of a cleanup that keeps its own place.
create function @schema@.sweep_messages(w @schema@.sweep, p_after bigint, out deleted bigint, out resume bigint)
language plpgsql as $$
begin
    select p.deleted, p.resume into deleted, resume from @schema@.sweep_page(w, p_after) p;
end $$;

-- sweep_inbox deletes the oldest inbox records from p_from on. Resuming there spares each
-- batch the index entries of those before it.
create function @schema@.sweep_inbox(w @schema@.sweep, p_from timestamptz, out deleted bigint, out resume timestamptz)
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    c_rows constant integer := 5000;
    v_before timestamptz;
begin
    deleted := 0;
    select now() - coalesce(w.older_than, inbox_retention) into v_before from @schema@.settings;
    if v_before is null or not @schema@.take_turn(w) then
        return;
    elsif w.dry then
        select count(*) into deleted from @schema@.inbox where created_at < v_before;
        return;
    end if;
    with gone as (
        delete from @schema@.inbox
        where ctid = any (array(
            select ctid from @schema@.inbox
            where created_at >= coalesce(p_from, '-infinity') and created_at < v_before
            order by created_at
            limit c_rows
            for update skip locked))
        returning created_at
    )
    select count(*), case when count(*) = c_rows then max(created_at) end into deleted, resume from gone;
end $$;
