package kafka_test

import (
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder/kafka"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

type misconfigured struct{ mended atomic.Bool }

func (m *misconfigured) Dial(network, address string) (net.Conn, error) {
	if m.mended.Load() {
		return net.Dial(network, address) //nolint:noctx // the interface has no context
	}
	return nil, sarama.ConfigurationError("no route")
}

// Sarama reports an oversized record with the same type of error as these.
func TestWrongSettingsKillNoMessage(t *testing.T) {
	t.Parallel()
	db, dialer := testdb.New(t), &misconfigured{}
	brokers, topic := newTopic(t, nil)
	db.Exec(`select outbox.publish('t', '1', key => i::text) from generate_series(1, 100) i`)
	forwardWith(t, db, newPublisher(t, brokers, kafka.Config{Configure: func(s *sarama.Config) {
		s.Net.Proxy.Enable, s.Net.Proxy.Dialer = true, dialer
	}}), topic)
	forwardtest.AwaitError(db, 99, "no route")
	dialer.mended.Store(true)
	db.AwaitDrained()
	assert.Empty(t, forwardtest.DeadLetters(db))
	requireKeyOrder(t, brokers, topic, 100, 1)

	_, err := kafka.New(brokers, kafka.Config{Configure: func(s *sarama.Config) {
		s.Version, s.Producer.Idempotent = sarama.V0_10_2_0, false
	}}, nil)
	assert.ErrorContains(t, err, "0.11")
}

func TestASilentBootstrapBrokerIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	brokers, topic := newTopic(t, nil)
	silent, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = silent.Close() }()
	for range 10 {
		p := newPublisher(t, []string{silent.Addr().String(), brokers[0]}, kafka.Config{Timeout: time.Hour})
		sent := make(chan error, 1)
		go func() { sent <- p.Publish(topic, message.NewMessage("id", nil)) }()
		require.NoError(t, testdb.Receive(t, sent))
	}
}

func TestTheUUIDHeaderAndTombstones(t *testing.T) {
	t.Parallel()
	brokers, topic := newTopic(t, nil)
	p, msg := newPublisher(t, brokers, kafka.Config{UUIDHeader: "id", Tombstones: true}), message.NewMessage("the-uuid", []byte{})
	require.NoError(t, p.Publish(topic, msg))
	record := read(t, brokers, topic, 1)[0]
	assert.Equal(t, []kgo.RecordHeader{{Key: "id", Value: []byte("the-uuid")}}, record.Headers)
	assert.Nil(t, record.Value)

	msg.Metadata.Set("id", "other")
	assert.True(t, outbox.IsPermanent(p.Publish(topic, msg)))
}

// rekeyer is an interceptor that gives every record one key.
type rekeyer struct{}

func (rekeyer) OnSend(record *sarama.ProducerMessage) { record.Key = sarama.StringEncoder("one") }

func TestAnInterceptorComesBeforeThePartitioner(t *testing.T) {
	t.Parallel()
	brokers, topic := newTopic(t, nil)
	p := newPublisher(t, brokers, kafka.Config{Configure: func(s *sarama.Config) { s.Producer.Interceptors = []sarama.ProducerInterceptor{rekeyer{}} }})
	for range 10 {
		require.NoError(t, p.Publish(topic, message.NewMessage("id", nil)))
	}
	records := read(t, brokers, topic, 10)
	for _, record := range records {
		assert.Equal(t, records[0].Partition, record.Partition)
	}
}
