package publisher_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// driver is one way for an application to reach PostgreSQL.
type driver struct {
	newPublisher func(publisher.Config) *publisher.Publisher
	begin        func() transaction
}

// transaction is what tests need of either kind.
type transaction struct {
	bind     func(*publisher.Publisher) *publisher.Publisher
	context  func() context.Context
	exec     func(query string) error
	commit   func() error
	rollback func() error
}

var drivers = map[string]func(t *testing.T, url string) driver{
	"pgx":        pgxDriver,
	"pgx stdlib": func(t *testing.T, url string) driver { return sqlDriver(t, "pgx", url) },
	"pq":         func(t *testing.T, url string) driver { return sqlDriver(t, "postgres", url) },
}

// eachDriver runs a test once on each driver, with a database of its own.
func eachDriver(t *testing.T, test func(*testing.T, *testdb.DB, driver)) {
	t.Parallel()
	for name, open := range drivers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testdb.New(t)
			test(t, db, open(t, db.URL))
		})
	}
}

func pgxDriver(t *testing.T, url string) driver {
	pool, ctx := testdb.Connect(t, url), context.Background()
	return driver{
		newPublisher: func(config publisher.Config) *publisher.Publisher { return newPublisher(t, pool, config) },
		begin: func() transaction {
			tx, err := pool.Begin(ctx)
			require.NoError(t, err)
			t.Cleanup(func() { _ = tx.Rollback(ctx) })
			return transaction{
				bind:     func(p *publisher.Publisher) *publisher.Publisher { return p.InTx(tx) },
				context:  func() context.Context { return outbox.WithTx(ctx, tx) },
				exec:     func(query string) error { _, err := tx.Exec(ctx, query); return err },
				commit:   func() error { return tx.Commit(ctx) },
				rollback: func() error { return tx.Rollback(ctx) },
			}
		},
	}
}

func sqlDriver(t *testing.T, name, url string) driver {
	db, err := sql.Open(name, url)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	ctx := context.Background()
	return driver{
		newPublisher: func(config publisher.Config) *publisher.Publisher {
			pub, err := publisher.NewSQL(db, config, nil)
			require.NoError(t, err)
			return pub
		},
		begin: func() transaction {
			tx, err := db.BeginTx(ctx, nil)
			require.NoError(t, err)
			t.Cleanup(func() { _ = tx.Rollback() })
			return transaction{
				bind:     func(p *publisher.Publisher) *publisher.Publisher { return p.InSQLTx(tx) },
				context:  func() context.Context { return outbox.WithSQLTx(ctx, tx) },
				exec:     func(query string) error { _, err := tx.ExecContext(ctx, query); return err },
				commit:   tx.Commit,
				rollback: tx.Rollback,
			}
		},
	}
}

func newPublisher(t *testing.T, pool *pgxpool.Pool, config publisher.Config) *publisher.Publisher {
	t.Helper()
	pub, err := publisher.New(pool, config, nil)
	require.NoError(t, err)
	return pub
}

// newMessage makes a message with this UUID, and applies the changes.
func newMessage(id string, changes ...func(*message.Message)) *message.Message {
	msg := message.NewMessage(id, []byte(id))
	for _, change := range changes {
		change(msg)
	}
	return msg
}

func inContext(ctx context.Context, id string) *message.Message {
	return message.NewMessageWithContext(ctx, id, nil)
}

func withMetadata(name, value string) func(*message.Message) {
	return func(msg *message.Message) { msg.Metadata.Set(name, value) }
}

// logged returns the UUIDs of the committed messages, in log order.
func logged(db *testdb.DB) []string {
	return testdb.Column[string](db, "select uuid from outbox.messages order by id")
}

// listen returns a function that yields the topics of the wake-ups sent so far.
func listen(t *testing.T, db *testdb.DB) func() []string {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), db.URL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	_, err = conn.Exec(t.Context(), `listen "outbox:outbox"`)
	require.NoError(t, err)
	return func() []string {
		db.Exec(`notify "outbox:outbox", '*'`) // notifications arrive in commit order
		var topics []string
		for {
			n, err := conn.WaitForNotification(t.Context())
			require.NoError(t, err)
			if n.Payload == "*" {
				return topics
			}
			topics = append(topics, n.Payload)
		}
	}
}
