package main

// This file is the application: what you would write. The other files stage the demo.

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/forwarder/webhook"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/schema"
	"github.com/watermill-outbox/outbox/subscriber"
)

const tables = `
	create table orders (id integer primary key, customer text not null, total integer not null, status text not null);
	create table points (customer text primary key, balance integer not null);
	create table receipts (order_id integer not null)`

type order struct {
	ID       int    `json:"id"`
	Customer string `json:"customer"`
	Total    int    `json:"total"`
}

type config struct {
	schema                    string // of the outbox
	partnerURL, partnerSecret string
	charge, mailReceipt       func(order) error
	log                       *log.Logger
}

type shop struct {
	config
	pool    *pgxpool.Pool
	pub     *publisher.Publisher
	receipt *jobs.Job[order]
}

func newShop(ctx context.Context, pool *pgxpool.Pool, c config) (*shop, error) {
	if err := schema.Migrate(ctx, pool, schema.Config{Schema: c.schema}); err != nil {
		return nil, err
	}
	if _, err := pool.Exec(ctx, tables); err != nil {
		return nil, err
	}
	pub, err := publisher.New(pool, publisher.Config{Schema: c.schema}, nil)
	if err != nil {
		return nil, err
	}
	s := &shop{config: c, pool: pool, pub: pub}
	s.receipt = jobs.Define("send-receipt", s.sendReceipt, jobs.Config{Retries: 5})
	return s, nil
}

// place stores an order, its event and its receipt job. If the card is declined, none of
// the three ever existed.
func (s *shop) place(ctx context.Context, o order) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `insert into orders values ($1, $2, $3, 'placed')`, o.ID, o.Customer, o.Total); err != nil {
			return err
		}
		if err := announce(ctx, s.pub.InTx(tx), o, "placed"); err != nil {
			return err
		}
		if _, err := s.receipt.Enqueue(ctx, s.pub.InTx(tx), o, jobs.Options{}); err != nil {
			return err
		}
		return s.charge(o)
	})
}

// advance gives an order its next status. The update comes first: its row lock puts
// concurrent changes of one order, and so their events, in a definite order.
func (s *shop) advance(ctx context.Context, o order, status string) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `update orders set status = $2 where id = $1`, o.ID, status); err != nil {
			return err
		}
		return announce(ctx, s.pub.InTx(tx), o, status)
	})
}

// announce publishes an event. Its id says what happened, so a repeat can be recognised,
// and its key keeps the events of one order in order.
func announce(ctx context.Context, pub message.Publisher, o order, status string) error {
	payload, err := json.Marshal(o)
	if err != nil {
		return err
	}
	msg := message.NewMessageWithContext(ctx, fmt.Sprintf("order-%d-%s", o.ID, status), payload)
	outbox.SetKey(msg, fmt.Sprintf("order-%d", o.ID))
	return pub.Publish("order."+status, msg)
}

// awardPoints handles order.placed. Adding twice would be wrong, and it does nothing to
// prevent that: its transaction commits with the inbox record and the ack.
func (s *shop) awardPoints(msg *message.Message) error {
	var o order
	if err := json.Unmarshal(msg.Payload, &o); err != nil {
		return outbox.Permanent(err) // no retry would help
	}
	tx, err := outbox.Tx(msg.Context())
	if err != nil {
		return err
	}
	s.log.Printf("points   order-%d  +%d for %s", o.ID, o.Total, o.Customer)
	_, err = tx.Exec(msg.Context(), `
		insert into points values ($1, $2)
		on conflict (customer) do update set balance = points.balance + excluded.balance`, o.Customer, o.Total)
	return err
}

// sendReceipt is a job. If the mail fails, the insert rolls back and the job runs again.
func (s *shop) sendReceipt(ctx context.Context, o order) error {
	tx, err := outbox.Tx(ctx)
	if err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, `insert into receipts values ($1)`, o.ID); err != nil {
		return err
	}
	return s.mailReceipt(o)
}

// addPointsTo makes awardPoints a handler of the Router.
func (s *shop) addPointsTo(router *message.Router) error {
	sub, err := subscriber.New(s.pool, subscriber.Config{Schema: s.schema, ConsumerGroup: "points"}, nil)
	if err != nil {
		return err
	}
	retry, err := retrymw.New(retrymw.Config{})
	if err != nil {
		return err
	}
	inbox, err := inboxmw.New(s.pool, inboxmw.Config{Schema: s.schema})
	if err != nil {
		return err
	}
	router.AddConsumerHandler("points", "order.placed", sub, s.awardPoints).AddMiddleware(retry, inbox)
	return nil
}

// addJobsTo makes the Router run the receipt job.
func (s *shop) addJobsTo(router *message.Router) error {
	worker, err := jobs.NewWorker(s.pool, []jobs.Definition{s.receipt}, jobs.WorkerConfig{Schema: s.schema}, nil)
	if err != nil {
		return err
	}
	return worker.AddTo(router)
}

// addForwarderTo makes the Router send every order event to the partner, as a signed webhook.
func (s *shop) addForwarderTo(router *message.Router) error {
	hook, err := webhook.New(s.partnerURL, webhook.Config{Secrets: []string{s.partnerSecret}}, nil)
	if err != nil {
		return err
	}
	routes := []forwarder.Route{{Match: "order.*", To: &forwarder.Destination{Name: "partner", Publisher: hook}}}
	fwd, err := forwarder.New(s.pool, routes, forwarder.Config{Subscriber: subscriber.Config{Schema: s.schema}}, nil)
	if err != nil {
		return err
	}
	return fwd.AddTo(router)
}
