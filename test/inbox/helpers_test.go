package inbox_test

import (
	"context"
	"database/sql"
	"os"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/subscriber"
)

// children are the roles in which tests run this binary as another process.
var children = map[string]func(args []string){}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && children[os.Args[1]] != nil {
		children[os.Args[1]](os.Args[2:])
		return
	}
	testdb.Main(m)
}

// rig is a database with a table for handlers' effects, reached through one driver.
type rig struct {
	*testdb.DB
	t      *testing.T
	driver string
	sql    *sql.DB // nil for pgx
	orm    bool    // whether an ORM begins the handlers' transactions on sql
	pub    *publisher.Publisher
}

func newRig(t *testing.T, driver string) *rig {
	t.Helper()
	db := testdb.New(t)
	db.Exec(`create table effects (n serial, what text)`)
	return rigOn(t, db, driver)
}

func rigOn(t *testing.T, db *testdb.DB, driver string) *rig {
	t.Helper()
	r := &rig{DB: db, t: t, driver: driver}
	var err error
	if driver == "pgx" {
		r.pub, err = publisher.New(r.Pool, publisher.Config{}, nil)
	} else {
		r.sql, err = sql.Open(driver, r.URL)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, r.sql.Close()) })
		r.pub, err = publisher.NewSQL(r.sql, publisher.Config{}, nil)
	}
	require.NoError(t, err)
	return r
}

// eachDriver runs a test on pgx, and on database/sql with pgx's driver, with lib/pq and under an ORM.
func eachDriver(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	t.Parallel()
	for name, driver := range map[string]string{"pgx": "pgx", "stdlib": "pgx/v5", "pq": "postgres", "orm": "pgx/v5"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, driver)
			r.orm = name == "orm"
			test(t, r)
		})
	}
}

func (r *rig) middleware(config inboxmw.Config) message.HandlerMiddleware {
	r.t.Helper()
	var (
		mw  message.HandlerMiddleware
		err error
	)
	if r.orm {
		config.ORM = ormOn(r.sql, nil)
	}
	if r.sql != nil {
		mw, err = inboxmw.NewSQL(r.sql, config)
	} else {
		mw, err = inboxmw.New(r.Pool, config)
	}
	require.NoError(r.t, err)
	return mw
}

// exec runs a statement in the handler's transaction.
func (r *rig) exec(ctx context.Context, query string, args ...any) error {
	if r.orm {
		tx, err := outbox.ORMTx[*wrappedTx](ctx)
		if err == nil {
			_, err = tx.ExecContext(ctx, query, args...)
		}
		return err
	}
	if r.sql != nil {
		tx, err := outbox.SQLTx(ctx)
		if err == nil {
			_, err = tx.ExecContext(ctx, query, args...)
		}
		return err
	}
	tx, err := outbox.Tx(ctx)
	if err == nil {
		_, err = tx.Exec(ctx, query, args...)
	}
	return err
}

// write is a handler that records the message's payload as an effect.
func (r *rig) write(msg *message.Message) error {
	return r.exec(msg.Context(), `insert into effects (what) values ($1)`, string(msg.Payload))
}

func (r *rig) effects() []string {
	return testdb.Column[string](r.DB, `select what from effects order by n`)
}

func (r *rig) count(table string) int {
	return testdb.Value[int](r.DB, `select count(*) from `+table)
}

func (r *rig) publish(messages ...*message.Message) {
	r.t.Helper()
	require.NoError(r.t, r.pub.Publish("in", messages...))
}

// consume runs a handler on topic "in" of the outbox.
func (r *rig) consume(config subscriber.Config, h message.NoPublishHandlerFunc, middleware ...message.HandlerMiddleware) {
	r.t.Helper()
	testdb.RunRouter(r.t, func(router *message.Router) {
		router.AddConsumerHandler("handler", "in", newSubscriber(r.t, r.Pool, config), h).AddMiddleware(middleware...)
	})
}

func newSubscriber(t *testing.T, pool *pgxpool.Pool, config subscriber.Config) *subscriber.Subscriber {
	t.Helper()
	config.PollInterval = 50 * time.Millisecond
	config.Backoff = func(int) time.Duration { return 0 }
	sub, err := subscriber.New(pool, config, nil)
	require.NoError(t, err)
	return sub
}

// msg makes a message whose UUID and payload are id.
func msg(id string) *message.Message { return message.NewMessage(id, []byte(id)) }

func keyed(key, id string) *message.Message {
	m := msg(id)
	outbox.SetKey(m, key)
	return m
}

// call passes a message through middleware to a handler, as a Router would.
func call(m *message.Message, h message.NoPublishHandlerFunc, middleware ...message.HandlerMiddleware) error {
	chain := func(m *message.Message) ([]*message.Message, error) { return nil, h(m) }
	for i := len(middleware) - 1; i >= 0; i-- {
		chain = middleware[i](chain)
	}
	_, err := chain(m)
	return err
}

// results is middleware that reports how each run ended.
func results() (message.HandlerMiddleware, <-chan error) {
	ended := make(chan error, 1000)
	return func(h message.HandlerFunc) message.HandlerFunc {
		return func(m *message.Message) ([]*message.Message, error) {
			produced, err := h(m)
			ended <- err
			return produced, err
		}
	}, ended
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
