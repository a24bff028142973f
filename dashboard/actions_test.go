package dashboard_test

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/dashboard"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestDiscardFreesTheKeyInOneSubscription(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	acked := s.Jam()
	s.Consume("email")
	s.AwaitDead(2)

	confirmation := s.get(s.get("blocked?group=billing").link("Discard"))
	assert.Contains(t, confirmation.text(), "Discard 1 message?")
	assert.Equal(t, "1", s.get("messages?state=dead&group=billing").ids(), "asking changes nothing")
	assert.Contains(t, s.submit(confirmation).text(), "Discarded 1 message. Blocked keys")
	assert.JSONEq(t, `{"step":2}`, testdb.Receive(t, acked))
	assert.Equal(t, "1", s.get("messages?state=dead&group=email").ids())
	assert.Contains(t, s.submit(confirmation).text(), "Nothing was changed")
}

func TestBulkActionsKeepToTheFilterAndTheCount(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.Jam()
	s.Publish("mail", "", "first", "timeout")
	s.AwaitDead(2)
	confirmation := s.get(s.get("messages?state=dead&error=timeout").link("Discard all"))
	require.Contains(t, confirmation.text(), "Discard 1 message?")

	s.Publish("mail", "", "second", "timeout")
	s.AwaitDead(3)
	refused := s.request(http.MethodPost, confirmation.find(`method="post" action="([^"]+)"`))
	assert.Equal(t, http.StatusConflict, refused.Code)
	assert.Contains(t, refused.text(), "You confirmed 1 message, and the selection now has 2")

	s.Mended.Store(true)
	assert.Contains(t, s.submit(s.get(s.get("messages?state=dead&error=timeout").link("Requeue all"))).text(), "Requeued 2 dead letters.")
	assert.Equal(t, "1", s.get("messages?state=dead").ids())
}

func TestRunNow(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	acked := s.Consume("billing")
	s.Exec(`select outbox.Publish('reminder', 'tomorrow', delay => '1 day')`)
	s.Await(`select exists (select from outbox.deliveries)`)
	s.submit(s.get(s.get("message?id=1").link("Run now")))
	assert.Equal(t, "tomorrow", testdb.Receive(t, acked))
}

func TestCrossSiteRequestsAreRefused(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{TrustedOrigins: []string{"http://proxy.example"}})
	s.Jam()
	paused := func() bool { return testdb.Value[bool](s.DB, `select paused from outbox.subscriptions`) }
	for _, headers := range [][]string{
		{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "http://other.example"}, {"Origin", "null"},
	} {
		assert.Equal(t, http.StatusForbidden, s.request(http.MethodPost, "pause?group=billing", headers...).Code, headers)
	}
	for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodPut} {
		s.request(method, "pause?group=billing&confirmed=1")
	}
	require.False(t, paused())

	for _, back := range []string{"https://other.example/", "//other.example", "../../logout", "discard?state=dead"} {
		got := s.request(http.MethodPost, "pause?group=billing&back="+url.QueryEscape(back), "Origin", "http://proxy.example")
		assert.Equal(t, "./?changed=0&done=pause", got.Header().Get("Location"))
	}
	assert.True(t, paused())
}

func TestReadOnly(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{ReadOnly: true})
	s.Jam()
	for _, address := range []string{"", "messages?state=dead", "message?id=1", "blocked"} {
		got := s.get(address)
		assert.Contains(t, got.text(), "card declined")
		assert.NotContains(t, got.Body.String(), "data-confirm", address)
	}
	for _, action := range []string{"requeue", "discard", "run-now", "pause", "resume"} {
		assert.Equal(t, http.StatusForbidden, s.request(http.MethodPost, action+"?group=billing&confirmed=9").Code, action)
	}
	assert.Equal(t, "1", s.get("messages?state=dead").ids())
}
