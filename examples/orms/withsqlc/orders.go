// Package withsqlc is the recipe for sqlc, with code generated for pgx.
package withsqlc

//go:generate go run github.com/sqlc-dev/sqlc/cmd/sqlc@v1.31.1 generate

import (
	"context"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/examples/orms/withsqlc/queries"
	"github.com/watermill-outbox/outbox/publisher"
)

// PlaceOrder stores an order and its event together.
func PlaceOrder(ctx context.Context, pool *pgxpool.Pool, pub *publisher.Publisher, item string) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if err := queries.New(tx).AddOrder(ctx, item); err != nil {
			return err
		}
		msg := message.NewMessageWithContext(ctx, watermill.NewUUID(), []byte(item))
		return pub.InTx(tx).Publish("order.placed", msg)
	})
}

// SaveOrder writes in a handler's or a job's transaction.
func SaveOrder(ctx context.Context, item string) error {
	tx, err := outbox.Tx(ctx)
	if err != nil {
		return err
	}
	return queries.New(tx).AddOrder(ctx, item)
}
