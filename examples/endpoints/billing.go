package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/endpoints"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/schema"
)

const tables = `
	create table invoices (id text primary key, state text not null);
	create table endpoints (
		id       text primary key,
		url      text not null,
		secrets  text[] not null,
		topics   text[] not null,
		disabled boolean not null default false
	)`

// billing is the application. It owns its endpoints, in a table like any other.
type billing struct {
	pool   *pgxpool.Pool
	pub    *publisher.Publisher
	sender *endpoints.Sender
}

func newBilling(ctx context.Context, pool *pgxpool.Pool, config endpoints.Config) (*billing, error) {
	if err := schema.Migrate(ctx, pool, schema.Config{Schema: config.Schema}); err != nil {
		return nil, err
	}
	if _, err := pool.Exec(ctx, tables); err != nil {
		return nil, err
	}
	pub, err := publisher.New(pool, publisher.Config{Schema: config.Schema}, nil)
	if err != nil {
		return nil, err
	}
	b := &billing{pool: pool, pub: pub}
	config.List, config.Load, config.GaveUp = b.list, b.load, b.gaveUp
	config.Metadata = []string{"api_version"}
	b.sender, err = endpoints.New(pool, config, nil)
	return b, err
}

// list includes disabled endpoints, so that their events wait for them.
func (b *billing) list(ctx context.Context, topic string, _ *message.Message) ([]string, error) {
	rows, _ := b.pool.Query(ctx, `select id from endpoints where $1 = any (topics)`, topic)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

func (b *billing) load(ctx context.Context, id string) (e endpoints.Endpoint, err error) {
	err = b.pool.QueryRow(ctx, `select url, secrets, disabled from endpoints where id = $1`, id).Scan(&e.URL, &e.Secrets, &e.Disabled)
	if errors.Is(err, pgx.ErrNoRows) {
		err = endpoints.ErrDeleted
	}
	return e, err
}

// gaveUp would also enqueue a mail to the customer, in the same transaction.
func (b *billing) gaveUp(ctx context.Context, outage endpoints.Outage) error {
	tx, err := outbox.Tx(ctx)
	if err == nil {
		_, err = tx.Exec(ctx, `update endpoints set disabled = true where id = $1`, outage.Endpoint)
	}
	return err
}

// register creates or changes an endpoint, enables it, and returns its new secret.
func (b *billing) register(ctx context.Context, id, url string, topics ...string) (string, error) {
	e := endpoints.Endpoint{URL: url, Secrets: []string{endpoints.NewSecret()}}
	if err := b.sender.Check(e); err != nil {
		return "", err
	}
	_, err := b.pool.Exec(ctx, `
		insert into endpoints (id, url, secrets, topics) values ($1, $2, $3, $4)
		on conflict (id) do update set url = $2, secrets = $3, topics = $4, disabled = false`, id, e.URL, e.Secrets, topics)
	return e.Secrets[0], err
}

// setState publishes as any code would. It knows nothing of webhooks.
func (b *billing) setState(ctx context.Context, invoice, state string) error {
	return pgx.BeginFunc(ctx, b.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `insert into invoices values ($1, $2) on conflict (id) do update set state = $2`, invoice, state); err != nil {
			return err
		}
		event := message.NewMessage(watermill.NewUUID(), fmt.Appendf(nil, `{"invoice":%q}`, invoice))
		event.Metadata.Set("api_version", "2")
		event.Metadata.Set("clerk", "internal")
		outbox.SetKey(event, invoice)
		return b.pub.InTx(tx).Publish("invoice."+state, event)
	})
}
