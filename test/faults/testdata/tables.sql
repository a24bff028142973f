-- The application's own data: what its transactions published, and what its handlers wrote.
create table ledger (messages bigint[] not null);
create table effects (consumer_group smallint not null, message bigint not null, since bigint not null);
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

update outbox.settings set retention = '0';
