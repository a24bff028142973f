package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"
)

// JobRef names a job of a topic by its UUID or its unique key. The other is "".
type JobRef struct{ Topic, UUID, UniqueKey string }

// CancelJob asks for a job to end, and reports whether it was unfinished.
func (s *Store) CancelJob(ctx context.Context, conn Conn, job JobRef, options AppendOptions) (found bool, err error) {
	const query = `select @schema@.cancel($1::text, $2::text, $3::text, notify => $4::boolean)`
	err = s.scanGuarded(ctx, conn, options.Database, query, []any{job.Topic, job.UUID, job.UniqueKey, options.Notify}, &found)
	return found, err
}

// JobStatus returns the JSON of the SQL function job_status, or "" if there is no such job.
func (s *Store) JobStatus(ctx context.Context, conn Conn, job JobRef, options AppendOptions) (status string, err error) {
	const query = `select coalesce(@schema@.job_status($1::text, $2::text, $3::text)::text, '')`
	err = s.scanGuarded(ctx, conn, options.Database, query, []any{job.Topic, job.UUID, job.UniqueKey}, &status)
	return status, err
}

// scanGuarded runs a SELECT with no FROM clause, unless database is set and is not the running
// Identity of conn.
func (s *Store) scanGuarded(ctx context.Context, conn Conn, database, query string, args []any, dest ...any) error {
	if database != "" {
		query, args = fmt.Sprintf("%s where %s = $%d::text", query, runningID, len(args)+1), append(args, database)
	}
	err := s.scanApart(ctx, conn, query, args, dest...)
	// On a *sql.DB the statement runs at the database's default isolation level,
	// and there is no caller's work to repeat.
	for SQLState(err) == codeSerialization && sqlPoolOf(conn) != nil {
		err = s.scanApart(ctx, conn, query, args, dest...)
	}
	if errors.Is(err, sql.ErrNoRows) {
		return ErrOtherDatabase
	}
	return err
}

// CancelledAmong returns those of the jobs whose runs should stop.
func (s *Store) CancelledAmong(ctx context.Context, pool *pgxpool.Pool, jobs []int64) (cancelled []int64, err error) {
	err = s.ReadCommitted(ctx, pool, `select @schema@.jobs_to_stop($1::bigint[], false)`, []any{jobs}, &cancelled)
	return cancelled, err
}

// ReportKind is what a job says of its run.
type ReportKind string

// The kinds of report.
const (
	Progress ReportKind = "progress"
	Result   ReportKind = "result"
)

// Report stores a run's JSON, and reports whether its claim still held the job.
func (s *Store) Report(ctx context.Context, conn Conn, f Fence, kind ReportKind, value string) (held bool, err error) {
	const query = `select @schema@.report($1::integer, $2::bigint, $3::bigint, $4::bigint, $5::text, $6::text)`
	err = s.scanApart(ctx, conn, query, []any{f.Subscription, f.Message, f.Lease, f.Claim, string(kind), value}, &held)
	return held, err
}
