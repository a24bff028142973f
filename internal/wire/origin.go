package wire

import (
	"bytes"
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Origin holds the facts about a message that are not among its metadata.
type Origin struct {
	Key         string
	Marks       Marks
	PublishedAt time.Time
	// UUID and Payload tell the message from others that are made with its context.
	UUID    string
	Payload []byte
}

// Of reports whether msg is the forwarded message: under another UUID, with another payload,
// or in the envelope of Watermill's forwarder.
func (o Origin) Of(msg *message.Message) bool {
	if _, inner, ok := Unwrap(msg.Payload); ok && inner.UUID == o.UUID {
		return true
	}
	return msg.UUID == o.UUID || bytes.Equal(msg.Payload, o.Payload)
}

type originKey struct{}

// WithOrigin returns a context for the message that the forwarder sends.
func WithOrigin(ctx context.Context, origin Origin) context.Context {
	return context.WithValue(ctx, originKey{}, origin)
}

// OriginFrom returns the origin that ctx carries, if any.
func OriginFrom(ctx context.Context) (Origin, bool) {
	origin, ok := ctx.Value(originKey{}).(Origin)
	return origin, ok
}

// OriginOf returns the origin of a forwarded message. Any other message has the key
// that it was given, and is being published now.
func OriginOf(msg *message.Message) Origin {
	if origin, ok := OriginFrom(msg.Context()); ok {
		return origin
	}
	return Origin{Key: msg.Metadata.Get(KeyEntry), PublishedAt: time.Now()}
}
