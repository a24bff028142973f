package subscriber

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/backoff"
	"github.com/watermill-outbox/outbox/internal/batching"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/limits"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/internal/worker"
	"github.com/watermill-outbox/outbox/internal/worker/scheduler"
)

const (
	minLease        = 100 * time.Millisecond
	minPollInterval = time.Millisecond
)

// Config tunes a Subscriber. The zero value is valid. Each setting applies to each call
// of Subscribe on its own.
type Config struct {
	// Schema is the PostgreSQL schema of the outbox. The default is "outbox".
	Schema string

	// ConsumerGroup names who consumes. Subscribers with the same group and the same
	// topic or pattern share its messages; any other pair gets its own copy of each.
	// The default is "default".
	ConsumerGroup string

	// Concurrency is the most messages handed out and not yet acked or nacked. They are
	// always of different keys. A batch counts as one. The default is 32.
	Concurrency int

	// Limits bound the runs of all the subscription's workers together. Subscribe stores them, in
	// place of those of any worker that began earlier. An operator's overrides go before both.
	Limits outbox.Limits

	// Serial runs the whole subscription in one order, one message at a time across all
	// its workers, as if every message had the same key.
	//
	// Serial and SkipDead are stored with the subscription, which refuses a subscriber
	// that disagrees.
	Serial bool

	// SkipDead lets a key go on past a dead letter. By default it waits until an
	// operator requeues or discards the dead letter, so that order is never broken.
	SkipDead bool

	// StartAtNewest starts a new subscription with the messages that commit after it is
	// created. By default it starts at the oldest retained message.
	StartAtNewest bool

	// Lease is how long the messages of a worker that has died stay out of reach. It is
	// renewed while handlers run, and so does not limit them. A shorter lease recovers
	// sooner, and is lost in a shorter stall. The default is 30s, the minimum 100ms.
	Lease time.Duration

	// HandlerTimeout cancels the context of a message that is not settled in time. The
	// run fails, and its key is freed even if the handler never returns. The default is
	// no limit.
	HandlerTimeout time.Duration

	// ShutdownGrace is how long handlers in progress may go on after Close, or after the
	// context of Subscribe ends. Then their contexts are cancelled and their messages
	// go back with no attempt spent. Keep it below the Router's CloseTimeout. The
	// default is 10s.
	ShutdownGrace time.Duration

	// MaxAttempts is how often a message runs before it becomes a dead letter, unless
	// package retrymw or the message says otherwise. The default is 10, and a negative
	// number is no limit.
	MaxAttempts int

	// Backoff gives the wait after a failed attempt, counted from 1, unless package
	// retrymw says otherwise. The default is random, up to 1s × 2^(attempt−1) or 1h.
	Backoff func(attempt int) time.Duration

	// MaxRepeats is the most messages of one key that can run again after a crash,
	// because their acks were not yet stored. At 1, each ack is stored before the key's
	// next message starts, which costs a commit for each. The default is 1000.
	MaxRepeats int

	// Prefetch is the most messages leased at once, running ones included, and is raised
	// to Concurrency, or that many batches. A worker holds fewer if that is over 100ms of
	// work for its handlers. The default is 4000, the maximum 100,000.
	Prefetch int

	// PrefetchBytes stops leasing while the messages that wait for a handler have this
	// many bytes. The default is 32 MiB.
	PrefetchBytes int64

	// PollInterval is the longest wait between looks at the database. An idle look
	// writes nothing. The default is 1s.
	PollInterval time.Duration

	// NoNotify neither listens for wake-ups nor sends any, and relies on polling.
	NoNotify bool

	// ListenPool gives the settings for the listening connection, where the main pool
	// leads through a pooler in transaction mode, which LISTEN cannot cross.
	ListenPool *pgxpool.Pool

	// Temporary gives each call of Subscribe a subscription of its own, for replies or for a
	// broadcast to every process. It starts at the newest message, and ends with the call's
	// context, or soon after Lease has passed if the process dies. What it has not finished
	// ends with it, and a message that runs out of attempts is logged and dropped.
	Temporary bool
}

// resolve fills in the defaults and checks the result.
func (c Config) resolve() (Config, error) {
	c.ConsumerGroup = cmp.Or(c.ConsumerGroup, "default")
	c.Concurrency = cmp.Or(c.Concurrency, 32)
	c.Lease = cmp.Or(c.Lease, 30*time.Second)
	c.ShutdownGrace = cmp.Or(c.ShutdownGrace, 10*time.Second)
	c.MaxAttempts = cmp.Or(c.MaxAttempts, backoff.DefaultAttempts)
	c.MaxRepeats = cmp.Or(c.MaxRepeats, 1000)
	c.Prefetch = cmp.Or(c.Prefetch, batching.DefaultPrefetch)
	c.PrefetchBytes = cmp.Or(c.PrefetchBytes, 32<<20)
	c.PollInterval = cmp.Or(c.PollInterval, time.Second)
	if c.Backoff == nil {
		c.Backoff = backoff.Default
	}
	maxGroup := wire.MaxGroup
	if c.Temporary {
		maxGroup -= store.TemporarySuffix
	}
	return c, errors.Join(
		wire.CheckText("ConsumerGroup", c.ConsumerGroup, maxGroup),
		atLeast("Concurrency", c.Concurrency, 1),
		atMost("Concurrency", c.Concurrency, scheduler.MostHeld),
		limits.Check(c.Limits),
		atLeast("Lease", c.Lease, minLease),
		atLeast("HandlerTimeout", c.HandlerTimeout, 0),
		atLeast("ShutdownGrace", c.ShutdownGrace, 0),
		atLeast("MaxRepeats", c.MaxRepeats, 1),
		atLeast("Prefetch", c.Prefetch, 1),
		atMost("Prefetch", c.Prefetch, scheduler.MostHeld),
		atLeast("PrefetchBytes", c.PrefetchBytes, 1),
		atLeast("PollInterval", c.PollInterval, minPollInterval),
	)
}

func (c Config) forWorker(batching wire.Batching) worker.Config {
	return worker.Config{
		Config: scheduler.Config{
			Serial: c.Serial, Concurrency: c.Concurrency, MaxRepeats: c.MaxRepeats, Prefetch: c.Prefetch, PrefetchBytes: c.PrefetchBytes,
			Batching: batching,
		},
		Policy: handling.Policy{MaxAttempts: c.MaxAttempts, Backoff: c.Backoff},
		Lease:  c.Lease, HandlerTimeout: c.HandlerTimeout, ShutdownGrace: c.ShutdownGrace,
		PollInterval: c.PollInterval, NoNotify: c.NoNotify, ListenPool: c.ListenPool,
	}
}

func atLeast[T cmp.Ordered](name string, value, least T) error {
	if value < least {
		return fmt.Errorf("%s %v is below the minimum of %v", name, value, least)
	}
	return nil
}

func atMost(name string, value, most int) error {
	if value > most {
		return fmt.Errorf("%s %d is above the maximum of %d", name, value, most)
	}
	return nil
}
