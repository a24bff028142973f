package publishing

import (
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
)

// call is what the caller of one publish asked for. It holds whatever an Intercept then does
// to the messages.
type call struct {
	topic  string
	ctx    context.Context // of the first message
	tx     handling.TxSource
	mixed  error       // if the messages have no transaction in common
	unique *uniqueJobs // or nil
}

func newCall(topic string, messages []*message.Message) *call {
	c := &call{topic: topic, ctx: context.Background()}
	if messages[0] != nil {
		c.ctx = messages[0].Context()
	}
	c.tx, c.mixed = commonTx(messages, nil)
	return c
}

func (p *Publisher) run(c *call, messages []*message.Message) error {
	intercept := p.config.Intercept
	if intercept == nil {
		return p.publish(c, c.topic, messages)
	}
	next := *p
	next.config.Intercept, next.call = nil, c
	return intercept(p.public(&next), c.topic, messages...)
}

func (p *Publisher) publish(c *call, topic string, messages []*message.Message) error {
	if err := p.write(c, topic, messages); err != nil {
		return fmt.Errorf("publisher: %w", err)
	}
	p.logger.Trace("Published to the outbox", watermill.LogFields{"topic": topic, "messages": len(messages)})
	return nil
}

func (p *Publisher) write(c *call, topic string, messages []*message.Message) error {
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
	if c.unique != nil && topic == c.topic {
		places, err := c.unique.find(messages)
		if err != nil {
			return err
		}
		write = c.unique.writer(p.store, topic, rows, places)
	}
	ctx := messages[0].Context()
	if ctx == context.Background() { // as after Message.Copy
		ctx = c.ctx
	}
	ctx, cancel := handling.ForPublish(ctx)
	defer cancel()
	return p.append(ctx, source, topic, write)
}

// transaction returns the one that all the messages carry, or nil. A message whose context
// says nothing of one is in the caller's.
func (c *call) transaction(messages []*message.Message) (handling.TxSource, error) {
	// An Intercept may sort the messages of several transactions, but only by their contexts.
	if c.mixed != nil && messages[0].Context() == context.Background() {
		return nil, c.mixed
	}
	return commonTx(messages, c.tx)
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
