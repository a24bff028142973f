package store

import (
	"context"
	"math"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// ReadCommitted runs one statement in a transaction of its own at READ COMMITTED,
// whatever the database's default, in one round trip. It scans the row into dest.
func (s *Store) ReadCommitted(ctx context.Context, pool *pgxpool.Pool, query string, args []any, dest ...any) error {
	return s.readCommittedWith(ctx, pool, "", query, args, scanInto(dest))
}

// Patiently is ReadCommitted with the deadline of ctx, or none, in the place of the server's
// statement_timeout. It is for a step that cannot be made smaller, and would otherwise fail
// for ever. It also sets PlainFormats.
func (s *Store) Patiently(ctx context.Context, pool *pgxpool.Pool, query string, args []any, dest ...any) error {
	return s.readCommittedWith(ctx, pool, patienceQuery, query, args, scanInto(dest))
}

func scanInto(dest []any) func(*pgx.QueuedQuery) {
	return func(statement *pgx.QueuedQuery) {
		if len(dest) > 0 {
			statement.QueryRow(func(row pgx.Row) error { return row.Scan(dest...) })
		}
	}
}

// A backend that is blocked in sending to a frozen client heeds no statement_timeout, and keeps
// its snapshot. Only tcp_user_timeout ends it, which other systems would complain of in the log.
const patienceQuery = `
	select set_config('statement_timeout', $1::text, true), ` + PlainFormats + `,
	       case when current_setting('tcp_user_timeout') = '0' and strpos(version(), 'linux') > 0 then set_config('tcp_user_timeout', '30s', true) end`

// timeoutOf is the time that ctx has left, as the value of a server's setting.
func timeoutOf(ctx context.Context) string {
	deadline, ok := ctx.Deadline()
	if !ok {
		return "0"
	}
	return strconv.FormatInt(min(max(time.Until(deadline).Milliseconds(), 1), math.MaxInt32), 10)
}

// readCommittedWith lets read say what becomes of the statement's result. Even a mere
// read of the log must come here: a serializable one would make publishers fail.
// settings is "", or begins as patienceQuery does.
func (s *Store) readCommittedWith(
	ctx context.Context, pool *pgxpool.Pool, settings, query string, args []any, read func(*pgx.QueuedQuery),
) error {
	return s.Explain(Writing(ctx, Pgx(pool), func() error {
		var batch pgx.Batch
		batch.Queue("begin isolation level read committed")
		if settings != "" {
			batch.Queue(settings, timeoutOf(ctx))
		}
		read(batch.Queue(s.sql(query), args...))
		batch.Queue("commit")
		return pool.SendBatch(ctx, &batch).Close()
	}))
}

// scanApart scans a query's row, at READ COMMITTED if conn is a pgx pool. At SERIALIZABLE,
// a read of the log could fail a publisher's transaction.
func (s *Store) scanApart(ctx context.Context, conn Conn, query string, args []any, dest ...any) error {
	if pool := pgxPoolOf(conn); pool != nil {
		return s.ReadCommitted(ctx, pool, query, args, dest...)
	}
	return s.Explain(Writing(ctx, conn, func() error { return conn.QueryRow(ctx, s.sql(query), args...).Scan(dest...) }))
}
