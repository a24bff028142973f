package schema_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/schema"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func TestManySessionsMigrateAtOnce(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t)
	var all sync.WaitGroup
	for i := range 8 {
		pool := testdb.Connect(t, db.URL+[]string{"", "&default_transaction_isolation=serializable"}[i%2])
		require.NoError(t, pool.Ping(t.Context()))
		all.Go(func() { assert.NoError(t, schema.Migrate(t.Context(), pool, schema.Config{})) })
	}
	all.Wait()
	require.Equal(t, store.Version, testdb.Value[int](db, "select count(*) from outbox.outbox_migrations"))
}

func TestMigrateWithNothingToDoWaitsForNobody(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	_, err := db.Begin().Exec(t.Context(), "select outbox.publish('t', ''), pg_advisory_xact_lock(hashtextextended('outbox migrate outbox', 0))")
	require.NoError(t, err)
	pool := testdb.Connect(t, db.URL+"&lock_timeout=1s&default_transaction_read_only=on")
	require.NoError(t, schema.Migrate(t.Context(), pool, schema.Config{}))
}

func TestInstallationsRunApartWithAnEmptySearchPath(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t)
	pool := testdb.Connect(t, db.URL, func(c *pgxpool.Config) {
		c.MaxConns, c.ConnConfig.RuntimeParams["search_path"] = 1, ""
	})
	names := []string{"a", "Tenant-B", "select"}
	for _, name := range names {
		require.NoError(t, schema.Migrate(t.Context(), pool, schema.Config{Schema: name}))
		pub, err := publisher.New(pool, publisher.Config{Schema: name}, nil)
		require.NoError(t, err)
		require.NoError(t, pub.Publish("t", message.NewMessage(name, nil)))
	}
	for _, name := range names {
		sub, err := subscriber.New(pool, subscriber.Config{Schema: name, Serial: true, Backoff: func(int) time.Duration { return 0 }}, nil)
		require.NoError(t, err)
		messages, err := sub.Subscribe(t.Context(), "t")
		require.NoError(t, err)
		testdb.Receive(t, messages).Nack()
		msg := testdb.Receive(t, messages)
		require.Equal(t, name, msg.UUID)
		msg.Ack()
		require.NoError(t, sub.Close())
		require.Zero(t, testdb.Value[int](db, `select count(*) from "`+name+`".deliveries`))
	}
	var path string
	require.NoError(t, pool.QueryRow(t.Context(), "show search_path").Scan(&path))
	require.Empty(t, path)
}

func TestOwnerOfAnExistingSchemaNeedsNoOtherRight(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t)
	db.Exec("create role " + db.Name + " login; create schema outbox authorization " + db.Name)
	pool := testdb.Connect(t, db.URL, func(c *pgxpool.Config) { c.ConnConfig.User = db.Name })
	require.NoError(t, schema.Migrate(t.Context(), pool, schema.Config{}))
}

func TestPlainSQLAndMigrateTakeOverFromEachOther(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t)
	migrations, err := schema.Migrations(schema.Config{})
	require.NoError(t, err)
	for i, m := range migrations {
		version, err := schema.Version(t.Context(), db.Pool, schema.Config{})
		require.NoError(t, err)
		require.Equal(t, i, version)
		db.Exec(m.SQL)
	}
	db.Migrate()

	db.Exec("insert into outbox.outbox_migrations (version) values (99)")
	version, err := schema.Version(t.Context(), db.Migrate().Pool, schema.Config{})
	require.NoError(t, err)
	require.Equal(t, 99, version, "a newer schema is left as it is")
}

func TestFailedMigrationLeavesNothing(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t)
	db.Exec("create schema outbox; create table outbox.deliveries ()")
	require.ErrorContains(t, schema.Migrate(t.Context(), db.Pool, schema.Config{}), `"deliveries" already exists`)
	require.Equal(t, []string{"deliveries"}, testdb.Column[string](db, "select tablename::text from pg_tables where schemaname = 'outbox'"))
}

func TestBadInputIsRefused(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t)
	for _, name := range []string{"a b", `a"`, "a'", "$$", "é", strings.Repeat("a", 49)} {
		require.ErrorContains(t, schema.Migrate(t.Context(), db.Pool, schema.Config{Schema: name}), "schema name")
	}
	require.ErrorContains(t, schema.Migrate(t.Context(), nil, schema.Config{}), "the pool is nil")
	db.Exec("create database " + db.Name + "_latin template template0 encoding 'LATIN1'")
	require.ErrorContains(t, schema.Migrate(t.Context(), testdb.Connect(t, db.Server.URL(db.Name+"_latin")), schema.Config{}), "UTF8")
}
