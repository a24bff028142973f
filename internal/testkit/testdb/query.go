package testdb

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// Patience is how long a test waits for something that should happen. It only turns a
// hang into a failure, and measures nothing.
const Patience = time.Minute

// Exec runs a statement that must succeed.
func (db *DB) Exec(query string, args ...any) {
	db.t.Helper()
	_, err := db.Pool.Exec(context.Background(), query, args...)
	require.NoError(db.t, err, query)
}

// Begin opens a transaction that rolls back with the test, unless it has ended.
func (db *DB) Begin() pgx.Tx {
	db.t.Helper()
	tx, err := db.Pool.Begin(context.Background())
	require.NoError(db.t, err)
	db.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

// Value returns the one value that a query yields.
func Value[T any](db *DB, query string, args ...any) T {
	db.t.Helper()
	var value T
	require.NoError(db.t, db.Pool.QueryRow(context.Background(), query, args...).Scan(&value), query)
	return value
}

// Column returns the values of a query's one column.
func Column[T any](db *DB, query string, args ...any) []T {
	db.t.Helper()
	rows, _ := db.Pool.Query(context.Background(), query, args...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	require.NoError(db.t, err, query)
	return values
}

// Await polls until a query yields true. The database sends no signal for most changes.
func (db *DB) Await(query string, args ...any) {
	db.t.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(10 * time.Millisecond) {
		var ok bool
		err := db.Pool.QueryRow(context.Background(), query, args...).Scan(&ok)
		if err == nil && ok {
			return
		}
		if time.Now().After(deadline) {
			require.FailNow(db.t, "still not true: "+query, "error: %v\n%s", err, db.unfinished())
		}
	}
}

// unfinished describes the first leases and deliveries, to explain a wait that failed.
func (db *DB) unfinished() string {
	var text string
	err := db.Pool.QueryRow(context.Background(), `select concat_ws(e'\n', 'now: ' || now(),
		(select string_agg('lease: ' || to_json(l), e'\n') from (select * from outbox.leases limit 10) l),
		(select string_agg('delivery: ' || to_json(d), e'\n') from (select * from outbox.deliveries order by position limit 10) d))`).Scan(&text)
	if err != nil {
		return "the outbox cannot be read: " + err.Error()
	}
	return text
}

// AwaitDrained waits until every subscription has passed the whole log and has nothing
// left but dead letters and what they block.
func (db *DB) AwaitDrained() {
	db.t.Helper()
	db.Await(`select not exists (select from outbox.deliveries where state in ('leased', 'due'))
		and not exists (select from outbox.subscriptions s, outbox.messages m where not outbox.admitted(s, m.id, m.xid))`)
}

// Receive returns the next value from a channel that must yield one.
func Receive[T any](t testing.TB, ch <-chan T) T {
	t.Helper()
	select {
	case value, ok := <-ch:
		require.True(t, ok, "the channel closed")
		return value
	case <-time.After(Patience):
		require.FailNow(t, "nothing was received")
		panic("unreachable")
	}
}

// AwaitClosed waits for a channel to close.
func AwaitClosed(t testing.TB, ch <-chan struct{}) {
	t.Helper()
	select {
	case <-ch:
	case <-time.After(Patience):
		require.FailNow(t, "the channel did not close")
	}
}
