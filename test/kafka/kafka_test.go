package kafka_test

import (
	"fmt"
	"testing"

	"github.com/watermill-outbox/outbox/test/internal/kafkatest"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder/kafka"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestBothClientsReadWhatWasPublished(t *testing.T) {
	t.Parallel()
	db, payloads := testdb.New(t), forwardtest.Payloads()
	brokers, topic := newTopic(t, nil)
	for i, payload := range payloads {
		db.Exec(`select outbox.publish('t', coalesce($1::bytea, ''), key => 'k', uuid => $2, metadata => '{"traceparent": "é"}')`, payload, fmt.Sprint(i))
	}
	forward(t, db, brokers, topic)

	for i, record := range read(t, brokers, topic, len(payloads)) {
		assert.Equal(t, "k", string(record.Key))
		assert.Equal(t, string(payloads[i]), string(record.Value))
		assert.NotNil(t, record.Value, "a null value is a tombstone")
	}

	settings := wmkafka.DefaultSaramaSubscriberConfig()
	settings.Consumer.Offsets.Initial, settings.Version = sarama.OffsetOldest, sarama.DefaultVersion
	sub, err := wmkafka.NewSubscriber(wmkafka.SubscriberConfig{Brokers: brokers, Unmarshaler: wmkafka.DefaultMarshaler{}, OverwriteSaramaConfig: settings}, watermill.NopLogger{})
	require.NoError(t, err)
	defer func() { assert.NoError(t, sub.Close()) }()
	messages, err := sub.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	for i, payload := range payloads {
		msg := testdb.Receive(t, messages)
		assert.Equal(t, fmt.Sprint(i), msg.UUID)
		assert.Equal(t, string(payload), string(msg.Payload))
		assert.Equal(t, message.Metadata{"traceparent": "é"}, msg.Metadata)
		msg.Ack()
	}
}

func TestPartitioning(t *testing.T) {
	t.Parallel()
	brokers, topic := newTopic(t, nil)
	p := newPublisher(t, brokers, kafka.Config{JavaPartitioning: true})
	for i := range 30 {
		keyed := message.NewMessage("keyed", nil)
		outbox.SetKey(keyed, fmt.Sprint("order-", i))
		require.NoError(t, p.Publish(topic, keyed, message.NewMessage("unkeyed", nil)))
	}
	java, spread := kgo.StickyKeyPartitioner(nil).ForTopic(topic), map[int32]bool{}
	for _, record := range read(t, brokers, topic, 60) {
		assert.NotNil(t, record.Value)
		assert.Len(t, record.Headers, 1)
		if record.Key == nil {
			spread[record.Partition] = true
		} else {
			assert.EqualValues(t, java.Partition(record, partitions), record.Partition)
		}
	}
	assert.Greater(t, len(spread), 2)
}

// The topic's limit is below the producer's, so the broker refuses whole batches.
func TestAnOversizedRecordDiesAlone(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	brokers, topic := newTopic(t, map[string]*string{"max.message.bytes": new("2000")})
	db.Exec(`select outbox.publish('t', repeat('x', case i when 20 then 5000 when 40 then 2000000 else 900 end), key => i::text)
		from generate_series(1, 60) i`)
	forward(t, db, brokers, topic)
	db.AwaitDrained()

	assert.Equal(t, []string{"20", "40"}, testdb.Column[string](db, `select lane from outbox.deliveries order by 1`))
	assert.Len(t, read(t, brokers, topic, 58), 58)
	for _, reason := range forwardtest.DeadLetters(db) {
		assert.Contains(t, reason, "large")
	}
}

func TestTLSAndSASL(t *testing.T) {
	t.Parallel()
	cert := forwardtest.NewCertificate(t)
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		cluster := kafkatest.Start(t, kfake.NumBrokers(1), kfake.SeedTopics(1, "t"), kfake.TLS(cert.Server),
			kfake.EnableSASL(), kfake.Superuser(mechanism, "app", "hunter2"))
		publish := func(password string) error {
			config := kafka.Config{TLS: cert.Client, SASL: kafka.SASL{Mechanism: mechanism, Username: "app", Password: password}}
			return newPublisher(t, cluster.Brokers, config).Publish("t", message.NewMessage("id", nil))
		}
		require.NoError(t, publish("hunter2"), mechanism)
		err := publish("hunter3")
		require.Error(t, err, mechanism)
		assert.False(t, outbox.IsPermanent(err))
		assert.NotContains(t, err.Error(), "hunter")
	}
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	brokers, topic := newTopic(t, nil)
	_, err := kafka.New([]string{"no-port"}, kafka.Config{}, nil)
	assert.ErrorContains(t, err, "host:port")
	_, err = kafka.New(brokers, kafka.Config{SASL: kafka.SASL{Mechanism: "PLAIN"}}, nil)
	assert.ErrorContains(t, err, "username and a password")

	p, msg := newPublisher(t, brokers, kafka.Config{}), message.NewMessage("id", nil)
	assert.True(t, outbox.IsPermanent(p.Publish("events:order", msg)))
	msg.Metadata.Set(wmkafka.UUIDHeaderKey, "other")
	assert.True(t, outbox.IsPermanent(p.Publish(topic, msg)))
	require.NoError(t, p.Close())
	assert.ErrorContains(t, p.Publish(topic, message.NewMessage("id", nil)), "closed")
}

func TestAReturnedMessageIsSentUnderTimeout(t *testing.T) {
	t.Parallel()
	brokers, topic := newTopic(t, nil)
	forwardtest.PublishAfterTimeout(t, newPublisher(t, brokers, kafka.Config{}), topic)
	assert.Equal(t, "{}", string(read(t, brokers, topic, 1)[0].Value))
}
