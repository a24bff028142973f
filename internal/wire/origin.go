package wire

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Origin holds the facts about a message that are not among its metadata.
type Origin struct {
	Key         string
	PublishedAt time.Time
}

type originKey struct{}

// WithOrigin returns a context for the message that the forwarder sends.
func WithOrigin(ctx context.Context, origin Origin) context.Context {
	return context.WithValue(ctx, originKey{}, origin)
}

// OriginOf returns the origin of a forwarded message. Any other message has the key
// that it was given, and is being published now.
func OriginOf(msg *message.Message) Origin {
	if origin, ok := msg.Context().Value(originKey{}).(Origin); ok {
		return origin
	}
	return Origin{Key: msg.Metadata.Get(KeyEntry), PublishedAt: time.Now()}
}
