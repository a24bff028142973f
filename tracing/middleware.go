package tracing

import (
	"context"
	"errors"
	"maps"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/wire"
)

var errPanicked = errors.New("the handler panicked")

// Middleware runs each attempt of a handler inside a consumer span, "process TOPIC",
// whose parent is the span in the message's metadata. It also links to that span, and to
// any other that the message's context held. It works behind any subscriber.
// Add it before the middleware of package inboxmw, so that the span covers the commit.
// A batch has one span, which links to that of each message.
//
// While the handler runs, the message's context and metadata both hold the new span.
// So whatever passes the metadata on, as the forwarder does, continues the trace. Both
// are put back afterwards. Returned messages are replaced by copies that hold the span.
func (t *Tracer) Middleware(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		topic, attributes := describe(msg)
		options := []trace.SpanStartOption{trace.WithAttributes(attributes...), trace.WithLinks(t.links(msg)...)}
		if batch := outbox.BatchOf(msg); batch != nil {
			topic, options = t.describeBatch(msg, batch)
		}
		ctx, span := t.tracer.Start(t.extract(msg.Context(), msg.Metadata), strings.TrimSpace("process "+topic),
			append(options, trace.WithSpanKind(trace.SpanKindConsumer))...)
		defer span.End() // called directly, it records a panic's value

		err := errPanicked
		defer func() { conclude(span, err) }()

		returned, err := t.run(ctx, h, msg)
		var copies []*message.Message
		for _, out := range returned {
			if out != nil {
				out = t.stamped(ctx, out)
			}
			copies = append(copies, out)
		}
		return copies, err
	}
}

// links lead to the span that created a received message, and to the one that it displaces
// as the parent.
func (t *Tracer) links(msg *message.Message) []trace.Link {
	creation := t.creation(msg)
	if !creation.IsValid() {
		return nil
	}
	links := []trace.Link{{SpanContext: creation}}
	if ambient := trace.SpanContextFromContext(msg.Context()); ambient.IsValid() && refOf(ambient) != refOf(creation) {
		links = append(links, trace.Link{SpanContext: ambient})
	}
	return links
}

// run calls the handler with ctx and its trace on the message, and then takes them off,
// so that an attempt repeated by outer middleware has the same parent.
func (t *Tracer) run(ctx context.Context, h message.HandlerFunc, msg *message.Message) ([]*message.Message, error) {
	if msg.Metadata == nil {
		msg.Metadata = message.Metadata{}
	}
	outer, metadata, received := msg.Context(), msg.Metadata, make(message.Metadata, len(t.fields))
	for _, name := range t.fields {
		if value, ok := metadata[name]; ok {
			received[name] = value
		}
	}
	defer func() {
		msg.SetContext(outer)
		for _, name := range t.fields {
			delete(metadata, name)
		}
		maps.Copy(metadata, received)
	}()

	msg.SetContext(ctx)
	t.inject(ctx, metadata)
	return h(msg)
}

// describe returns the topic of a received message, and the attributes of its span.
func describe(msg *message.Message) (string, []attribute.KeyValue) {
	attributes := []attribute.KeyValue{
		semconv.MessagingOperationTypeProcess,
		semconv.MessagingOperationName("process"),
		semconv.MessagingMessageID(msg.UUID),
	}
	topic := message.SubscribeTopicFromCtx(msg.Context())
	if d, ok := outbox.DeliveryFrom(msg.Context()); ok {
		topic = d.Topic
		attributes = append(attributes,
			system,
			semconv.MessagingConsumerGroupName(d.ConsumerGroup),
			semconv.MessagingDestinationSubscriptionName(d.Pattern),
			attemptAttribute.Int(d.Attempt),
		)
	}
	if key := outbox.Key(msg); key != "" {
		attributes = append(attributes, keyAttribute.String(key))
	}
	if topic != "" {
		attributes = append(attributes, semconv.MessagingDestinationName(topic))
	}
	return topic, attributes
}

// conclude records how a run ended. A snooze is no error, but keeps its reason, since the
// forwarder snoozes through an outage.
func conclude(span trace.Span, err error) {
	if verdict, ok := errors.AsType[*handling.VerdictError](err); ok && verdict.Kind == handling.Snooze {
		span.SetAttributes(snoozedAttribute.String(wire.CleanError(err.Error())))
	} else if err != nil {
		fail(span, err)
	}
}
