package endpoints_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/endpoints"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
)

func TestMain(m *testing.M) { testdb.Main(m) }

var (
	secret   = endpoints.NewSecret()
	loopback = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}
	// anHour keeps a failed delivery from being retried by itself.
	anHour = []time.Duration{time.Hour, time.Hour, time.Hour, time.Hour}
)

// request is what a customer's server saw.
type request struct {
	header http.Header
	body   []byte
}

func (r request) id() string { return r.header.Get("Webhook-Id") }

// customer is an endpoint, and the server behind it.
type customer struct {
	endpoint endpoints.Endpoint
	loadErr  error
	answer   http.HandlerFunc
	requests []request
}

// rig is an application whose events name their endpoints in the metadata entry "to".
type rig struct {
	*testdb.DB
	t      *testing.T
	pub    *publisher.Publisher
	server *httptest.Server
	logs   *watermill.CaptureLoggerAdapter
	*endpoints.Sender

	mu        sync.Mutex
	customers map[string]*customer
}

func newRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	r := &rig{DB: testdb.New(t), t: t, customers: map[string]*customer{}, logs: watermill.NewCaptureLogger()}
	var err error
	r.pub, err = publisher.New(r.Pool, publisher.Config{}, nil)
	require.NoError(t, err)
	r.server = httptest.NewServer(http.HandlerFunc(r.serve))
	t.Cleanup(r.server.Close)
	return r
}

func (r *rig) serve(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	var answer http.HandlerFunc
	r.change(req.URL.Query().Get("id"), func(c *customer) {
		c.requests, answer = append(c.requests, request{req.Header, body}), c.answer
	})
	if answer != nil {
		answer(w, req)
	}
}

func (r *rig) url(id string) string { return r.server.URL + "/?id=" + url.QueryEscape(id) }

// change creates a healthy customer, if need be.
func (r *rig) change(id string, change func(*customer)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.customers[id] == nil {
		r.customers[id] = &customer{endpoint: endpoints.Endpoint{URL: r.url(id), Secrets: []string{secret}}}
	}
	change(r.customers[id])
}

func (r *rig) answer(id string, answer http.HandlerFunc) {
	r.change(id, func(c *customer) { c.answer = answer })
}

func status(code int, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if len(header) > 0 {
			w.Header().Set(header[0], header[1])
		}
		w.WriteHeader(code)
	}
}

func hang(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() }

func (r *rig) requests(id string) (seen []request) {
	r.change(id, func(c *customer) { seen = append(seen, c.requests...) })
	return seen
}

// seen lists the event ids of an endpoint's requests.
func (r *rig) seen(id string) []string {
	ids := []string{}
	for _, req := range r.requests(id) {
		ids = append(ids, req.id())
	}
	return ids
}

func (r *rig) await(what string, done func() bool) {
	r.t.Helper()
	require.Eventually(r.t, done, testdb.Patience, 5*time.Millisecond, what)
}

func (r *rig) awaitRequests(id string, n int) {
	r.t.Helper()
	r.await("requests to "+id, func() bool { return len(r.requests(id)) >= n })
}

func listed(_ context.Context, _ string, event *message.Message) ([]string, error) {
	return strings.Fields(event.Metadata["to"]), nil
}

func (r *rig) load(_ context.Context, id string) (e endpoints.Endpoint, err error) {
	r.change(id, func(c *customer) { e, err = c.endpoint, c.loadErr })
	return e, err
}

// prepare makes the rig's Sender, with its own functions where the config has none.
func (r *rig) prepare(config endpoints.Config) *endpoints.Sender {
	r.t.Helper()
	if config.List == nil {
		config.List = listed
	}
	if config.Load == nil {
		config.Load = r.load
	}
	if config.Allow == nil {
		config.Allow = loopback
	}
	if config.Retries == nil {
		config.Retries = anHour
	}
	config.PollInterval, config.ShutdownGrace = 50*time.Millisecond, time.Millisecond
	var err error
	r.Sender, err = endpoints.New(r.Pool, config, r.logs)
	require.NoError(r.t, err)
	return r.Sender
}

// start runs a Sender until stop is called or the test ends.
func (r *rig) start(config endpoints.Config) (stop func()) {
	r.t.Helper()
	sender := r.prepare(config)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- sender.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(r.t, testdb.Receive(r.t, done))
	})
	r.t.Cleanup(stop)
	testdb.AwaitHealthy(r.t, sender.Health)
	return stop
}

func event(id, key, to string) *message.Message {
	msg := message.NewMessage(id, []byte(`{}`))
	msg.Metadata.Set("to", to)
	outbox.SetKey(msg, key)
	return msg
}

func (r *rig) publish(events ...*message.Message) {
	r.t.Helper()
	require.NoError(r.t, r.pub.Publish("invoice.paid", events...))
}

// publishMany sends n events without keys, and returns their ids.
func (r *rig) publishMany(n int, to string) (ids []string) {
	r.t.Helper()
	var events []*message.Message
	for range n {
		ids = append(ids, watermill.NewUUID())
		events = append(events, event(ids[len(ids)-1], "", to))
	}
	r.publish(events...)
	return ids
}

func (r *rig) log(id string) []endpoints.Delivery {
	r.t.Helper()
	deliveries, err := r.Log(r.t.Context(), id, endpoints.Page{Size: 1000})
	require.NoError(r.t, err)
	return deliveries
}

func (r *rig) states(id string) map[endpoints.State]int {
	counts := map[endpoints.State]int{}
	for _, d := range r.log(id) {
		counts[d.State]++
	}
	return counts
}

// awaitAttempts returns an endpoint's newest delivery once it has had n attempts.
func (r *rig) awaitAttempts(id string, n int) (newest endpoints.Delivery) {
	r.t.Helper()
	r.await("attempts for "+id, func() bool {
		if log := r.log(id); len(log) > 0 {
			newest = log[0]
		}
		return len(newest.Attempts) >= n
	})
	return newest
}

// awaitDown waits until an endpoint rests, with no request in progress.
func (r *rig) awaitDown(id string) {
	r.t.Helper()
	r.Await(`select exists (select from outbox.tenants where name = $1 and coalesce(rests_until, asked_until) is not null and running = 0)`, id)
}

// passBy shows that the Sender has had its chance to send whatever it would: an event goes all the way to
// another endpoint, after everything that was published before it has been fanned out.
func (r *rig) passBy() {
	r.t.Helper()
	r.Await(`select last_id >= (select coalesce(max(id), 0) from outbox.messages where topic not like '$job/%')
		and not exists (select from outbox.deliveries where subscription_id = s.id) from outbox.subscriptions s where pattern = '*'`)
	other := watermill.NewShortUUID()
	r.publishMany(1, other)
	r.awaitAttempts(other, 1)
}

// endWaits makes every retry due.
func (r *rig) endWaits() {
	r.Exec(`update outbox.deliveries set due_at = now() where state = 'due' and due_at > now()`)
}

func (r *rig) errorsLogged() (texts []string) {
	for _, entry := range r.logs.Captured()[watermill.ErrorLogLevel] {
		texts = append(texts, entry.Msg+": "+entry.Err.Error())
	}
	return texts
}
