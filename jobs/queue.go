package jobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

// queue is what a worker knows of one queue. Only serving changes after NewWorker.
type queue struct {
	worker    *Worker
	name      string
	handlers  map[string]message.HandlerFunc // by topic
	rules     map[string]*wire.BatchRule     // likewise
	schedules []*periodic
	// maxAttempts is the highest of the jobs' limits. The subscriber must not give up on a
	// job that crashes its worker before the job's own limit does.
	maxAttempts int
	// serving is the consumer that has subscribed last.
	serving atomic.Pointer[consumer]
}

func (q *queue) pattern() string     { return wire.QueuePattern(q.name) }
func (q *queue) handlerName() string { return "jobs/" + q.name }

func (q *queue) add(s *spec, transactions message.HandlerMiddleware) error {
	config := &q.worker.config
	retries, err := retrymw.New(retrymw.Config{MaxAttempts: s.maxAttempts(), Backoff: s.config.Backoff, Hooks: config.Hooks})
	if err != nil {
		return err
	}
	h := s.withTimeout(transactions(func(msg *message.Message) ([]*message.Message, error) { return nil, s.perform(msg) }))
	for _, middleware := range slices.Backward(config.Middleware) {
		h = middleware(h)
	}
	q.handlers[s.topic()] = retries(h)
	if s.rule != nil {
		q.rules[s.topic()] = s.rule
	}

	if limit := s.maxAttempts(); q.maxAttempts != retrymw.Unlimited && (limit == retrymw.Unlimited || limit > q.maxAttempts) {
		q.maxAttempts = limit
	}
	return nil
}

func (s *spec) withTimeout(h message.HandlerFunc) message.HandlerFunc {
	if s.config.Timeout == 0 {
		return h
	}
	timedOut := fmt.Errorf("jobs: %q ran past its Timeout of %s: %w", s.name, s.config.Timeout, context.DeadlineExceeded)
	return func(msg *message.Message) ([]*message.Message, error) {
		defer msg.SetContext(msg.Context())
		ctx, cancel := context.WithTimeoutCause(msg.Context(), s.config.Timeout, timedOut)
		defer cancel()
		msg.SetContext(ctx)
		_, err := h(msg)
		if err != nil && errors.Is(context.Cause(ctx), timedOut) && !errors.Is(err, timedOut) {
			err = fmt.Errorf("%w: %w", timedOut, err)
		}
		return nil, err
	}
}

func (q *queue) newSubscriber() (*subscriber.Subscriber, error) {
	w := q.worker
	own := w.config.Queues[q.name]
	return subscriber.New(w.pool, subscriber.Config{
		Schema: w.config.Schema, ConsumerGroup: store.JobGroup,
		Concurrency: own.Concurrency, Limits: own.Limits, SkipDead: own.SkipDead, MaxAttempts: q.maxAttempts,
		Lease: w.config.Lease, ShutdownGrace: w.config.ShutdownGrace, PollInterval: w.config.PollInterval,
		NoNotify: w.config.NoNotify, ListenPool: w.config.ListenPool,
	}, w.logger)
}
