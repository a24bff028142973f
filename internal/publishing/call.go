package publishing

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// call is one publish, and the publisher that an Intercept gets as next. What the caller
// asked for stays here, so it holds whatever the Intercept does to the messages.
type call struct {
	publisher *Publisher
	topic     string
	messages  []*message.Message
	unique    *uniqueJobs // or nil
}

func (c *call) run() error {
	if intercept := c.publisher.config.Intercept; intercept != nil && len(c.messages) > 0 {
		return intercept(c, c.topic, c.messages...)
	}
	return c.Publish(c.topic, c.messages...)
}

func (c *call) Close() error { return nil }

func (c *call) Publish(topic string, messages ...*message.Message) error {
	if len(messages) == 0 {
		return nil
	}
	if err := c.publish(topic, messages); err != nil {
		return fmt.Errorf("publisher: %w", err)
	}
	c.publisher.logger.Trace("Published to the outbox", watermill.LogFields{"topic": topic, "messages": len(messages)})
	return nil
}

func (c *call) publish(topic string, messages []*message.Message) error {
	p := c.publisher
	rows, err := p.config.encode(topic, messages)
	if err != nil {
		return err
	}
	source := p.bound
	if source == nil {
		if source, err = c.transaction(messages); err != nil {
			return err
		}
	}
	write := func(ctx context.Context, conn store.Conn, options store.AppendOptions) error {
		return p.store.Append(ctx, conn, topic, rows, options)
	}
	if c.unique != nil && strings.HasPrefix(topic, wire.JobPrefix) {
		places, err := c.unique.find(messages, topic == c.topic)
		if err != nil {
			return err
		}
		write = c.unique.writer(p.store, topic, rows, places)
	}
	return p.append(c.context(messages[0]), source, write)
}

// context is the message's own, or the caller's if it has none, as after Message.Copy.
func (c *call) context(msg *message.Message) context.Context {
	if ctx := msg.Context(); ctx != context.Background() || c.messages[0] == nil {
		return ctx
	}
	return c.messages[0].Context()
}

// transaction returns the one that all the messages carry, or nil. A message whose context
// says nothing of one is in the caller's.
func (c *call) transaction(messages []*message.Message) (handling.TxSource, error) {
	callers, mixed := commonTx(c.messages, nil)
	common, err := commonTx(messages, callers)
	// An Intercept may sort the messages of several transactions, but only by their contexts.
	if mixed != nil && common == nil && !handling.DecidesTx(messages[0].Context()) && !slices.Contains(c.messages, messages[0]) {
		return nil, mixed
	}
	return common, err
}

// commonTx returns the transaction of all the messages, with a default for those whose
// contexts say nothing of one.
func commonTx(messages []*message.Message, otherwise handling.TxSource) (common handling.TxSource, err error) {
	for i, msg := range messages {
		source := otherwise
		if msg != nil && handling.DecidesTx(msg.Context()) {
			source = handling.TxFrom(msg.Context())
		}
		if i == 0 {
			common = source
		} else if !handling.SameTx(source, common) {
			return nil, fmt.Errorf("messages 1 and %d do not carry the same transaction: give all the same context", i+1)
		}
	}
	return common, nil
}
