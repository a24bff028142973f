package deploy

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/endpoints"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
)

// serveCustomers uses each statement of package endpoints, as the worker.
func (d deployment) serveCustomers(t *testing.T) {
	gone := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusGone) }))
	defer gone.Close()
	outages := make(chan endpoints.Outage, 10)
	sender, err := endpoints.New(d.worker, endpoints.Config{
		Schema: d.schema, PollInterval: poll, StartAtNewest: true, Allow: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")},
		List: func(context.Context, string, *message.Message) ([]string, error) { return []string{"customer"}, nil },
		Load: func(context.Context, string) (endpoints.Endpoint, error) {
			return endpoints.Endpoint{URL: gone.URL, Secrets: []string{endpoints.NewSecret()}}, nil
		},
		GaveUp: func(_ context.Context, o endpoints.Outage) error {
			outages <- o
			return nil
		},
	}, nil)
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- sender.Run(ctx) }()
	testdb.AwaitHealthy(t, sender.Health)

	require.NoError(t, newPublisher(t, d.publisher, publisher.Config{Schema: d.schema}).Publish("for.customers", message.NewMessage("e", nil)))
	assert.Equal(t, "customer", testdb.Receive(t, outages).Endpoint)
	test, err := sender.Test(ctx, "customer", "ping", nil)
	require.NoError(t, err)
	stop()
	require.NoError(t, testdb.Receive(t, ended))

	_, err = sender.Resend(t.Context(), "customer", test.ID)
	require.NoError(t, err)
	require.NoError(t, sender.Resume(t.Context(), "customer"))
	dropped, err := sender.Drop(t.Context(), "customer")
	require.NoError(t, err)
	assert.EqualValues(t, 2, dropped)
}
