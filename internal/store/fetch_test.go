package store_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/wire"
)

func TestAReplyCarriesItsMessagesOnlyIfTheyAreSmall(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		publish string
		read    bool
	}{
		"bytes, text and marks":  {`outbox.publish('t', decode(repeat('00ff5c22', 100), 'hex'), 'k"\ é', '{"a": "\n\"<"}', max_attempts => 3, priority => 2)`, true},
		"nothing":                {`outbox.publish('t', '')`, true},
		"too many":               {`outbox.publish('t', '') from generate_series(1, 9)`, false},
		"a large payload":        {`outbox.publish('t', repeat('x', 7000))`, false},
		"keys that grow in JSON": {`outbox.publish('t', '', repeat(chr(1), 1000) || i) from generate_series(1, 2) i`, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, sub := testdb.New(t), &store.Subscription{Group: "g", Pattern: "t"}
			st, err := store.New("")
			require.NoError(t, err)
			_, err = st.Subscribe(t.Context(), db.Pool, sub, false)
			require.NoError(t, err)
			db.Exec("select " + c.publish)

			reply, err := st.Exchange(t.Context(), db.Pool, sub, &store.Exchange{
				Lease: 1, Claim: 1, LeaseTime: time.Hour, Admit: 40, Worker: "w", Demand: wire.Demand{Room: 40, Bytes: 1 << 20, Run: 1, Slots: 40},
			})
			require.NoError(t, err)
			require.NotEmpty(t, reply.Claimed)
			require.Equal(t, c.read, reply.Read)
			if !c.read {
				return
			}
			fetched := slices.Clone(reply.Claimed)
			require.NoError(t, st.Fetch(t.Context(), db.Pool, sub, fetched))
			require.Positive(t, reply.Claimed[0].Waited)
			fetched[0].Waited = reply.Claimed[0].Waited
			require.Equal(t, fetched, reply.Claimed)
		})
	}
}
