package jobs

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/batching"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// burstWait is the longest that a batch waits in a burst, which is to end when nothing is due.
const burstWait = 50 * time.Millisecond

// DefineBatch is [Define] for a function that runs many jobs at once, in one transaction. They are
// enqueued, retried and cancelled one by one. A key's jobs are together in a batch, and in order.
//
// To fail single jobs, the function returns [outbox.BatchErrors]. After any other error but a
// snooze, the batch runs again in halves, until the culprit fails alone. Only that spends an
// attempt. A job's last attempt runs alone, so with [NoRetries] every batch has one job.
//
// The Timeout is for a batch, and a queue's Concurrency counts batches.
func DefineBatch[T any](name string, run func(ctx context.Context, args []T) error, config Config, batch outbox.Batch) *Job[T] {
	job := Define[T](name, nil, config)
	job.spec.rule, job.spec.ruleErr = batching.Rule(batch)
	if run == nil {
		return job
	}
	job.spec.perform = func(msg *message.Message) error { return job.performBatch(msg, run) }
	job.run = func(ctx context.Context, args T) error {
		err := run(context.WithValue(ctx, batchKey{}, nil), []T{args})
		if named, only := handling.Named(err); only {
			return errors.Join(slices.Collect(maps.Values(named))...)
		}
		return err
	}
	return job
}

type batchKey struct{}

// InBatch returns the context of the job whose arguments are at index i of a batch, for [UUID],
// [SetProgress], [SetResult] and [outbox.DeliveryFrom]. Outside a batch that a worker is running, it returns ctx.
func InBatch(ctx context.Context, i int) context.Context {
	reporters, ok := ctx.Value(batchKey{}).([]reporter)
	if !ok {
		return ctx
	}
	return context.WithValue(handling.With(ctx, reporters[i].delivery), reporterKey{}, &reporters[i])
}

func (j *Job[T]) performBatch(msg *message.Message, run func(context.Context, []T) error) error {
	ctx, b := msg.Context(), handling.BatchOf(msg)
	if b == nil {
		return errors.New("jobs: middleware replaced a batch's message or its context: pass on the message, with a context that derives from its own")
	}
	type decoded struct {
		args T
		err  error
	}
	all := map[*handling.Delivery]decoded{}
	for _, d := range b.Visible() {
		args, err := j.decode(d.Message.Payload)
		all[d] = decoded{args, err}
	}
	b.LeaveOut(func(d *handling.Delivery) bool { return all[d].err != nil })

	return b.Call(ctx, func(members []*handling.Delivery) error {
		args, reporters := make([]T, len(members)), make([]reporter, len(members))
		for i, d := range members {
			if all[d].err != nil { // it is alone
				return all[d].err
			}
			args[i], reporters[i].delivery = all[d].args, d
		}
		err := run(context.WithValue(context.WithValue(ctx, reporterKey{}, &reporter{}), batchKey{}, reporters), args)
		named, only := handling.Named(err)
		switch {
		case handling.From(ctx).Cancelled():
			return ErrCancelled // it may have returned early for that reason
		case !only:
			return err
		}
		for i := range reporters {
			if named[i] != nil {
				continue
			}
			if err := reporters[i].commitResult(ctx); err != nil {
				return err
			}
		}
		return err
	})
}

// batching gives the rules of the queue's batch jobs.
func (q *queue) batching(isBurst bool) wire.Batching {
	var b wire.Batching
	rules := map[string]*wire.BatchRule{}
	for topic, rule := range q.rules {
		own := *rule
		if isBurst {
			own.Wait = min(own.Wait, burstWait)
		}
		rules[topic] = &own
		b.Smallest, b.Reserve = min(cmp.Or(b.Smallest, own.Size), own.Size), max(b.Reserve, own.Size)
	}
	if len(rules) < len(q.handlers) {
		b.Smallest = 1
	}
	if len(rules) > 0 {
		b.RuleOf = func(topic string) *wire.BatchRule { return rules[topic] }
	}
	return b
}
