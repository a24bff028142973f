package wire

import (
	"bytes"
	"encoding/json"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Watermill writes this field first. Checking it spares other payloads a parse.
var envelopePrefix = []byte(`{"destination_topic":`)

// Unwrap returns the topic and message inside the envelope of Watermill's forwarder, which
// does not export its type, or false for any other payload.
func Unwrap(payload []byte) (topic string, msg *message.Message, ok bool) {
	if !bytes.HasPrefix(payload, envelopePrefix) {
		return "", nil, false
	}
	var e struct {
		Topic    string           `json:"destination_topic"`
		UUID     *string          `json:"uuid"`
		Payload  []byte           `json:"payload"`
		Metadata message.Metadata `json:"metadata"`
	}
	if json.Unmarshal(payload, &e) != nil || e.Topic == "" || e.UUID == nil {
		return "", nil, false
	}
	msg = message.NewMessage(*e.UUID, e.Payload)
	if e.Metadata != nil {
		msg.Metadata = e.Metadata
	}
	return e.Topic, msg, true
}
