package testproxy_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/testkit/testproxy"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func TestCutAtCommit(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t)
	db.Exec("create table t (name text)")
	proxy := testproxy.New(t, db.URL)
	pool := testdb.Connect(t, proxy.URL)
	const insert = "insert into t values ($1)"

	for style, write := range map[string]func(*pgxpool.Pool, string) error{
		"transaction": func(pool *pgxpool.Pool, name string) error {
			return pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
				_, err := tx.Exec(t.Context(), insert, name)
				return err
			})
		},
		"batch": func(pool *pgxpool.Pool, name string) error {
			var batch pgx.Batch
			batch.Queue("begin")
			batch.Queue(insert, name)
			batch.Queue("commit")
			return pool.SendBatch(t.Context(), &batch).Close()
		},
	} {
		db.Exec("truncate t")
		cut := proxy.CutBeforeCommit()
		require.Error(t, write(pool, "before"), style)
		testdb.AwaitClosed(t, cut)
		cut = proxy.CutAfterCommit()
		require.Error(t, write(pool, "after"), style)
		testdb.AwaitClosed(t, cut)
		require.NoError(t, write(pool, "whole"), style)
		require.Equal(t, []string{"after", "whole"}, testdb.Column[string](db, "select name from t order by name"), style)
	}
}

func TestDelayHoldsUpBothDirections(t *testing.T) {
	t.Parallel()
	proxy := testproxy.New(t, testdb.Empty(t).URL)
	pool := testdb.Connect(t, proxy.URL)
	require.NoError(t, pool.Ping(t.Context()))

	proxy.Delay(50 * time.Millisecond)
	began := time.Now()
	require.NoError(t, pool.Ping(t.Context()))
	require.GreaterOrEqual(t, time.Since(began), 100*time.Millisecond)
}

func TestDropIsSilentOnBothSides(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t)
	proxy := testproxy.New(t, db.URL)
	conn, err := pgx.Connect(t.Context(), proxy.URL)
	require.NoError(t, err)
	const connected = "exists (select from pg_stat_activity where pid = $1)"
	pid := conn.PgConn().PID()

	proxy.Drop()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, conn.Ping(ctx), context.DeadlineExceeded)

	proxy.Resume()
	require.NoError(t, testdb.Connect(t, proxy.URL).Ping(t.Context()))
	require.True(t, testdb.Value[bool](db, "select "+connected, pid))

	proxy.Cut()
	db.Await("select not "+connected, pid)
}
