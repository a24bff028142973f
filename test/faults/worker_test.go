//go:build faults && unix

package faults

import (
	"context"
	"errors"
	"log"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

const lease = time.Second

// The second group keeps no inbox records, so only the fence makes its effects happen once.
var groups = []struct {
	name, pattern string
	inbox         inboxmw.Config
}{
	{"billing", "order.*", inboxmw.Config{IdleTimeout: 2 * lease}},
	{"shipping", "*", inboxmw.Config{IdleTimeout: 2 * lease, NoDedup: true}},
}

const limitedGroup = 1

var limits = Limits{Concurrency: 6, TenantConcurrency: 2}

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
	router.AddMiddleware(get(retrymw.New(retrymw.Config{})))
	for i, group := range groups {
		var own Limits
		if c.Load.Ruled && i == limitedGroup {
			own = limits
		}
		sub := get(subscriber.New(c.pool, subscriber.Config{
			Limits:        outbox.Limits{Concurrency: own.Concurrency, TenantConcurrency: own.TenantConcurrency},
			ConsumerGroup: group.name, Lease: lease, ShutdownGrace: 200 * time.Millisecond, PollInterval: 200 * time.Millisecond,
			MaxAttempts: 4, Backoff: retrymw.Fixed(20 * time.Millisecond),
			Concurrency: []int{8, 32, 64}[r.IntN(3)], MaxRepeats: []int{1, 10, 1000}[r.IntN(3)], NoNotify: r.IntN(4) == 0,
		}, c.logger))
		h := &handler{child: c, group: uint8(i)}
		router.AddConsumerHandler(group.name, group.pattern, sub, h.handle).
			AddMiddleware(onlyForEffects(get(inboxmw.New(c.pool, group.inbox))))
	}
	return router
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

type handler struct {
	*child
	group uint8
	runs  atomic.Int64
}

func (h *handler) handle(msg *message.Message) error {
	ctx := msg.Context()
	run := decode(msg)
	fence := handling.From(ctx).Fence
	run.Group, run.Lease, run.Claim, run.Since = h.group, fence.Lease, fence.Claim, Now()
	note := func(kind Kind, at Time) {
		// The context is read after the clock, so it was live then if it is now.
		run.Kind, run.Time, run.Live = kind, at, ctx.Err() == nil
		h.record(run)
	}
	note(Started, run.Since)
	outcome := Failed
	defer func() { note(outcome, Now()) }()

	if run.HasEffect {
		tx, err := outbox.Tx(ctx)
		if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, `insert into effects values ($1, $2, $3)`, int(h.group), run.Message, int64(run.Since)); err != nil {
			return err
		}
	}
	err := h.misbehave(ctx, h.random(h.runs.Add(1)*2+int64(h.group)))
	if err == nil {
		outcome = Succeeded
	}
	return err
}

var errPlanned = errors.New("a planned failure")

func (h *handler) misbehave(ctx context.Context, r *rand.Rand) error {
	if r.Float64() < h.Load.Slow {
		time.Sleep(upTo(r, 30*time.Millisecond)) // deaf to its context
	}
	switch n := r.IntN(20_000); {
	case n < 200:
		return errPlanned
	case n < 220:
		return outbox.Snooze(10 * time.Millisecond)
	case n < 240:
		panic(errPlanned)
	case n < 260:
		return outbox.Permanent(errPlanned)
	case n < 261:
		sleep(ctx, 3*lease/2) // only renewal keeps its key
		return ctx.Err()
	}
	return nil
}
