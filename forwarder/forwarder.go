// Package forwarder relays the outbox's messages to brokers, webhooks and local handlers.
//
// A Forwarder has one subscription, to every topic, and picks each message's destination
// by its routes. So a key stays in order across destinations, and editing the routes
// neither loses nor replays anything. A message is acked once its destination has it.
//
// An outage makes no dead letters. Messages for a destination that is down or hanging are
// parked in the database, where they cost nothing, while one at a time probes it. They
// resume when a probe succeeds, and other destinations carry on meanwhile. The backlog of
// a slow destination is parked too, and resumes as fast as it is taken.
//
// Any Watermill publisher can be a destination. The packages kafka, redis and webhook
// below this one also carry the ordering key, and tell an outage from a bad message.
// Kafka and Redis get their messages in batches, unless middleware or a decorator is in between.
package forwarder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/burst"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

// everyTopic is the pattern of the subscription.
const everyTopic = "*"

// Forwarder relays messages by its routes. It runs once: call one of [Forwarder.Run],
// [Forwarder.Burst] and [Forwarder.AddTo].
type Forwarder struct {
	config     Config
	logger     watermill.LoggerAdapter
	routes     []route
	middleware []message.HandlerMiddleware
	source     *source
	// sending holds the lanes that have a send in progress.
	sending sync.Map
}

// route is a checked Route. With no sender it ignores its topics.
type route struct {
	match string
	to    *sender
}

// New returns a Forwarder. It contacts neither the database nor any destination.
func New(pool *pgxpool.Pool, routes []Route, config Config, logger watermill.LoggerAdapter) (*Forwarder, error) {
	if logger == nil {
		logger = watermill.NopLogger{}
	}
	f := &Forwarder{logger: logger}
	if err := f.init(pool, routes, config); err != nil {
		return nil, fmt.Errorf("forwarder: %w", err)
	}
	return f, nil
}

func (f *Forwarder) init(pool *pgxpool.Pool, routes []Route, config Config) (err error) {
	if f.config, err = config.resolve(); err != nil {
		return err
	}
	hungry := make(chan struct{}, 1)
	senders, handlers, err := f.addRoutes(routes, hungry)
	if err != nil {
		return err
	}
	retry, err := retrymw.New(config.Retry)
	if err != nil {
		return err
	}
	f.middleware = append([]message.HandlerMiddleware{retry}, config.Middleware...)

	subConfig := f.config.Subscriber
	subConfig.Concurrency = min(handlers, maxConcurrency)
	sub, err := subscriber.New(pool, subConfig, f.logger)
	if err != nil {
		return err
	}
	st, err := store.New(subConfig.Schema)
	if err != nil {
		return err
	}
	f.source = newSource(sub, &resumer{pool: pool, store: st, config: &subConfig, senders: senders, hungry: hungry, logger: f.logger})
	return nil
}

// addRoutes returns a sender for each destination, and how many handlers they need: however
// many are slow or hang with all that they may hold, the rest have room.
func (f *Forwarder) addRoutes(routes []Route, hungry chan<- struct{}) (senders []*sender, handlers int, err error) {
	destinations, err := destinationsOf(routes)
	if err != nil {
		return nil, 0, err
	}
	n, line := f.config.Subscriber.Concurrency, 0
	if len(destinations) > 1 {
		line = n
	}
	byDestination := map[*Destination]*sender{}
	for _, d := range destinations {
		byDestination[d] = newSender(*d, &f.config, newSlots(n, line, hungry), f.logger)
		senders = append(senders, byDestination[d])
	}
	for _, r := range routes {
		f.routes = append(f.routes, route{match: r.Match, to: byDestination[r.To]})
	}
	return senders, (n + line) * max(len(senders), 1), nil
}

// AddTo makes the Forwarder a handler of router, which then starts and stops it. The
// handler is named after the consumer group.
//
// The Router's own middleware sees a parked message as an error that wraps
// [context.Canceled], and must pass it on. Watermill's Retry and PoisonQueue do not.
// So that it sees each message, none is sent in a batch.
func (f *Forwarder) AddTo(router *message.Router) error {
	name := f.config.Subscriber.ConsumerGroup
	if router.Handlers()[name] != nil {
		return fmt.Errorf("forwarder: the router already has a handler named %q: give the forwarder another ConsumerGroup", name)
	}
	router.AddConsumerHandler(name, everyTopic, f.source, f.forward).AddMiddleware(f.middleware...)
	return nil
}

// Running returns a channel that is closed once the Forwarder has subscribed.
func (f *Forwarder) Running() <-chan struct{} { return f.source.running }

// Health returns nil if the Forwarder is running and able to take messages, and otherwise says why
// not. It is for a readiness probe, as [subscriber.Subscriber.Health] is. A destination that is down
// is no problem of the Forwarder, and a restart would not mend it.
func (f *Forwarder) Health() error {
	if err := cmp.Or(f.source.subscriber.Health(), f.source.resumer.status.Err()); err != nil {
		return fmt.Errorf("forwarder: %w", err)
	}
	return nil
}

// Run forwards on a Router of its own until ctx ends. Then it gives the sends in progress
// the subscriber's ShutdownGrace, stores their results and returns nil. It fails only if
// it cannot subscribe.
func (f *Forwarder) Run(ctx context.Context) error {
	return f.withRouter(func(router *message.Router) error {
		if err := router.Run(ctx); ctx.Err() == nil {
			return err
		}
		return nil
	})
}

// Burst is [Forwarder.Run] for a batch job. It returns once the messages published before
// the call have been forwarded, or cannot run now: those that are delayed, waiting for a
// retry or for a destination that is down, dead, or behind such a message in their key.
// It waits for limits. It fails if the subscription or a tenant with such messages is paused, or
// if ctx ends first.
func (f *Forwarder) Burst(ctx context.Context) error {
	return f.withRouter(func(router *message.Router) error {
		r := f.source.resumer
		r.eager.Store(true)
		upTo, err := r.store.NewestMessage(ctx, r.pool)
		if err != nil {
			return err
		}
		return burst.Target{
			Store: r.store, Pool: r.pool, Resuming: r.resuming, RefusePaused: true,
			Backlog: store.Backlog{Group: r.config.ConsumerGroup, Patterns: []string{everyTopic}, UpTo: &upTo},
		}.Run(ctx, router.Run, router.Running())
	})
}

func (f *Forwarder) withRouter(run func(*message.Router) error) error {
	// This timeout begins after the grace, so it waits only for calls that ignore their context.
	router, err := message.NewRouter(message.RouterConfig{CloseTimeout: time.Second}, quiet{f.logger})
	if err != nil {
		return fmt.Errorf("forwarder: %w", err)
	}
	f.source.batching = f.batching()
	if err := f.AddTo(router); err != nil {
		return err
	}
	err = run(router)
	if err := errors.Join(err, f.source.Close()); err != nil {
		return fmt.Errorf("forwarder: %w", err)
	}
	return nil
}

func (f *Forwarder) forward(msg *message.Message) error {
	d := handling.From(msg.Context())
	if d == nil {
		return errors.New("forwarder: middleware replaced the message's context with one that is not derived from it")
	}
	if b := handling.BatchOf(msg); b != nil {
		return f.forwardBatch(msg.Context(), b)
	}
	switch r, found := f.routeOf(d.Row.Topic); {
	case !found:
		return &handling.VerdictError{Kind: handling.Unroutable, Err: fmt.Errorf(
			"no route matches topic %q: add one that forwards or ignores it, then requeue the message", d.Row.Topic)}
	case r.to == nil:
		return nil
	default:
		return f.inOrder(d, func() error { return r.to.send(msg, d) })
	}
}

func (f *Forwarder) routeOf(topic string) (route, bool) {
	for _, r := range f.routes {
		if wire.Match(r.match, topic) {
			return r, true
		}
	}
	return route{}, false
}

// inOrder calls send unless an earlier send of the key is still in progress. The
// subscriber hands out a key again if a call outlives its lease, and the old call must
// not land after a newer message.
func (f *Forwarder) inOrder(d *handling.Delivery, send func() error) error {
	lane := d.Row.Key
	if f.config.Subscriber.Serial {
		lane = everyTopic
	}
	if lane == "" {
		return send()
	}
	if _, busy := f.sending.LoadOrStore(lane, struct{}{}); busy {
		return snooze(errors.New("an earlier send of this key has not returned"), min(time.Second, f.config.ProbeInterval))
	}
	defer f.sending.Delete(lane)
	return send()
}

// quiet logs a Router's account of its own start and stop at debug level.
type quiet struct{ watermill.LoggerAdapter }

func (q quiet) Info(msg string, fields watermill.LogFields) { q.Debug(msg, fields) }

func (q quiet) With(fields watermill.LogFields) watermill.LoggerAdapter {
	return quiet{q.LoggerAdapter.With(fields)}
}
