-- A rate is {"count": n, "per_us": microseconds}, and none if it is NULL or its count is 0.
--
-- Each start has a nominal time, and these are a gap apart. The only state is that of the last. A message
-- may be leased up to a slack after its nominal time, so that workers need not be punctual, and may start
-- up to a slack after that. The gap is wider by both, so no span of the period sees more than the count.

create function @schema@.slack_us(rate jsonb) returns float8
language sql immutable as $$ select case when (rate -> 'count')::float8 > 0 then least(0.015 * (rate -> 'per_us')::float8, 2e6) end $$;

create function @schema@.gap_us(rate jsonb) returns float8
language sql immutable as $$ select ((rate -> 'per_us')::float8 + 2 * @schema@.slack_us(rate)) / nullif((rate -> 'count')::float8, 0) $$;

create function @schema@.microseconds(us float8) returns interval
language sql immutable as $$ select ceil(us) * interval '1 microsecond' $$;

-- next_start is the nominal time of the next start.
create function @schema@.next_start(rate jsonb, started_at timestamptz, now timestamptz) returns timestamptz
language plpgsql immutable as $$
begin
    if @schema@.gap_us(rate) is null then
        return null;
    elsif started_at is null then
        return now;
    end if;
    return greatest(started_at + @schema@.microseconds(@schema@.gap_us(rate)), now - @schema@.microseconds(@schema@.slack_us(rate)));
end $$;

-- closed_until is NULL if a start is allowed now.
create function @schema@.closed_until(rate jsonb, started_at timestamptz, now timestamptz) returns timestamptz
language sql immutable as $$ select nullif(greatest(@schema@.next_start(rate, started_at, now), now), now) $$;

-- starts_allowed is NULL for any number.
create function @schema@.starts_allowed(rate jsonb, started_at timestamptz, now timestamptz) returns integer
language plpgsql immutable as $$
declare
    v_late_us float8 := extract(epoch from now - @schema@.next_start(rate, started_at, now)) * 1e6;
begin
    return case when v_late_us < 0 then 0 when v_late_us >= 0 then floor(v_late_us / @schema@.gap_us(rate)) + 1 end;
end $$;

-- after_starts is the state after so many more.
create function @schema@.after_starts(rate jsonb, started_at timestamptz, now timestamptz, starts integer) returns timestamptz
language plpgsql immutable as $$
begin
    if starts = 0 and @schema@.gap_us(rate) is not null then
        return started_at;
    end if;
    return @schema@.next_start(rate, started_at, now) + @schema@.microseconds((starts - 1) * @schema@.gap_us(rate));
end $$;
