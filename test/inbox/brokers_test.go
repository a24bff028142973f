package inbox_test

import (
	"testing"

	"github.com/watermill-outbox/outbox/test/internal/kafkatest"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestBehindKafka(t *testing.T) {
	t.Parallel()
	brokers := kafkatest.Start(t, kfake.NumBrokers(1), kfake.SeedTopics(1, "in")).Brokers
	pub, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers, Marshaler: kafka.DefaultMarshaler{}}, watermill.NopLogger{})
	require.NoError(t, err)
	config := kafka.DefaultSaramaSubscriberConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	sub, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: brokers, Unmarshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: config,
	}, watermill.NopLogger{})
	require.NoError(t, err)
	testBehindBroker(t, pub, sub)
}

func TestBehindRedis(t *testing.T) {
	t.Parallel()
	address := forwardtest.StartRedis(t).Addr()
	pub, err := redisstream.NewPublisher(redisstream.PublisherConfig{Client: redis.NewClient(&redis.Options{Addr: address})}, nil)
	require.NoError(t, err)
	sub, err := redisstream.NewSubscriber(redisstream.SubscriberConfig{
		Client: redis.NewClient(&redis.Options{Addr: address}), ConsumerGroup: "group",
	}, nil)
	require.NoError(t, err)
	testBehindBroker(t, pub, sub)
}

// testBehindBroker sends a message twice. Its first run fails, and its second is nacked
// after the commit.
func testBehindBroker(t *testing.T, pub message.Publisher, sub message.Subscriber) {
	r := newRig(t, "pgx")
	require.NoError(t, pub.Publish("in", msg("a"), msg("a"), msg("last")))
	require.NoError(t, pub.Close())
	runs := make(chan string, 10)
	testdb.RunRouter(t, func(router *message.Router) {
		router.AddConsumerHandler("handler", "in", sub, func(m *message.Message) error {
			runs <- m.UUID
			if err := r.write(m); err != nil || len(runs) > 1 {
				return err
			}
			return errBoom
		}).AddMiddleware(failAfterSuccess(1), r.middleware(inboxmw.Config{}))
	})
	r.Await(`select exists (select from effects where what = 'last')`)
	assert.Equal(t, []string{"a", "last"}, r.effects())
	assert.Len(t, runs, 3)
}
