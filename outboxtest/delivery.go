package outboxtest

import (
	"context"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/handling"
)

// WithDelivery returns a context for a unit test that calls a job or a handler itself, with no
// database. In it, [jobs.UUID] returns uuid and [outbox.DeliveryFrom] returns delivery, whose
// Attempt is at least 1. [jobs.SetProgress] and [jobs.SetResult] only check their values.
//
// It adds no transaction. For one, use [outbox.WithTx] or the like.
func WithDelivery(ctx context.Context, uuid string, delivery outbox.Delivery) context.Context {
	delivery.Attempt = max(delivery.Attempt, 1)
	return handling.WithStandIn(ctx, handling.StandIn{UUID: uuid, Facts: handling.Facts(delivery)})
}
