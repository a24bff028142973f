package metrics_test

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/metrics"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func newMetrics(t *testing.T, config metrics.Config) (*metrics.Metrics, *prometheus.Registry) {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	m, err := metrics.New(registry, config, nil)
	require.NoError(t, err)
	return m, registry
}

// scrape returns each sample as Prometheus would read it, by its name and labels.
func scrape(t require.TestingT, registry *prometheus.Registry) map[string]float64 {
	reply := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(reply, &http.Request{Method: http.MethodGet})
	require.Equal(t, http.StatusOK, reply.Code, reply.Body.String())

	samples := make(map[string]float64)
	for line := range strings.Lines(reply.Body.String()) {
		if !strings.HasPrefix(line, "#") {
			space := strings.LastIndex(line, " ")
			value, err := strconv.ParseFloat(strings.TrimSpace(line[space:]), 64)
			require.NoError(t, err, line)
			samples[line[:space]] = value
		}
	}
	return samples
}

// awaitSamples scrapes until the samples have these values.
func awaitSamples(t *testing.T, registry *prometheus.Registry, want map[string]float64) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Subset(t, scrape(t, registry), want)
	}, testdb.Patience, 20*time.Millisecond)
}

// handle runs a handler on order.* as the group billing, with quick retries.
func handle(t *testing.T, db *testdb.DB, config subscriber.Config, hooks retrymw.Hooks, h message.NoPublishHandlerFunc) {
	t.Helper()
	config.ConsumerGroup, config.PollInterval = "billing", 10*time.Millisecond
	sub, err := subscriber.New(db.Pool, config, nil)
	require.NoError(t, err)
	retry, err := retrymw.New(retrymw.Config{Backoff: retrymw.Fixed(time.Millisecond), Hooks: hooks})
	require.NoError(t, err)
	testdb.RunRouter(t, func(router *message.Router) {
		router.AddConsumerHandler("billing", "order.*", sub, h).AddMiddleware(retry)
	})
}

func billing(name, topic string) string {
	return name + `{consumer_group="billing",pattern="order.*",topic="` + topic + `"}`
}
