package main

import (
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	stock "github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/forwarder/kafka"
	"github.com/watermill-outbox/outbox/forwarder/redis"
	"github.com/watermill-outbox/outbox/forwarder/webhook"
	"github.com/watermill-outbox/outbox/subscriber"
)

// forwarderSystem is this module's forwarder or, if Stock is set, Watermill's own on that
// watermill-sql. Both send through the same publishers.
type forwarderSystem struct {
	Stock       *watermillSystem
	Concurrency int
	Sink        sinkKind
	Address     string
}

func (s *forwarderSystem) open(ctx context.Context, pool *pgxpool.Pool, w workload) (queue, error) {
	if s.Stock == nil {
		return openOutbox(ctx, pool, w)
	}
	q, err := s.Stock.openQueue(pool, w)
	if err != nil {
		return nil, err
	}
	q.pub = stock.NewPublisher(q.pub, stock.PublisherConfig{ForwarderTopic: topic})
	return q, nil
}

func (s *forwarderSystem) publisher() (message.Publisher, error) {
	switch s.Sink {
	case redisSink:
		return redis.New(s.Address, redis.Config{}, nil)
	case kafkaSink:
		return kafka.New([]string{s.Address}, kafka.Config{}, nil)
	case webhookSink:
		return webhook.New(s.Address, webhook.Config{Secrets: []string{"a secret that signs the benchmark's requests"}}, nil)
	}
	return nil, fmt.Errorf("unknown sink %q", s.Sink)
}

func (s *forwarderSystem) consume(ctx context.Context, pool *pgxpool.Pool, h handler) error {
	pub, err := s.publisher()
	if err != nil {
		return err
	}
	defer func() { _ = pub.Close() }()
	pub = tallied{Publisher: pub, h: h}

	if s.Stock != nil {
		sub, err := s.Stock.subscriber(pool)
		if err != nil {
			return err
		}
		f, err := stock.NewForwarder(sub, pub, watermill.NopLogger{}, stock.Config{ForwarderTopic: topic})
		if err != nil {
			return err
		}
		return f.Run(ctx)
	}
	destination := &forwarder.Destination{Name: "sink", Publisher: pub}
	f, err := forwarder.New(pool, []forwarder.Route{{Match: "*", To: destination}},
		forwarder.Config{Subscriber: subscriber.Config{Concurrency: s.Concurrency}}, watermill.NewSlogLogger(errorLog))
	if err != nil {
		return err
	}
	return f.Run(ctx)
}

// tallied records each message that its destination has accepted.
type tallied struct {
	message.Publisher
	h handler
}

func (p tallied) Publish(topic string, messages ...*message.Message) error {
	err := p.Publisher.Publish(topic, messages...)
	for _, msg := range messages {
		if err == nil {
			err = p.h.handleMessage(msg)
		}
	}
	return err
}
