package dashboard_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/dashboard"
)

func (s *shop) abandon(group, pattern string) {
	s.Exec(`select outbox.subscribe($1, $2, false, true, false)`, group, pattern)
	s.Exec(`update outbox.subscriptions set moved_at = '2020-01-01Z'; update outbox.messages set published_at = '2020-01-01Z'`)
}

func TestEveryProblemCanBeReachedAndTheWorstIsFirst(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.Exec(`select outbox.publish('large', '') from generate_series(1, 1234)`)
	s.Publish("small", "", "", "")
	s.Publish("nobody", "", "", "")
	for _, group := range strings.Fields("a b c d e f g") {
		s.abandon(group, "small")
	}
	s.abandon("z", "large")

	overview := s.get("")
	assert.Regexp(t, `UTC ! z large has no consumer, is [^,]+ behind, and keeps 1,234 messages`, overview.text())
	assert.NotContains(t, overview.text(), "No subscription matches")
	all := s.get(overview.link("Show 3 more"))
	assert.Equal(t, 8, strings.Count(all.text(), "has no consumer"))
	assert.Equal(t, "1236", s.get(all.link("See messages")).ids())

	page := s.get(overview.link("See what to do")).text()
	assert.Contains(t, page, "z large No consumer")
	assert.Contains(t, page, "outbox subscription delete --dry-run z large")
}

func TestSmallProblemsDoNotHideAPausedBacklog(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.Exec(`select outbox.subscribe('small-' || i, 'small', false, true, false) from generate_series(1, 7) i;
		select outbox.publish('small', '')`)
	s.admit()
	s.fail("dead", "true")
	s.subscribe("stopped", "large")
	s.Exec(`update outbox.subscriptions set paused = true where pattern = 'large'; select count(outbox.publish('large', '')) from generate_series(1, 3000)`)
	assert.Contains(t, s.get("").text(), "is paused, with 3,000 messages ready. See what to do Show 2 more")
}

func TestASubscriptionsPageMendsItsProblems(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{RefreshInterval: time.Hour})
	s.get("") // a reading from before the subscription
	acked := s.Jam()
	page := s.get("subscription?group=billing")
	assert.Contains(t, page.text(), "It has 1 dead letter and 1 blocked message. card declined")

	page = s.submit(s.get(page.link("Pause")))
	assert.Contains(t, page.text(), "It is paused")
	s.Mended.Store(true)
	page = s.submit(s.get(page.link("Requeue all")))
	assert.Contains(t, page.text(), "It is paused, with 2 messages ready")
	require.Empty(t, acked)
	assert.NotContains(t, s.submit(s.get(page.link("Resume"))).text(), "is paused")
	s.AwaitDrained()
}

func TestASubscriptionsPageRefusesAndQuotes(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{ReadOnly: true})
	s.Jam()
	const odd = `-it's <b>$(x)`
	s.abandon(odd, "a")
	s.abandon(odd, "b.*")
	address := "subscription?group=" + url.QueryEscape(odd)
	for address, status := range map[string]int{
		"subscription": http.StatusBadRequest, "subscription?group=typo": http.StatusNotFound, address: http.StatusBadRequest,
	} {
		assert.Equal(t, status, s.get(address).Code, address)
	}
	assert.Contains(t, s.get(address+"&pattern=b.*").text(), `delete --dry-run -- '-it'\''s <b>$(x)' 'b.*'`)
	assert.NotContains(t, s.get("subscription?group=billing").Body.String(), "data-confirm")
}
