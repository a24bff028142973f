package handling

import (
	"context"
	"time"
)

// StandIn takes the place of a Delivery in a unit test. It only answers questions: From does not
// find it, so middleware treats its message as one from another subscriber.
type StandIn struct {
	UUID  string
	Facts Facts
}

// Facts converts to and from outbox.Delivery, whose package imports this one.
type Facts struct {
	Topic         string
	Key           string
	Tenant        string
	Priority      int
	ConsumerGroup string
	Pattern       string
	Attempt       int
	PublishedAt   time.Time
}

// WithStandIn is With for a StandIn. Each hides an earlier one of either kind.
func WithStandIn(ctx context.Context, s StandIn) context.Context {
	return context.WithValue(ctx, deliveryKey{}, s)
}

// StandInFrom returns the StandIn that ctx carries, if any.
func StandInFrom(ctx context.Context) (StandIn, bool) {
	s, ok := ctx.Value(deliveryKey{}).(StandIn)
	return s, ok
}
