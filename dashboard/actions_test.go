package dashboard_test

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"testing"
	"time"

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
		s.request(method, "pause?group=billing")
	}
	require.False(t, paused())

	for _, back := range []string{"https://other.example/", "//other.example", "../../logout", "discard?state=dead"} {
		got := s.request(http.MethodPost, "pause?group=billing&back="+url.QueryEscape(back), "Origin", "http://proxy.example")
		assert.Regexp(t, `^\./\?at=\d+&changed=0&done=pause&left=0$`, got.Header().Get("Location"))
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
	for _, action := range []string{"requeue", "discard", "cancel", "run-now", "pause", "resume"} {
		assert.Equal(t, http.StatusForbidden, s.request(http.MethodPost, action+"?group=billing").Code, action)
	}
	assert.Equal(t, "1", s.get("messages?state=dead").ids())
}

func TestAnOldAddressReportsNothing(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.subscribe("billing", "*")
	landing := s.answer(s.get("pause?group=billing")).Header().Get("Location")
	require.Contains(t, s.get(landing).text(), "Paused the subscription.")
	old := regexp.MustCompile(`at=\d+`).ReplaceAllString(landing, fmt.Sprint("at=", time.Now().Add(-2*time.Minute).Unix()))
	assert.NotContains(t, s.get(old).text(), "Paused the subscription.")
}

func TestErrorsAndActionsLeadBack(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.subscribe("billing", "*")
	const list = "messages?cursor=9&state=dead"
	from := []string{"Referer", "https://ops.example/outbox/" + list}
	assert.Equal(t, "./"+list, s.request(http.MethodGet, "message?id=7", from...).link("Back"))
	assert.Equal(t, "./"+list, s.request(http.MethodPost, "pause?group=gone&back="+url.QueryEscape(list)).link("Back"))
	assert.Equal(t, "./", s.request(http.MethodGet, "message?id=7", "Referer", "https://ops.example/message?id=7").link("Back"))

	question := s.request(http.MethodGet, "pause?group=billing", from...)
	assert.Equal(t, "./"+list, question.link("Cancel"))
	assert.Regexp(t, `^\./messages\?.*cursor=9.*state=dead`, s.answer(question).Header().Get("Location"))
}
