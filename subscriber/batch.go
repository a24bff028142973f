package subscriber

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/batching"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/wire"
)

var errNacked = errors.New("the batch's handler nacked it")

// AddBatchHandler is the Router's AddConsumerHandler for a handler that takes many messages
// at once. A key's messages are together in a batch, and in order. Concurrency counts batches.
//
// To fail single messages, the handler returns [outbox.BatchErrors] or calls their Nack.
// After any other error but a snooze, the batch runs again in halves, until the culprit
// fails alone. Only that spends an attempt.
//
// Middleware sees a batch as one message: see [outbox.BatchOf]. That of this module's
// packages acts on each message in it.
func (s *Subscriber) AddBatchHandler(
	router *message.Router, name, topic string, batch outbox.Batch, handler func(ctx context.Context, messages []*message.Message) error,
) (*message.Handler, error) {
	rule, err := batching.Rule(batch)
	switch {
	case err != nil:
		return nil, fmt.Errorf("subscriber: %w", err)
	case router == nil || handler == nil:
		return nil, errors.New("subscriber: the router or the batch's handler is nil")
	case router.Handlers()[name] != nil:
		return nil, fmt.Errorf("subscriber: the router already has a handler named %q", name)
	}
	return router.AddConsumerHandler(name, topic, inBatches{s, rule}, func(carrier *message.Message) error {
		b := handling.BatchOf(carrier)
		if b == nil {
			return errors.New("subscriber: middleware replaced the batch's context with one that does not derive from it")
		}
		ctx := carrier.Context()
		return b.Call(ctx, func(members []*handling.Delivery) error {
			messages := make([]*message.Message, len(members))
			for i, d := range members {
				if messages[i] = d.Message; isNacked(d.Message) { // in a call that middleware is retrying
					messages[i] = d.Message.Copy()
				}
				messages[i].SetContext(handling.With(ctx, d))
			}
			return withNacks(handler(ctx, slices.Clone(messages)), messages)
		})
	}), nil
}

// withNacks adds the messages that were nacked to those that a handler's error names.
func withNacks(err error, messages []*message.Message) error {
	named, only := handling.Named(err)
	if !only {
		return err
	}
	all := outbox.BatchErrors{}
	for i, msg := range messages {
		if isNacked(msg) {
			all[i] = errNacked
		}
	}
	if len(all) == 0 {
		return err
	}
	for i, failure := range named {
		if failure != nil {
			all[i] = failure
		}
	}
	return all
}

func isNacked(msg *message.Message) bool {
	select {
	case <-msg.Nacked():
		return true
	default:
		return false
	}
}

// inBatches is the Subscriber as the Router of a batch's handler sees it.
type inBatches struct {
	*Subscriber
	rule *wire.BatchRule
}

func (inBatches) String() string { return "subscriber.Subscriber" }

func (b inBatches) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	return b.Subscriber.Subscribe(batching.With(ctx, batching.OfAll(b.rule)), topic)
}
