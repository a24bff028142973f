package tracing_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/watermill-outbox/outbox/test/internal/kafkatest"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/trace"

	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/forwarder/kafka"
	"github.com/watermill-outbox/outbox/forwarder/redis"
	"github.com/watermill-outbox/outbox/forwarder/webhook"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/tracing"
)

const forwarded = "order.created"

// destination starts a server. It returns a publisher to it, and a function that waits
// for the headers of the first message to arrive.
type destination func(t *testing.T) (message.Publisher, func() map[string]string)

func TestOneTraceReachesEachDestination(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		start  destination
		traced bool
	}{
		"webhook": {toWebhook, true}, "redis": {toRedis, true}, "kafka": {toKafka, true},
		"a forwarder with no tracer": {toWebhook, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, r := testdb.New(t), record(t, tracing.Config{})
			to, arrival := test.start(t)
			t.Cleanup(func() { assert.NoError(t, to.Close()) })

			caller := spanIn(map[string]string{"traceparent": foreignParent, "tracestate": "vendor=1"})
			ctx, request := r.provider.Tracer("test").Start(trace.ContextWithRemoteSpanContext(t.Context(), caller), "request")
			require.NoError(t, r.publisher(db).Publish(forwarded, newMessage(ctx)))
			request.End()

			config, want := forwarder.Config{}, []string{"request", "send " + forwarded}
			if test.traced {
				config.Middleware, want = []message.HandlerMiddleware{r.Middleware}, append(want, "process "+forwarded)
			}
			forwardtest.Run(t, db, forwardtest.AllTo(forwarder.Destination{Name: name, Publisher: to}), config)

			arrived := spanIn(arrival())
			assert.Equal(t, want, r.lineage(arrived))
			assert.Equal(t, caller.TraceID(), arrived.TraceID())
			assert.Equal(t, "vendor=1", arrived.TraceState().String())
		})
	}
}

func toWebhook(t *testing.T) (message.Publisher, func() map[string]string) {
	arrived := make(chan map[string]string, 8)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		arrived <- map[string]string{"traceparent": r.Header.Get("Traceparent"), "tracestate": r.Header.Get("Tracestate")}
	}))
	t.Cleanup(server.Close)
	to, err := webhook.New(server.URL, webhook.Config{}, nil)
	require.NoError(t, err)
	return to, func() map[string]string { return testdb.Receive(t, arrived) }
}

func toRedis(t *testing.T) (message.Publisher, func() map[string]string) {
	server := forwardtest.StartRedis(t)
	to, err := redis.New(server.URL(), redis.Config{}, nil)
	require.NoError(t, err)
	return to, func() map[string]string {
		client := goredis.NewClient(&goredis.Options{Addr: server.Addr()})
		defer func() { assert.NoError(t, client.Close()) }()
		streams, err := client.XRead(t.Context(), &goredis.XReadArgs{Streams: []string{forwarded, "0"}, Block: testdb.Patience}).Result()
		require.NoError(t, err)
		msg, err := redisstream.DefaultMarshallerUnmarshaller{}.Unmarshal(streams[0].Messages[0].Values)
		require.NoError(t, err)
		return msg.Metadata
	}
}

func toKafka(t *testing.T) (message.Publisher, func() map[string]string) {
	brokers := kafkatest.Start(t, kfake.SeedTopics(1, forwarded)).ListenAddrs()
	to, err := kafka.New(brokers, kafka.Config{}, nil)
	require.NoError(t, err)
	return to, func() map[string]string {
		headers := make(map[string]string)
		kafkatest.Read(t, brokers, forwarded, func(record *kgo.Record) bool {
			for _, h := range record.Headers {
				headers[h.Key] = string(h.Value)
			}
			return false
		})
		return headers
	}
}
