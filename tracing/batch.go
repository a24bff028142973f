package tracing

import (
	"github.com/ThreeDotsLabs/watermill/message"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/watermill-outbox/outbox"
)

// describeBatch is describe for a message that carries others. A span has one parent at most, so it
// links to the span of each, and what differs between them is on the links.
func (t *Tracer) describeBatch(carrier *message.Message, messages []*message.Message) (string, []trace.SpanStartOption) {
	d, _ := outbox.DeliveryFrom(carrier.Context())
	options := []trace.SpanStartOption{trace.WithAttributes(
		system, semconv.MessagingOperationTypeProcess, semconv.MessagingOperationName("process"),
		semconv.MessagingConsumerGroupName(d.ConsumerGroup), semconv.MessagingDestinationSubscriptionName(d.Pattern),
		semconv.MessagingBatchMessageCount(len(messages)),
	)}
	if d.Topic != "" {
		options = append(options, trace.WithAttributes(semconv.MessagingDestinationName(d.Topic)))
	}
	var links []trace.Link
	for _, msg := range messages {
		if creation := t.creation(msg); creation.IsValid() {
			link := trace.Link{SpanContext: creation}
			link.Attributes = append(link.Attributes, semconv.MessagingMessageID(msg.UUID))
			if key := outbox.Key(msg); key != "" {
				link.Attributes = append(link.Attributes, keyAttribute.String(key))
			}
			links = append(links, link)
		}
	}
	return d.Topic, append(options, trace.WithLinks(links...))
}
