// Package withgorm is the short recipe for GORM, in which a handler asks for its transaction.
package withgorm

import (
	"context"
	"database/sql"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"gorm.io/gorm"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/publisher"
)

// Order is a row of the table orders.
type Order struct {
	ID   int64
	Item string
}

// SQLTx returns the transaction that a connection of GORM's is in, or nil.
func SQLTx(conn gorm.ConnPool) *sql.Tx {
	if prepared, ok := conn.(*gorm.PreparedStmtTX); ok {
		return SQLTx(prepared.Tx)
	}
	tx, _ := conn.(*sql.Tx)
	return tx
}

// Tx returns db in a handler's or a job's transaction.
func Tx(ctx context.Context, db *gorm.DB) (*gorm.DB, error) {
	tx, err := outbox.SQLTx(ctx)
	if err != nil {
		return nil, err
	}
	db = db.WithContext(ctx)
	db.Statement.ConnPool = tx
	return db, nil
}

// PlaceOrder stores an order and its event together.
func PlaceOrder(ctx context.Context, db *gorm.DB, pub *publisher.Publisher, item string) error {
	return db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := tx.Create(&Order{Item: item}).Error; err != nil {
			return err
		}
		msg := message.NewMessageWithContext(ctx, watermill.NewUUID(), []byte(item))
		return pub.InSQLTx(SQLTx(tx.Statement.ConnPool)).Publish("order.placed", msg)
	})
}

// SaveOrder writes in a handler's or a job's transaction.
func SaveOrder(ctx context.Context, db *gorm.DB, item string) error {
	tx, err := Tx(ctx, db)
	if err != nil {
		return err
	}
	return tx.Create(&Order{Item: item}).Error
}
