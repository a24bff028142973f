// Package joingorm is the long recipe for GORM, in which every statement joins its context's transaction.
package joingorm

import (
	"context"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"gorm.io/gorm"

	"github.com/watermill-outbox/outbox/publisher"
)

// Order is a row of the table orders.
type Order struct {
	ID   int64
	Item string
}

// PlaceOrder stores an order and its event together.
func PlaceOrder(ctx context.Context, db *gorm.DB, pub *publisher.Publisher, item string) error {
	return db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := tx.Create(&Order{Item: item}).Error; err != nil {
			return err
		}
		msg := message.NewMessageWithContext(ctx, watermill.NewUUID(), []byte(item))
		return pub.InSQLTx(SQLTx(tx)).Publish("order.placed", msg)
	})
}

// SaveOrder writes in a handler's or a job's transaction.
func SaveOrder(ctx context.Context, db *gorm.DB, item string) error {
	return db.WithContext(ctx).Create(&Order{Item: item}).Error
}
