package tracing_test

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
	"github.com/watermill-outbox/outbox/tracing"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// recorded is a Tracer whose spans are kept.
type recorded struct {
	*tracing.Tracer
	t        *testing.T
	provider *sdktrace.TracerProvider
	spans    *tracetest.SpanRecorder
}

func record(t *testing.T, config tracing.Config) *recorded {
	t.Helper()
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	config.TracerProvider = provider
	tracer, err := tracing.New(config)
	require.NoError(t, err)
	return &recorded{Tracer: tracer, t: t, provider: provider, spans: spans}
}

// start returns a context with a span of the application's own.
func (r *recorded) start(name string) context.Context {
	ctx, span := r.provider.Tracer("test").Start(r.t.Context(), name)
	span.End()
	return ctx
}

// await returns the spans of a name, once n have ended.
func (r *recorded) await(name string, n int) []sdktrace.ReadOnlySpan {
	r.t.Helper()
	var found []sdktrace.ReadOnlySpan
	require.Eventually(r.t, func() bool {
		found = nil
		for _, span := range r.spans.Ended() {
			if span.Name() == name {
				found = append(found, span)
			}
		}
		return len(found) >= n
	}, testdb.Patience, 5*time.Millisecond, "no span %q", name)
	require.Len(r.t, found, n)
	return found
}

// lineage names a span and its ancestors, oldest first.
func (r *recorded) lineage(c trace.SpanContext) []string {
	for _, span := range r.spans.Started() {
		if span.SpanContext().TraceID() == c.TraceID() && span.SpanContext().SpanID() == c.SpanID() {
			return append(r.lineage(span.Parent()), span.Name())
		}
	}
	return nil
}

func (r *recorded) publisher(db *testdb.DB) *publisher.Publisher {
	r.t.Helper()
	pub, err := publisher.New(db.Pool, publisher.Config{Intercept: r.Intercept}, nil)
	require.NoError(r.t, err)
	return pub
}

// route runs a traced Router with quick retries, and a subscriber of the group billing.
func (r *recorded) route(db *testdb.DB, setup func(*message.Router, message.Subscriber)) {
	r.t.Helper()
	sub, err := subscriber.New(db.Pool, subscriber.Config{ConsumerGroup: "billing", PollInterval: 10 * time.Millisecond}, nil)
	require.NoError(r.t, err)
	retry, err := retrymw.New(retrymw.Config{Backoff: retrymw.Fixed(time.Millisecond)})
	require.NoError(r.t, err)
	testdb.RunRouter(r.t, func(router *message.Router) {
		router.AddMiddleware(retry, r.Middleware)
		setup(router, sub)
	})
}

func attributes(span sdktrace.ReadOnlySpan) map[string]string {
	all := make(map[string]string)
	for _, a := range span.Attributes() {
		all[string(a.Key)] = a.Value.String()
	}
	return all
}

func newMessage(ctx context.Context) *message.Message {
	return message.NewMessageWithContext(ctx, watermill.NewUUID(), []byte(`{}`))
}

// sink is a publisher that keeps what it is given.
type sink struct{ messages []*message.Message }

func (s *sink) Close() error { return nil }

func (s *sink) Publish(_ string, messages ...*message.Message) error {
	s.messages = append(s.messages, messages...)
	return nil
}
