package webhook

import (
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
)

func FuzzEnvelopeKeepsThePayload(f *testing.F) {
	for _, payload := range []string{"", " 1 ", `1,"name":"x"`, "null", "\"\xff\"", `{"payload":1}`, strings.Repeat("[", 10000) + strings.Repeat("]", 10000)} {
		f.Add([]byte(payload))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		body, err := encode("t", message.NewMessage("id", payload))
		require.NoError(t, err)
		envelope, err := Decode(body)
		require.NoError(t, err)
		require.Equal(t, "t", envelope.Name)
		require.Equal(t, string(payload), string(envelope.Payload))
	})
}
