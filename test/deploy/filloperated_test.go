package deploy

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/subscriber"
)

// This file has the states that operators leave, and those of temporary subscriptions.

// fillHistory leaves messages that were discarded, requeued and replayed, one that has failed more often than
// a history keeps, and one that the forwarder has parked.
func fillHistory(t *testing.T, db *testdb.DB) {
	t.Helper()
	a, p, by := asOwner(db).admin(t), newPuppet(t, db, own("history")), admin.Options{By: "Zoë"}
	db.Exec(publishTo, "history", []string{"discarded:1", "requeued:1"})
	p.fail(wire.Failure{Error: "refusé", Spend: true, Dead: true}, p.take(2)...)
	_, err := a.Discard(t.Context(), admin.Filter{Group: "history", UUID: "discarded:1"}, by)
	require.NoError(t, err)
	_, err = a.Requeue(t.Context(), admin.Filter{Group: "history", UUID: "requeued:1"}, by)
	require.NoError(t, err)
	p.ack(p.take(1)...)

	db.Exec(publishTo, "history", []string{"replayed:1"})
	for range 27 {
		p.fail(wire.Failure{Error: "not yet", Spend: true}, p.take(1)...)
	}
	p.ack(p.take(1)...)
	_, err = a.Replay(t.Context(), own("history"), admin.Replay{From: messageOf(t, db, "replayed:1").PublishedAt}, by)
	require.NoError(t, err)
	p.fail(wire.Failure{Error: "no room", Delay: time.Hour, WaitsFor: wire.ParkedLabel + `"bus" recovers` + wire.BusyMark}, p.take(1)...)
}

func drainHistory(t *testing.T, db *testdb.DB) {
	t.Helper()
	assert.Equal(t, []string{"failed 1 puppet", "discarded 0 Zoë"}, historyOf(t, db, "discarded:1"))
	assert.Equal(t, "refusé", messageOf(t, db, "discarded:1").History[0].Error)
	assert.Equal(t, []string{"failed 1 puppet", "requeued 0 Zoë", "succeeded 1 puppet"}, historyOf(t, db, "requeued:1"))
	long := messageOf(t, db, "replayed:1").History
	require.Len(t, long, 25)
	assert.Equal(t, []int{1, 4}, []int{long[0].Attempt, long[1].Dropped})
	assert.Equal(t, "replayed", long[24].Kind)
	assert.Equal(t, []string{"replayed:1"}, receive(t, db, "history", subscriber.Config{}, 1))
}

// fillChange leaves a subscription with a new pattern, whose operator was interrupted while making it serial.
func fillChange(t *testing.T, db *testdb.DB) {
	t.Helper()
	before := admin.Ref{Group: "change", Pattern: "change*"}
	p := newPuppet(t, db, before)
	db.Exec(publishTo, "change", []string{"x:1", "y:1", "x:2"})
	p.exchange(store.Exchange{Results: wire.Results{GivenBack: p.exchange(store.Exchange{Admit: 3, Demand: wire.Demand{Room: 3}})}})
	_, err := asOwner(db).admin(t).ChangeSubscription(t.Context(), before, admin.Change{Pattern: "change"}, admin.Options{})
	require.NoError(t, err)
	// The real call stops halfway only with over 5,000 deliveries, which no stored dump should hold.
	db.Exec(`select outbox.pause_for_change($1, true)`, p.sub.ID)
	db.Exec(`update outbox.subscriptions set serial = true, reshape = outbox.plan_reshape('{relane,promote}') where id = $1`, p.sub.ID)
}

func drainChange(t *testing.T, db *testdb.DB) {
	t.Helper()
	sub, err := asOwner(db).admin(t).Resume(t.Context(), own("change"))
	require.NoError(t, err)
	assert.True(t, sub.Serial)
	assert.Equal(t, []string{"x:1", "y:1", "x:2"}, receive(t, db, "change", subscriber.Config{Serial: true}, 3))
}

// fillTemporary leaves the trace of a temporary subscription that has ended, and one whose worker has crashed.
func fillTemporary(t *testing.T, db *testdb.DB) {
	t.Helper()
	s, err := store.New("outbox")
	require.NoError(t, err)
	replies := store.Subscription{Group: "replies", Pattern: "reply", Lifetime: time.Hour}
	ended, err := s.SubscribeTemporary(t.Context(), db.Pool, replies, nil)
	require.NoError(t, err)
	db.Exec(publishTo, "reply", []string{"heard:1"})
	require.NoError(t, s.EndTemporary(t.Context(), db.Pool, &ended))
	_, err = s.SubscribeTemporary(t.Context(), db.Pool, replies, nil)
	require.NoError(t, err)
}

// drainTemporary does not say who ends the expired one, since any worker may have done so.
func drainTemporary(t *testing.T, db *testdb.DB) {
	t.Helper()
	db.Await(`select not more from outbox.tidy_temporary()`)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		subs, err := asOwner(db).admin(t).Subscriptions(t.Context())
		assert.NoError(c, err)
		assert.False(c, slices.ContainsFunc(subs, func(s admin.Subscription) bool { return s.Temporary }))
	}, testdb.Patience, noticing)
	assert.True(t, testdb.Value[bool](db, `select ids @> $1::bigint from outbox.heard('{reply}', 0, $1)`, messageOf(t, db, "heard:1").ID),
		"retention can tell that it was a reply")
}
