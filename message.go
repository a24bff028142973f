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

// SetTenant says whose work a message is. Tenants with work of the same priority take turns,
// and [Limits] can bound each. A tenant orders nothing: only a key does. The name has at most
// 255 bytes, and "" is none.
func SetTenant(msg *message.Message, tenant string) {
	set(msg, wire.TenantEntry, tenant)
}

// Tenant returns the tenant of a message, published or received, or "".
func Tenant(msg *message.Message) string {
	return msg.Metadata.Get(wire.TenantEntry)
}

// SetPriority lets a message go before those of a lower priority, except for earlier ones of its
// own key. The default is 0, and the range is -1000 to 1000.
func SetPriority(msg *message.Message, priority int) {
	set(msg, wire.PriorityEntry, strconv.Itoa(priority))
}

// Priority returns the priority of a message, published or received, or 0.
func Priority(msg *message.Message) int {
	return wire.MarksOf(msg.Metadata).Priority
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
