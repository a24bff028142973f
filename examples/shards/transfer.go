package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox"
)

var errRefused = errors.New("the transfer is refused")

type transfer struct {
	From  int   `json:"from"`
	To    int   `json:"to"`
	Cents int64 `json:"cents"`
}

// debit is the first half of a transfer, on the payer's shard. The event that leads to the
// second half exists exactly if the money has left.
func (s *shard) debit(ctx context.Context, t transfer) error {
	if t.Cents <= 0 {
		return fmt.Errorf("%w: the amount is %d cents", errRefused, t.Cents)
	}
	payload, err := json.Marshal(t)
	if err != nil {
		return err
	}
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		// The update comes first: its row lock puts the account's events in a definite order.
		debited, err := tx.Exec(ctx, `update accounts set balance = balance - $2 where id = $1 and balance >= $2`, t.From, t.Cents)
		if err != nil {
			return err
		}
		if debited.RowsAffected() == 0 {
			return fmt.Errorf("%w: account %d does not have %d cents", errRefused, t.From, t.Cents)
		}
		// An inbox hears from all shards, so the id must be unique across them.
		msg := message.NewMessageWithContext(ctx, watermill.NewUUID(), payload)
		outbox.SetKey(msg, fmt.Sprintf("account-%d", t.From))
		return s.pub.InTx(tx).Publish(creditsTopic(shardOf(t.To)), msg)
	})
}
