package tracing_test

import (
	"context"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/tracing"
)

func TestATraceRunsThroughAJobAndWhatItPublishes(t *testing.T) {
	t.Parallel()
	db, r := testdb.New(t), record(t, tracing.Config{})
	pub, seen := r.publisher(db), make(chan []string, 2)
	job := jobs.Define("receipt", func(ctx context.Context, _ int) error {
		return pub.Publish("receipt.sent", newMessage(ctx))
	}, jobs.Config{})

	ctx, tx := r.start("request"), db.Begin()
	for _, options := range []jobs.Options{{}, {UniqueKey: "order-42"}} {
		_, err := job.Enqueue(ctx, pub.InTx(tx), 42, options)
		require.NoError(t, err)
	}
	require.NoError(t, tx.Commit(ctx))
	again, err := job.Enqueue(ctx, pub, 42, jobs.Options{UniqueKey: "order-42"})
	require.NoError(t, err)
	assert.True(t, again.Duplicate)

	worker, err := jobs.NewWorker(db.Pool, []jobs.Definition{job}, jobs.WorkerConfig{Middleware: []message.HandlerMiddleware{r.Middleware}}, nil)
	require.NoError(t, err)
	require.NoError(t, worker.Burst(t.Context()))
	r.route(db, func(router *message.Router, sub message.Subscriber) {
		router.AddConsumerHandler("file", "receipt.sent", sub, func(msg *message.Message) error {
			seen <- r.lineage(trace.SpanContextFromContext(msg.Context()))
			return nil
		})
	})
	for range 2 {
		assert.Equal(t, []string{"request", "send " + job.Topic(), "process " + job.Topic(), "send receipt.sent", "process receipt.sent"},
			testdb.Receive(t, seen))
	}
}
