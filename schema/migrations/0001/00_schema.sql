do $$
begin
    if current_setting('server_version_num')::integer < 140000 then
        raise exception 'the outbox needs PostgreSQL 14 or later, and this is %', current_setting('server_version');
    end if;
    -- In any other encoding, text that the publisher accepts could abort its caller's transaction.
    if current_setting('server_encoding') not in ('UTF8', 'SQL_ASCII') then
        raise exception 'the outbox needs a UTF8 database, and this one is %', current_setting('server_encoding');
    end if;
    -- CREATE SCHEMA IF NOT EXISTS would need the right to create it even if it exists.
    if not exists (select from pg_namespace where nspname = '@name@') then
        create schema @schema@;
    end if;
end $$;

create table @schema@.outbox_migrations (
    version    integer primary key,
    applied_at timestamptz not null default now()
);
