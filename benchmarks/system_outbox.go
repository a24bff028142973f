package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/schema"
	"github.com/watermill-outbox/outbox/subscriber"
)

// outboxSystem is this module, through its public API and a Router. Zero is the default.
type outboxSystem struct {
	Concurrency int
	MaxRepeats  int
	Serial      bool
	Limits      outbox.Limits
	Batch       *batching `json:",omitempty"`
	// Inbox adds deduplication to a handler's transaction.
	Inbox bool
	// IdleTopics is the number of further subscriptions, to topics that nobody publishes to.
	IdleTopics int
}

// errorLog shows what would otherwise pass for mere slowness.
var errorLog = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))

func (s *outboxSystem) open(ctx context.Context, pool *pgxpool.Pool, w workload) (queue, error) {
	return openOutbox(ctx, pool, w)
}

func (s *outboxSystem) consume(ctx context.Context, pool *pgxpool.Pool, h handler) error {
	sub, err := subscriber.New(pool, subscriber.Config{
		Concurrency: s.Concurrency, MaxRepeats: s.MaxRepeats, Serial: s.Serial, Limits: s.Limits,
	}, watermill.NewSlogLogger(errorLog))
	if err != nil {
		return err
	}
	transaction, err := inboxmw.New(pool, inboxmw.Config{NoDedup: !s.Inbox})
	if err != nil {
		return err
	}
	return runRouter(ctx, func(router *message.Router) error {
		if s.Batch != nil {
			added, err := sub.AddBatchHandler(router, topic, topic, outbox.Batch{Size: s.Batch.Size}, s.Batch.handler(h))
			if err == nil && h.WriteRow {
				added.AddMiddleware(transaction)
			}
			return err
		}
		if h.WriteRow {
			router.AddConsumerHandler(topic, topic, sub, h.writeRow).AddMiddleware(transaction)
			return nil
		}
		router.AddConsumerHandler(topic, topic, sub, h.handleMessage)
		for i := range s.IdleTopics {
			name := fmt.Sprint("idle-", i)
			router.AddConsumerHandler(name, name, sub, h.handleMessage)
		}
		return nil
	})
}

func (h handler) writeRow(msg *message.Message) error {
	number, err := numberOf(msg)
	if err != nil {
		return err
	}
	h.handle(number)
	tx, err := outbox.Tx(msg.Context())
	if err == nil {
		_, err = tx.Exec(msg.Context(), insertRow, number)
	}
	return err
}

type outboxQueue struct {
	pool *pgxpool.Pool
	pub  *publisher.Publisher
	w    workload
	// parked is the last id of the messages that are not meant to be handled.
	parked int64
}

func openOutbox(ctx context.Context, pool *pgxpool.Pool, w workload) (*outboxQueue, error) {
	if err := schema.Migrate(ctx, pool, schema.Config{}); err != nil {
		return nil, err
	}
	return attachOutbox(pool, w)
}

// attachOutbox is for an outbox that is installed.
func attachOutbox(pool *pgxpool.Pool, w workload) (*outboxQueue, error) {
	pub, err := publisher.New(pool, publisher.Config{}, nil)
	return &outboxQueue{pool: pool, pub: pub, w: w}, err
}

func (q *outboxQueue) load(_ context.Context, from, to int) error {
	return batches(q.w, from, to, q.w.keyedMessage, q.publishBatch)
}

func (q *outboxQueue) publishBatch(batch []*message.Message) error {
	return q.pub.Publish(topic, batch...)
}

func (q *outboxQueue) publish(_ context.Context, tx pgx.Tx, number int) error {
	return q.pub.InTx(tx).Publish(topic, q.w.keyedMessage(number))
}

// Once every message has been handled, a lease lasts exactly until its last ack is stored.
func (q *outboxQueue) stored(ctx context.Context) (bool, error) {
	return value[bool](ctx, q.pool, `
		select case when not exists (select from outbox.leases)
			then not exists (select from outbox.deliveries where message_id > $1) else false end`, q.parked)
}

func (q *outboxQueue) table() string   { return "outbox.messages" }
func (q *outboxQueue) channel() string { return "outbox:outbox" }
