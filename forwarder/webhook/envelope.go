package webhook

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/internal/posting"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// Envelope is the body of a request, as [Decode] reads it.
type Envelope struct {
	// MessageID is the message's UUID, the same in every attempt.
	MessageID string
	// Name is the topic.
	Name string
	// Key is the ordering key, or "".
	Key string
	// Headers is the message's metadata.
	Headers map[string]string
	// CreatedAt is when the message was published.
	CreatedAt time.Time
	// Payload has the bytes that were published, whether they came as payload or as
	// payload_base64.
	Payload []byte
}

const jsonSpace = " \t\r\n"

func encode(topic string, msg *message.Message) ([]byte, error) {
	origin := wire.OriginOf(msg)
	return posting.NewHead(msg.UUID, topic, origin.Key, forwarding.Metadata(msg), origin.PublishedAt).Envelope(msg.Payload)
}

// Decode reads the body of a request. Verify it first.
func Decode(body []byte) (Envelope, error) {
	var wire struct {
		posting.Head
		Payload json.RawMessage `json:"payload"`
		Base64  *[]byte         `json:"payload_base64"`
	}
	if err := json.Unmarshal(body, &wire); err != nil {
		return Envelope{}, fmt.Errorf("webhook: the body is not an envelope: %w", err)
	}
	e := Envelope{MessageID: wire.MessageID, Name: wire.Name, Headers: wire.Headers, CreatedAt: wire.CreatedAt}
	if wire.Key != nil {
		e.Key = *wire.Key
	}
	switch {
	case (wire.Payload == nil) == (wire.Base64 == nil):
		return Envelope{}, errors.New("webhook: the body is not an envelope: it needs either payload or payload_base64")
	case wire.Base64 != nil:
		e.Payload = *wire.Base64
	default:
		e.Payload = withSpace(body, wire.Payload)
	}
	return e, nil
}

// withSpace returns the last member's value with the white space around it, which is part
// of the payload and which the decoder drops.
func withSpace(body, value []byte) []byte {
	inner, closed := bytes.CutSuffix(body, []byte("}"))
	before, last := bytes.CutSuffix(bytes.TrimRight(inner, jsonSpace), value)
	before = bytes.TrimRight(before, jsonSpace)
	if !closed || !last || !bytes.HasSuffix(before, []byte(`,"payload":`)) {
		return value
	}
	return bytes.Clone(inner[len(before):])
}
