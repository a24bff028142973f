package dashboard_test

import (
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/dashboard"
	"github.com/watermill-outbox/outbox/internal/testkit/shoptest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

type shop struct {
	*shoptest.Shop
	t *testing.T
}

func newShop(t *testing.T, config dashboard.Config) *shop { return &shop{shoptest.New(t, config), t} }

// page is a response.
type page struct {
	*httptest.ResponseRecorder
	t *testing.T
}

// request sends a request for a relative address, with pairs of header names and values.
func (s *shop) request(method, address string, headers ...string) page {
	return s.send(method, address, nil, headers...)
}

func (s *shop) send(method, address string, body io.Reader, headers ...string) page {
	r := httptest.NewRequestWithContext(s.t.Context(), method, "/"+strings.TrimPrefix(address, "./"), body)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	p := page{httptest.NewRecorder(), s.t}
	s.Handler.ServeHTTP(p, r)
	return p
}

func (s *shop) get(address string) page { return s.request(http.MethodGet, address) }

var hiddenField = regexp.MustCompile(`type="hidden" name="(\w+)" value="([\w-]+)"`)

// answer posts a confirmation's form.
func (s *shop) answer(confirmation page, headers ...string) page {
	s.t.Helper()
	var body string
	if field := hiddenField.FindStringSubmatch(confirmation.Body.String()); field != nil {
		body = field[1] + "=" + field[2]
	}
	return s.send(http.MethodPost, confirmation.find(`method="post" action="([^"]+)"`), strings.NewReader(body),
		append(headers, "Content-Type", "application/x-www-form-urlencoded")...)
}

// submit answers a confirmation, and follows the redirect.
func (s *shop) submit(confirmation page, headers ...string) page {
	s.t.Helper()
	done := s.answer(confirmation, headers...)
	require.Equal(s.t, http.StatusSeeOther, done.Code, done.text())
	return s.get(done.Header().Get("Location"))
}

var tags = regexp.MustCompile(`<[^>]*>`)

// text is what a reader sees.
func (p page) text() string {
	return html.UnescapeString(strings.Join(strings.Fields(tags.ReplaceAllString(p.Body.String(), "")), " "))
}

// find returns the first group of a regular expression that must match.
func (p page) find(expression string) string {
	p.t.Helper()
	match := regexp.MustCompile(expression).FindStringSubmatch(p.Body.String())
	require.NotNil(p.t, match, "no %s in: %s", expression, p.text())
	return html.UnescapeString(match[1])
}

// link returns the address of the first link with this label.
func (p page) link(label string) string {
	p.t.Helper()
	return p.find(`href="([^"]+)"[^>]*>` + regexp.QuoteMeta(label) + `<`)
}

// ids lists the messages that the page links to.
func (p page) ids() string {
	var ids []string
	for _, match := range regexp.MustCompile(`href="message\?id=(\d+)"`).FindAllStringSubmatch(p.Body.String(), -1) {
		ids = append(ids, match[1])
	}
	return strings.Join(ids, " ")
}
