package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"strings"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/publisher"
)

const tables = `
	create table if not exists orders (id text primary key, email text not null);
	create table if not exists points (email text primary key, balance integer not null)`

type order struct {
	ID    string `json:"id"`
	Email string `json:"email"`
}

// placeOrder stores the order, its event and its job: all three, or none.
func placeOrder(ctx context.Context, pool *pgxpool.Pool, pub *publisher.Publisher, o order) error {
	payload, err := json.Marshal(o)
	if err != nil {
		return err
	}
	event := message.NewMessage(watermill.NewUUID(), payload)
	outbox.SetKey(event, o.ID) // one order's events are handled in order

	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `insert into orders values ($1, $2)`, o.ID, o.Email); err != nil {
			return err
		}
		if err := pub.InTx(tx).Publish("order.placed", event); err != nil {
			return err
		}
		_, err := sendReceipt.Enqueue(ctx, pub.InTx(tx), o, jobs.Options{})
		return err
	})
}

// awardPoints handles the event. Its write commits together with the event's ack.
func awardPoints(event *message.Message) error {
	var o order
	if err := json.Unmarshal(event.Payload, &o); err != nil {
		return outbox.Permanent(err)
	}
	tx, err := outbox.Tx(event.Context())
	if err != nil {
		return err
	}
	_, err = tx.Exec(event.Context(), `
		insert into points values ($1, 10) on conflict (email) do update set balance = points.balance + 10`, o.Email)
	return err
}

// sendReceipt is the job. Any error is retried, unless it is permanent.
var sendReceipt = jobs.Define("send-receipt", func(_ context.Context, o order) error {
	if !strings.Contains(o.Email, "@") {
		return outbox.Permanent(fmt.Errorf("%q is not an email address", o.Email))
	}
	log.Printf("mailed the receipt for order %q to %q", o.ID, o.Email)
	return nil
}, jobs.Config{})
