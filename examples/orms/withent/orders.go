// Package withent is the recipe for ent.
package withent

import (
	"context"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/examples/orms/withent/ent"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/publisher"
)

// PlaceOrder stores an order and its event together.
func PlaceOrder(ctx context.Context, client *ent.Client, pub *publisher.Publisher, item string) error {
	tx, err := client.Tx(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = tx.SQLTx().Rollback() }()
	if err := tx.Order.Create().SetItem(item).Exec(ctx); err != nil {
		return err
	}
	msg := message.NewMessageWithContext(ctx, watermill.NewUUID(), []byte(item))
	if err := pub.InSQLTx(tx.SQLTx()).Publish("order.placed", msg); err != nil {
		return err
	}
	return tx.Commit()
}

// ORM lets ent begin the transactions of handlers and jobs.
func ORM(client *ent.Client) *inboxmw.ORM {
	return inboxmw.NewORM(client.BeginTx, (*ent.Tx).SQLTx)
}

// SaveOrder writes in a handler's or a job's transaction.
func SaveOrder(ctx context.Context, item string) error {
	tx, err := outbox.ORMTx[*ent.Tx](ctx)
	if err != nil {
		return err
	}
	return tx.Order.Create().SetItem(item).Exec(ctx)
}
