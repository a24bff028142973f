package dashboard_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/dashboard"
)

func TestMountsUnderAnyPrefix(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.Jam()
	mux := http.NewServeMux()
	mux.Handle("/ops/messages/", s.Handler)
	mux.Handle("/tenants/{tenant}/outbox/", s.Handler)
	mux.Handle("/stripped/", http.StripPrefix("/stripped", s.Handler))
	mux.Handle("/slash/", http.StripPrefix("/slash/", s.Handler))
	mux.Handle("/", http.StripPrefix("/bare", s.Handler))
	server := httptest.NewServer(mux)
	defer server.Close()

	fetch := func(address string) (*url.URL, string) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
		require.NoError(t, err)
		response, err := server.Client().Do(request)
		require.NoError(t, err)
		defer func() { _ = response.Body.Close() }()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.Equal(t, http.StatusOK, response.StatusCode, address)
		return response.Request.URL, string(body)
	}
	references := regexp.MustCompile(`(?:href|src|action)="([^"?]*)`)
	for _, prefix := range []string{"/ops/messages", "/tenants/a%20b/outbox", "/stripped", "/slash", "/bare"} {
		base, overview := fetch(server.URL + prefix)
		require.Equal(t, prefix+"/", base.EscapedPath())
		require.Contains(t, overview, "<h1>Overview</h1>")
		landed, detail := fetch(base.String() + "find?q=%231")
		require.Equal(t, base.String()+"message?id=1", landed.String())
		for _, reference := range references.FindAllStringSubmatch(overview+detail, -1) {
			target, err := base.Parse(reference[1])
			require.NoError(t, err)
			require.True(t, strings.HasPrefix(target.String(), base.String()), "%s leaves %s", reference[1], prefix)
		}
		fetch(base.String() + "dashboard.css")
	}
}

func TestOverviewSaysWhatIsStuck(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{RefreshInterval: time.Hour})
	s.Jam()
	got := s.get("").text()
	assert.Contains(t, got, "billing * has 1 dead letter and 1 blocked message. card declined")
	assert.Contains(t, got, "Blocked1 Dead1")

	s.Publish("order.created", "order-8", `{}`, "out of stock")
	s.AwaitDead(2)
	assert.Equal(t, got, s.get("").text(), "viewers share a reading")
	got = s.submit(s.get(s.get("").link("Pause"))).text()
	assert.Contains(t, got, "Paused the subscription.")
	assert.Contains(t, got, "has 2 dead letters and 1 blocked message. out of stock", "an action ends the reading's life")
	assert.Contains(t, got, "billing * is paused")
	assert.NotContains(t, s.submit(s.get(s.get("").link("Resume"))).text(), "is paused")
}

func TestListsFilterAndPage(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.Jam()
	s.Exec(`select outbox.Publish('mail', '', key => 'a&b #c', uuid => 'u-' || n) from generate_series(3, 54) n`)
	s.AwaitDrained()

	for query, want := range map[string]string{
		"state=dead": "1", "state=blocked&group=billing": "2", "topic=order.*": "2 1", "key=order-7": "2 1",
		"uuid=+u-9+": "9", "error=DECLINED": "1", "state=dead&topic=mail": "",
	} {
		assert.Equal(t, want, s.get("messages?"+query).ids(), query)
	}
	first := s.get(s.get("messages").link("<bdi>a&amp;b #c"))
	assert.Len(t, strings.Fields(first.ids()), 50)
	second := s.get(first.link("Next page"))
	assert.Equal(t, "4 3", second.ids())
	assert.NotContains(t, second.text(), "Next page")
	assert.Equal(t, first.ids(), s.get(second.link("First page")).ids())

	assert.Contains(t, s.get("blocked").text(), "order-7 billing * 1 Dead order.created #1 card declined")
	for text, want := range map[string]string{" u-9": "./message?id=9", "#2": "./message?id=2", "a&b #c": "./messages?key=a%26b+%23c"} {
		assert.Equal(t, want, s.get("find?q="+url.QueryEscape(text)).Header().Get("Location"))
	}
}

func TestEmptyAndErrorStates(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	for _, c := range []struct {
		address string
		status  int
		want    string
	}{
		{"", http.StatusOK, "No subscriptions yet"},
		{"messages", http.StatusOK, "No messages yet"},
		{"messages?state=dead", http.StatusOK, "No dead letters"},
		{"messages?key=k", http.StatusOK, "No message matches"},
		{"blocked", http.StatusOK, "No key is blocked"},
		{"requeue?state=dead", http.StatusOK, "Nothing to requeue"},
		{"messages?group=biling", http.StatusNotFound, `Not found Group "biling" has no subscription.`},
		{"messages?state=stuck", http.StatusBadRequest, `"stuck" is not one of`},
		{"messages?key=%00", http.StatusBadRequest, "NUL byte"},
		{"messages?key=%zz", http.StatusBadRequest, "malformed"},
		{"messages?cursor=x", http.StatusBadRequest, `"x" is not a positive number`},
		{"message?id=1", http.StatusNotFound, "There is no message 1"},
		{"requeue?id=&state=dead", http.StatusBadRequest, "not a positive number"},
		{"discard", http.StatusBadRequest, "Nothing is selected"},
		{"layout.html", http.StatusNotFound, "no such page"},
	} {
		got := s.get(c.address)
		assert.Equal(t, c.status, got.Code, c.address)
		assert.Contains(t, got.text(), c.want, c.address)
		assert.Contains(t, got.Header().Get("Content-Security-Policy"), "default-src 'none'")
	}
	assert.Equal(t, http.StatusMethodNotAllowed, s.request(http.MethodPost, "messages").Code)

	s.Exec(`drop schema outbox cascade`)
	got := s.get("messages")
	assert.Equal(t, http.StatusServiceUnavailable, got.Code)
	assert.Contains(t, got.text(), "outbox migrate")
}

func TestAssetsAreRevalidated(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	for name, kind := range map[string]string{"overview.css": "text/css", "dashboard.js": "text/javascript", "icon.svg": "image/svg+xml"} {
		got := s.get(name)
		assert.Contains(t, got.Header().Get("Content-Type"), kind)
		assert.Equal(t, http.StatusNotModified, s.request(http.MethodGet, name, "If-None-Match", got.Header().Get("ETag")).Code)
	}
}

func TestDownloadIsExactAndNeverDisplayed(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	payload := "<html>\x00\xff" + strings.Repeat("x", 1<<20)
	s.Publish("file", "", payload, "")
	detail := s.get("message?id=1")
	assert.Contains(t, detail.text(), "Binary, 1.0 MiB Download Only the beginning is shown")
	assert.Less(t, detail.Body.Len(), 64<<10)
	got := s.get(detail.link("Download"))
	assert.True(t, payload == got.Body.String())
	assert.Equal(t, "application/octet-stream", got.Header().Get("Content-Type"))
	assert.Contains(t, got.Header().Get("Content-Disposition"), "attachment")
}

func TestNewRefusesBadInput(t *testing.T) {
	t.Parallel()
	_, err := dashboard.New(nil, dashboard.Config{}, nil)
	require.ErrorContains(t, err, "the admin is nil")
	_, err = dashboard.New(&admin.Admin{}, dashboard.Config{RefreshInterval: 2}, nil)
	require.ErrorContains(t, err, "RefreshInterval 2ns is below the minimum of 100ms")
	_, err = dashboard.New(&admin.Admin{}, dashboard.Config{TrustedOrigins: []string{"ops.example"}}, nil)
	require.ErrorContains(t, err, "ops.example")
}
