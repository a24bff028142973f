package publisher_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/schema"
)

func TestEachMessageMayCarryTheTransactionInItsOwnContext(t *testing.T) {
	eachDriver(t, func(t *testing.T, db *testdb.DB, d driver) {
		tx := d.begin()
		require.NoError(t, d.newPublisher(publisher.Config{}).Publish("t", inContext(tx.context(), "1"), inContext(tx.context(), "2")))
		require.NoError(t, tx.commit())
		require.Equal(t, []string{"1", "2"}, logged(db))
	})
}

// An upgrade or a restore puts another cluster behind the same address.
func TestPublisherFollowsItsDatabaseToAnotherCluster(t *testing.T) {
	t.Parallel()
	var current atomic.Pointer[testdb.DB]
	current.Store(testdb.New(t))
	config, err := pgx.ParseConfig(current.Load().URL)
	require.NoError(t, err)
	sqlDB := stdlib.OpenDB(*config, stdlib.OptionBeforeConnect(func(_ context.Context, c *pgx.ConnConfig) error {
		c.Database = current.Load().Name
		return nil
	}))
	defer func() { require.NoError(t, sqlDB.Close()) }()
	sqlDB.SetMaxIdleConns(0)
	pub, err := publisher.NewSQL(sqlDB, publisher.Config{}, nil)
	require.NoError(t, err)

	current.Store(testdb.New(t))
	tx, err := sqlDB.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	require.NoError(t, pub.Publish("t", inContext(outbox.WithSQLTx(t.Context(), tx), "m")))
	require.NoError(t, tx.Commit())
	require.Equal(t, []string{"m"}, logged(current.Load()))
}

// initdb makes such databases where no locale is set.
func TestSQLASCIIDatabaseTakesAnyMetadata(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t)
	db.Exec("create database " + db.Name + "_ascii template template0 encoding 'SQL_ASCII'")
	pool := testdb.Connect(t, db.Server.URL(db.Name+"_ascii"))
	require.NoError(t, schema.Migrate(t.Context(), pool, schema.Config{}))
	require.NoError(t, newPublisher(t, pool, publisher.Config{}).Publish("t", newMessage("m", withMetadata("n", "é\u2028\u2029"))))
}
