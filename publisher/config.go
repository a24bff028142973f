package publisher

import (
	"cmp"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// maxPublishBytes bounds one call. Sent as text, its payloads double in size, and must
// still fit in the 1 GB that PostgreSQL allows a statement.
const maxPublishBytes = 256 << 20

// Config tunes a Publisher. The zero value is valid.
type Config struct {
	// Schema is the PostgreSQL schema of the outbox. The default is "outbox".
	Schema string

	// RequireTransaction refuses a publish that has no transaction, with an error that
	// is [outbox.ErrNoTx]. By default such a publish commits by itself.
	RequireTransaction bool

	// Key gives the ordering key of a message that has none from [outbox.SetKey].
	// It may return "" for no key.
	Key func(topic string, msg *message.Message) string

	// MaxPayloadBytes refuses larger payloads. The default is 16 MiB, the most 256 MiB.
	MaxPayloadBytes int

	// NoNotify sends no wake-ups, so that subscribers find messages at their next poll.
	// Set it if the transaction will be prepared: PREPARE TRANSACTION refuses NOTIFY.
	NoNotify bool

	// Intercept, if set, runs in place of each Publish, and publishes by calling next.
	// Unlike a decorator around the Publisher, it also applies after [Publisher.InTx]
	// and [Publisher.InSQLTx]. Package tracing has one.
	Intercept func(next message.Publisher, topic string, messages ...*message.Message) error
}

func (c Config) resolve() (Config, error) {
	if c.MaxPayloadBytes < 0 || c.MaxPayloadBytes > maxPublishBytes {
		return c, fmt.Errorf("MaxPayloadBytes %d is outside the range 1 to %d", c.MaxPayloadBytes, maxPublishBytes)
	}
	c.MaxPayloadBytes = cmp.Or(c.MaxPayloadBytes, wire.MaxPayload)
	return c, nil
}
