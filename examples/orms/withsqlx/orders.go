// Package withsqlx is the recipe for sqlx.
package withsqlx

import (
	"context"
	"database/sql"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jmoiron/sqlx"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/publisher"
)

// Order is a row of the table orders.
type Order struct {
	ID   int64
	Item string
}

// PlaceOrder stores an order and its event together.
func PlaceOrder(ctx context.Context, db *sqlx.DB, pub *publisher.Publisher, item string) error {
	tx, err := db.BeginTxx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.NamedExecContext(ctx, `insert into orders (item) values (:item)`, Order{Item: item}); err != nil {
		return err
	}
	msg := message.NewMessageWithContext(ctx, watermill.NewUUID(), []byte(item))
	if err := pub.InSQLTx(tx.Tx).Publish("order.placed", msg); err != nil {
		return err
	}
	return tx.Commit()
}

// ORM lets sqlx begin the transactions of handlers and jobs.
func ORM(db *sqlx.DB) *inboxmw.ORM {
	return inboxmw.NewORM(db.BeginTxx, func(tx *sqlx.Tx) *sql.Tx { return tx.Tx })
}

// SaveOrder writes in a handler's or a job's transaction.
func SaveOrder(ctx context.Context, item string) error {
	tx, err := outbox.ORMTx[*sqlx.Tx](ctx)
	if err != nil {
		return err
	}
	_, err = tx.NamedExecContext(ctx, `insert into orders (item) values (:item)`, Order{Item: item})
	return err
}
