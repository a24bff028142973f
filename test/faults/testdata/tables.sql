-- The application's own data: what its transactions published, and what its handlers wrote.
create table ledger (messages bigint[] not null);
create table effects (consumer_group smallint not null, message bigint not null, since bigint not null);
create table cancellations (message bigint not null, found boolean not null);
create table operations (requeued bigint not null, cleaned bigint not null);

-- The database's word on each lease that ran out. A frozen worker cannot give it.
create table expiries (lease bigint not null, claim bigint not null, expired timestamptz not null, removed timestamptz);

create function note_expiry() returns trigger language plpgsql as $$
begin
    insert into public.expiries values (old.id, old.claim, old.expires_at, case when tg_op = 'DELETE' then clock_timestamp() end);
    return null;
end $$;

create trigger note_revocation after update on outbox.leases
    for each row when (new.revoked and not old.revoked) execute function note_expiry();
create trigger note_removal after delete on outbox.leases
    for each row when (old.revoked or old.expires_at <= clock_timestamp()) execute function note_expiry();

-- When each exchange of a job queue began: before any run of what it leased.
create table claims (lease bigint not null, claim bigint not null, began timestamptz not null);

create function note_claim() returns trigger language plpgsql as $$
begin
    insert into public.claims select new.id, new.claim, statement_timestamp()
    from outbox.subscriptions where id = new.subscription_id and consumer_group = 'jobs';
    return null;
end $$;

create trigger note_claim after insert or update of claim on outbox.leases for each row execute function note_claim();

-- On a full disk, an insert fails if it needs a new page. Here a share of the statements do, for a time.
create table full_disk (until timestamptz not null, share float8 not null);
insert into full_disk values ('-infinity', 0);

create function need_space() returns trigger language plpgsql as $$
begin
    if (select clock_timestamp() < until and random() < share from public.full_disk) then
        raise exception 'could not extend table %: No space left on device', tg_table_name using errcode = 'disk_full';
    end if;
    return null;
end $$;

create trigger need_space before insert on effects execute function need_space();
create trigger need_space before insert on outbox.messages execute function need_space();
create trigger need_space before insert on outbox.deliveries execute function need_space();
create trigger need_space before insert on outbox.leases execute function need_space();
create trigger need_space before insert on outbox.inbox execute function need_space();

-- A time as the history has it. NULL is 0.
create function nanoseconds(at timestamptz) returns bigint language sql return coalesce(extract(epoch from at) * 1e9, 0)::bigint;

update outbox.settings set retention = '0';
