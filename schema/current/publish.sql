-- wake notifies the subscribers of a topic when the calling transaction commits.
--
-- A commit that notifies holds a cluster-wide lock through its WAL flush, so few
-- transactions may do it at once: among those that publish in the same 50 ms, one
-- for each topic and four in all. The others rely on the quick polls that follow
-- a wake-up. No lock here is ever waited for, and a transaction takes five at most.
create function @schema@.wake(topic text) returns void
language plpgsql as $$
declare
    c_topics constant integer := 4; -- for which a transaction takes a lock
    v_taken  integer := coalesce(nullif(current_setting('outbox.topics', true), ''), '0');
    v_period integer := (date_part('epoch', clock_timestamp()) * 20)::bigint % 1000000000;
begin
    -- A transaction that notifies anyway takes no further locks.
    if current_setting('outbox.notifies', true) is distinct from 'on' then
        if v_taken < c_topics and not pg_try_advisory_xact_lock(hashtext('outbox:@name@:' || topic), v_period) then
            return;
        end if;
        if not exists (
            select from generate_series(1, 4) slot
            where pg_try_advisory_xact_lock(hashtext('outbox slot ' || slot), v_period)
        ) then
            perform set_config('outbox.topics', (v_taken + 1)::text, true);
            return;
        end if;
        perform set_config('outbox.notifies', 'on', true);
    end if;
    perform pg_notify('outbox:@name@', topic);
end $$;

-- can_run is true if a topic that begins with $job/ is one that a job can have, or else is known
-- to have a subscriber of its own.
create function @schema@.can_run(topic text) returns boolean
language plpgsql stable as $$
begin
    if @schema@.is_job_topic(topic) then
        return true;
    elsif not has_table_privilege('@schema@.subscriptions', 'select') then
        return false;
    end if;
    return exists (select from @schema@.subscriptions where consumer_group <> 'jobs' and @schema@.matches(pattern, topic));
end $$;

-- publish_problem says why a message cannot be published, or is NULL.
create function @schema@.publish_problem(
    topic text, payload bytea, key text, metadata jsonb, delay interval, run_at timestamptz, max_attempts integer, uuid text
) returns text
language sql stable as $$
    select case
        when coalesce(topic, '') = '' then 'the topic is empty'
        when octet_length(topic) > 255 then format('the topic has %s bytes, over the limit of 255', octet_length(topic))
        when strpos(topic, '*') > 0 then format('topic %L contains *, which only a subscription''s pattern may', topic)
        when starts_with(topic, '$job/') and not @schema@.can_run(topic)
            then format('no job has topic %L: it must be $job/<queue>/<name>, each of 1 to 100 ASCII letters, digits or _.:-', topic)
        when payload is null then 'the payload is NULL; pass '''' for an empty one'
        when octet_length(payload) > 16777216 then format('the payload has %s bytes, over the limit of 16777216', octet_length(payload))
        when octet_length(key) > 1024 then format('the key has %s bytes, over the limit of 1024', octet_length(key))
        when octet_length(uuid) > 255 then format('the UUID has %s bytes, over the limit of 255', octet_length(uuid))
        when jsonb_typeof(metadata) <> 'object' or jsonb_path_exists(metadata, 'strict $.* ? (@.type() != "string")', silent => true)
            then 'metadata must be a JSON object whose values are strings'
        when octet_length(metadata::text) > 65536 then format('the metadata has %s bytes, over the limit of 65536', octet_length(metadata::text))
        when delay is not null and run_at is not null then 'give delay or run_at, not both'
        when coalesce(run_at, now() + delay) not between '0001-01-01Z' and '9999-12-31Z' then 'the due time is outside the years 1 to 9999'
        when max_attempts < 1 then format('max_attempts %s is below the minimum of 1', max_attempts)
    end
$$;

-- marks_problem says what is wrong with a tenant or with a priority, as text, or is NULL.
create function @schema@.marks_problem(tenant text, priority text) returns text
language sql stable as $$
    select case
        when octet_length(tenant) > 255 then format('the tenant has %s bytes, over the limit of 255', octet_length(tenant))
        when priority !~ '^([+-]?0*([0-9]{1,3}|1000))?$' then format('the priority %L is not a whole number from -1000 to 1000', left(priority, 32))
    end
$$;

-- marks_entries gives the metadata entries for a tenant and a priority. It leaves out '' and 0.
create function @schema@.marks_entries(tenant text, priority integer) returns jsonb
language sql stable as $$
    select jsonb_strip_nulls(jsonb_build_object('_outbox_tenant', nullif(tenant, ''), '_outbox_priority', nullif(priority, 0)::text))
$$;

-- publish appends a message in the calling transaction and returns its UUID.
create function @schema@.publish(
    topic        text,
    payload      bytea,
    key          text default null,
    metadata     jsonb default null,
    delay        interval default null,
    run_at       timestamptz default null,
    max_attempts integer default null,
    uuid         text default null,
    notify       boolean default true,
    tenant       text default null,
    priority     integer default null
) returns text
language plpgsql as $$
declare
    v_uuid     text := coalesce(uuid, gen_random_uuid()::text);
    -- A handler sees the key as this entry, so metadata copied from a message may hold it.
    v_key      text := coalesce(nullif(key, ''), metadata ->> '_outbox_key', '');
    v_problem  text;
    v_priority text;
begin
    -- The other options that Go carries in metadata, for a caller that passes that on.
    if metadata ?| '{_outbox_delay,_outbox_run_at,_outbox_max_attempts}' and jsonb_typeof(metadata) = 'object' then
        if delay is null and run_at is null then
            run_at := nullif(metadata ->> '_outbox_run_at', '');
            delay := case when run_at is null then nullif(replace(metadata ->> '_outbox_delay', 'µs', 'us'), '') end;
        end if;
        max_attempts := coalesce(max_attempts, (metadata ->> '_outbox_max_attempts')::integer);
        metadata := metadata - '{_outbox_delay,_outbox_run_at,_outbox_max_attempts}'::text[];
    end if;
    v_problem := @schema@.publish_problem(topic, payload, v_key, metadata, delay, run_at, max_attempts, uuid);
    if v_problem is null and (tenant is not null or priority is not null or metadata ?| '{_outbox_tenant,_outbox_priority}') then
        tenant := coalesce(nullif(tenant, ''), metadata ->> '_outbox_tenant');
        v_priority := coalesce(priority::text, nullif(metadata ->> '_outbox_priority', ''));
        v_problem := @schema@.marks_problem(tenant, v_priority);
        if v_problem is null then
            metadata := coalesce(metadata - '{_outbox_tenant,_outbox_priority}'::text[], '{}') || @schema@.marks_entries(tenant, v_priority::integer);
        end if;
    end if;
    if v_problem is not null then
        raise exception 'outbox: cannot publish: %', v_problem using errcode = 'invalid_parameter_value';
    end if;
    insert into @schema@.messages (topic, key, uuid, metadata, payload, due_at, max_attempts)
    values (topic, v_key, v_uuid, nullif(metadata - '_outbox_key', '{}'), payload,
            coalesce(run_at, clock_timestamp() + delay), max_attempts);
    if notify then
        perform @schema@.wake(topic);
    end if;
    return v_uuid;
end $$;

-- Text and JSON payloads are stored as UTF-8. An untyped literal counts as text.
create function @schema@.publish(
    topic text, payload text, key text default null, metadata jsonb default null,
    delay interval default null, run_at timestamptz default null, max_attempts integer default null,
    uuid text default null, notify boolean default true, tenant text default null, priority integer default null
) returns text
language sql as $$ select @schema@.publish($1, convert_to(payload, 'UTF8'), $3, $4, $5, $6, $7, $8, $9, $10, $11) $$;

create function @schema@.publish(
    topic text, payload json, key text default null, metadata jsonb default null,
    delay interval default null, run_at timestamptz default null, max_attempts integer default null,
    uuid text default null, notify boolean default true, tenant text default null, priority integer default null
) returns text
language sql as $$ select @schema@.publish($1, convert_to(payload::text, 'UTF8'), $3, $4, $5, $6, $7, $8, $9, $10, $11) $$;

create function @schema@.publish(
    topic text, payload jsonb, key text default null, metadata jsonb default null,
    delay interval default null, run_at timestamptz default null, max_attempts integer default null,
    uuid text default null, notify boolean default true, tenant text default null, priority integer default null
) returns text
language sql as $$ select @schema@.publish($1, convert_to(payload::text, 'UTF8'), $3, $4, $5, $6, $7, $8, $9, $10, $11) $$;

-- The four functions that version 1 called publish. Left under that name, they would make every
-- call ambiguous. Dropped, they would fail the calls in flight, and a view that uses one would fail
-- the migration. So the migration renames them. Each keeps its language too: a statement in flight
-- reads the new body in the old one.
create function @schema@.publish_v1(
    topic text, payload bytea, key text default null, metadata jsonb default null,
    delay interval default null, run_at timestamptz default null, max_attempts integer default null,
    uuid text default null, notify boolean default true
) returns text
language plpgsql as $$ begin return @schema@.publish($1, $2, $3, $4, $5, $6, $7, $8, $9); end $$;

create function @schema@.publish_v1(
    topic text, payload text, key text default null, metadata jsonb default null,
    delay interval default null, run_at timestamptz default null, max_attempts integer default null,
    uuid text default null, notify boolean default true
) returns text
language sql as $$ select @schema@.publish($1, convert_to(payload, 'UTF8'), $3, $4, $5, $6, $7, $8, $9) $$;

create function @schema@.publish_v1(
    topic text, payload json, key text default null, metadata jsonb default null,
    delay interval default null, run_at timestamptz default null, max_attempts integer default null,
    uuid text default null, notify boolean default true
) returns text
language sql as $$ select @schema@.publish($1, convert_to(payload::text, 'UTF8'), $3, $4, $5, $6, $7, $8, $9) $$;

create function @schema@.publish_v1(
    topic text, payload jsonb, key text default null, metadata jsonb default null,
    delay interval default null, run_at timestamptz default null, max_attempts integer default null,
    uuid text default null, notify boolean default true
) returns text
language sql as $$ select @schema@.publish($1, convert_to(payload::text, 'UTF8'), $3, $4, $5, $6, $7, $8, $9) $$;
