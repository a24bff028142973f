package main

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	sql3 "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	sql4 "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
)

// watermillSystem is watermill-sql: version 3 on pgx's database/sql driver, or 4 on pgx
// itself. A zero Batch or Poll is its default.
type watermillSystem struct {
	Version int
	Batch   int
	Poll    time.Duration
}

type initializingSubscriber interface {
	message.Subscriber
	message.SubscribeInitializer
}

func (s *watermillSystem) subscriber(pool *pgxpool.Pool) (initializingSubscriber, error) {
	logger := watermill.NopLogger{}
	if s.Version == 3 {
		return sql3.NewSubscriber(stdlib.OpenDBFromPool(pool), sql3.SubscriberConfig{
			SchemaAdapter:  sql3.DefaultPostgreSQLSchema{SubscribeBatchSize: s.Batch},
			OffsetsAdapter: sql3.DefaultPostgreSQLOffsetsAdapter{}, PollInterval: s.Poll,
		}, logger)
	}
	return sql4.NewSubscriber(sql4.BeginnerFromPgx(pool), sql4.SubscriberConfig{
		SchemaAdapter:  sql4.DefaultPostgreSQLSchema{SubscribeBatchSize: s.Batch},
		OffsetsAdapter: sql4.DefaultPostgreSQLOffsetsAdapter{}, PollInterval: s.Poll,
	}, logger)
}

func (s *watermillSystem) open(_ context.Context, pool *pgxpool.Pool, w workload) (queue, error) {
	return s.openQueue(pool, w)
}

func (s *watermillSystem) openQueue(pool *pgxpool.Pool, w workload) (*watermillQueue, error) {
	sub, err := s.subscriber(pool)
	if err != nil {
		return nil, err
	}
	pub, err := watermillPublisher(sql4.BeginnerFromPgx(pool))
	if err != nil {
		return nil, err
	}
	return &watermillQueue{pool: pool, pub: pub, w: w}, sub.SubscribeInitialize(topic)
}

func (s *watermillSystem) consume(ctx context.Context, pool *pgxpool.Pool, h handler) error {
	sub, err := s.subscriber(pool)
	if err != nil {
		return err
	}
	return runRouter(ctx, func(router *message.Router) error {
		router.AddConsumerHandler(topic, topic, sub, h.handleMessage)
		return nil
	})
}

// watermillQueue publishes with version 4. Both versions have the same table.
type watermillQueue struct {
	pool *pgxpool.Pool
	pub  message.Publisher
	w    workload
}

func watermillPublisher(db sql4.ContextExecutor) (*sql4.Publisher, error) {
	return sql4.NewPublisher(db, sql4.PublisherConfig{SchemaAdapter: sql4.DefaultPostgreSQLSchema{}}, nil)
}

func (q *watermillQueue) load(_ context.Context, from, to int) error {
	return batches(q.w, from, to, q.w.message, func(batch []*message.Message) error { return q.pub.Publish(topic, batch...) })
}

func (q *watermillQueue) publish(_ context.Context, tx pgx.Tx, number int) error {
	pub, err := watermillPublisher(sql4.TxFromPgx(tx))
	if err != nil {
		return err
	}
	return pub.Publish(topic, q.w.message(number))
}

func (q *watermillQueue) stored(ctx context.Context) (bool, error) {
	return value[bool](ctx, q.pool, `
		select exists (
			select from watermill_offsets_bench
			where offset_acked = (select "offset" from watermill_bench order by transaction_id desc, "offset" desc limit 1))`)
}

func (q *watermillQueue) table() string   { return "watermill_bench" }
func (q *watermillQueue) channel() string { return "" }
