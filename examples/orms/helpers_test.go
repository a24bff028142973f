package orms_test

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"testing"

	"entgo.io/ent/dialect"
	entsql "entgo.io/ent/dialect/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"
	_ "github.com/uptrace/bun/driver/pgdriver"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/watermill-outbox/outbox/examples/orms/joingorm"
	"github.com/watermill-outbox/outbox/examples/orms/withbun"
	"github.com/watermill-outbox/outbox/examples/orms/withent"
	"github.com/watermill-outbox/outbox/examples/orms/withent/ent"
	"github.com/watermill-outbox/outbox/examples/orms/withgorm"
	"github.com/watermill-outbox/outbox/examples/orms/withsqlc"
	"github.com/watermill-outbox/outbox/examples/orms/withsqlx"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
)

func TestMain(m *testing.M) { testdb.Main(m) }

//go:embed schema.sql
var tables string

var errBoom = errors.New("boom")

// rig is a database, and one recipe's way to it.
type rig struct {
	*testdb.DB
	t   *testing.T
	pub *publisher.Publisher
	sql *sql.DB      // nil for pgx
	orm *inboxmw.ORM // nil if the recipe needs none

	place, save func(ctx context.Context, item string) error
}

var recipes = map[string]func(*rig){
	"gorm":                 func(r *rig) { r.useGORM(gorm.Config{}) },
	"gorm with prepared":   func(r *rig) { r.useGORM(gorm.Config{PrepareStmt: true}) },
	"gorm joined":          func(r *rig) { r.joinGORM(gorm.Config{}) },
	"gorm joined prepared": func(r *rig) { r.joinGORM(gorm.Config{PrepareStmt: true}) },
	"bun":                  func(r *rig) { r.useBun("pgx") },
	"bun with its driver":  func(r *rig) { r.useBun("pg") },
	"sqlx":                 func(r *rig) { r.useSQLX() },
	"ent":                  func(r *rig) { r.useEnt() },
	"ent with a debug log": func(r *rig) { r.useEnt(ent.Debug(), ent.Log(func(...any) {})) },
	"sqlc":                 (*rig).useSQLC,
}

func eachRecipe(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	t.Parallel()
	for name, use := range recipes {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			use(r)
			test(t, r)
		})
	}
}

func newRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	db := testdb.New(t)
	db.Exec(tables)
	return &rig{DB: db, t: t, pub: must(publisher.New(db.Pool, publisher.Config{}, nil))}
}

func (r *rig) open(driver string) *sql.DB {
	db := must(sql.Open(driver, r.URL))
	db.SetMaxOpenConns(4)
	r.t.Cleanup(func() { assert.NoError(r.t, db.Close()) })
	r.sql, r.pub = db, must(publisher.NewSQL(db, publisher.Config{}, nil))
	return db
}

func (r *rig) useGORM(config gorm.Config) *gorm.DB {
	config.Logger = logger.Discard
	db := must(gorm.Open(postgres.New(postgres.Config{Conn: r.open("pgx")}), &config))
	r.place = func(ctx context.Context, item string) error { return withgorm.PlaceOrder(ctx, db, r.pub, item) }
	r.save = func(ctx context.Context, item string) error { return withgorm.SaveOrder(ctx, db, item) }
	return db
}

func (r *rig) joinGORM(config gorm.Config) *gorm.DB {
	config.Logger = logger.Discard
	db := must(joingorm.Open(r.open("pgx"), &config))
	r.place = func(ctx context.Context, item string) error { return joingorm.PlaceOrder(ctx, db, r.pub, item) }
	r.save = func(ctx context.Context, item string) error { return joingorm.SaveOrder(ctx, db, item) }
	return db
}

func (r *rig) useBun(driver string) *bun.DB {
	db := bun.NewDB(r.open(driver), pgdialect.New())
	r.place = func(ctx context.Context, item string) error { return withbun.PlaceOrder(ctx, db, r.pub, item) }
	r.orm, r.save = withbun.ORM(db), withbun.SaveOrder
	return db
}

func (r *rig) useSQLX() {
	db := sqlx.NewDb(r.open("pgx"), "pgx")
	r.place = func(ctx context.Context, item string) error { return withsqlx.PlaceOrder(ctx, db, r.pub, item) }
	r.orm, r.save = withsqlx.ORM(db), withsqlx.SaveOrder
}

func (r *rig) useEnt(options ...ent.Option) *ent.Client {
	client := ent.NewClient(append(options, ent.Driver(entsql.OpenDB(dialect.Postgres, r.open("pgx"))))...)
	r.place = func(ctx context.Context, item string) error { return withent.PlaceOrder(ctx, client, r.pub, item) }
	r.orm, r.save = withent.ORM(client), withent.SaveOrder
	return client
}

func (r *rig) useSQLC() {
	r.place = func(ctx context.Context, item string) error { return withsqlc.PlaceOrder(ctx, r.Pool, r.pub, item) }
	r.save = withsqlc.SaveOrder
}

func (r *rig) inbox(config inboxmw.Config) message.HandlerMiddleware {
	if r.sql == nil {
		return must(inboxmw.New(r.Pool, config))
	}
	config.ORM = r.orm
	return must(inboxmw.NewSQL(r.sql, config))
}

// handle calls a function as a handler, in a transaction that begins on first use.
func (r *rig) handle(handler func(context.Context) error) error {
	_, err := r.inbox(inboxmw.Config{NoDedup: true})(func(msg *message.Message) ([]*message.Message, error) {
		return nil, handler(msg.Context())
	})(message.NewMessageWithContext(r.t.Context(), "id", nil))
	return err
}

// failThenSucceed runs a handler twice. The first run fails at its end, and must leave nothing.
func (r *rig) failThenSucceed(handler func(context.Context) error) {
	r.t.Helper()
	orders, events := r.orders(), r.events()
	require.ErrorIs(r.t, r.handle(func(ctx context.Context) error {
		require.NoError(r.t, handler(ctx))
		return errBoom
	}), errBoom)
	require.Equal(r.t, orders, r.orders())
	require.Equal(r.t, events, r.events())
	require.NoError(r.t, r.handle(handler))
}

func (r *rig) orders() []string {
	return testdb.Column[string](r.DB, `select item from orders order by id`)
}

func (r *rig) events() []string {
	return testdb.Column[string](r.DB, `select convert_from(payload, 'utf8') from outbox.messages where topic = 'order.placed' order by id`)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
