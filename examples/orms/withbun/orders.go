// Package withbun is the recipe for Bun.
package withbun

import (
	"context"
	"database/sql"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/uptrace/bun"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/publisher"
)

// Order is a row of the table orders.
type Order struct {
	ID   int64 `bun:",pk,autoincrement"`
	Item string
}

// PlaceOrder stores an order and its event together.
func PlaceOrder(ctx context.Context, db bun.IDB, pub *publisher.Publisher, item string) error {
	return db.RunInTx(ctx, nil, func(ctx context.Context, tx bun.Tx) error {
		if _, err := tx.NewInsert().Model(&Order{Item: item}).Exec(ctx); err != nil {
			return err
		}
		msg := message.NewMessageWithContext(ctx, watermill.NewUUID(), []byte(item))
		return pub.InSQLTx(tx.Tx).Publish("order.placed", msg)
	})
}

// ORM lets Bun begin the transactions of handlers and jobs.
func ORM(db *bun.DB) *inboxmw.ORM {
	return inboxmw.NewORM(db.BeginTx, func(tx bun.Tx) *sql.Tx { return tx.Tx })
}

// SaveOrder writes in a handler's or a job's transaction.
func SaveOrder(ctx context.Context, item string) error {
	tx, err := outbox.ORMTx[bun.Tx](ctx)
	if err != nil {
		return err
	}
	_, err = tx.NewInsert().Model(&Order{Item: item}).Exec(ctx)
	return err
}
