package posting

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"time"
	"unicode/utf8"
)

// Head is the JSON of an envelope without its payload.
type Head struct {
	MessageID string            `json:"message_id"`
	Name      string            `json:"name"`
	Key       *string           `json:"key"`
	Headers   map[string]string `json:"headers"`
	CreatedAt time.Time         `json:"created_at"`
}

// NewHead returns that of a message.
func NewHead(id, topic, key string, metadata map[string]string, publishedAt time.Time) Head {
	h := Head{MessageID: id, Name: topic, Headers: metadata, CreatedAt: publishedAt.UTC()}
	if key != "" {
		h.Key = &key
	}
	return h
}

// Envelope splices the payload in as the last member, because encoding/json would respell it.
func (h Head) Envelope(payload []byte) ([]byte, error) {
	start, err := json.Marshal(h)
	if err != nil {
		return nil, err
	}
	start = start[:len(start)-1]

	if IsJSON(payload) {
		// One more level can take the nesting past what a decoder allows.
		if body := slices.Concat(start, []byte(`,"payload":`), payload, []byte("}")); json.Valid(body) {
			return body, nil
		}
	}
	body := base64.StdEncoding.AppendEncode(append(start, `,"payload_base64":"`...), payload)
	return append(body, `"}`...), nil
}

// IsJSON reports whether a payload is JSON in UTF-8.
func IsJSON(payload []byte) bool { return json.Valid(payload) && utf8.Valid(payload) }
