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

const appendUniqueQuery = `
	select to_json(@schema@.append_unique(
		$1::text, $2::text[], $3::text[], $4::text[], $5::bytea[], $6::text[], $7::bigint[], $8::bigint[], $9::boolean, $10::text[]))::text`

// AppendUnique is Append for jobs, each with a unique key or "". It leaves out those whose key
// is taken, and returns for each its own UUID or that of the unfinished job that has its key.
func (s *Store) AppendUnique(ctx context.Context, conn Conn, topic string, jobs []Outgoing, keys []string, options AppendOptions) ([]string, error) {
	query, args := appendUniqueQuery, append(append([]any{topic}, columnsOf(jobs)...), options.Notify, keys)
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
		return nil, ErrOtherDatabase
	}
	if err != nil {
		return nil, err
	}
	var holders []string
	err = json.Unmarshal([]byte(encoded), &holders)
	return holders, err
}

func isSQLPool(conn Conn) bool {
	c, _ := conn.(sqlConn)
	_, pool := c.q.(*sql.DB)
	return pool
}

// PruneUniqueJobs deletes the unique keys of finished jobs, in short transactions that
// wait for nobody, and returns their number.
func (s *Store) PruneUniqueJobs(ctx context.Context, pool *pgxpool.Pool) (deleted int64, err error) {
	const query = `select p_job, p_key, deleted from @schema@.prune_unique_jobs($1::text, $2::text, 1000)`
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
