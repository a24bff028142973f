package store_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// The shortcuts that spare trying every topic on every pattern must agree with doing so.
func TestShortcutsAgreeWithMatching(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 0))
	names := func(parts ...string) []string {
		list := make([]string, 150)
		for i := range list {
			list[i] = []string{"", "", "", wire.JobPrefix}[random.IntN(4)]
			for range 1 + random.IntN(4) {
				list[i] += parts[random.IntN(len(parts))]
			}
		}
		slices.Sort(list)
		return slices.Compact(list)
	}
	topics, patterns := names("a", "b", "é", "%", `\`), names("a", "b", "é", "%", `\`, "_", "*", "*", "*")
	db := testdb.New(t)
	db.Exec("select outbox.subscribe('g', p, false, true, false) from unnest($1::text[]) p", patterns)
	db.Exec("select outbox.publish(t, '') from unnest($1::text[]) t", topics)
	st, err := store.New("")
	require.NoError(t, err)

	var pairs []string
	for _, pattern := range patterns {
		want := slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return !wire.Match(pattern, topic) })
		for _, topic := range want {
			pairs = append(pairs, pattern+" "+topic)
		}
		n, err := st.CountMatching(t.Context(), db.Pool, pattern)
		require.NoError(t, err)
		require.Len(t, want, int(n), pattern)
	}
	slices.Sort(pairs)
	require.Equal(t, pairs, testdb.Column[string](db, `
		select s.pattern || ' ' || r.topic
		from outbox.readers(array(select id from outbox.subscriptions), $1) r join outbox.subscriptions s on s.id = r.subscription
		order by 1`, topics))
}
