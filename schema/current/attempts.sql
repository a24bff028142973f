-- How the limit on attempts holds through crashes.
--
-- A takeover cannot tell which deliveries had started, so it charges each an attempt. That is safe
-- while attempts remain. A last attempt is therefore marked before it starts: if the lease then
-- expires, it may have run and never runs again. If it was not marked it had not started, and what
-- the takeover charged is refunded. Only workers know the limits, so the refund waits for the next mark.

-- mark_runs is called before runs that are the last under their limits. Middleware may then call it
-- again with a higher limit, or -1 for none. It returns the attempts that each had spent, or NULL if
-- its claim does not hold it. It waits for no lock.
create function @schema@.mark_runs(p_subscriptions integer[], p_messages bigint[], p_leases bigint[], p_claims bigint[], p_limits bigint[])
returns integer[]
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    r        record;
    v_spent  integer;
    v_refund integer;
    v_all    integer[] := '{}';
begin
    for r in select * from unnest(p_subscriptions, p_messages, p_leases, p_claims, p_limits) u (subscription, message, lease, claim, most) loop
        select attempts, case when r.most > 0 then greatest(least(coalesce(unproven, 0), attempts - r.most + 1), 0) else 0 end into v_spent, v_refund
        from @schema@.deliveries
        where message_id = r.message and subscription_id = r.subscription and lease_id = r.lease and claim = r.claim
        for no key update skip locked;
        v_spent := v_spent - v_refund;
        v_all := v_all || v_spent;
        continue when not found;
        update @schema@.deliveries
        set attempts = v_spent, unproven = nullif(unproven - v_refund, 0), last_run = r.most > 0 and v_spent + 1 >= r.most
        where message_id = r.message and subscription_id = r.subscription;
        if v_refund > 0 and has_table_privilege('@schema@.history', 'delete') then
            delete from @schema@.history
            where message_id = r.message and subscription_id = r.subscription and kind = 'crashed' and n in (
                select n from @schema@.history where message_id = r.message and subscription_id = r.subscription order by n desc limit v_refund);
        end if;
    end loop;
    return v_all;
end $$;
