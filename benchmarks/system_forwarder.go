package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	stock "github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/forwarder/kafka"
	"github.com/watermill-outbox/outbox/forwarder/redis"
	"github.com/watermill-outbox/outbox/forwarder/webhook"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

// forwarderSystem is this module's forwarder or, if Stock is set, Watermill's own on that
// watermill-sql. Both send through the same publishers.
type forwarderSystem struct {
	Stock       *watermillSystem
	Concurrency int
	Sink        sinkKind
	Address     string
	// Tallied records each message that the destination has accepted.
	Tallied bool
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

// keyed is false for Watermill's forwarder, whose messages have no keys.
func (s *forwarderSystem) keyed() bool { return s.Stock == nil }

// launch runs the forwarder in a worker process, with the lab's broker as its destination.
func (s *forwarderSystem) launch(ctx context.Context, t *trial) (process, error) {
	system := *s
	system.Sink, system.Address = kafkaSink, t.lab.broker.address
	unused, err := createTally(0)
	if err != nil {
		return process{}, err
	}
	defer unused.remove()
	crew, err := t.hire(ctx, 1, setup{Forwarder: &system}, workload{}, unused)
	if err != nil {
		return process{}, err
	}
	if err := crew.begin(); err != nil {
		return process{}, errors.Join(err, crew.dismiss())
	}
	return process{crew.processes[0].Process, crew.dismiss}, nil
}

func (s *forwarderSystem) publisher() (message.Publisher, error) {
	switch s.Sink {
	case redisSink:
		return redis.New(s.Address, redis.Config{}, nil)
	case kafkaSink:
		return kafka.New([]string{s.Address}, kafka.Config{JavaPartitioning: true}, nil)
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

	if s.Stock != nil {
		if s.Tallied {
			pub = tallied{Publisher: pub, h: h}
		}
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
	config := forwarder.Config{Subscriber: subscriber.Config{Concurrency: s.Concurrency}}
	if s.Tallied {
		// A decorated publisher would get no batches. A message that is not recorded fails the tally's check.
		config.Retry.Hooks.Delivered = func(e retrymw.Event) { _ = h.handleMessage(e.Message) }
	}
	destination := &forwarder.Destination{Name: "sink", Publisher: pub}
	f, err := forwarder.New(pool, []forwarder.Route{{Match: "*", To: destination}}, config, watermill.NewSlogLogger(errorLog))
	if err != nil {
		return err
	}
	return f.Run(ctx)
}

// tallied is how Watermill's forwarder, which has no hooks, records its messages.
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
