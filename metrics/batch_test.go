package metrics_test

import (
	"context"
	"errors"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/metrics"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestABatchsMessagesAreCountedByTheirOwnTopics(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec(`select outbox.publish(topic, '') from unnest('{order.lost,order.paid,order.paid}'::text[]) topic`)
	m, registry := newMetrics(t, metrics.Config{})
	sub, err := subscriber.New(db.Pool, subscriber.Config{ConsumerGroup: "billing"}, nil)
	require.NoError(t, err)
	retries, err := retrymw.New(retrymw.Config{Hooks: m.Hooks()})
	require.NoError(t, err)
	testdb.RunRouter(t, func(router *message.Router) {
		router.AddMiddleware(retries)
		_, err := sub.AddBatchHandler(router, "billing", "order.*", outbox.Batch{}, func(context.Context, []*message.Message) error {
			return outbox.BatchErrors{0: outbox.Permanent(errors.New("lost"))}
		})
		require.NoError(t, err)
	})
	awaitSamples(t, registry, map[string]float64{
		billing("outbox_delivered_total", "order.paid"): 2, billing("outbox_dead_total", "order.lost"): 1, billing("outbox_delivered_total", "order.lost"): 0,
	})
}
