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

func TestAMessageSaysWhyItsSubscriptionRunsNothing(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.Exec(`select outbox.subscribe('billing', 't', false, true, false)`)
	s.Publish("t", "", "", "")
	s.Exec(`update outbox.messages set published_at = '2020-01-01Z'`)
	s.Exec(`update outbox.subscriptions set moved_at = '2020-01-01Z', created_at = '2020-01-01Z'`)
	assert.Contains(t, s.get("message?id=1").text(), "Its subscription has no consumer.")

	s.submit(s.get("pause?group=billing&pattern=t"))
	paused := s.get("message?id=1")
	assert.Contains(t, paused.text(), "Its subscription is paused")
	assert.NotEmpty(t, s.get(paused.link("Open the subscription")).link("Resume"))
}

func TestAJobShowsItsReportsAndCanBeCancelled(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.Exec(`select outbox.subscribe('jobs', '$job/mail/*', false, true, false)`)
	s.Publish("$job/mail/send", "", "{}", "")
	s.Publish("$job/new/print", "", "{}", "")
	s.Exec(`insert into outbox.reports (message_id, kind, value) values (1, 'progress', '{"rows":9007199254740993}')`)
	assert.Contains(t, s.get("message?id=1").text(), `Progress { "rows": 9007199254740993 }`)
	assert.Contains(t, s.get("message?id=2").text(), "queue has had no worker")

	for _, address := range []string{"message?id=1", "message?id=2"} {
		cancelled := s.submit(s.get(s.get(address).link("Cancel job"))).text()
		assert.Regexp(t, `Cancelled jobs \$job/\w+/\* Cancelled`, cancelled)
		assert.NotContains(t, cancelled, "Cancel job")
	}
}
