package outboxtest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/burst"
	"github.com/watermill-outbox/outbox/internal/limits"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

const pollInterval = 10 * time.Millisecond

// RunJobs runs these jobs, and those of them that they enqueue, until none is due. It fails
// the test if a run fails. Like [Outbox.RunHandler], it keeps to any limits that the test's own
// workers have stored.
//
// For jobs that use database/sql or an ORM, see [Outbox.WithSQL]. To test failures and retries,
// make a [jobs.Worker] on Schema and call its Burst.
func (o *Outbox) RunJobs(definitions ...jobs.Definition) {
	o.t.Helper()
	o.strictly(func(ctx context.Context, hooks retrymw.Hooks) error {
		worker, err := jobs.NewWorker(o.pool, definitions, jobs.WorkerConfig{
			Schema: o.Schema, SQL: o.sql, ORM: o.orm, Hooks: hooks, PollInterval: pollInterval, NoNotify: true,
		}, nil)
		if err != nil {
			return err
		}
		return worker.Burst(ctx)
	})
}

// RunHandler gives a handler the due messages of a topic or pattern, under the middleware of
// package inboxmw. It fails the test if a run fails. A later call with the same name and
// topic goes on where this one ended.
//
// To test failures, or middleware of your own, run a Router on Schema and call [Outbox.Wait].
func (o *Outbox) RunHandler(name, topic string, handler message.NoPublishHandlerFunc) {
	o.t.Helper()
	o.runRouter(name, topic, func(router *message.Router, sub *subscriber.Subscriber) (*message.Handler, error) {
		return router.AddConsumerHandler(name, topic, sub, handler), nil
	})
}

// RunBatchHandler is [Outbox.RunHandler] for a handler of batches. It does not wait for one to fill.
func (o *Outbox) RunBatchHandler(name, topic string, batch outbox.Batch, handler func(context.Context, []*message.Message) error) {
	o.t.Helper()
	batch.Wait = min(batch.Wait, 0)
	o.runRouter(name, topic, func(router *message.Router, sub *subscriber.Subscriber) (*message.Handler, error) {
		return sub.AddBatchHandler(router, name, topic, batch, handler)
	})
}

func (o *Outbox) runRouter(name, topic string, add func(*message.Router, *subscriber.Subscriber) (*message.Handler, error)) {
	o.t.Helper()
	o.strictly(func(ctx context.Context, hooks retrymw.Hooks) error {
		if name == "" {
			return errors.New("the handler's name is empty")
		}
		sub, subErr := subscriber.New(o.pool, subscriber.Config{
			Schema: o.Schema, ConsumerGroup: name, PollInterval: pollInterval, NoNotify: true,
		}, nil)
		retries, retriesErr := retrymw.New(retrymw.Config{Hooks: hooks})
		inbox, inboxErr := o.inbox()
		router, routerErr := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
		if err := errors.Join(subErr, retriesErr, inboxErr, routerErr); err != nil {
			return err
		}
		handler, err := add(router, sub)
		if err != nil {
			return err
		}
		handler.AddMiddleware(retries, inbox)
		target := burst.Target{Store: o.store, Pool: o.pool, Backlog: store.Backlog{Group: name, Patterns: []string{topic}}}
		return target.Run(ctx, router.Run, router.Running())
	})
}

func (o *Outbox) inbox() (message.HandlerMiddleware, error) {
	config := inboxmw.Config{Schema: o.Schema, ORM: o.orm}
	if o.sql != nil {
		return inboxmw.NewSQL(o.sql, config)
	}
	return inboxmw.New(o.pool, config)
}

// strictly stops a burst at the first failed run, and fails the test with it.
func (o *Outbox) strictly(run func(context.Context, retrymw.Hooks) error) {
	o.t.Helper()
	o.do(func(ctx context.Context) error {
		ctx, stop := context.WithCancelCause(limits.Keep(ctx))
		defer stop(nil)
		failed := func(e retrymw.Event) {
			if !e.Snoozed {
				stop(fmt.Errorf("message %s on %q failed: %w", e.Message.UUID, e.Delivery.Topic, e.Err))
			}
		}
		err := run(ctx, retrymw.Hooks{Failed: failed, Dead: failed})
		if ctx.Err() != nil {
			return explainTimeout(ctx, context.Cause(ctx))
		}
		return err
	})
}

// Wait returns when the subscriptions of Schema have nothing due or running. It is for a
// test that runs its own Router: call it after <-router.Running(). Messages that are dead,
// delayed or waiting for a retry are not due.
func (o *Outbox) Wait() {
	o.t.Helper()
	o.do(func(ctx context.Context) error {
		return explainTimeout(ctx, burst.Target{Store: o.store, Pool: o.pool}.Wait(ctx))
	})
}

func explainTimeout(ctx context.Context, err error) error {
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("messages are still due after %s: a handler hangs, a limit holds them back, or a subscription has no consumer", patience)
	}
	return err
}

// FastForward makes everything due now that is delayed, snoozed or waiting for a retry.
// Periodic schedules and rate limits do not move.
func (o *Outbox) FastForward() {
	o.t.Helper()
	o.do(o.fastForward)
}
