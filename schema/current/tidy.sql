-- tidy does the next batch of one chore of automatic retention: messages, inbox or keys. The
-- progress is stored, so any number of processes make one pass between them, at the pace of one.
-- A caller that is told of more comes back after as long as the batch took. A pass of a single
-- batch that finds nothing new stores nothing.
--
-- What a pass keeps, the next would mostly keep too. So the more it kept, the longer until those
-- rows are read again. Meanwhile passes over the messages start at the frontier, behind them.
create function @schema@.tidy(p_chore text, out deleted bigint, out more boolean)
language plpgsql set timezone = 'UTC' as $$
declare
    c_rest_each constant interval := case p_chore when 'keys' then '5 ms' else '1 ms' end; -- for a row that was kept
    c_shortest  constant interval := '15 s'; -- callers rest for that long anyway
    c_longest   constant interval := '1 hour';
    c_keys      constant integer := 1000;
    c_sweep     constant @schema@.sweep := row(null, false, true, false, false);
    v_name  text := '$tidy/' || p_chore;
    v_began timestamptz := clock_timestamp();
    v_until timestamptz;
    v_was   jsonb;
    v_now   jsonb;
    v_batch record;
    v_rest  interval;
    -- place is where the pass has got to. It counts what it keeps only if it began at the start.
    v       record;
begin
    deleted := 0;
    more := false;
    if exists (select from @schema@.periodic_jobs where name = v_name and done_until between v_began and v_began + c_longest)
        or not @schema@.take_turn(c_sweep)
    then
        return;
    end if;
    select state into v_was from @schema@.periodic_jobs where name = v_name;
    v_was := coalesce(v_was, '{}');
    select * into v from jsonb_to_record(v_was) as (place text[], kept bigint, frontier bigint, whole_at timestamptz);
    if v.place is null and (v.whole_at between v_began and v_began + c_longest) is not true then
        v.kept := 0;
        v.frontier := null;
        v.whole_at := null;
    elsif v.place is null and p_chore = 'keys' then
        return;
    end if;

    case p_chore
    when 'messages' then
        v_batch := @schema@.sweep_page(c_sweep, coalesce(v.place[1]::bigint, v.frontier, 0));
        if v_batch.judged is null then
            return;
        end if;
        v.place := array_remove(array[v_batch.resume::text], null);
        v.kept := v.kept + v_batch.kept;
        v.frontier := v_batch.judged;
    when 'inbox' then
        v_batch := @schema@.sweep_inbox(c_sweep, v.place[1]::timestamptz);
        v.place := array_remove(array[to_jsonb(v_batch.resume) #>> '{}'], null);
    when 'keys' then
        v_batch := @schema@.prune_unique_jobs(coalesce(v.place[1], ''), coalesce(v.place[2], ''), c_keys);
        v.place := array_remove(array[v_batch.p_job, v_batch.p_key], null);
        v.kept := v.kept + case when v.place <> '{}' then c_keys - v_batch.deleted else 0 end;
    end case;
    deleted := v_batch.deleted;
    more := v.place <> '{}';

    v_until := clock_timestamp();
    if more then
        v_until := v_until + (v_until - v_began);
    else
        v_rest := least(v.kept * c_rest_each, c_longest);
        if v.kept is not null then
            v.whole_at := case when v_rest > c_shortest then v_until + v_rest end;
        end if;
        v.place := null;
        v.kept := null;
        v.frontier := case when v.whole_at is not null then v.frontier end;
    end if;
    v_now := jsonb_strip_nulls(to_jsonb(v));
    if v_now <> v_was then
        insert into @schema@.periodic_jobs (name, done_until, state) values (v_name, v_until, v_now)
        on conflict (name) do update set done_until = excluded.done_until, state = excluded.state;
    end if;
end $$;
