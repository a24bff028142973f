// Package endpoints sends events as signed webhooks to endpoints that an application's own
// customers register at run time.
//
// The application keeps the endpoints. It gives a [Sender] a function that lists those of an event,
// and one that loads the current URL and secrets of each. Every endpoint then gets its events at least
// once and in key order, and one that is slow or fails holds back only itself.
//
// A delivery is a job in the queue "outbox.endpoints", whose tenant is its endpoint, so the
// commands and the dashboard that operate jobs operate deliveries too.
package endpoints

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/subscriber"
)

// Sender delivers events to endpoints while it runs. Any number, in any number of processes, share the
// work. Its other methods work whether or not it runs, and none uses a transaction that the context
// carries. It is safe for concurrent use.
type Sender struct {
	pool      *pgxpool.Pool
	config    Config
	logger    watermill.LoggerAdapter
	store     *store.Store
	pub       *publisher.Publisher
	guard     guard
	transport *http.Transport

	delivery *jobs.Job[unread]
	notice   *jobs.Job[notice]
	worker   *jobs.Worker
	events   atomic.Pointer[subscriber.Subscriber] // that of the latest Run
}

// New returns a Sender. It starts nothing, and does not contact the database.
func New(pool *pgxpool.Pool, config Config, logger watermill.LoggerAdapter) (*Sender, error) {
	if logger == nil {
		logger = watermill.NopLogger{}
	}
	s := &Sender{pool: pool, logger: logger}
	if err := s.build(config); err != nil {
		return nil, fmt.Errorf("endpoints: %w", err)
	}
	return s, nil
}

func (s *Sender) build(given Config) (err error) {
	if s.pool == nil {
		return errors.New("the pool is nil")
	}
	if s.config, err = given.resolve(); err != nil {
		return err
	}
	c := &s.config
	if s.store, err = store.New(c.Schema); err != nil {
		return err
	}
	if s.pub, err = publisher.New(s.pool, publisher.Config{Schema: c.Schema, NoNotify: c.NoNotify}, s.logger); err != nil {
		return err
	}
	s.guard = newGuard(c.Allow)
	s.transport = newTransport(c, s.guard)

	s.delivery = jobs.Define("deliver", s.deliver, jobs.Config{Queue: wire.EndpointQueue, Retries: len(c.Retries), Backoff: c.wait})
	s.notice = jobs.Define("gave_up", s.tell, jobs.Config{Queue: wire.EndpointQueue, Retries: noticeRetries})
	s.worker, err = jobs.NewWorker(s.pool, []jobs.Definition{s.delivery, s.notice}, jobs.WorkerConfig{
		Schema: c.Schema, Hooks: c.Hooks,
		Queues: map[string]jobs.QueueConfig{wire.EndpointQueue: {Concurrency: c.Concurrency, Limits: c.Limits, SkipDead: true}},
		Lease:  c.Lease, ShutdownGrace: c.ShutdownGrace, PollInterval: c.PollInterval, NoNotify: c.NoNotify, ListenPool: c.ListenPool,
	}, s.logger)
	return err
}

// Run fans events out and sends them until ctx ends. Then it gives the requests in progress ShutdownGrace
// to finish, and returns nil. It fails if it cannot start, and outlasts database errors after that.
func (s *Sender) Run(ctx context.Context) error {
	if s.config.List == nil || s.config.Load == nil {
		return errors.New("endpoints: a Sender needs Config.List and Config.Load in order to run")
	}
	defer s.transport.CloseIdleConnections()
	both, running := errgroup.WithContext(ctx)
	both.Go(func() error { return s.worker.Run(running) })
	both.Go(func() error { return s.runFanOut(running) })
	if err := both.Wait(); err != nil && ctx.Err() == nil {
		return fmt.Errorf("endpoints: %w", err)
	}
	return nil
}

// Health returns nil if the Sender is running and able to take events and deliveries, and otherwise says why
// not. It is for a readiness probe, as [subscriber.Subscriber.Health] is. No endpoint's failures affect it.
func (s *Sender) Health() error {
	events := s.events.Load()
	if events == nil {
		return errors.New("endpoints: the sender is not running")
	}
	if err := errors.Join(events.Health(), s.worker.Health()); err != nil {
		return fmt.Errorf("endpoints: %w", err)
	}
	return nil
}
