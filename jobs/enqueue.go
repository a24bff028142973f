package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/exactjson"
	"github.com/watermill-outbox/outbox/internal/publishing"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/publisher"
)

// Options are the choices of one enqueue. The zero value is valid.
type Options struct {
	// Key is an ordering key. Jobs of one queue with the same key run one at a time, in the
	// order in which they were enqueued, whatever their names.
	Key string

	// Tenant, of up to 255 bytes, says whose work the job is. Tenants take turns, and
	// [QueueConfig.Limits] can bound each. It is no part of Key or UniqueKey, which all tenants share.
	Tenant string

	// Priority, from -1000 to 1000, lets the job go before those of its queue with a lower one,
	// except for earlier ones of its Key.
	Priority int

	// Delay or RunAt, not both, holds the job back by the database's clock. Later jobs of
	// its Key wait behind it.
	Delay time.Duration
	RunAt time.Time

	// MaxAttempts is how often this job runs at most, in place of [Config.Retries] + 1.
	MaxAttempts int

	// UniqueKey, of up to 1024 bytes, makes the enqueue a no-op while an earlier job with
	// the same name and UniqueKey is waiting or running. A dead letter does not count. The
	// earlier job keeps its own Tenant and Priority.
	//
	// Like any unique index, it waits for an open transaction that has enqueued the same
	// key, and above READ COMMITTED can then fail with a serialization error.
	UniqueKey string

	// Debounce holds the job back for this long, and makes it supersede the earlier job with its
	// UniqueKey in place of giving way to it. So after the last enqueue the job runs with that
	// enqueue's arguments, Tenant and Priority, even if a run was in progress. Runs of one
	// UniqueKey never overlap, as long as all its enqueues are debounced and have the same Key or
	// none. It needs a UniqueKey, and no Delay or RunAt.
	Debounce time.Duration

	// MaxWait, if set, is the longest that further enqueues can put off a debounced job, counted
	// from the first since its last run.
	MaxWait time.Duration
}

func (o *Options) validate() error {
	switch {
	case o.Delay != 0 && !o.RunAt.IsZero():
		return errors.New("set Delay or RunAt, not both")
	case o.MaxAttempts < 0:
		return fmt.Errorf("MaxAttempts %d is negative", o.MaxAttempts)
	case o.Priority < -wire.MaxPriority || o.Priority > wire.MaxPriority:
		return fmt.Errorf("the Priority %d is outside the range %d to %d", o.Priority, -wire.MaxPriority, wire.MaxPriority)
	case o.Debounce < 0:
		return fmt.Errorf("the Debounce %s is negative", o.Debounce)
	case o.Debounce > 0 && o.UniqueKey == "":
		return errors.New("set a UniqueKey, which tells Debounce what to supersede")
	case o.Debounce > 0 && (o.Delay != 0 || !o.RunAt.IsZero()):
		return errors.New("set Debounce, or Delay or RunAt, not both")
	case o.MaxWait != 0 && (o.Debounce == 0 || o.MaxWait < o.Debounce):
		return fmt.Errorf("MaxWait %s needs a Debounce, and must be at least as long", o.MaxWait)
	}
	return cmp.Or(
		wire.CheckText("Key", o.Key, wire.MaxKey),
		wire.CheckText("UniqueKey", o.UniqueKey, wire.MaxKey),
		wire.CheckText("Tenant", o.Tenant, wire.MaxTenant),
	)
}

// Item is one job of a batch.
type Item[T any] struct {
	Args    T
	Options Options
}

// Enqueued is the outcome of an enqueue.
type Enqueued struct {
	// UUID identifies the job. For a duplicate, that is the earlier job.
	UUID string
	// Duplicate is true if nothing was enqueued, because [Options.UniqueKey] was taken.
	Duplicate bool
}

// Enqueue stores a job through pub: in the transaction that pub is bound to, or else in the
// one that ctx carries, or else by itself. It needs no worker in this process.
//
// Bad input is refused before any SQL, so the caller's transaction stays usable. That includes
// arguments that would arrive changed, such as a string that is not valid UTF-8.
func (j *Job[T]) Enqueue(ctx context.Context, pub *publisher.Publisher, args T, options Options) (Enqueued, error) {
	enqueued, err := j.EnqueueBatch(ctx, pub, []Item[T]{{Args: args, Options: options}})
	if err != nil {
		return Enqueued{}, err
	}
	return enqueued[0], nil
}

// EnqueueBatch is [Job.Enqueue] for many jobs in one statement: all or none, in order. It
// returns an outcome for each item.
func (j *Job[T]) EnqueueBatch(ctx context.Context, pub *publisher.Publisher, items []Item[T]) ([]Enqueued, error) {
	if err := j.spec.validate(); err != nil {
		return nil, fmt.Errorf("jobs: %w", err)
	}
	enqueued, err := j.enqueue(ctx, pub, items)
	if err != nil {
		return nil, fmt.Errorf("jobs: enqueue %q: %w", j.spec.name, err)
	}
	return enqueued, nil
}

func (j *Job[T]) enqueue(ctx context.Context, pub *publisher.Publisher, items []Item[T]) ([]Enqueued, error) {
	if pub == nil {
		return nil, errors.New("the publisher is nil")
	}
	messages, keys := make([]*message.Message, len(items)), make([]store.Unique, len(items))
	for i := range items {
		msg, err := items[i].encode()
		if err != nil {
			return nil, fmt.Errorf("job %d of %d: %w", i+1, len(items), err)
		}
		msg.SetContext(ctx)
		o := &items[i].Options
		messages[i], keys[i] = msg, store.Unique{Key: o.UniqueKey, Debounce: o.Debounce, MaxWait: o.MaxWait}
	}

	enqueued := make([]Enqueued, len(items))
	if slices.ContainsFunc(keys, func(u store.Unique) bool { return u.Key != "" }) {
		outcomes, err := (*publishing.Publisher)(pub).PublishUnique(j.Topic(), messages, keys)
		for i, outcome := range outcomes {
			enqueued[i] = Enqueued(outcome)
		}
		return enqueued, err
	}
	err := pub.Publish(j.Topic(), messages...)
	for i, msg := range messages {
		enqueued[i].UUID = msg.UUID
	}
	return enqueued, err
}

func (item *Item[T]) encode() (*message.Message, error) {
	o := &item.Options
	if err := o.validate(); err != nil {
		return nil, err
	}
	payload, err := exactjson.Marshal(&item.Args)
	if err != nil {
		return nil, fmt.Errorf("encode the arguments: %w", err)
	}
	msg := message.NewMessage(watermill.NewUUID(), payload)
	if o.Key != "" {
		outbox.SetKey(msg, o.Key)
	}
	if o.Tenant != "" {
		outbox.SetTenant(msg, o.Tenant)
	}
	if o.Priority != 0 {
		outbox.SetPriority(msg, o.Priority)
	}
	if o.Delay > 0 {
		outbox.SetDelay(msg, o.Delay)
	}
	if !o.RunAt.IsZero() {
		outbox.SetRunAt(msg, o.RunAt)
	}
	if o.MaxAttempts > 0 {
		outbox.SetMaxAttempts(msg, o.MaxAttempts)
	}
	return msg, nil
}
