// Package outboxtest helps to test code that uses the outbox, on a real PostgreSQL and
// without sleeps.
//
// [New] gives a test a migrated schema of its own. The test then checks what was published
// or enqueued, and runs what is due. Whatever goes wrong fails the test at once, so call
// everything here from the test's own goroutine.
//
// A unit test needs no database: [WithDelivery] gives a job or handler its UUID and attempt.
package outboxtest

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/schema"
)

const (
	// patience turns a hang into a failure.
	patience = time.Minute
	// dropTimeout is the wait for a transaction that the test has left open.
	dropTimeout = 5 * time.Second
)

// Outbox is one test's installation of the outbox.
type Outbox struct {
	// Schema is the value for the Schema of each Config in the code under test.
	Schema string
	// Publisher publishes to this outbox.
	Publisher *publisher.Publisher

	t     testing.TB
	pool  *pgxpool.Pool
	store *store.Store
	view  store.Conn // where the assertions look
	sql   *sql.DB    // where handlers get their transactions, unless it is nil
	orm   *inboxmw.ORM
}

// New installs the outbox in a new schema of the pool's database, and drops it when the
// test ends. Tests that share the database can run in parallel. The pool must stay open
// until then: close it with t.Cleanup, not with defer.
func New(t testing.TB, pool *pgxpool.Pool) *Outbox {
	t.Helper()
	o := &Outbox{Schema: "outboxtest_" + strings.ToLower(rand.Text()), t: t, pool: pool, view: store.Pgx(pool)}
	var err error
	o.store, err = store.New(o.Schema)
	o.check(err)
	o.Publisher, err = publisher.New(pool, publisher.Config{Schema: o.Schema}, nil)
	o.check(err)
	o.do(func(ctx context.Context) error { return schema.Migrate(ctx, pool, schema.Config{Schema: o.Schema}) })

	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := o.drop(ctx); err != nil {
			t.Errorf("outboxtest: drop schema %s, which needs the pool open and the test's transactions ended: %v", o.Schema, err)
		}
	})
	return o
}

// InTx returns the outbox as tx sees it: its assertions include what tx has not committed,
// and its Publisher is bound to tx.
func (o *Outbox) InTx(tx pgx.Tx) *Outbox {
	inside := *o
	inside.view, inside.Publisher = store.Pgx(tx), o.Publisher.InTx(tx)
	return &inside
}

// InSQLTx is [Outbox.InTx] for database/sql.
func (o *Outbox) InSQLTx(tx *sql.Tx) *Outbox {
	inside := *o
	inside.view, inside.Publisher = store.SQL(tx), o.Publisher.InSQLTx(tx)
	return &inside
}

// WithSQL returns the outbox with db as the source of transactions for the handlers and jobs that
// it runs, which then use [outbox.SQLTx]. db must lead to the pool's database. If orm is not nil,
// it begins the transactions, for [outbox.ORMTx].
func (o *Outbox) WithSQL(db *sql.DB, orm *inboxmw.ORM) *Outbox {
	o.t.Helper()
	if db == nil {
		o.check(errors.New("the database is nil"))
	}
	with := *o
	with.sql, with.orm = db, orm
	return &with
}

func (o *Outbox) do(step func(context.Context) error) {
	o.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	o.check(step(ctx))
}

func (o *Outbox) check(err error) {
	o.t.Helper()
	if err != nil {
		o.t.Fatalf("outboxtest: %v", err)
	}
}
