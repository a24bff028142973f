// Package forwarding is what the forwarder and its destinations tell each other beyond
// the Publisher interface.
package forwarding

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/meta"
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
	return Origin{Key: msg.Metadata.Get(meta.Key), PublishedAt: time.Now()}
}

// Metadata returns a copy of a message's metadata without the outbox's own entries.
func Metadata(msg *message.Message) message.Metadata {
	own := make(message.Metadata, len(msg.Metadata))
	maps.Copy(own, msg.Metadata)
	maps.DeleteFunc(own, func(name, _ string) bool { return meta.IsOption(name) })
	return own
}

// OutageError is a failure that is known not to be the message's fault.
type OutageError struct {
	Err error
	// TopicOnly means that the destination answers, but refuses this topic for now.
	TopicOnly bool
}

func (e *OutageError) Error() string { return e.Err.Error() }
func (e *OutageError) Unwrap() error { return e.Err }

// KafkaTopic matches the names that Kafka allows for a topic.
var KafkaTopic = regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)

// Placeholder stands for a message's topic in the template of a destination's.
const Placeholder = "{topic}"

// CheckTemplate catches a misspelt Placeholder. Other braces are allowed beside it, since
// Redis gives them a meaning.
func CheckTemplate(template string) error {
	if strings.ContainsAny(template, "{}") && !strings.Contains(template, Placeholder) {
		return fmt.Errorf("%.64q has braces but not %s, which is the only placeholder", template, Placeholder)
	}
	return nil
}
