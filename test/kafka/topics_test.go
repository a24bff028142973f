//go:build kafka

package kafka_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder/kafka"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/test/internal/kafkatest"
)

func TestAStockBrokerCreatesATopicUnlessToldNotTo(t *testing.T) {
	t.Parallel()
	brokers, created, mistyped := someBrokers(t), topicName(), topicName()
	db := testdb.New(t)
	db.Exec(`select outbox.publish('t', '')`)
	forward(t, db, brokers, created)
	db.AwaitDrained()
	read(t, brokers, created, 1)

	db = testdb.New(t)
	db.Exec(`select outbox.publish('t', '') from generate_series(1, 20)`)
	forwardWith(t, db, newPublisher(t, brokers, kafka.Config{ExistingTopicsOnly: true}), mistyped)
	forwardtest.AwaitError(db, 19, "accepts topic")
	topics, err := newAdmin(t, brokers).ListTopics()
	require.NoError(t, err)
	require.NotContains(t, topics, mistyped)

	createTopic(t, brokers, mistyped, sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: -1})
	db.AwaitDrained()
	assert.Empty(t, forwardtest.DeadLetters(db))
	read(t, brokers, mistyped, 20)
}

func TestATopicThatIsDeletedAndMadeSmaller(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	brokers, topic := newTopic(t, nil)
	publish := func() { db.Exec(`select outbox.publish('t', '1', key => i::text) from generate_series(1, 50) i`) }
	forwardWith(t, db, newPublisher(t, brokers, kafka.Config{ExistingTopicsOnly: true}), topic)
	publish()
	db.AwaitDrained()

	require.NoError(t, newAdmin(t, brokers).DeleteTopic(topic))
	for _, broker := range brokers {
		forwardtest.Retry(t, func() error {
			if partitions, _ := describe(broker, topic); len(partitions) > 0 {
				return fmt.Errorf("%s still has the topic", broker)
			}
			return nil
		})
	}
	publish()
	forwardtest.AwaitError(db, 40, "accepts topic")
	createTopic(t, brokers, topic, sarama.TopicDetail{NumPartitions: 2, ReplicationFactor: -1})
	db.AwaitDrained()
	assert.Empty(t, forwardtest.DeadLetters(db))
	requireKeyOrder(t, brokers, topic, 50, 1)
}

func TestACompactedTopic(t *testing.T) {
	t.Parallel()
	db, brokers, topic := testdb.New(t), someBrokers(t), topicName()
	createTopic(t, brokers, topic, sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: -1, ConfigEntries: map[string]*string{
		"cleanup.policy": new("compact"), "segment.ms": new("100"), "min.cleanable.dirty.ratio": new("0"), "delete.retention.ms": new("0"),
	}})
	db.Exec(`select outbox.publish('t', p, key => k) from (values ('emptied', 'old'), ('deleted', 'old'), (null, 'keyless'), ('emptied', '')) v (k, p)`)
	forward(t, db, brokers, topic)
	db.AwaitDrained()
	assert.Equal(t, []string{"keyless"}, testdb.Column[string](db,
		`select convert_from(payload, 'utf8') from outbox.messages join outbox.deliveries on id = message_id where state = 'dead'`))

	p := newPublisher(t, brokers, kafka.Config{Tombstones: true})
	send := func(key, payload string) {
		msg := message.NewMessage("id", []byte(payload))
		outbox.SetKey(msg, key)
		require.NoError(t, p.Publish(topic, msg))
	}
	send("deleted", "")
	ends := 0
	forwardtest.Retry(t, func() error {
		ends++
		send("end", fmt.Sprint(ends)) // only a segment that has been rolled is cleaned
		var left []string
		kafkatest.Read(t, brokers, topic, func(r *kgo.Record) bool {
			if string(r.Key) != "end" {
				left = append(left, fmt.Sprintf("%s=%#v", r.Key, r.Value))
			}
			return string(r.Value) != fmt.Sprint(ends)
		})
		if !slices.Equal(left, []string{"emptied=[]byte{}"}) {
			return fmt.Errorf("the topic has %v", left)
		}
		return nil
	})
}

func TestALargeRecordNeedsBothLimitsRaised(t *testing.T) {
	t.Parallel()
	brokers, roomy := newTopic(t, map[string]*string{"max.message.bytes": new("4000000")})
	_, usual := newTopic(t, nil)
	large, raised := message.NewMessage("id", make([]byte, 3_000_000)), newPublisher(t, brokers, kafka.Config{MaxMessageBytes: 4_000_000})

	assert.True(t, outbox.IsPermanent(newPublisher(t, brokers, kafka.Config{}).Publish(roomy, large)))
	assert.True(t, outbox.IsPermanent(raised.Publish(usual, large)))
	require.NoError(t, raised.Publish(roomy, large))
	assert.Len(t, read(t, brokers, roomy, 1)[0].Value, len(large.Payload))
	// A stock broker takes nearly all that the default allows.
	assert.NoError(t, newPublisher(t, brokers, kafka.Config{}).Publish(usual, message.NewMessage("id", make([]byte, 1<<20-200))))
}

func TestTheInboxSkipsWhatIsForwardedTwice(t *testing.T) {
	t.Parallel()
	source, consumer := testdb.New(t), testdb.New(t)
	brokers, topic := newTopic(t, nil)
	// Each message goes twice, and then its key's last.
	source.Exec(`select outbox.publish('t', p, key => k::text, uuid => k || p)
		from (select k, p from unnest(array['1', '2', '1', '2', '3']) with ordinality u (p, n), generate_series(1, 20) k order by n) m`)
	forward(t, source, brokers, topic)

	settings := wmkafka.DefaultSaramaSubscriberConfig()
	settings.Consumer.Offsets.Initial, settings.Version = sarama.OffsetOldest, sarama.DefaultVersion
	sub, err := wmkafka.NewSubscriber(wmkafka.SubscriberConfig{
		Brokers: brokers, ConsumerGroup: topic, Unmarshaler: wmkafka.DefaultMarshaler{}, OverwriteSaramaConfig: settings,
	}, watermill.NopLogger{})
	require.NoError(t, err)
	inbox, err := inboxmw.New(consumer.Pool, inboxmw.Config{})
	require.NoError(t, err)
	consumer.Exec(`create table handled (n serial, key text, payload text)`)
	testdb.RunRouter(t, func(router *message.Router) {
		router.AddConsumerHandler("consumer", topic, sub, func(msg *message.Message) error {
			key, _ := wmkafka.MessageKeyFromCtx(msg.Context())
			return insert(msg.Context(), string(key), string(msg.Payload))
		}).AddMiddleware(inbox)
	})
	consumer.Await(`select count(*) = 20 from handled where payload = '3'`)
	assert.Equal(t, []string{"123"}, testdb.Column[string](consumer, `select distinct string_agg(payload, '' order by n) from handled group by key`))
}

func insert(ctx context.Context, key, payload string) error {
	tx, err := outbox.Tx(ctx)
	if err == nil {
		_, err = tx.Exec(ctx, `insert into handled (key, payload) values ($1, $2)`, key, payload)
	}
	return err
}
