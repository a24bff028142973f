package publisher_test

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
)

func TestMessageExistsExactlyIfItsTransactionCommits(t *testing.T) {
	eachDriver(t, func(t *testing.T, db *testdb.DB, d driver) {
		pub := d.newPublisher(publisher.Config{})
		kept, undone := d.begin(), d.begin()
		require.NoError(t, kept.bind(pub).Publish("t", newMessage("bound")))
		require.NoError(t, pub.Publish("t", inContext(kept.context(), "carried")))
		require.NoError(t, undone.bind(pub).Publish("t", newMessage("x"), newMessage("y")))
		require.NoError(t, pub.Publish("t", inContext(undone.context(), "z")))
		require.NoError(t, kept.bind(pub).Publish("t", inContext(undone.context(), "bound wins")))
		require.NoError(t, pub.Publish("t", newMessage("alone")))
		require.NoError(t, pub.Publish("t", inContext(outbox.WithoutTx(undone.context()), "hidden")))
		require.Equal(t, []string{"alone", "hidden"}, logged(db))

		require.NoError(t, kept.commit())
		require.NoError(t, undone.rollback())
		require.Equal(t, []string{"bound", "carried", "bound wins", "alone", "hidden"}, logged(db))
	})
}

func TestSavepoints(t *testing.T) {
	eachDriver(t, func(t *testing.T, db *testdb.DB, d driver) {
		tx := d.begin()
		pub := tx.bind(d.newPublisher(publisher.Config{}))
		wakeUps := listen(t, db)
		require.NoError(t, tx.exec("savepoint a"))
		require.NoError(t, pub.Publish("undone", newMessage("undone")))
		require.NoError(t, tx.exec("rollback to savepoint a"))
		require.NoError(t, pub.Publish("released", newMessage("released")))
		require.NoError(t, tx.exec("release savepoint a"))
		require.NoError(t, tx.commit())
		require.Equal(t, []string{"released"}, logged(db))
		require.Equal(t, []string{"released"}, wakeUps())
	})
}

func TestNestedPgxTransaction(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	pub := newPublisher(t, db.Pool, publisher.Config{})
	outer := db.Begin()
	require.NoError(t, pub.InTx(outer).Publish("t", newMessage("outer")))
	inner, err := outer.Begin(t.Context())
	require.NoError(t, err)
	ctx := outbox.WithTx(t.Context(), inner)
	require.NoError(t, pub.Publish("t", inContext(ctx, "undone")))
	require.NoError(t, inner.Rollback(t.Context()))
	require.ErrorIs(t, pub.Publish("t", inContext(ctx, "too late")), pgx.ErrTxClosed)
	require.NoError(t, outer.Commit(t.Context()))
	require.Equal(t, []string{"outer"}, logged(db))
}

func TestEndedTransactionIsAnError(t *testing.T) {
	eachDriver(t, func(t *testing.T, db *testdb.DB, d driver) {
		pub := d.newPublisher(publisher.Config{})
		committed, rolledBack := d.begin(), d.begin()
		require.NoError(t, committed.commit())
		require.NoError(t, rolledBack.rollback())
		for _, tx := range []transaction{committed, rolledBack} {
			require.ErrorContains(t, pub.Publish("t", inContext(tx.context(), "m")), "the transaction has ended")
			require.ErrorContains(t, tx.bind(pub).Publish("t", newMessage("m")), "the transaction has ended")
		}
		require.ErrorContains(t, pub.InTx(nil).Publish("t", newMessage("m")), "the transaction is nil")
		require.ErrorContains(t, pub.InSQLTx(nil).Publish("t", newMessage("m")), "the transaction is nil")
		require.Empty(t, logged(db))
	})
}

func TestRequireTransaction(t *testing.T) {
	eachDriver(t, func(t *testing.T, db *testdb.DB, d driver) {
		pub := d.newPublisher(publisher.Config{RequireTransaction: true})
		require.ErrorIs(t, pub.Publish("t", newMessage("alone")), outbox.ErrNoTx)
		require.NoError(t, pub.Publish("t"), "no message needs no transaction")
		tx := d.begin()
		require.NoError(t, pub.Publish("t", inContext(tx.context(), "carried")))
		require.NoError(t, tx.commit())
		require.Equal(t, []string{"carried"}, logged(db))
	})
}

func TestOneCallRefusesDifferentTransactions(t *testing.T) {
	eachDriver(t, func(t *testing.T, db *testdb.DB, d driver) {
		pub := d.newPublisher(publisher.Config{})
		a, b := d.begin(), d.begin()
		for _, second := range []*message.Message{inContext(b.context(), "2"), newMessage("2")} {
			require.ErrorContains(t, pub.Publish("t", inContext(a.context(), "1"), second), "the same transaction")
		}
		require.NoError(t, errors.Join(a.commit(), b.commit()))
		require.Empty(t, logged(db))
	})
}

// Each kind of publisher meets each kind of transaction, of its own database and another.
func TestTransactionOfAnotherDatabaseIsRefused(t *testing.T) {
	eachDriver(t, func(t *testing.T, home *testdb.DB, d driver) {
		pub := d.newPublisher(publisher.Config{})
		other := testdb.New(t)
		for name, open := range drivers {
			foreign, own := open(t, other.URL).begin(), open(t, home.URL).begin()
			ctx := foreign.context()
			require.ErrorContains(t, pub.Publish("t", inContext(ctx, "1")), "another database", name)
			require.ErrorContains(t, pub.Publish("t", inContext(ctx, "1"), inContext(ctx, "2")), "another database", name)
			require.NoError(t, pub.Publish("t", inContext(own.context(), "own")), name)
			require.NoError(t, errors.Join(foreign.commit(), own.commit()), name)
		}
		require.Empty(t, logged(other))
		require.Equal(t, []string{"own", "own", "own"}, logged(home))
	})
}

func TestPublishInATransactionNeedsNoSecondConnection(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	pool := testdb.Connect(t, db.URL, func(c *pgxpool.Config) { c.MaxConns = 1 })
	pub := newPublisher(t, pool, publisher.Config{})
	require.NoError(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		return pub.Publish("t", inContext(outbox.WithTx(t.Context(), tx), "pgx"))
	}))

	sqlDB, err := sql.Open("postgres", db.URL)
	require.NoError(t, err)
	defer func() { require.NoError(t, sqlDB.Close()) }()
	sqlDB.SetMaxOpenConns(1)
	pub, err = publisher.NewSQL(sqlDB, publisher.Config{}, nil)
	require.NoError(t, err)
	tx, err := sqlDB.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	require.NoError(t, pub.Publish("t", inContext(outbox.WithSQLTx(t.Context(), tx), "sql")))
	require.NoError(t, tx.Commit())
	require.Equal(t, []string{"pgx", "sql"}, logged(db))
}

func TestGoroutinesMayShareATransaction(t *testing.T) {
	eachDriver(t, func(t *testing.T, db *testdb.DB, d driver) {
		pub, tx := d.newPublisher(publisher.Config{}), d.begin()
		ctx := tx.context()
		var all sync.WaitGroup
		for range 20 {
			all.Go(func() { assert.NoError(t, pub.Publish("t", inContext(ctx, "m"))) })
		}
		all.Wait()
		require.NoError(t, tx.commit())
		require.Len(t, logged(db), 20)
	})
}

func TestPublishDoesNotWaitForAConsumer(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	consumer := db.Begin()
	_, err := consumer.Exec(t.Context(), "lock table outbox.subscriptions, outbox.deliveries, outbox.leases, outbox.settings")
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), testdb.Patience)
	defer cancel()
	require.NoError(t, newPublisher(t, db.Pool, publisher.Config{}).Publish("t", inContext(ctx, "m")))
}

func TestMissingSchemaSaysWhatToRun(t *testing.T) {
	eachDriver(t, func(t *testing.T, _ *testdb.DB, d driver) {
		err := d.newPublisher(publisher.Config{Schema: "absent"}).Publish("t", newMessage("m"))
		require.ErrorContains(t, err, `"absent"`)
		require.ErrorContains(t, err, "schema.Migrate")
	})
}

func TestACopyThatAnInterceptMakesStaysInTheTransaction(t *testing.T) {
	eachDriver(t, func(t *testing.T, db *testdb.DB, d driver) {
		pub := d.newPublisher(publisher.Config{Intercept: func(next message.Publisher, topic string, messages ...*message.Message) error {
			return errors.Join(next.Publish(topic, messages[0].Copy()), next.Publish(topic, inContext(outbox.WithoutTx(t.Context()), "apart")))
		}})
		tx := d.begin()
		require.NoError(t, pub.Publish("t", inContext(tx.context(), "copied")))
		require.Equal(t, []string{"apart"}, logged(db))
		require.NoError(t, tx.commit())
		require.Equal(t, []string{"copied", "apart"}, logged(db))

		err := pub.Publish("t", inContext(d.begin().context(), "one"), inContext(d.begin().context(), "other"))
		require.ErrorContains(t, err, "do not carry the same transaction")
		require.NotContains(t, logged(db), "one")
	})
}
