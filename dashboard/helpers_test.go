package dashboard_test

import (
	"errors"
	"html"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/dashboard"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// shop is an outbox with a dashboard.
type shop struct {
	*testdb.DB
	t       *testing.T
	admin   *admin.Admin
	handler http.Handler
	// mended lets the messages with a "fail" header through.
	mended atomic.Bool
}

func newShop(t *testing.T, config dashboard.Config) *shop {
	s := &shop{DB: testdb.New(t), t: t}
	var err error
	s.admin, err = admin.New(s.Pool, admin.Config{}, nil)
	require.NoError(t, err)
	s.handler, err = dashboard.New(s.admin, config, nil)
	require.NoError(t, err)
	return s
}

// publish adds a message, which dies with the error fail unless that is "".
func (s *shop) publish(topic, key, payload, fail string) {
	s.Exec(`select outbox.publish($1, $2::bytea, key => $3, metadata => jsonb_build_object('fail', $4::text))`, topic, []byte(payload), key, fail)
}

// consume subscribes a group to every topic, and returns the payloads that it acks.
func (s *shop) consume(group string) <-chan string {
	sub, err := subscriber.New(s.Pool, subscriber.Config{ConsumerGroup: group, PollInterval: 20 * time.Millisecond}, nil)
	require.NoError(s.t, err)
	retry, err := retrymw.New(retrymw.Config{})
	require.NoError(s.t, err)
	acked := make(chan string, 100)
	testdb.RunRouter(s.t, func(router *message.Router) {
		router.AddConsumerHandler(group, "*", sub, func(msg *message.Message) error {
			if text := msg.Metadata.Get("fail"); text != "" && !s.mended.Load() {
				return outbox.Permanent(errors.New(text))
			}
			acked <- string(msg.Payload)
			return nil
		}).AddMiddleware(retry)
	})
	return acked
}

// jam leaves message 1 dead in group billing, with message 2 blocked behind it.
func (s *shop) jam() <-chan string {
	s.publish("order.created", "order-7", `{"step":1}`, "card declined")
	s.publish("order.paid", "order-7", `{"step":2}`, "")
	acked := s.consume("billing")
	s.awaitDead(1)
	return acked
}

func (s *shop) awaitDead(n int) {
	s.Await(`select count(*) filter (where state = 'dead') = $1 and count(*) filter (where state = 'leased') = 0 from outbox.deliveries`, n)
}

// page is a response.
type page struct {
	*httptest.ResponseRecorder
	t *testing.T
}

// request sends a request for a relative address, with pairs of header names and values.
func (s *shop) request(method, address string, headers ...string) page {
	r := httptest.NewRequestWithContext(s.t.Context(), method, "/"+strings.TrimPrefix(address, "./"), nil)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	p := page{httptest.NewRecorder(), s.t}
	s.handler.ServeHTTP(p, r)
	return p
}

func (s *shop) get(address string) page { return s.request(http.MethodGet, address) }

// submit posts a confirmation's form, and follows the redirect.
func (s *shop) submit(confirmation page) page {
	s.t.Helper()
	done := s.request(http.MethodPost, confirmation.find(`method="post" action="([^"]+)"`))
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
