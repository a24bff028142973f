//go:build scale

package scale

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/endpoints"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// Half the backlog is one disabled endpoint's, and the other half that of one for each ten deliveries.
func TestEndpointsThatAreDownCostAHealthyOneNothing(t *testing.T) {
	const healthy = 100
	var perDelivery, perPage []int
	atSizes(t, []int{6000, 60_000}, func(t *testing.T, r *rig, size int) {
		var arrived atomic.Int64
		server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { arrived.Add(1) }))
		defer server.Close()
		secrets := []string{endpoints.NewSecret()}
		sender, err := endpoints.New(r.Pool, endpoints.Config{
			Allow: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}, ProbeInterval: time.Hour,
			List: func(_ context.Context, topic string, _ *message.Message) ([]string, error) {
				return []string{topic}, nil
			},
			Load: func(_ context.Context, id string) (endpoints.Endpoint, error) {
				return endpoints.Endpoint{URL: server.URL, Secrets: secrets, Disabled: strings.HasPrefix(id, "down")}, nil
			},
		}, strict{tb: t})
		require.NoError(t, err)
		r.Exec(`
			insert into outbox.messages (topic, uuid, key, payload)
			select 'down' || case when n % 2 = 0 then n / 20 else -1 end, n, '', '{}' from generate_series(1, $1) n`, size)
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- sender.Run(ctx) }()
		for n := 2000; n < size; n += 2000 { // each wait is for progress, however slow the machine
			r.Await(`select count(*) >= $1 from outbox.deliveries where tenant is not null`, n)
		}
		r.Await(`select count(*) = $1 from outbox.deliveries where tenant is not null and state <> 'leased'`, size)
		r.Await(`select bool_and(asked_until is not null and running = 0) from outbox.tenants`)
		r.Exec("vacuum analyze")

		r.reset()
		for i := range healthy {
			r.Exec(`select outbox.publish('healthy', '{}')`)
			r.awaitCount(&arrived, i+1)
		}
		spent := r.cost(exchanges)
		perDelivery = append(perDelivery, spent.buffers/spent.calls)

		for range 2 { // the first call reads the catalogue
			r.reset()
			page, err := sender.Log(ctx, "healthy", endpoints.Page{})
			require.NoError(t, err)
			require.Len(t, page, 50)
		}
		perPage = append(perPage, r.cost(`endpoint_log`).buffers)
		stop()
		require.NoError(t, testdb.Receive(t, ended))
	})
	t.Logf("buffers for an exchange: %v, and for a page of the log: %v", perDelivery, perPage)
	assert.Less(t, perDelivery[1], 2*perDelivery[0])
	assert.Less(t, perPage[1], 3*perPage[0])
}
