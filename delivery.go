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
	// Tenant and Priority are those that the message or job was given, or "" and 0. What its
	// handler publishes or enqueues does not inherit them.
	Tenant   string
	Priority int
	// ConsumerGroup and Pattern name the subscription.
	ConsumerGroup string
	Pattern       string
	// Attempt counts runs from 1. Crashes count; snoozes and shutdowns do not.
	Attempt int
	// PublishedAt is the time of the publish by the database's clock.
	PublishedAt time.Time
}

// DeliveryFrom returns the delivery of the message whose context is ctx. It returns
// false if the message did not come from this module's subscriber. The context of a whole
// batch has only the subscription, and the topic if its messages share one.
func DeliveryFrom(ctx context.Context) (Delivery, bool) {
	d := handling.From(ctx)
	if d == nil {
		standIn, ok := handling.StandInFrom(ctx)
		return Delivery(standIn.Facts), ok
	}
	marks := d.Row.Marks()
	return Delivery{
		Topic:         d.Row.Topic,
		Key:           d.Row.Key,
		Tenant:        marks.Tenant,
		Priority:      marks.Priority,
		ConsumerGroup: d.Source.Group,
		Pattern:       d.Source.Pattern,
		Attempt:       d.Attempt(),
		PublishedAt:   d.Row.PublishedAt,
	}, true
}
