package inboxmw

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
)

// The transaction states that PostgreSQL reports.
const (
	statusIdle   = 'I'
	statusFailed = 'E'
)

// abandonTime is how long a handler has to heed its context, before its connection is broken.
const abandonTime = 250 * time.Millisecond

func pgxDatabase(pool *pgxpool.Pool) *database {
	return &database{
		home: handling.PgxHome(pool),
		gate: gateOf(pool, int(pool.Stat().MaxConns())),
		begin: func(ctx, life context.Context, st *store.Store, o store.Opening) (transaction, bool, error) {
			pooled, err := pool.Acquire(ctx)
			if err != nil {
				return nil, false, err
			}
			tx, first, err := st.BeginAndOpen(ctx, pooled.Conn(), o)
			t := &pgxTx{Tx: tx, pooled: pooled, conn: pooled.Conn(), socket: pooled.Conn().PgConn().Conn()}
			if err != nil {
				t.release(context.WithoutCancel(ctx))
				return nil, false, err
			}
			if d := handling.From(life); d != nil && d.Batch != nil {
				t.unwatch = context.AfterFunc(life, func() { time.AfterFunc(abandonTime, t.abandon) })
			}
			return t, first, nil
		},
	}
}

// pgxTx is a [pgx.Tx] that its holder cannot commit, and that the middleware can close
// without a round trip of its own.
type pgxTx struct {
	pgx.Tx
	pooled *pgxpool.Conn
	conn   *pgx.Conn
	socket net.Conn
	closed atomic.Bool
	// derived is set once a savepoint or a large object refers to the embedded Tx.
	derived atomic.Bool

	unwatch func() bool // or nil
	mu      sync.Mutex  // keeps abandon from a connection that is back in the pool
}

// abandon breaks the connection of a batch's handler that goes on after its run was called off.
// Its locks would otherwise fail the other messages, which run again at once.
func (t *pgxTx) abandon() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed.Load() {
		_ = t.socket.Close()
	}
}

func (t *pgxTx) handle() handling.Tx { return handling.Tx{Pgx: t} }

func (t *pgxTx) commit(ctx context.Context, d *handling.Delivery) error {
	switch status := t.conn.PgConn().TxStatus(); {
	case t.closed.Swap(true), status == statusIdle:
		return errEndedByHandler
	case status == statusFailed:
		return errors.New("a statement failed, and the handler did not return its error: to go on after one, use a savepoint")
	case t.conn.PgConn().IsBusy():
		return errors.New("the handler left the rows or batch results of a query open")
	case d != nil:
		return d.Source.Store.FenceAndCommit(ctx, t.conn, d.Fence, d.BatchIDs())
	}
	_, err := t.conn.Exec(ctx, "commit")
	return err
}

func (t *pgxTx) release(ctx context.Context) {
	t.mu.Lock()
	t.closed.Store(true)
	t.mu.Unlock()
	if t.unwatch != nil {
		t.unwatch()
	}
	defer t.pooled.Release() // destroys a connection that is still in a transaction
	open := t.conn.PgConn().TxStatus() != statusIdle
	if !open && !t.derived.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	if open {
		_, _ = t.conn.Exec(ctx, "rollback")
	}
	if t.derived.Load() {
		_ = t.Tx.Commit(ctx) // sends an empty statement, and closes what refers to it
	}
}

// Commit is refused.
func (t *pgxTx) Commit(context.Context) error {
	return errors.New("inboxmw: a handler's transaction commits when the handler returns nil: do not call Commit")
}

// Rollback ends the handler's use of the transaction, which then cannot commit.
func (t *pgxTx) Rollback(context.Context) error {
	if t.closed.Swap(true) {
		return pgx.ErrTxClosed
	}
	return nil
}

func (t *pgxTx) Begin(ctx context.Context) (pgx.Tx, error) {
	if t.closed.Load() {
		return nil, pgx.ErrTxClosed
	}
	t.derived.Store(true)
	return t.Tx.Begin(ctx)
}

func (t *pgxTx) LargeObjects() pgx.LargeObjects {
	if t.closed.Load() {
		var never pgx.Batch
		never.BeginTx(pgx.TxOptions{})
		return pgx.FailedBatchResults(&never, pgx.ErrTxClosed).Tx().LargeObjects()
	}
	t.derived.Store(true)
	return t.Tx.LargeObjects()
}

func (t *pgxTx) Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error) {
	if t.closed.Load() {
		return pgconn.CommandTag{}, pgx.ErrTxClosed
	}
	return t.conn.Exec(ctx, query, args...)
}

func (t *pgxTx) Query(ctx context.Context, query string, args ...any) (pgx.Rows, error) {
	if t.closed.Load() {
		return pgx.FailedBatchResults(new(pgx.Batch), pgx.ErrTxClosed).Query()
	}
	return t.conn.Query(ctx, query, args...)
}

func (t *pgxTx) QueryRow(ctx context.Context, query string, args ...any) pgx.Row {
	if t.closed.Load() {
		return pgx.FailedBatchResults(new(pgx.Batch), pgx.ErrTxClosed).QueryRow()
	}
	return t.conn.QueryRow(ctx, query, args...)
}

func (t *pgxTx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	if t.closed.Load() {
		return pgx.FailedBatchResults(batch, pgx.ErrTxClosed)
	}
	return t.conn.SendBatch(ctx, batch)
}

func (t *pgxTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	if t.closed.Load() {
		return 0, pgx.ErrTxClosed
	}
	return t.conn.CopyFrom(ctx, table, columns, rows)
}

func (t *pgxTx) Prepare(ctx context.Context, name, query string) (*pgconn.StatementDescription, error) {
	if t.closed.Load() {
		return nil, pgx.ErrTxClosed
	}
	return t.conn.Prepare(ctx, name, query)
}
