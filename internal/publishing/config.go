package publishing

import (
	"cmp"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// maxPublishBytes bounds one call. Sent as text, its payloads double in size, and must
// still fit in the 1 GB that PostgreSQL allows a statement.
const maxPublishBytes = 256 << 20

// Config is publisher.Config, which explains the fields.
type Config struct {
	Schema             string
	RequireTransaction bool
	Key                func(topic string, msg *message.Message) string
	MaxPayloadBytes    int
	NoNotify           bool
	Intercept          func(next message.Publisher, topic string, messages ...*message.Message) error
}

func (c Config) resolve() (Config, error) {
	if c.MaxPayloadBytes < 0 || c.MaxPayloadBytes > maxPublishBytes {
		return c, fmt.Errorf("MaxPayloadBytes %d is outside the range 1 to %d", c.MaxPayloadBytes, maxPublishBytes)
	}
	c.MaxPayloadBytes = cmp.Or(c.MaxPayloadBytes, wire.MaxPayload)
	return c, nil
}
