package dashboard_test

import (
	"html"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/dashboard"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

const oddTenant = ` a/b "c" <i>&tenant=d#`

// publishFor adds n messages of a tenant, whose payload is its name.
func (s *shop) publishFor(topic, tenant string, n int) {
	s.Exec(`select outbox.publish($1, convert_to($2, 'UTF8'), tenant => $2, priority => 7) from generate_series(1, $3::integer)`, topic, tenant, n)
}

var formInput = regexp.MustCompile(`name="(\w+)" value="([^"]*)"`)

// fill posts a form as it was drawn, but for pairs of names and values.
func (s *shop) fill(form page, pairs ...string) page {
	s.t.Helper()
	values := url.Values{}
	for _, input := range formInput.FindAllStringSubmatch(form.Body.String(), -1) {
		values.Set(input[1], html.UnescapeString(input[2]))
	}
	for i := 0; i < len(pairs); i += 2 {
		values.Set(pairs[i], pairs[i+1])
	}
	return s.send(http.MethodPost, form.find(`method="post" action="([^"]+)"`), strings.NewReader(values.Encode()),
		"Content-Type", "application/x-www-form-urlencoded")
}

// save is fill, and follows the redirect.
func (s *shop) save(form page, pairs ...string) page {
	s.t.Helper()
	done := s.fill(form, pairs...)
	require.Equal(s.t, http.StatusSeeOther, done.Code, done.text())
	return s.get(done.Header().Get("Location"))
}

func TestLimitsAreOverriddenAndCleared(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.subscribe("billing", "*")
	s.Exec(`select outbox.declare_limits(1, '{"concurrency": 20, "tenant_concurrency": 2}')`)
	const declared = "Concurrency20 Ratenone Concurrency per tenant2 Rate per tenantnone"
	start := s.get("subscription?group=billing")
	require.Contains(t, start.text(), declared)
	form := s.get(start.link("Override"))

	mistyped := s.fill(form, "concurrency", "5", "rate", "fast")
	assert.Equal(t, http.StatusBadRequest, mistyped.Code)
	assert.Contains(t, mistyped.text(), `The rate "fast" is not a count and a period`)
	assert.True(t, testdb.Value[bool](s.DB, `select coalesce(overrides, '{}') = '{}' from outbox.subscriptions`))

	got := s.save(mistyped, "rate", " 90/minute ")
	assert.Contains(t, got.text(), "Changed 2 limits.")
	assert.Contains(t, got.text(), "Concurrency5 overridden declared: 20 Rate90/m overridden declared: none")

	got = s.save(form, "tenant_concurrency", "0")
	assert.Contains(t, got.text(), "Rate90/m overridden declared: none Concurrency per tenantnone overridden declared: 2", "an old form undoes nothing")
	assert.Contains(t, s.save(s.get(got.link("Override"))).text(), "Nothing was changed")
	got = s.save(s.get(got.link("Override")), "concurrency", "")
	assert.Contains(t, got.text(), "Concurrency20 Rate90/m")

	got = s.submit(s.get(got.link("Clear overrides")))
	assert.Contains(t, got.text(), declared)
	assert.NotContains(t, got.text(), "Clear overrides")
}

func TestATenantIsPausedLimitedAndResumed(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.subscribe("billing", "*")
	s.publishFor("order", oddTenant, 2)
	s.publishFor("order", "other", 1)

	question := s.get(s.get("subscription?group=billing").find(`href="(\./pause-tenant[^"]+)"`))
	assert.Contains(t, question.text(), `Tenant"`+oddTenant+`"`)
	got := s.submit(question)
	assert.Contains(t, got.text(), "Paused the tenant.")
	assert.Contains(t, got.text(), "Held2 by a tenant's pause")
	assert.Contains(t, s.get("").text(), "Ready32 held")
	list := s.get(got.find(`class="message" href="(\./messages[^"]+)"`))
	assert.Equal(t, "2 1", list.ids())
	assert.Regexp(t, `priority 7 .*held by a tenant's pause`, list.text())
	assert.Regexp(t, `It is held by a tenant's pause\..*Priority7`, s.get("message?id=1").text())

	got = s.save(s.get(got.link("Limits")), "tenant_concurrency", "4")
	assert.Contains(t, got.text(), "Own concurrency 4")
	tenants, err := s.Admin.Tenants(t.Context(), admin.Ref{Group: "billing"}, admin.TenantFilter{Adjusted: true}, admin.Page{})
	require.NoError(t, err)
	require.Len(t, tenants.Tenants, 1)
	assert.Equal(t, admin.Tenant{Name: oddTenant, Paused: true, Limits: admin.Limits{TenantConcurrency: admin.Limit{Count: 4, Overridden: true}}},
		tenants.Tenants[0].Tenant)

	acked := s.Consume("billing")
	assert.Equal(t, "other", testdb.Receive(t, acked))
	s.submit(s.get(s.get(got.link("See paused tenants")).link("Resume")))
	assert.Equal(t, oddTenant, testdb.Receive(t, acked))
}

func TestOneTenantsWorkIsEnded(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.subscribe("billing", "order")
	s.subscribe("jobs", "$job/mail/*")
	for _, topic := range []string{"order", "$job/mail/send"} {
		s.publishFor(topic, oddTenant, 2)
		s.publishFor(topic, strings.TrimSpace(oddTenant), 1)
	}
	assert.Contains(t, s.submit(s.get(s.get("tenants?group=billing").link("Discard"))).text(), "Discarded 2 messages.")
	assert.Contains(t, s.submit(s.get(s.get("tenants?group=jobs").link("Cancel"))).text(), "Cancelled 2 jobs.")
	assert.Equal(t, "6 3", s.get("messages?state=ready").ids())
}

func TestTenantsArePagedAndFoundByName(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.subscribe("billing", "*")
	s.Exec(`select outbox.publish('order', '', tenant => 'tenant-' || n) from generate_series(101, 152) n`)
	first := s.get(s.get("subscription?group=billing").link("See all 52"))
	assert.Equal(t, 50, strings.Count(first.text(), "tenant-1"))
	assert.Equal(t, 2, strings.Count(s.get(first.link("Next page")).text(), "tenant-1"))
	assert.Contains(t, s.submit(s.get(s.get("tenants?group=billing&tenant=newcomer").link("Pause"))).text(), "newcomer Paused")
	assert.Equal(t, http.StatusNotFound, s.get("tenants?group=typo").Code)
}

func TestWorkAtItsLimitIsNoFault(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.subscribe("billing", "*")
	s.fill(s.get("limits?group=billing"), "rate", "1/day")
	s.publishFor("order", "acme", 3)
	testdb.Receive(t, s.Consume("billing"))
	s.Await(`select not exists (select from outbox.deliveries where state = 'leased')`)
	s.Exec(`update outbox.messages set published_at = now() - interval '1 hour';
		update outbox.deliveries set rank = null, due_at = now() - interval '1 hour';
		update outbox.subscriptions set moved_at = now() - interval '1 hour'`)
	got := s.get("").text()
	assert.Contains(t, got, "Nothing needs attention")
	assert.Regexp(t, `billing \* At limit 22 held0+ 0s`, got)
}

func TestLimitsAndTenantsAreGuarded(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.subscribe("billing", "*")
	s.publishFor("order", "acme", 1)
	viewer, err := dashboard.New(s.Admin, dashboard.Config{ReadOnly: true}, nil)
	require.NoError(t, err)
	post := func(address string, headers ...string) int {
		return s.send(http.MethodPost, address, strings.NewReader("tenant_rate=1/s"), append(headers, "Content-Type", "application/x-www-form-urlencoded")...).Code
	}
	for _, address := range []string{
		"pause-tenant?group=billing", "tenant-limits?group=billing&tenant=", "pause-tenant?group=billing&tenant=%00",
		"pause?group=billing&tenant=acme", "limits?group=billing&tenant=acme",
	} {
		assert.Equal(t, http.StatusBadRequest, post(address), address)
	}
	assert.Equal(t, http.StatusBadRequest, s.request(http.MethodPost, "limits?group=billing&rate=1/s").Code)

	actions := []string{"limits?", "clear-limits?", "tenant-limits?tenant=acme", "pause-tenant?tenant=acme", "resume-tenant?tenant=acme"}
	for _, action := range actions {
		assert.Equal(t, http.StatusForbidden, post(action+"&group=billing", "Sec-Fetch-Site", "cross-site"), action)
	}
	s.Handler = viewer
	for _, action := range actions {
		assert.Equal(t, http.StatusForbidden, post(action+"&group=billing"), action)
	}
	for _, address := range []string{"subscription?group=billing", "tenants?group=billing"} {
		got := s.get(address)
		assert.Contains(t, got.text(), "acme")
		assert.NotContains(t, got.Body.String(), "data-confirm", address)
	}
	assert.True(t, testdb.Value[bool](s.DB, `select not paused and in_force is null and not exists (select from outbox.tenants where paused)
		from outbox.subscriptions`))
}
