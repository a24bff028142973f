package dashboard_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/dashboard"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestADiscardedMessageDoesNotLookDelivered(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	acked := s.Jam()
	_, err := s.Admin.Discard(t.Context(), admin.Filter{IDs: []int64{1}}, admin.Options{By: "<i>ann\u202e"})
	require.NoError(t, err)
	testdb.Receive(t, acked)
	s.AwaitDrained()

	discarded := s.get("message?id=1").text()
	assert.Regexp(t, `Discarded billing \* Discarded (now|\S+ ago) by <i>ann\\u202e card declined Published .* Attempt 1 failed.* Discarded by <i>ann`, discarded)
	assert.NotContains(t, discarded, "Succeeded")
	assert.Contains(t, s.get("message?id=2").text(), "Succeeded billing * Payload")

	s.Exec(`select outbox.subscribe('late', '*', false, true, true)`)
	assert.Contains(t, s.get("message?id=2").text(), "Done late * How it ended is not known")
}

func TestATimelineKeepsTheFailuresBeforeASuccess(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	acked := s.Jam()
	s.Mended.Store(true)
	s.submit(s.get(s.get("message?id=1").link("Requeue")))
	testdb.Receive(t, acked)
	s.AwaitDrained()
	s.Exec(`update outbox.history set n = n + 7 where n > 1`)

	assert.Regexp(t, `Succeeded billing .* Published .* Attempt 1 failed.* UTC card declined 7 more, no longer kept Requeued .* Attempt 1 succeeded`,
		s.get("message?id=1").text())
}

// parked gives every message a delivery in the only subscription, and makes the first one dead.
func (s *shop) parked() {
	s.Exec(`select outbox.admit_towards(id, array(select id from outbox.messages)) from outbox.subscriptions`)
	s.Exec(`update outbox.deliveries set state = 'dead' where state = 'due'`)
}

func TestABlockedMessageLeadsToItsOwnBlocker(t *testing.T) {
	t.Parallel()
	for _, serial := range []bool{false, true} {
		s := newShop(t, dashboard.Config{})
		s.Exec(`select outbox.subscribe(g, 't', $1, true, false) from unnest('{a,b}'::text[]) g`, serial)
		s.Exec(`select outbox.publish('t', '', key => k) from unnest('{other,other,other,mine}'::text[]) k`)
		s.Exec(`select outbox.publish('t', '', key => 'mine', delay => '3 days 1 minute')`)
		s.parked()

		blocked := s.get("message?id=5")
		assert.Contains(t, blocked.text(), "its own delay ends in 3d")
		assert.Equal(t, map[bool]string{false: "4", true: "1"}[serial], s.get(blocked.link("see what blocks it")).ids())
		assert.NotContains(t, s.get("message?id=2").text(), "its own delay")
	}
}
