//go:build faults && unix

package faults

import (
	"context"
	"errors"
	"log"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

const (
	lease         = time.Second
	idleTimeout   = 2 * lease
	shutdownGrace = 200 * time.Millisecond
	pollInterval  = 200 * time.Millisecond
	backoff       = 20 * time.Millisecond
	maxAttempts   = 4
	batchSize     = 8
	refundTopic   = "order.refunded"
)

// The groups. The first release has the first two.
const (
	billing  = iota // has the inbox
	shipping        // keeps no inbox records, so only the fence makes its effects happen once
	refunds         // takes batches, with the inbox
	mixedQueue
	limitedQueue
)

var patterns = []string{billing: "order.*", shipping: "*", refunds: refundTopic, mixedQueue: "$job/mixed/*", limitedQueue: "$job/limited/*"}

func (l workload) groups() []Group {
	groups := []Group{
		billing:      {Topics: []Topic{Plain, Refund}},
		shipping:     {Topics: []Topic{Plain, Refund}},
		refunds:      {Topics: []Topic{Refund}, BatchSize: batchSize},
		mixedQueue:   {Topics: []Topic{Job, BatchJob}, BatchSize: batchSize},
		limitedQueue: {Topics: []Topic{LimitedJob}, Limits: Limits{Concurrency: 3, TenantConcurrency: 2, Rate: 12, TenantRate: 4, Per: time.Second}},
	}
	for i := range groups {
		groups[i].MaxAttempts = maxAttempts
	}
	if l.Ruled {
		groups[shipping].Limits = Limits{Concurrency: 6, TenantConcurrency: 2}
	}
	return groups
}

func (l workload) limits(group int) outbox.Limits {
	own := l.groups()[group].Limits
	return outbox.Limits{
		Concurrency: own.Concurrency, TenantConcurrency: own.TenantConcurrency,
		Rate: outbox.Rate{Count: own.Rate, Per: own.Per}, TenantRate: outbox.Rate{Count: own.TenantRate, Per: own.Per},
	}
}

func (c *child) work(ctx context.Context) {
	// A Router does not start while the database is away.
	for {
		router := c.newRouter()
		err := router.Run(ctx)
		if err == nil {
			return
		}
		log.Print(errors.Join(err, router.Close()))
		if !sleep(ctx, 100*time.Millisecond) {
			return
		}
	}
}

func (c *child) newRouter() *message.Router {
	r := c.random(0)
	router := get(message.NewRouter(message.RouterConfig{}, nil))
	calls := new(atomic.Int64)
	handlerOf := func(group uint8) *handler { return &handler{child: c, group: group, calls: calls} }
	subscribe := func(group int, name string) *subscriber.Subscriber {
		return get(subscriber.New(c.pool, subscriber.Config{
			ConsumerGroup: name, Lease: lease, ShutdownGrace: shutdownGrace, PollInterval: pollInterval,
			MaxAttempts: maxAttempts, Backoff: retrymw.Fixed(backoff), Limits: c.Load.limits(group),
			Concurrency: []int{8, 32, 64}[r.IntN(3)], MaxRepeats: []int{1, 10, 1000}[r.IntN(3)], NoNotify: r.IntN(4) == 0,
		}, c.logger))
	}
	retries := get(retrymw.New(retrymw.Config{}))
	inbox := func(noDedup bool) message.HandlerMiddleware {
		return get(inboxmw.New(c.pool, inboxmw.Config{IdleTimeout: idleTimeout, NoDedup: noDedup}))
	}

	for group, name := range []string{billing: "billing", shipping: "shipping"} {
		router.AddConsumerHandler(name, patterns[group], subscribe(group, name), handlerOf(uint8(group)).handleEvent).
			AddMiddleware(retries, onlyForEffects(inbox(group == shipping)))
	}
	batch := outbox.Batch{Size: batchSize, Wait: upTo(r, 30*time.Millisecond)}
	get(subscribe(refunds, "refunds").AddBatchHandler(router, "refunds", refundTopic, batch, handlerOf(refunds).handleEvents)).
		AddMiddleware(retries, inbox(false))

	must(get(jobs.NewWorker(c.pool, []jobs.Definition{
		jobs.Define("single", handlerOf(mixedQueue).handleJob, jobConfig("mixed")),
		jobs.DefineBatch("batched", handlerOf(mixedQueue).handleJobs, jobConfig("mixed"), batch),
		jobs.Define("limited", handlerOf(limitedQueue).handleJob, jobConfig("limited")),
	}, jobs.WorkerConfig{
		Queues: map[string]jobs.QueueConfig{"limited": {Limits: c.Load.limits(limitedQueue)}},
		Lease:  lease, IdleTimeout: idleTimeout, ShutdownGrace: shutdownGrace, PollInterval: pollInterval,
	}, c.logger)).AddTo(router))
	return router
}

func jobConfig(queue string) jobs.Config {
	return jobs.Config{Queue: queue, Retries: maxAttempts - 1, Backoff: retrymw.Fixed(backoff)}
}

// onlyForEffects mixes messages with and without a transaction in one key.
func onlyForEffects(middleware message.HandlerMiddleware) message.HandlerMiddleware {
	return func(plain message.HandlerFunc) message.HandlerFunc {
		wrapped := middleware(plain)
		return func(msg *message.Message) ([]*message.Message, error) {
			if decode(msg).HasEffect {
				return wrapped(msg)
			}
			return plain(msg)
		}
	}
}
