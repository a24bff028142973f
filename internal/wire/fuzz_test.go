package wire_test

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// lastPayload is a publisher that keeps what it was given.
type lastPayload struct{ payload []byte }

func (p *lastPayload) Publish(_ string, messages ...*message.Message) error {
	p.payload = messages[0].Payload
	return nil
}

func (*lastPayload) Close() error { return nil }

// FuzzUnwrap checks that Unwrap is the inverse of Watermill's own forwarder, and that what it finds
// in any other payload is a message that can be used.
func FuzzUnwrap(f *testing.F) {
	f.Add("order.placed", "é\u2028", []byte(`{"destination_topic":"t","uuid":"","payload":"AA==","metadata":null}`))
	f.Add(`"`, "", []byte(`{"destination_topic":"t"}`))
	f.Fuzz(func(t *testing.T, topic, text string, payload []byte) {
		if inner, msg, ok := wire.Unwrap(payload); ok {
			require.True(t, json.Valid(payload))
			require.NotEmpty(t, inner)
			require.NotNil(t, msg.Metadata)
		}
		if topic == "" || !utf8.ValidString(topic) || !utf8.ValidString(text) {
			return
		}
		sent, wrapped := message.NewMessage(text, payload), &lastPayload{}
		sent.Metadata.Set(topic, text)
		require.NoError(t, forwarder.NewPublisher(wrapped, forwarder.PublisherConfig{}).Publish(topic, sent))
		inner, msg, ok := wire.Unwrap(wrapped.payload)
		require.True(t, ok)
		require.Equal(t, topic, inner)
		require.True(t, sent.Equals(msg))
	})
}

// FuzzText covers the small readers and cleaners: labels, marks, templates, errors and JSON.
func FuzzText(f *testing.F) {
	for _, seed := range [][2]string{
		{`a" (busy)`, wire.LastingMark}, {"\x00\xff", "-1000"}, {`\u2028` + "\u2029", "+07"}, {"{topic}", "{Topic}"}, {wire.ParkedLabel + `"a`, "1001"}, {"é", "x"},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		for _, mark := range []string{"", wire.BusyMark, wire.LastingMark} {
			wait, ok := wire.ParseWait(fmt.Sprintf("%s%q accepts topic %q%s", wire.ParkedLabel, a, b, mark))
			require.True(t, ok)
			require.Equal(t, wire.Wait{Destination: a, Busy: mark == wire.BusyMark, Lasting: mark == wire.LastingMark}, wait)
		}
		if _, ok := wire.ParseWait(a); ok {
			require.True(t, strings.HasPrefix(a, wire.ParkedLabel) || strings.HasPrefix(a, wire.RetriedLabel))
		}

		// The padding puts the cut inside the text.
		for _, text := range []string{a, strings.Repeat("x", max(0, wire.MaxErrorText-len(a))) + a + b} {
			clean := wire.CleanError(text)
			require.NoError(t, wire.CheckText("it", clean, wire.MaxErrorText))
			require.Equal(t, wire.CheckText("it", text, wire.MaxErrorText) == nil, clean == text)
		}

		require.NoError(t, wire.CheckTemplate(a+wire.Placeholder+b))
		if wire.CheckTemplate(a) == nil && strings.ContainsAny(a, "{}") {
			require.NotEqual(t, a, strings.ReplaceAll(a, wire.Placeholder, ""))
		}

		if !utf8.ValidString(a) || !utf8.ValidString(b) {
			return
		}
		metadata := map[string]string{wire.TenantEntry: a, wire.PriorityEntry: b}
		encoded, err := json.Marshal(metadata)
		require.NoError(t, err)
		stored := wire.Claimed{Metadata: []byte(wire.CleanJSON(encoded))}
		require.JSONEq(t, string(encoded), string(stored.Metadata))
		require.NotRegexp(t, `\\u202[89]`, strings.ReplaceAll(string(stored.Metadata), `\\`, ""))

		var marks wire.Marks
		if marks.Read(metadata) == nil {
			priority, _ := strconv.Atoi(b)
			require.Equal(t, wire.Marks{Tenant: a, Priority: priority}, marks)
			require.Equal(t, marks, stored.Marks())
		}
		rewritten := map[string]string{}
		marks = stored.Marks()
		marks.AddTo(rewritten)
		require.NoError(t, new(wire.Marks).Read(rewritten))
		require.Equal(t, marks, wire.MarksOf(rewritten))
	})
}
