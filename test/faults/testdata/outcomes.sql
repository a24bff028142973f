-- What the outbox says of its messages, noted before cleanup deletes it. The first release keeps none of this.
create table requeues (pattern text not null, message bigint not null, at timestamptz not null);
create table endings (
    pattern text not null, message bigint not null, outcome text, at timestamptz,
    setbacks integer not null, blamed integer not null, abridged boolean not null
);

create function number_of(payload bytea) returns bigint language sql return substring(encode(payload, 'escape') from '\d+')::bigint;

create function note_requeue() returns trigger language plpgsql as $$
begin
    insert into public.requeues values (
        (select pattern from outbox.subscriptions where id = new.subscription_id),
        (select public.number_of(payload) from outbox.messages where id = new.message_id), new.at);
    return null;
end $$;

create trigger note_requeue after insert on outbox.history for each row when (new.kind = 'requeued') execute function note_requeue();

create function note_endings() returns trigger language plpgsql set enable_seqscan = off set jit = off as $$
begin
    insert into public.endings
    select s.pattern, public.number_of(old.payload), e.outcome, e.at, h.*
    from outbox.subscriptions s, outbox.ending(s, old.id) e, lateral (
        select count(*) filter (where kind in ('failed', 'crashed')), count(*) filter (where kind = 'failed' and error like '%a planned failure%'),
               coalesce(max(n), 0) > 25
        from outbox.history where message_id = old.id and subscription_id = s.id) h
    where outbox.matches(s.pattern, old.topic);
    return old;
end $$;

create trigger note_endings before delete on outbox.messages
    for each row when (old.topic not in ('order.created', 'order.paid')) execute function note_endings();

create trigger need_space before insert on outbox.history execute function need_space();

create trigger need_space before insert on outbox.cancels execute function need_space();
