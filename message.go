package outbox

import (
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// SetKey gives a message its ordering key. Within a subscription, messages with the
// same key run one at a time, in publish order, whatever their topics. Messages
// without a key have no order.
func SetKey(msg *message.Message, key string) {
	set(msg, wire.KeyEntry, key)
}

// Key returns the ordering key of a message, published or received, or "".
func Key(msg *message.Message) string {
	return msg.Metadata.Get(wire.KeyEntry)
}

// SetDelay holds a message back for d from its publish, by the database's clock.
// Later messages of its key wait behind it. It replaces an earlier [SetRunAt].
func SetDelay(msg *message.Message, d time.Duration) {
	delete(msg.Metadata, wire.RunAtEntry)
	set(msg, wire.DelayEntry, d.String())
}

// SetRunAt holds a message back until the database's clock reaches t. Later
// messages of its key wait behind it. It replaces an earlier [SetDelay].
func SetRunAt(msg *message.Message, t time.Time) {
	delete(msg.Metadata, wire.DelayEntry)
	set(msg, wire.RunAtEntry, t.UTC().Format(time.RFC3339Nano))
}

// SetMaxAttempts limits how often each subscription runs a message before it becomes
// a dead letter. It overrides the consumer's own limit. n must be at least 1.
func SetMaxAttempts(msg *message.Message, n int) {
	set(msg, wire.MaxAttemptsEntry, strconv.Itoa(n))
}

func set(msg *message.Message, name, value string) {
	if msg.Metadata == nil {
		msg.Metadata = message.Metadata{}
	}
	msg.Metadata.Set(name, value)
}
