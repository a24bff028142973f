package tracing_test

import (
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
	"github.com/watermill-outbox/outbox/tracing"
)

func Example() {
	pool := testdb.ExamplePool()
	defer pool.Close()
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	router := message.NewDefaultRouter(nil)
	retry, err := retrymw.New(retrymw.Config{})
	check(err)

	tracer, err := tracing.New(tracing.Config{TracerProvider: provider})
	check(err)
	pub, err := publisher.New(pool, publisher.Config{Intercept: tracer.Intercept}, nil)
	check(err)
	router.AddMiddleware(retry, tracer.Middleware)

	ctx, request := provider.Tracer("shop").Start(context.Background(), "POST /orders")
	check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		msg := message.NewMessageWithContext(ctx, watermill.NewUUID(), []byte(`{"id": 42}`))
		return pub.InTx(tx).Publish("order.created", msg)
	}))
	request.End()

	running, stop := context.WithCancel(context.Background())
	sub, err := subscriber.New(pool, subscriber.Config{}, nil)
	check(err)
	router.AddConsumerHandler("billing", "order.*", sub, func(*message.Message) error {
		stop()
		return nil
	})
	check(router.Run(running))

	for _, span := range spans.Started() {
		fmt.Println(span.Name(), "is in the request's trace:", span.SpanContext().TraceID() == request.SpanContext().TraceID())
	}
	// Output:
	// POST /orders is in the request's trace: true
	// send order.created is in the request's trace: true
	// process order.created is in the request's trace: true
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
