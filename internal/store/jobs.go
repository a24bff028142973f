package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// JobGroup is the consumer group of every job queue.
const JobGroup = "jobs"

const codeSerialization = "40001"

// Unique asks an Append to leave out the jobs whose unique key is taken. It travels in the
// context, so that such jobs pass through the publisher like any other message.
type Unique struct {
	Topic string
	// Keys maps the UUID of a job to its unique key.
	Keys map[string]string
	// Holders is set by Append. It maps the UUID of each job to the same, or to that of the
	// unfinished job that has its key.
	Holders map[string]string
}

type uniqueKey struct{}

// WithUnique returns a context that carries the request.
func WithUnique(ctx context.Context, u *Unique) context.Context {
	return context.WithValue(ctx, uniqueKey{}, u)
}

// UniqueFrom returns the request that ctx carries for a topic, or nil.
func UniqueFrom(ctx context.Context, topic string) *Unique {
	if u, ok := ctx.Value(uniqueKey{}).(*Unique); ok && u.Topic == topic {
		return u
	}
	return nil
}

const appendUniqueQuery = `
	select to_json(@schema@.append_unique(
		$1::text, $2::text[], $3::text[], $4::text[], $5::bytea[], $6::text[], $7::bigint[], $8::bigint[], $9::boolean, $10::text[]))::text`

// AppendUnique is Append under a Unique request.
func (s *Store) AppendUnique(ctx context.Context, conn Conn, u *Unique, messages []Outgoing, options AppendOptions) error {
	keys := make([]string, len(messages))
	for i := range messages {
		keys[i] = u.Keys[messages[i].UUID]
	}
	query, args := appendUniqueQuery, append(append([]any{u.Topic}, columnsOf(messages)...), options.Notify, keys)
	if options.Database != "" {
		query, args = appendUniqueQuery+` where `+databaseID+` = $11::text`, append(args, options.Database)
	}
	var encoded string
	err := s.scanApart(ctx, conn, query, args, &encoded)
	// On a *sql.DB the statement runs at the database's default isolation level,
	// and there is no caller's work to repeat.
	for SQLState(err) == codeSerialization && isSQLPool(conn) {
		err = s.scanApart(ctx, conn, query, args, &encoded)
	}
	if errors.Is(err, sql.ErrNoRows) {
		return ErrOtherDatabase
	}
	if err != nil {
		return err
	}
	var holders []string
	if err := json.Unmarshal([]byte(encoded), &holders); err != nil {
		return err
	}
	u.Holders = make(map[string]string, len(holders))
	for i, holder := range holders {
		u.Holders[messages[i].UUID] = holder
	}
	return nil
}

func isSQLPool(conn Conn) bool {
	c, _ := conn.(sqlConn)
	_, pool := c.q.(*sql.DB)
	return pool
}

// PruneUniqueJobs deletes the unique keys of finished jobs, in short transactions that
// wait for nobody, and returns their number.
func (s *Store) PruneUniqueJobs(ctx context.Context, pool *pgxpool.Pool) (deleted int64, err error) {
	const query = `select * from @schema@.prune_unique_jobs($1::text, $2::text, 1000)`
	for job, key := new(""), new(""); job != nil; {
		var n int64
		if err := s.ReadCommitted(ctx, pool, query, []any{*job, *key}, &job, &key, &n); err != nil {
			return deleted, err
		}
		deleted += n
	}
	return deleted, nil
}

// ScheduleState returns the time up to which a schedule's ticks have been enqueued, and
// the database's time. A new schedule starts now.
func (s *Store) ScheduleState(ctx context.Context, pool *pgxpool.Pool, name string) (doneUntil, now time.Time, err error) {
	const (
		read   = `select done_until, clock_timestamp() from @schema@.periodic_jobs where name = $1::text`
		create = `insert into @schema@.periodic_jobs values ($1::text, clock_timestamp()) on conflict do nothing`
	)
	err = pool.QueryRow(ctx, s.sql(read), name).Scan(&doneUntil, &now)
	if errors.Is(err, pgx.ErrNoRows) {
		if err = s.ReadCommitted(ctx, pool, create, []any{name}); err == nil {
			err = pool.QueryRow(ctx, s.sql(read), name).Scan(&doneUntil, &now)
		}
	}
	return doneUntil, now, s.Explain(err)
}

// TakeTick calls enqueue, unless another worker has taken this tick of the schedule or a
// later one. The tick is taken if the transaction that it passes commits.
func (s *Store) TakeTick(ctx context.Context, pool *pgxpool.Pool, name string, tick time.Time, enqueue func(pgx.Tx) error) error {
	const (
		// A worker that freezes here must not stop the schedule for the others.
		begin = `begin isolation level read committed; set local idle_in_transaction_session_timeout = '10s'`
		take  = `update @schema@.periodic_jobs set done_until = $2::timestamptz where name = $1::text and done_until < $2::timestamptz`
	)
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, s.sql(take), name, tick)
		if err != nil || tag.RowsAffected() == 0 {
			return err
		}
		return enqueue(tx)
	})
}
