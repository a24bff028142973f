package tracing_test

import (
	"context"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
	"github.com/watermill-outbox/outbox/tracing"
)

func TestABatchHasOneSpanThatLinksToEachMessage(t *testing.T) {
	t.Parallel()
	db, r := testdb.New(t), record(t, tracing.Config{})
	for _, request := range []string{"first", "second"} {
		require.NoError(t, r.publisher(db).Publish("orders", newMessage(r.start(request))))
	}
	inHandler := make(chan trace.SpanContext, 1)
	r.route(db, func(router *message.Router, sub message.Subscriber) {
		_, err := sub.(*subscriber.Subscriber).AddBatchHandler(router, "h", "orders", outbox.Batch{}, func(_ context.Context, messages []*message.Message) error {
			inHandler <- trace.SpanContextFromContext(messages[1].Context())
			return nil
		})
		require.NoError(t, err)
	})
	span := r.await("process orders", 1)[0]
	assert.Equal(t, span.SpanContext(), <-inHandler)
	assert.Subset(t, attributes(span), map[string]string{"messaging.batch.message_count": "2", "messaging.consumer.group.name": "billing"})
	assert.NotContains(t, attributes(span), "messaging.message.id")
	var requests []string
	for _, link := range span.Links() {
		requests = append(requests, r.lineage(link.SpanContext)[0])
	}
	assert.Equal(t, []string{"first", "second"}, requests)
}
