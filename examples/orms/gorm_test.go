package orms_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/examples/orms/joingorm"
	"github.com/watermill-outbox/outbox/examples/orms/withgorm"
)

type order = joingorm.Order

func TestGORMsShortRecipeNestsTransactionsAndLeavesItsDBAlone(t *testing.T) {
	t.Parallel()
	for _, prepared := range []bool{false, true} {
		t.Run(fmt.Sprint("prepared ", prepared), func(t *testing.T) {
			r := newRig(t)
			db := r.useGORM(gorm.Config{PrepareStmt: prepared}).Session(&gorm.Session{PrepareStmt: prepared})
			r.failThenSucceed(func(ctx context.Context) error {
				tx := must(withgorm.Tx(ctx, db))
				assert.Nil(t, withgorm.SQLTx(db.Statement.ConnPool))
				assert.ErrorIs(t, tx.Begin().Error, gorm.ErrInvalidTransaction)
				assert.ErrorIs(t, tx.Transaction(func(tx *gorm.DB) error {
					return errors.Join(withgorm.PlaceOrder(ctx, tx, r.pub, "undone"), errBoom)
				}), errBoom)
				return errors.Join(withgorm.PlaceOrder(ctx, tx, r.pub, "nested"), tx.Create(&order{Item: "again"}).Error)
			})
			require.NoError(t, r.place(t.Context(), "outside"))
			assert.Equal(t, []string{"nested", "again", "outside"}, r.orders())
			assert.Equal(t, []string{"nested", "outside"}, r.events())
		})
	}
}

func eachGORM(t *testing.T, test func(*testing.T, *rig, *gorm.DB)) {
	t.Helper()
	t.Parallel()
	for name, open := range map[string]func(*rig) *gorm.DB{
		"default":                func(r *rig) *gorm.DB { return r.joinGORM(gorm.Config{}) },
		"no default transaction": func(r *rig) *gorm.DB { return r.joinGORM(gorm.Config{SkipDefaultTransaction: true}) },
		"prepared":               func(r *rig) *gorm.DB { return r.joinGORM(gorm.Config{PrepareStmt: true}) },
		"prepared twice": func(r *rig) *gorm.DB {
			return r.joinGORM(gorm.Config{PrepareStmt: true}).Session(&gorm.Session{PrepareStmt: true})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			test(t, r, open(r))
		})
	}
}

func TestGORMRunsEveryKindOfStatementInTheHandlersTransaction(t *testing.T) {
	eachGORM(t, func(t *testing.T, r *rig, db *gorm.DB) {
		require.NoError(t, db.Create([]order{{Item: "old"}, {Item: "unwanted"}}).Error)
		r.failThenSucceed(func(ctx context.Context) error {
			db := db.WithContext(ctx)
			var id, seen int64
			err := errors.Join(
				db.Model(&order{}).Where("item = ?", "old").Update("item", "updated").Error,
				db.Where("item = ?", "unwanted").Delete(&order{}).Error,
				db.Create(&order{Item: "created"}).Error,
				db.Exec(`insert into orders (item) values (?)`, "exec").Error,
				db.Raw(`insert into orders (item) values (?) returning id`, "row").Row().Scan(&id),
				db.CreateInBatches([]order{{Item: "batch"}, {Item: "batch"}}, 1).Error,
				gorm.G[order](db).Create(ctx, &order{Item: "generic"}),
				db.Connection(func(conn *gorm.DB) error { return conn.Create(&order{Item: "connection"}).Error }),
				db.Model(&order{}).Count(&seen).Error,
			)
			assert.EqualValues(t, 8, seen)
			return err
		})
		assert.Equal(t, []string{"updated", "created", "exec", "row", "batch", "batch", "generic", "connection"}, r.orders())
	})
}

func TestGORMsTransactionsInAHandlerAreSavepoints(t *testing.T) {
	eachGORM(t, func(t *testing.T, r *rig, db *gorm.DB) {
		r.failThenSucceed(func(ctx context.Context) error {
			db := db.WithContext(ctx)
			assert.ErrorIs(t, db.Transaction(func(tx *gorm.DB) error {
				return errors.Join(joingorm.PlaceOrder(ctx, tx, r.pub, "undone"), errBoom)
			}), errBoom)
			assert.Error(t, db.Transaction(func(tx *gorm.DB) error {
				tx.Exec(`select 1/0`) // its error is dropped, so the commit fails
				return nil
			}))
			assert.NoError(t, db.Transaction(func(tx *gorm.DB) error {
				assert.ErrorIs(t, tx.Transaction(func(tx *gorm.DB) error {
					return errors.Join(tx.Create(&order{Item: "nested"}).Error, errBoom)
				}), errBoom)
				return joingorm.PlaceOrder(ctx, tx, r.pub, "kept")
			}))

			tx := db.Begin()
			defer tx.Rollback()
			return errors.Join(tx.Create(&order{Item: "by hand"}).Error, tx.Commit().Error)
		})
		assert.Equal(t, []string{"kept", "by hand"}, r.orders())
		assert.Equal(t, []string{"kept"}, r.events())
	})
}

// announced is an order that publishes from GORM's own hook.
type announced struct {
	ID      int64
	Item    string
	publish func(*gorm.DB) error
}

func (announced) TableName() string                { return "orders" }
func (a *announced) AfterCreate(tx *gorm.DB) error { return a.publish(tx) }

func TestGORMsHooksPublishInItsDefaultTransaction(t *testing.T) {
	eachGORM(t, func(t *testing.T, r *rig, db *gorm.DB) {
		create := func(ctx context.Context, item string, outcome error) error {
			return db.WithContext(ctx).Create(&announced{Item: item, publish: func(tx *gorm.DB) error {
				return errors.Join(r.pub.InSQLTx(joingorm.SQLTx(tx)).Publish("order.placed", message.NewMessage(item, []byte(item))), outcome)
			}}).Error
		}
		r.failThenSucceed(func(ctx context.Context) error { return create(ctx, "handler", nil) })
		if db.SkipDefaultTransaction {
			require.ErrorContains(t, create(t.Context(), "alone", nil), "the transaction is nil")
			assert.Equal(t, []string{"handler"}, r.events())
			return
		}
		require.ErrorIs(t, create(t.Context(), "undone", errBoom), errBoom)
		require.NoError(t, create(t.Context(), "alone", nil))
		assert.Equal(t, []string{"handler", "alone"}, r.orders())
		assert.Equal(t, []string{"handler", "alone"}, r.events())
	})
}

func TestGORMFailsWhereItCannotJoin(t *testing.T) {
	eachGORM(t, func(t *testing.T, r *rig, db *gorm.DB) {
		var leaked context.Context
		require.NoError(t, r.handle(func(ctx context.Context) error {
			leaked = ctx
			assert.ErrorContains(t, db.Transaction(func(tx *gorm.DB) error {
				return joingorm.SaveOrder(ctx, tx, "another transaction")
			}), "another transaction than GORM's")
			assert.ErrorContains(t, db.WithContext(ctx).Begin(&sql.TxOptions{Isolation: sql.LevelSerializable}).Error, "more isolated")
			return nil
		}))
		require.ErrorContains(t, r.save(leaked, "late"), "the handler has returned")
		require.ErrorContains(t, r.place(leaked, "late"), "the handler has returned")
		require.ErrorContains(t, r.save(outbox.WithTx(t.Context(), r.Begin()), "pgx"), "carries a pgx transaction")
		assert.Empty(t, r.orders())
	})
}

func TestGORMWritesOutsideOnlyWithoutTheContextsTransaction(t *testing.T) {
	eachGORM(t, func(t *testing.T, r *rig, db *gorm.DB) {
		require.ErrorIs(t, r.handle(func(ctx context.Context) error {
			assert.NoError(t, r.save(ctx, "inside"))
			assert.NoError(t, r.save(outbox.WithoutTx(ctx), "on purpose"))
			assert.NoError(t, db.Create(&order{Item: "no context"}).Error)
			return errBoom
		}), errBoom)
		assert.Equal(t, []string{"on purpose", "no context"}, r.orders())
		assert.Same(t, r.sql, must(db.DB()))
	})
}

func TestGORMHandlersNeedNoSecondConnection(t *testing.T) {
	eachGORM(t, func(t *testing.T, r *rig, _ *gorm.DB) {
		r.sql.SetMaxOpenConns(2)
		var all errgroup.Group
		for i := range 12 {
			all.Go(func() error {
				return r.handle(func(ctx context.Context) error {
					return errors.Join(r.place(ctx, fmt.Sprint(i)), r.save(ctx, "more"))
				})
			})
		}
		require.NoError(t, all.Wait())
		assert.Len(t, r.orders(), 24)
	})
}
