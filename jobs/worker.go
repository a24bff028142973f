package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/burst"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/publisher"
)

// Worker runs jobs. Any number of workers, in any number of processes, share a queue.
type Worker struct {
	pool   *pgxpool.Pool
	config WorkerConfig
	store  *store.Store
	pub    *publisher.Publisher
	logger watermill.LoggerAdapter
	queues map[string]*queue
}

// NewWorker returns a Worker for these jobs and schedules. It starts nothing.
func NewWorker(pool *pgxpool.Pool, definitions []Definition, config WorkerConfig, logger watermill.LoggerAdapter) (*Worker, error) {
	if logger == nil {
		logger = watermill.NopLogger{}
	}
	w := &Worker{pool: pool, config: config, logger: logger, queues: map[string]*queue{}}
	if err := w.build(definitions); err != nil {
		return nil, fmt.Errorf("jobs: %w", err)
	}
	return w, nil
}

func (w *Worker) build(definitions []Definition) (err error) {
	switch {
	case w.pool == nil:
		return errors.New("the pool is nil")
	case len(definitions) == 0:
		return errors.New("the worker has no jobs")
	}
	if w.store, err = store.New(w.config.Schema); err != nil {
		return err
	}
	if w.pub, err = publisher.New(w.pool, publisher.Config{Schema: w.config.Schema, NoNotify: w.config.NoNotify}, w.logger); err != nil {
		return err
	}
	if err := w.addAll(definitions); err != nil {
		return err
	}
	for name := range w.config.Queues {
		if w.queues[name] == nil {
			return fmt.Errorf("none of the worker's jobs is in queue %q, which Queues lists: their queues are %q",
				name, slices.Sorted(maps.Keys(w.queues)))
		}
	}
	for _, q := range w.queues {
		if _, err := q.newSubscriber(); err != nil {
			return fmt.Errorf("queue %q: %w", q.name, err)
		}
	}
	return nil
}

func (w *Worker) addAll(definitions []Definition) error {
	transactions, err := w.transactions()
	if err != nil {
		return err
	}
	// A job may be in two queues while it moves from one to the other.
	byTopic, scheduled := map[string]*spec{}, map[string]bool{}
	for i, definition := range definitions {
		var (
			s *spec
			p *periodic
		)
		if definition != nil {
			s, p = definition.define()
		}
		if s == nil {
			return fmt.Errorf("definition %d of %d is nil", i+1, len(definitions))
		}
		if known := byTopic[s.topic()]; known == nil {
			byTopic[s.topic()] = s
			if err := w.add(s, transactions); err != nil {
				return err
			}
		} else if known != s {
			return fmt.Errorf("two jobs of queue %q are named %q", s.config.Queue, s.name)
		}
		if p == nil {
			continue
		}
		if p.err != nil {
			return fmt.Errorf("the schedule of job %q: %w", s.name, p.err)
		}
		if scheduled[p.name] {
			return fmt.Errorf("two schedules are named %q: give each its own Schedule.Name", p.name)
		}
		scheduled[p.name] = true
		q := w.queues[s.config.Queue]
		q.schedules = append(q.schedules, p)
	}
	return nil
}

func (w *Worker) transactions() (message.HandlerMiddleware, error) {
	config := inboxmw.Config{Schema: w.config.Schema, NoDedup: true, IdleTimeout: w.config.IdleTimeout, ORM: w.config.ORM}
	switch {
	case w.config.SQL != nil:
		return inboxmw.NewSQL(w.config.SQL, config)
	case w.config.ORM != nil:
		return nil, errors.New("ORM is set, and SQL is not: set that to the ORM's *sql.DB")
	}
	return inboxmw.New(w.pool, config)
}

func (w *Worker) add(s *spec, transactions message.HandlerMiddleware) error {
	if err := s.validate(); err != nil {
		return err
	}
	if s.perform == nil {
		return fmt.Errorf("job %q was defined without a function, so it can only be enqueued", s.name)
	}
	q := w.queues[s.config.Queue]
	if q == nil {
		q = &queue{worker: w, name: s.config.Queue, handlers: map[string]message.HandlerFunc{}, rules: map[string]*wire.BatchRule{}}
		w.queues[q.name] = q
	}
	return q.add(s, transactions)
}

// AddTo makes the worker run when the Router does, as a handler for each queue, named
// "jobs/" and the queue. The Router's own middleware wraps the jobs too.
func (w *Worker) AddTo(router *message.Router) error {
	_, err := w.addTo(router, runMode{})
	return err
}

func (w *Worker) addTo(router *message.Router, mode runMode) ([]*consumer, error) {
	var consumers []*consumer
	taken := router.Handlers()
	for _, q := range w.queues {
		if taken[q.handlerName()] != nil {
			return nil, fmt.Errorf("jobs: the router already has a handler named %q: give all of a queue's jobs to one worker", q.handlerName())
		}
		c, err := newConsumer(q, mode)
		if err != nil {
			return nil, fmt.Errorf("jobs: %w", err)
		}
		consumers = append(consumers, c)
	}
	for _, c := range consumers {
		router.AddConsumerHandler(c.queue.handlerName(), c.queue.pattern(), c, c.handle)
	}
	return consumers, nil
}

// Run runs jobs until ctx ends. Then it gives those in progress ShutdownGrace to finish,
// and returns nil. It fails if it cannot start, and outlasts database errors after that.
func (w *Worker) Run(ctx context.Context) error {
	err := w.withRouter(false, func(router *message.Router) error { return router.Run(ctx) })
	if ctx.Err() != nil {
		return nil //nolint:nilerr // told to stop while it was starting
	}
	return err
}

// Burst enqueues the periodic jobs that are due, runs jobs until none is due or running in
// the worker's queues, and returns nil. Jobs that wait for a delay or a retry stay for a
// later run. If ctx ends first, it stops as Run does, and the error wraps the context's.
func (w *Worker) Burst(ctx context.Context) error {
	target := burst.Target{Store: w.store, Pool: w.pool, Backlog: store.Backlog{Group: store.JobGroup}}
	for _, q := range w.queues {
		target.Patterns = append(target.Patterns, q.pattern())
	}
	return w.withRouter(true, func(router *message.Router) error { return target.Run(ctx, router.Run, router.Running()) })
}

// Health returns nil if the worker is running and able to take jobs and enqueue ticks, and otherwise
// says why not. It is for a readiness probe, as [subscriber.Subscriber.Health] is.
func (w *Worker) Health() error {
	for _, name := range slices.Sorted(maps.Keys(w.queues)) {
		c := w.queues[name].serving.Load()
		if c == nil || c.open.Err() != nil {
			return errors.New("jobs: the worker is not running")
		}
		if err := c.health(); err != nil {
			return fmt.Errorf("jobs: queue %q: %w", name, err)
		}
	}
	return nil
}

func (w *Worker) withRouter(isBurst bool, run func(*message.Router) error) error {
	// The subscribers keep the shutdown's deadline. After them, the Router could only wait
	// for a job that ignores its context.
	router, err := message.NewRouter(message.RouterConfig{CloseTimeout: time.Second}, w.logger)
	if err != nil {
		return fmt.Errorf("jobs: %w", err)
	}
	consumers, err := w.addTo(router, runMode{ownRouter: true, isBurst: isBurst})
	if err != nil {
		return err
	}
	err = run(router)
	for _, c := range consumers {
		err = cmp.Or(err, c.Close())
	}
	if err != nil {
		return fmt.Errorf("jobs: %w", err)
	}
	return nil
}
