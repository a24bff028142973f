package orms_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/jmoiron/sqlx/reflectx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/uptrace/bun"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/examples/orms/joingorm"
	"github.com/watermill-outbox/outbox/examples/orms/withsqlx"
)

// These tests show what goes wrong without the recipes, as docs/orms.md says.

func TestPlainGORMWritesOutsideAndHidesItsTransaction(t *testing.T) {
	r := newRig(t)
	db := must(gorm.Open(postgres.New(postgres.Config{Conn: r.open("pgx")}), &gorm.Config{PrepareStmt: true}))
	require.ErrorIs(t, r.handle(func(ctx context.Context) error {
		require.NoError(t, joingorm.SaveOrder(ctx, db, "leaked"))
		return errBoom
	}), errBoom)
	assert.Equal(t, []string{"leaked"}, r.orders())

	require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
		assert.Panics(t, func() { _ = tx.Statement.ConnPool.(*sql.Tx) })
		assert.NotNil(t, joingorm.SQLTx(tx))
		return nil
	}))
}

func TestBunAndSQLXCannotWrapAPlainTransaction(t *testing.T) {
	r := newRig(t)
	r.open("pgx")
	require.ErrorContains(t, r.handle(func(ctx context.Context) error {
		tx := must(outbox.SQLTx(ctx))
		assert.NotImplements(t, (*bun.IDB)(nil), tx)
		assert.Panics(t, func() { _, _ = bun.Tx{Tx: tx}.ExecContext(ctx, `select`) })

		wrapped := &sqlx.Tx{Tx: tx, Mapper: reflectx.NewMapperFunc("db", sqlx.NameMapper)}
		_, err := wrapped.NamedExecContext(ctx, `insert into orders (item) values (:item)`, withsqlx.Order{Item: "tea"})
		return err
	}), "syntax error")
}
