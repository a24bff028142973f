package store

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Schedule is what the database knows of a periodic job's schedule.
type Schedule struct {
	// DoneUntil is the time up to which its ticks have been enqueued.
	DoneUntil time.Time
	// Fingerprint stands for the expression that has been in force from Since on. It is ""
	// if only workers of version 1 have run the schedule.
	Fingerprint string
	Since       time.Time
	// Now is the database's time.
	Now time.Time
	Notice
}

// NoticeLife is how long a worker's word that it keeps a schedule holds.
const NoticeLife = 7 * time.Minute

// Notice is what workers tell operators of a schedule. No tick depends on it, and workers of
// version 1 leave none. Its times are Unix seconds.
type Notice struct {
	Topic string `json:"topic"`
	Cron  string `json:"cron"`
	Zone  string `json:"zone"`
	Next  int64  `json:"next"`
	// Keeper identifies the last clock to say that it will take the next tick, and KeptAt is when
	// it did. A burst promises nothing, and leaves both as they are.
	Keeper string `json:"keeper,omitempty"`
	KeptAt int64  `json:"kept_at,omitempty"`
}

func (n Notice) json() string {
	text, _ := json.Marshal(n) // strings and numbers cannot fail
	return string(text)
}

// ReadSchedule returns a schedule's state. A new one starts now, with this fingerprint.
func (s *Store) ReadSchedule(ctx context.Context, pool *pgxpool.Pool, name, fingerprint string) (Schedule, error) {
	const query = `
		with created as (
			insert into @schema@.periodic_jobs (name, done_until, state)
			select $1::text, clock_timestamp(), jsonb_build_object('fingerprint', $2::text)
			where not exists (select from @schema@.periodic_jobs where name = $1::text)
			on conflict do nothing
		)
		select (extract(epoch from coalesce(done_until, now)) * 1e6)::bigint,
		       case when name is null then $2::text else coalesce(state ->> 'fingerprint', '') end,
		       coalesce((state ->> 'since')::bigint, 0), (extract(epoch from now) * 1e6)::bigint, coalesce(state, '{}')
		from clock_timestamp() now left join @schema@.periodic_jobs on name = $1::text`
	var (
		schedule              Schedule
		doneUntil, since, now int64
	)
	err := s.ReadCommitted(ctx, pool, query, []any{name, fingerprint}, &doneUntil, &schedule.Fingerprint, &since, &now, &schedule.Notice)
	schedule.DoneUntil, schedule.Since, schedule.Now = time.UnixMicro(doneUntil), time.UnixMicro(since), time.UnixMicro(now)
	return schedule, err
}

// ReplaceSchedule notes that another expression is in force.
func (s *Store) ReplaceSchedule(ctx context.Context, pool *pgxpool.Pool, name, fingerprint string, since time.Time) error {
	const query = `update @schema@.periodic_jobs set state = jsonb_build_object('fingerprint', $2::text, 'since', $3::bigint) where name = $1::text`
	return s.ReadCommitted(ctx, pool, query, []any{name, fingerprint, since.UnixMicro()})
}

// PostNotice stores a notice, unless another expression has come into force or a tick has passed it.
func (s *Store) PostNotice(ctx context.Context, pool *pgxpool.Pool, name, fingerprint string, notice Notice) error {
	const query = `
		update @schema@.periodic_jobs set state = state || $3::text::jsonb
		where name = $1::text and state ->> 'fingerprint' = $2::text and done_until < to_timestamp($4::bigint)`
	return s.ReadCommitted(ctx, pool, query, []any{name, fingerprint, notice.json(), notice.Next})
}

// ResignSchedule takes back a keeper's promise of the next tick, unless another has made one since.
func (s *Store) ResignSchedule(ctx context.Context, pool *pgxpool.Pool, name, keeper string) error {
	const query = `update @schema@.periodic_jobs set state = state - 'keeper' - 'kept_at' where name = $1::text and state ->> 'keeper' = $2::text`
	return s.ReadCommitted(ctx, pool, query, []any{name, keeper})
}

// TakeTick calls enqueue, unless another worker has taken this tick of the schedule or a later
// one. The tick is taken if the transaction that it passes commits. The same write stores the notice.
func (s *Store) TakeTick(ctx context.Context, pool *pgxpool.Pool, name string, tick time.Time, notice Notice, enqueue func(pgx.Tx)) error {
	const (
		// A worker that freezes here must not stop the schedule for the others.
		begin = `begin isolation level read committed; set local idle_in_transaction_session_timeout = '10s'`
		take  = `
			update @schema@.periodic_jobs set done_until = to_timestamp($2::bigint), state = state || $3::text::jsonb
			where name = $1::text and done_until < to_timestamp($2::bigint)`
	)
	return Writing(ctx, Pgx(pool), func() error {
		return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error {
			tag, err := tx.Exec(ctx, s.sql(take), name, tick.Unix(), notice.json())
			if err == nil && tag.RowsAffected() > 0 {
				enqueue(tx)
			}
			return err
		})
	})
}
