package deploy

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/schema"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestQueryModes(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			install(t, testdb.Connect(t, testdb.Empty(t).URL+"&default_query_exec_mode="+mode), "outbox").exercise(t)
		})
	}
}

func TestSerializableByDefault(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t)
	install(t, testdb.Connect(t, db.URL+"&default_transaction_isolation=serializable"), "outbox").exercise(t)
}

// pooled connects through a PgBouncer that has several server connections to take turns among.
func pooled(t *testing.T, db *testdb.DB, mode string) *pgxpool.Pool {
	t.Helper()
	bouncer, err := db.Server.StartPgBouncer()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, bouncer.Close()) })
	pool := testdb.Connect(t, bouncer.URL(db.Name)+"&default_query_exec_mode="+mode)

	var open []pgx.Tx
	for range 4 {
		tx, err := pool.Begin(t.Context())
		require.NoError(t, err)
		open = append(open, tx)
	}
	for _, tx := range open {
		require.NoError(t, tx.Rollback(t.Context()))
	}

	conn, err := pool.Acquire(t.Context())
	require.NoError(t, err)
	defer conn.Release()
	var first, second int
	require.NoError(t, conn.QueryRow(t.Context(), `select pg_backend_pid()`).Scan(&first))
	require.NoError(t, conn.QueryRow(t.Context(), `select pg_backend_pid()`).Scan(&second))
	require.NotEqual(t, first, second, "a client must not keep its session")
	return pool
}

// These workers listen through the pooler, in vain, and so get everything by polling.
func TestPgBouncer(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"cache_describe", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			install(t, pooled(t, testdb.Empty(t), mode), "outbox").exercise(t)
		})
	}
}

func TestPgBouncerWithListenPool(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	pool := pooled(t, db, "exec")
	c := consume(t, pool, subscriber.Config{PollInterval: time.Hour, ListenPool: testdb.Connect(t, db.URL+"&application_name=direct")})
	const listeners = `from pg_stat_activity where datname = current_database() and query like 'listen %' and state = 'idle'`
	db.Await(`select count(*) > 0 ` + listeners)
	assert.Equal(t, []string{"direct"}, testdb.Column[string](db, `select application_name `+listeners))

	publish(t, newPublisher(t, pool, publisher.Config{}), "woken:1")
	c.received.await(t, "woken:1")
	assert.Equal(t, 1, testdb.Value[int](db, `select count(*) from pg_stat_activity where datname = current_database() and application_name = 'direct'`))
}

func TestTwoInstallations(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t)
	pool := testdb.Connect(t, db.URL, func(config *pgxpool.Config) { config.ConnConfig.RuntimeParams["search_path"] = "" })
	a, b := install(t, pool, "a"), install(t, pool, "Tenant-B")

	// Both use the same names, so anything shared would show as missing or repeated.
	t.Run("at once", func(t *testing.T) {
		for _, d := range []deployment{a, b} {
			t.Run(d.schema, func(t *testing.T) {
				t.Parallel()
				d.exercise(t)
			})
		}
	})

	require.NoError(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		for _, d := range []deployment{a, b} {
			publish(t, newPublisher(t, pool, publisher.Config{Schema: d.schema}).InTx(tx), d.schema+":1")
		}
		return nil
	}))
	assert.Equal(t, []string{"a:1"}, testdb.Column[string](db, `select uuid from a.messages`))
	assert.Equal(t, []string{"Tenant-B:1"}, testdb.Column[string](db, `select uuid from "Tenant-B".messages`))
	for _, conn := range pool.AcquireAllIdle(t.Context()) {
		var path string
		assert.NoError(t, conn.QueryRow(t.Context(), `show search_path`).Scan(&path))
		assert.Empty(t, path)
		conn.Release()
	}
}

func TestUpgradeOfALargeLogThroughPgBouncer(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t).MigrateTo(1).Fill(testdb.LargeLog)
	logger := watermill.NewStdLoggerWithOut(t.Output(), false, false) // says why, if it leaves the indexes
	require.NoError(t, schema.Migrate(t.Context(), pooled(t, db, "exec"), schema.Config{Logger: logger}))
	assert.Equal(t, testdb.New(t).Catalog(), db.Catalog())
}
