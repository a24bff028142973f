package redis

import (
	"errors"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/internal/wire"
)

var errReserved = errors.New("metadata " + redisstream.UUIDHeaderKey + " is reserved for the message's UUID")

type marshaller struct{}

func (marshaller) Marshal(topic string, msg *message.Message) (map[string]any, error) {
	plain := &message.Message{UUID: msg.UUID, Metadata: forwarding.Metadata(msg), Payload: msg.Payload}
	if plain.Metadata.Get(redisstream.UUIDHeaderKey) != "" {
		return nil, errReserved
	}
	fields, err := redisstream.DefaultMarshallerUnmarshaller{}.Marshal(topic, plain)
	if key := wire.OriginOf(msg).Key; err == nil && key != "" {
		fields["key"] = key
	}
	return fields, err
}
