package metrics_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/metrics"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	pool := testdb.ExamplePool()
	defer pool.Close()
	router, mux := message.NewDefaultRouter(nil), http.NewServeMux()

	registry := prometheus.NewRegistry()
	adm, err := admin.New(pool, admin.Config{}, nil)
	check(err)
	m, err := metrics.New(registry, metrics.Config{Admin: adm}, nil)
	check(err)
	retry, err := retrymw.New(retrymw.Config{Hooks: m.Hooks()})
	check(err)
	router.AddMiddleware(retry)
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	_, err = pool.Exec(ctx, `select outbox.publish('order.created', '{}')`)
	check(err)
	sub, err := subscriber.New(pool, subscriber.Config{ConsumerGroup: "billing"}, nil)
	check(err)
	router.AddConsumerHandler("billing", "order.*", sub, func(*message.Message) error {
		stop()
		return nil
	})
	check(router.Run(ctx))

	reply := httptest.NewRecorder()
	mux.ServeHTTP(reply, httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(reply.Body.String()) {
		if strings.HasPrefix(line, "outbox_delivered_total") || strings.HasPrefix(line, "outbox_oldest_ready_seconds") {
			fmt.Print(line)
		}
	}
	// Output:
	// outbox_delivered_total{consumer_group="billing",pattern="order.*",topic="order.created"} 1
	// outbox_oldest_ready_seconds{consumer_group="billing",pattern="order.*"} 0
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
