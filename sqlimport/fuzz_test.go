package sqlimport

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/sqlimport/internal/source"
)

// FuzzRow checks that a row is refused by its offset, or else keeps its content. In a jsonb column,
// only an envelope may change.
func FuzzRow(f *testing.F) {
	for _, seed := range [][2]string{
		{`{"a":1}`, `{"k":"é"}`}, {"\xff", "null"}, {"", `{"k":1}`}, {"1", `{"k":"\ud800"}`}, {"1", `{"_outbox_key":"k","_outbox_delay":"soon"}`},
		{`{"destination_topic":"t","uuid":"u","payload":"AA==","metadata":{"_outbox_key":"k"}}`, "{}"},
		{`{"uuid": "u", "payload": null, "metadata": {}, "destination_topic": "t"}`, "{}"},
		{`{"a": 1, "b": 2, "c": 3, "destination_topic": "t"}`, "{}"},
	} {
		for mode := range uint8(4) {
			f.Add([]byte(seed[0]), seed[1], mode)
		}
	}
	pool, err := pgxpool.New(f.Context(), "host="+f.TempDir()) // nothing connects
	require.NoError(f, err)
	f.Cleanup(pool.Close)
	f.Fuzz(func(t *testing.T, payload []byte, metadata string, mode uint8) {
		im, err := newImporter(pool, "old", Config{ConsumerGroup: "group", KeepEnvelopes: mode&1 != 0})
		require.NoError(t, err)
		if mode&2 != 0 {
			im.source.Messages.Columns = map[string]string{"payload": "jsonb"}
		}
		e, err := im.convert(source.Row{Position: source.Position{Offset: 7}, UUID: "row", Payload: payload, Metadata: metadata})
		if err != nil {
			bad, ok := errors.AsType[*RowError](err)
			require.True(t, ok, err)
			require.EqualValues(t, 7, bad.Offset)
			return
		}

		var want struct {
			Topic    string `json:"destination_topic"`
			UUID     string
			Payload  []byte
			Metadata map[string]string
		}
		if e.unwrapped {
			require.False(t, im.config.KeepEnvelopes)
			require.NoError(t, json.Unmarshal(payload, &want))
		} else {
			want.Topic, want.UUID, want.Payload = "old", "row", payload
			require.NoError(t, json.Unmarshal([]byte(metadata), &want.Metadata))
		}
		require.Equal(t, want.Topic, e.topic)
		require.Equal(t, want.UUID, e.msg.UUID)
		if _, _, kept := wire.Unwrap(e.msg.Payload); kept && !e.unwrapped && string(payload) != string(e.msg.Payload) {
			require.Equal(t, members(t, payload), members(t, e.msg.Payload))
		} else {
			require.Equal(t, string(want.Payload), string(e.msg.Payload))
		}
		for name, value := range want.Metadata {
			if name != wire.KeyEntry || !im.config.KeepEnvelopes { // the key inside a kept envelope comes first
				require.Equal(t, value, e.msg.Metadata[name])
			}
		}
	})
}

func members(t *testing.T, object []byte) (all map[string]json.RawMessage) {
	require.NoError(t, json.Unmarshal(object, &all))
	return all
}
