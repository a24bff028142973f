package tracing_test

import (
	"context"
	"database/sql"
	"maps"
	"testing"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/tracing"
)

const foreignParent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

func spanIn(metadata map[string]string) trace.SpanContext {
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier(metadata)))
}

func TestEveryWayToPublishIsTracedAndStaysInItsTransaction(t *testing.T) {
	t.Parallel()
	db, r := testdb.New(t), record(t, tracing.Config{})
	pub := r.publisher(db)
	bus, err := cqrs.NewEventBusWithConfig(pub, cqrs.EventBusConfig{
		GeneratePublishTopic: func(cqrs.GenerateEventPublishTopicParams) (string, error) { return "bus", nil },
		Marshaler:            cqrs.JSONMarshaler{},
	})
	require.NoError(t, err)
	sqlDB, err := sql.Open("pgx", db.URL)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, sqlDB.Close()) })

	ctx, tx := r.start("request"), db.Begin()
	sqlTx, err := sqlDB.BeginTx(ctx, nil)
	require.NoError(t, err)
	require.NoError(t, pub.InTx(tx).Publish("bound", newMessage(ctx)))
	require.NoError(t, pub.InSQLTx(sqlTx).Publish("sql", newMessage(ctx)))
	carried := outbox.WithTx(ctx, tx)
	require.NoError(t, pub.Publish("carried", newMessage(carried)))
	require.NoError(t, bus.Publish(carried, struct{ ID int }{42}))
	require.NoError(t, pub.Publish("alone", newMessage(ctx)))
	require.Equal(t, []string{"alone"}, testdb.Column[string](db, `select topic from outbox.messages`))
	require.NoError(t, tx.Commit(ctx))
	require.NoError(t, sqlTx.Commit())

	seen := make(chan []string, 5)
	r.route(db, func(router *message.Router, sub message.Subscriber) {
		router.AddConsumerHandler("all", "*", sub, func(msg *message.Message) error {
			seen <- r.lineage(trace.SpanContextFromContext(msg.Context()))
			return nil
		})
	})
	var want, got [][]string
	for _, topic := range []string{"bound", "sql", "carried", "bus", "alone"} {
		want = append(want, []string{"request", "send " + topic, "process " + topic})
		got = append(got, testdb.Receive(t, seen))
	}
	assert.ElementsMatch(t, want, got)
}

func TestARefusedPublishFailsItsSpan(t *testing.T) {
	t.Parallel()
	db, r := testdb.New(t), record(t, tracing.Config{})
	err := r.publisher(db).Publish("order.created", newMessage(r.start("request")), nil)
	require.ErrorContains(t, err, "message 2 of 2")

	status := r.await("send order.created", 1)[0].Status()
	assert.Equal(t, codes.Error, status.Code)
	assert.Equal(t, err.Error(), status.Description)
}

func TestTheCallersMessageStaysAsItIs(t *testing.T) {
	t.Parallel()
	r, next := record(t, tracing.Config{}), &sink{}
	ctx := r.start("request")
	msg := newMessage(ctx)
	msg.Metadata = message.Metadata{"traceparent": foreignParent, "tracestate": "old=1", "tenant": "acme"}
	before, bare := maps.Clone(msg.Metadata), &message.Message{UUID: "bare"}

	require.NoError(t, r.Intercept(next, "order.created", msg, bare))
	assert.Equal(t, before, msg.Metadata)
	assert.Same(t, ctx, msg.Context())
	assert.Nil(t, bare.Metadata)

	sent := next.messages[0]
	assert.Equal(t, []string{"request", "send order.created"}, r.lineage(spanIn(sent.Metadata)), "the context wins over the metadata")
	assert.Equal(t, []string{"request", "send order.created"}, r.lineage(trace.SpanContextFromContext(sent.Context())))
	assert.Equal(t, "acme", sent.Metadata["tenant"])
	assert.NotContains(t, sent.Metadata, "tracestate", "it belongs to the other trace")
}

func TestEachMessageOfABatchStaysInItsOwnTrace(t *testing.T) {
	t.Parallel()
	r, next := record(t, tracing.Config{}), &sink{}
	first, second, relayed := r.start("first"), newMessage(r.start("second")), newMessage(t.Context())
	relayed.Metadata = message.Metadata{"traceparent": foreignParent, "tracestate": "vendor=1"}
	require.NoError(t, r.Intercept(next, "t", newMessage(first), second, newMessage(first), relayed))

	for i, origin := range []string{"first", "second", "first"} {
		assert.Equal(t, []string{origin, "send t"}, r.lineage(spanIn(next.messages[i].Metadata)))
	}
	assert.Equal(t, spanIn(relayed.Metadata).TraceID(), spanIn(next.messages[3].Metadata).TraceID())
	assert.Equal(t, "vendor=1", next.messages[3].Metadata["tracestate"])

	r.await("send t", 3)
	started := r.spans.Started()
	assert.Equal(t, "2", attributes(started[2])["messaging.batch.message_count"])
	assert.Equal(t, trace.SpanKindProducer, started[3].SpanKind())
	assert.Equal(t, map[string]string{
		"messaging.system.name": "outbox", "messaging.operation.name": "send", "messaging.operation.type": "send",
		"messaging.destination.name": "t", "messaging.message.id": second.UUID,
	}, attributes(started[3]))
}

func TestBaggageTravelsOnlyOnRequest(t *testing.T) {
	t.Parallel()
	bag, err := baggage.Parse("user=42")
	require.NoError(t, err)
	for want, propagator := range map[string]propagation.TextMapPropagator{
		"":   nil,
		"42": propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{}),
	} {
		r, next := record(t, tracing.Config{Propagator: propagator}), &sink{}
		require.NoError(t, r.Intercept(next, "t", newMessage(baggage.ContextWithBaggage(r.start("request"), bag))))
		_, err := r.Middleware(func(msg *message.Message) ([]*message.Message, error) {
			assert.Equal(t, want, baggage.FromContext(msg.Context()).Member("user").Value())
			return nil, nil
		})(next.messages[0].Copy())
		require.NoError(t, err)
	}
}

func TestWithNoProviderATracePassesThrough(t *testing.T) {
	t.Parallel()
	tracer, err := tracing.New(tracing.Config{})
	require.NoError(t, err)
	next, msg := &sink{}, newMessage(t.Context())
	msg.Metadata.Set("traceparent", foreignParent)
	_, err = tracer.Middleware(func(msg *message.Message) ([]*message.Message, error) {
		return nil, tracer.Intercept(next, "t", newMessage(msg.Context()), newMessage(t.Context()))
	})(msg)
	require.NoError(t, err)
	assert.Equal(t, message.Metadata{"traceparent": foreignParent}, next.messages[0].Metadata)
	assert.Empty(t, next.messages[1].Metadata)
}
