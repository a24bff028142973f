package outbox

import (
	"context"
	"time"

	"github.com/watermill-outbox/outbox/internal/handling"
)

// Delivery describes one run of a message.
type Delivery struct {
	// Topic is the topic that the message was published to. The Router only knows
	// the subscription's pattern.
	Topic string
	// Key is the ordering key, or "".
	Key string
	// ConsumerGroup and Pattern name the subscription.
	ConsumerGroup string
	Pattern       string
	// Attempt counts runs from 1. Crashes count; snoozes and shutdowns do not.
	Attempt int
	// PublishedAt is the time of the publish by the database's clock.
	PublishedAt time.Time
}

// DeliveryFrom returns the delivery of the message whose context is ctx. It returns
// false if the message did not come from this module's subscriber.
func DeliveryFrom(ctx context.Context) (Delivery, bool) {
	d := handling.From(ctx)
	if d == nil {
		return Delivery{}, false
	}
	return Delivery{
		Topic:         d.Row.Topic,
		Key:           d.Row.Key,
		ConsumerGroup: d.Source.Group,
		Pattern:       d.Source.Pattern,
		Attempt:       d.Attempt(),
		PublishedAt:   d.Row.PublishedAt,
	}, true
}
