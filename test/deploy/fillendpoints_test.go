package deploy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/endpoints"
	"github.com/watermill-outbox/outbox/forwarder/webhook"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// storedLogs are the endpoints' logs as fillEndpoints leaves them, newest first. Each line has an event,
// its state, and each attempt's status and reply.
var storedLogs = map[string][]string{
	"well":     {"test delivered 200:é", "invoice:2 delivered 200:é", "invoice:1 delivered 200:é"},
	"refusing": {"invoice:2 pending 400:é", "invoice:1 failed 400:é 400:é"},
	"gone":     {"invoice:2 pending", "invoice:1 pending 410:é"},
	"busy":     {"invoice:2 pending", "invoice:1 pending 429:é"},
	"dropped":  {"invoice:2 dropped", "invoice:1 dropped no reply"},
}

// misbehave answers as the endpoint's name says.
func misbehave(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/refusing":
		w.WriteHeader(http.StatusBadRequest)
	case "/gone":
		time.Sleep(time.Second) // from which a failure is stored as slow
		w.WriteHeader(http.StatusGone)
	case "/busy":
		w.Header().Set("Retry-After", "3600")
		w.WriteHeader(http.StatusTooManyRequests)
	case "/dropped":
		panic(http.ErrAbortHandler)
	}
	_, _ = io.WriteString(w, "é")
}

// customerSender sends every invoice to all of storedLogs, which one server answers for. It runs
// from the call of start to that of stop.
func customerSender(t *testing.T, db *testdb.DB, answer http.HandlerFunc, gaveUp func(context.Context, endpoints.Outage) error) (
	sender *endpoints.Sender, start func() (stop func()),
) {
	t.Helper()
	server := httptest.NewServer(answer)
	t.Cleanup(server.Close)
	sender, err := endpoints.New(db.Pool, endpoints.Config{
		PollInterval: poll, Retries: []time.Duration{time.Hour}, Timeout: testdb.Patience, GaveUp: gaveUp,
		Allow: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")},
		List: func(_ context.Context, topic string, _ *message.Message) ([]string, error) {
			if topic != "invoice" {
				return nil, nil
			}
			return slices.Sorted(maps.Keys(storedLogs)), nil
		},
		Load: func(_ context.Context, id string) (endpoints.Endpoint, error) {
			return endpoints.Endpoint{URL: server.URL + "/" + id, Secrets: []string{endpoints.NewSecret()}}, nil
		},
	}, nil)
	require.NoError(t, err)
	return sender, func() func() {
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error, 1)
		go func() { ended <- sender.Run(ctx) }()
		return func() {
			cancel()
			require.NoError(t, testdb.Receive(t, ended))
		}
	}
}

// awaitLog waits until an endpoint's log has these lines, and returns it.
func awaitLog(t *testing.T, sender *endpoints.Sender, endpoint string, want ...string) (log []endpoints.Delivery) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var err error
		log, err = sender.Log(t.Context(), endpoint, endpoints.Page{})
		require.NoError(c, err)
		var lines []string
		for _, d := range log {
			if d.Test {
				d.EventID = "test"
			}
			line := d.EventID + " " + string(d.State)
			for _, a := range d.Attempts {
				assert.True(c, a.Duration > 0 && !a.At.IsZero())
				if a.Error != "" {
					line += " no reply"
				} else {
					line += fmt.Sprintf(" %d:%s", a.Status, a.Reply)
				}
			}
			lines = append(lines, line)
		}
		assert.Equal(c, want, lines, endpoint)
	}, testdb.Patience, noticing)
	return log
}

// fillEndpoints leaves storedLogs, a notice that the application has yet to take, and an event that is not fanned out.
func fillEndpoints(t *testing.T, db *testdb.DB) {
	t.Helper()
	sender, start := customerSender(t, db, misbehave, func(context.Context, endpoints.Outage) error {
		return outbox.RetryAfter(errors.New("later"), time.Hour)
	})
	db.Exec(publishTo, "invoice", []string{"invoice:1", "invoice:2"})
	stop := start()

	log := awaitLog(t, sender, "refusing", "invoice:2 pending", "invoice:1 pending 400:é")
	_, err := asOwner(db).admin(t).RunNow(t.Context(), admin.Filter{Group: "jobs", IDs: []int64{log[1].ID}}, admin.Options{})
	require.NoError(t, err)
	awaitLog(t, sender, "dropped", "invoice:2 pending", "invoice:1 pending no reply")
	_, err = sender.Drop(t.Context(), "dropped")
	require.NoError(t, err)
	_, err = sender.Test(t.Context(), "well", "ping", []byte("{}"))
	require.NoError(t, err)
	for endpoint, want := range storedLogs {
		awaitLog(t, sender, endpoint, want...)
	}
	db.Await(`select exists (select from outbox.deliveries where last_error = 'later')`)
	stop()
	db.Exec(publishTo, "invoice", []string{"invoice:3"})
}

func drainEndpoints(t *testing.T, db *testdb.DB) {
	t.Helper()
	var received, outages notes
	sender, start := customerSender(t, db, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		envelope, err := webhook.Decode(body)
		assert.NoError(t, err)
		assert.Equal(t, []string{"invoice", "invoice", string(envelope.Payload)}, []string{envelope.Name, envelope.Key, r.Header.Get("Webhook-Id")})
		received.add(r.URL.Path[1:] + strings.TrimPrefix(envelope.MessageID, "invoice"))
	}, func(_ context.Context, o endpoints.Outage) error {
		outages.add(fmt.Sprint(o.Endpoint, " ", o.Last.Status, " ", o.Since.IsZero()))
		return nil
	})
	for endpoint, want := range storedLogs {
		awaitLog(t, sender, endpoint, want...)
	}
	// The rest of "busy" is long over. That of "gone" goes on, as after a quick restore.
	db.Exec(`update outbox.tenants set rests_until = now() + interval '1 hour', probe_at = now() + interval '1 hour' where rests_until is not null`)
	queue := admin.Ref{Group: "jobs", Pattern: wire.QueuePattern(wire.EndpointQueue)}
	gone, err := asOwner(db).admin(t).Tenants(t.Context(), queue, admin.TenantFilter{Name: "gone"}, admin.Page{})
	require.NoError(t, err)
	assert.Equal(t, admin.HoldTenantDown, gone.Tenants[0].HeldBy)

	stop := start()
	log := awaitLog(t, sender, "refusing", "invoice:3 delivered 200:", "invoice:2 delivered 400:é 200:", "invoice:1 failed 400:é 400:é")
	_, err = sender.Resend(t.Context(), "refusing", log[2].ID)
	require.NoError(t, err)
	assert.NotContains(t, byKey(received.all()...), "gone")
	require.NoError(t, sender.Resume(t.Context(), "gone"))
	want := []string{"well:3", "refusing:2", "refusing:3", "refusing:1", "gone:1", "gone:2", "gone:3", "busy:1", "busy:2", "busy:3", "dropped:3"}
	for _, request := range want {
		received.await(t, request)
	}
	outages.await(t, "gone")
	stop()
	assert.Equal(t, byKey(want...), byKey(received.all()...))
	assert.Equal(t, []string{"gone 410 false"}, outages.all())
}
