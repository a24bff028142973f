// Package subscriber delivers the outbox's messages to a Watermill Router.
//
// Each message reaches every matching subscription at least once. Messages with the same
// key run one at a time, in publish order, across all workers of a subscription; other
// keys run beside them. A Nack is retried after a backoff that is stored in the
// database, and ends as a dead letter.
//
// The subscribers on one pool share up to five connections of their own, made with the
// pool's settings: four for their work and one that listens. So handlers that use up
// the pool cannot cost a lease.
package subscriber

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/batching"
	"github.com/watermill-outbox/outbox/internal/limits"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/internal/worker"
)

const (
	registerTimeout = time.Minute
	countTimeout    = 3 * time.Second
)

// Subscriber is a [message.Subscriber] and a [message.SubscribeInitializer] on the
// outbox. It is cheap, and holds nothing until Subscribe is called.
type Subscriber struct {
	pool   *pgxpool.Pool
	config Config
	store  *store.Store
	logger watermill.LoggerAdapter

	mu      sync.Mutex // also orders close against workers.Add
	running map[*worker.Worker]struct{}
	open    context.Context
	close   context.CancelFunc
	workers sync.WaitGroup
}

// New returns a Subscriber. It does not contact the database.
func New(pool *pgxpool.Pool, config Config, logger watermill.LoggerAdapter) (*Subscriber, error) {
	if pool == nil {
		return nil, errors.New("subscriber: the pool is nil")
	}
	config, err := config.resolve()
	if err != nil {
		return nil, fmt.Errorf("subscriber: %w", err)
	}
	st, err := store.New(config.Schema)
	if err != nil {
		return nil, fmt.Errorf("subscriber: %w", err)
	}
	if logger == nil {
		logger = watermill.NopLogger{}
	}
	s := &Subscriber{pool: pool, config: config, store: st, logger: logger, running: map[*worker.Worker]struct{}{}}
	s.open, s.close = context.WithCancel(context.Background())
	return s, nil
}

// SubscribeInitialize creates the subscription without consuming. From then on its
// messages are kept until it has handled them. It refuses a Temporary one.
func (s *Subscriber) SubscribeInitialize(topic string) error {
	if s.config.Temporary {
		return errors.New("subscriber: a Temporary subscription exists only while it is consumed: call Subscribe")
	}
	_, err := s.register(context.Background(), topic)
	return err
}

// Subscribe delivers the messages of a topic, or of a pattern in which * stands for any
// run of characters. It fails if the database cannot be reached now. After that, the
// channel stays open through every database error, until ctx ends or Close is called.
//
// A message's context has the values of ctx. It is cancelled when the message is
// settled, its lease is lost, or HandlerTimeout or ShutdownGrace runs out.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	s.mu.Lock()
	if s.open.Err() != nil {
		s.mu.Unlock()
		return nil, errors.New("subscriber: closed")
	}
	s.workers.Add(1)
	s.mu.Unlock()

	ctx, batches := batching.Take(ctx)
	ctx, cancel := context.WithCancel(ctx)
	unlink := context.AfterFunc(s.open, cancel)
	done := func() {
		unlink()
		cancel()
		s.workers.Done()
	}

	sub, err := s.register(ctx, topic)
	if err == nil {
		err = s.declareLimits(ctx, sub)
	}
	if err != nil {
		done()
		return nil, err
	}
	w, err := worker.New(ctx, s.pool, s.store, sub, s.config.forWorker(batches), s.logger)
	if err != nil {
		done()
		return nil, fmt.Errorf("subscriber: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running[w] = struct{}{}
	go func() {
		defer done()
		w.Run()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.running, w)
	}()
	return w.Messages(), nil
}

// Health returns nil if the Subscriber is subscribed and able to consume, and otherwise says why
// not: the database cannot be reached or is read-only, or a subscription was deleted or changed.
// A pause, a backlog and handlers that fail are no problems of the Subscriber.
//
// It is for a readiness probe, and costs no query: it reports what the latest polls found.
func (s *Subscriber) Health() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open.Err() != nil {
		return errors.New("subscriber: closed")
	}
	problem := errors.New("subscriber: not subscribed")
	for w := range s.running {
		if w.Stopping() {
			continue
		}
		if problem = w.Health(); problem != nil {
			return fmt.Errorf("subscriber: %w", problem)
		}
	}
	return problem
}

// register returns the subscription to a topic.
func (s *Subscriber) register(ctx context.Context, topic string) (*store.Subscription, error) {
	if topic == "" {
		return nil, errors.New("subscriber: the topic is empty")
	}
	if err := wire.CheckText("the topic", topic, wire.MaxTopic); err != nil {
		return nil, fmt.Errorf("subscriber: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, registerTimeout)
	defer cancel()

	if err := s.store.CheckVersion(ctx, store.Pgx(s.pool)); err != nil {
		return nil, fmt.Errorf("subscriber: %w", err)
	}
	sub := &store.Subscription{
		Group: s.config.ConsumerGroup, Pattern: topic, Serial: s.config.Serial, DeadBlocks: !s.config.SkipDead,
		Limits: limits.Declared(s.config.Limits),
	}
	var (
		created bool
		err     error
	)
	if s.config.Temporary {
		sub.Lifetime = s.config.Lease
		*sub, err = s.store.SubscribeTemporary(ctx, s.pool, *sub, nil)
	} else {
		created, err = s.store.Subscribe(ctx, s.pool, sub, s.config.StartAtNewest)
	}
	if err != nil {
		return nil, fmt.Errorf("subscriber: subscribe to %q: %w", topic, err)
	}
	if created {
		s.announce(ctx, sub)
	}
	return sub, nil
}

// declareLimits logs a change, which is how workers that disagree are found.
func (s *Subscriber) declareLimits(ctx context.Context, sub *store.Subscription) error {
	if limits.Kept(ctx) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, registerTimeout)
	defer cancel()
	changed, err := s.store.DeclareLimits(ctx, s.pool, sub)
	if err != nil {
		return fmt.Errorf("subscriber: store the limits of %q: %w", sub.Pattern, err)
	}
	if changed && !s.config.Temporary {
		l := s.config.Limits
		s.logger.Info("Changed the subscription's limits; 0 is none", worker.LogFields(sub).Add(watermill.LogFields{
			"concurrency": l.Concurrency, "rate": limits.FormatRate(l.Rate),
			"tenant_concurrency": l.TenantConcurrency, "tenant_rate": limits.FormatRate(l.TenantRate),
		}))
	}
	return nil
}

// announce logs a new subscription. A mistyped group name replays all retained
// messages, and this line is how an operator finds out.
func (s *Subscriber) announce(ctx context.Context, sub *store.Subscription) {
	fields := worker.LogFields(sub)
	fields["earlier_messages"] = int64(0)
	if !s.config.StartAtNewest {
		ctx, cancel := context.WithTimeout(ctx, countTimeout)
		defer cancel()
		n, err := s.store.CountMatching(ctx, s.pool, sub.Pattern)
		fields["earlier_messages"] = n
		if err != nil {
			fields["earlier_messages"] = "not counted: " + err.Error()
		}
	}
	s.logger.Info("Created a subscription", fields)
}

// Close stops every subscription and waits for it. Messages that have not started go
// back at once, handlers in progress get ShutdownGrace, and their results are stored
// before the channels close. It leaves the pool open, and may be called many times.
func (s *Subscriber) Close() error {
	s.mu.Lock()
	s.close()
	s.mu.Unlock()
	s.workers.Wait()
	return nil
}
