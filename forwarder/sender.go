package forwarder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/wire"
)

const defaultPublishTimeout = time.Minute

// sender takes messages to one destination.
type sender struct {
	Destination
	call    message.HandlerFunc
	batcher forwarding.SendBatch // or nil
	slots   *slots
	health  *health
	logger  watermill.LoggerAdapter
}

func newSender(d Destination, config *Config, slots *slots, logger watermill.LoggerAdapter) *sender {
	logger = logger.With(watermill.LogFields{"destination": d.Name})
	s := &sender{
		Destination: d, logger: logger, slots: slots, health: newHealth(d.Name, config, logger), batcher: forwarding.Batcher(d.Publisher),
	}
	s.Topic = cmp.Or(s.Topic, wire.Placeholder)
	handler := d.Handler
	if handler == nil {
		handler, s.Timeout = s.publish, cmp.Or(s.Timeout, defaultPublishTimeout)
	}
	s.call = func(msg *message.Message) ([]*message.Message, error) { return nil, handler(msg) }
	for _, middleware := range slices.Backward(d.Middleware) {
		s.call = middleware(s.call)
	}
	return s
}

// send returns nil if the destination has the message, and otherwise a verdict.
func (s *sender) send(msg *message.Message, d *handling.Delivery) error {
	resumed := s.slots.wasResumed(d.Row.ID)
	switch err := s.slots.acquire(msg.Context(), d.Row.ID, d.Source.Stopping); {
	case errors.Is(err, errStalled), errors.Is(err, errBusy): // being slow is no reason to give up
		return s.health.parkBusy(time.Now(), resumed, err)
	case err != nil:
		return err
	}
	defer s.slots.release(time.Now(), 1)
	err := s.try(msg, d)
	if s.GiveUpAfter > 0 && d.Queued > s.GiveUpAfter && kindOf(err) == handling.Snooze {
		return outbox.Permanent(fmt.Errorf("gave up after %s: %w", s.GiveUpAfter, err))
	}
	return err
}

func (s *sender) try(msg *message.Message, d *handling.Delivery) error {
	ctx := msg.Context()
	if ctx.Err() != nil {
		return context.Cause(ctx) // the key may be another worker's by now
	}

	a, err := s.health.begin(time.Now(), d.Row.ID, s.topicFor(d))
	if err != nil {
		return err
	}
	defer s.health.abandon(a) // unless it has been judged; after a panic too

	if err = s.callInTime(msg, a); err == nil {
		s.health.succeeded(a)
		return nil
	}
	if refusal := s.health.refusal(a); refusal != nil {
		return refusal
	}
	_, outage := errors.AsType[*forwarding.OutageError](err)
	switch kind := kindOf(err); {
	case errors.Is(context.Cause(ctx), context.Canceled), errors.Is(err, handling.ErrLeaseLost), s.Handler != nil && !outage:
		return err
	case kind == handling.Permanent, kind == handling.Unroutable, kind == handling.Snooze:
		return fmt.Errorf("destination %q: %w", s.Name, err)
	}
	verdict := s.health.fail(time.Now(), a, err)
	if kindOf(verdict) == handling.Snooze { // which a Router does not log
		s.logger.Error("A send failed, and will be repeated", err, watermill.LogFields{"topic": d.Row.Topic, "message_uuid": d.Row.UUID})
	}
	return verdict
}

func (s *sender) callInTime(msg *message.Message, a *attempt) error {
	ctx := msg.Context()
	defer msg.SetContext(ctx)
	if s.Publisher != nil {
		ctx = forwarding.WithGate(ctx, func(p forwarding.Partition) bool { return s.health.enter(time.Now(), a, p) })
	}
	if s.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.Timeout)
		defer cancel()
	}
	msg.SetContext(ctx)
	_, err := s.call(msg)
	return err
}

// publish sends a copy, since a publisher may keep, change or ack what it is given.
func (s *sender) publish(msg *message.Message) error {
	d := handling.From(msg.Context())
	// The context may travel on to another handler, whose transaction and verdict are its own.
	ctx := handling.With(outbox.WithoutTx(msg.Context()), nil)
	ctx = wire.WithOrigin(ctx, wire.Origin{
		Key: d.Row.Key, Marks: wire.MarksOf(msg.Metadata), PublishedAt: d.Row.PublishedAt, UUID: msg.UUID, Payload: msg.Payload,
	})
	out := message.NewMessageWithContext(ctx, msg.UUID, msg.Payload)
	out.Metadata = s.metadataFor(msg, d)
	return s.Publisher.Publish(s.topicFor(d), out)
}

func (s *sender) metadataFor(msg *message.Message, d *handling.Delivery) message.Metadata {
	metadata := forwarding.Metadata(msg)
	if d.Row.Key != "" && s.KeyMetadata != "" {
		metadata.Set(s.KeyMetadata, d.Row.Key)
	}
	return metadata
}

func (s *sender) topicFor(d *handling.Delivery) string {
	return strings.ReplaceAll(s.Topic, wire.Placeholder, d.Row.Topic)
}

// noVerdict is the kind of an error that asks for nothing.
const noVerdict handling.Kind = -1

func kindOf(err error) handling.Kind {
	if asked, ok := errors.AsType[*handling.VerdictError](err); ok {
		return asked.Kind
	}
	return noVerdict
}
