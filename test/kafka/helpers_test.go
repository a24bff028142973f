// Tests that call newTopic run on kfake, and with the build tag kafka on real brokers.
package kafka_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/watermill-outbox/outbox/test/internal/kafkatest"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/forwarder/kafka"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/retrymw"
)

var (
	someBrokers = func(t *testing.T) []string { return kafkatest.Start(t).Brokers }
	stopBrokers = func() {}
)

func TestMain(m *testing.M) { testdb.Main(m, stopBrokers) }

const partitions = 6

// newTopic makes a topic with a name of its own.
func newTopic(t *testing.T, settings map[string]*string) (brokers []string, topic string) {
	t.Helper()
	brokers, topic = someBrokers(t), topicName()
	createTopic(t, brokers, topic, sarama.TopicDetail{NumPartitions: partitions, ReplicationFactor: -1, ConfigEntries: settings})
	return brokers, topic
}

func topicName() string { return "test-" + watermill.NewShortUUID() }

// createTopic returns once every broker knows the topic's leaders.
func createTopic(t *testing.T, brokers []string, topic string, detail sarama.TopicDetail) {
	t.Helper()
	admin := newAdmin(t, brokers)
	require.NoError(t, admin.CreateTopic(topic, &detail, false))
	awaitPartitions(t, brokers, topic, func(p *sarama.PartitionMetadata) bool { return p.Leader >= 0 })
}

func newAdmin(t *testing.T, brokers []string) sarama.ClusterAdmin {
	t.Helper()
	admin, err := sarama.NewClusterAdmin(brokers, sarama.NewConfig())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, admin.Close()) })
	return admin
}

// awaitPartitions waits until each of the brokers says that ok holds for all the topic's partitions.
func awaitPartitions(t *testing.T, brokers []string, topic string, ok func(*sarama.PartitionMetadata) bool) {
	t.Helper()
	for _, address := range brokers {
		forwardtest.Retry(t, func() error {
			found, err := describe(address, topic)
			if i := slices.IndexFunc(found, func(p *sarama.PartitionMetadata) bool { return !ok(p) }); i >= 0 {
				return fmt.Errorf("topic %s has the partition %+v", topic, found[i])
			}
			return err
		})
	}
}

func describe(address, topic string) ([]*sarama.PartitionMetadata, error) {
	broker := sarama.NewBroker(address)
	if err := broker.Open(nil); err != nil {
		return nil, err
	}
	defer func() { _ = broker.Close() }()
	reply, err := broker.GetMetadata(sarama.NewMetadataRequest(sarama.DefaultVersion, []string{topic}))
	if err != nil {
		return nil, err
	}
	if err := reply.Topics[0].Err; !errors.Is(err, sarama.ErrNoError) {
		return nil, err
	}
	return reply.Topics[0].Partitions, nil
}

func newPublisher(t *testing.T, brokers []string, config kafka.Config) *kafka.Publisher {
	t.Helper()
	p, err := kafka.New(brokers, config, nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return p
}

// forward fails the test if a message spends an attempt and is tried again.
func forward(t *testing.T, db *testdb.DB, brokers []string, topic string) {
	t.Helper()
	forwardWith(t, db, newPublisher(t, brokers, kafka.Config{}), topic)
}

func forwardWith(t *testing.T, db *testdb.DB, p *kafka.Publisher, topic string) {
	t.Helper()
	d := forwarder.Destination{Publisher: p, Topic: topic}
	forwardtest.Run(t, db, forwardtest.AllTo(d), forwarder.Config{Retry: noRetries(t)})
}

// noRetries is not a MaxAttempts of 1, because a last attempt never goes in a batch.
func noRetries(t *testing.T) retrymw.Config {
	return retrymw.Config{MaxAttempts: 2, Backoff: func(int) time.Duration {
		t.Error("a message has spent an attempt")
		return 0
	}}
}

func read(t *testing.T, brokers []string, topic string, n int) (records []*kgo.Record) {
	t.Helper()
	kafkatest.Read(t, brokers, topic, func(r *kgo.Record) bool {
		records = append(records, r)
		return len(records) < n
	})
	return records
}

// requireKeyOrder reads until each of the keys has had the values 1 to rounds, first arrivals
// in that order. It returns the number of repeats among them.
func requireKeyOrder(t *testing.T, brokers []string, topic string, keys, rounds int) (repeats int) {
	t.Helper()
	reached, missing := map[string]int{}, keys*rounds
	kafkatest.Read(t, brokers, topic, func(r *kgo.Record) bool {
		key := string(r.Key)
		switch round, _ := strconv.Atoi(string(r.Value)); {
		case round == reached[key]+1:
			reached[key], missing = round, missing-1
		case round >= 1 && round <= reached[key]:
			repeats++
		default:
			require.FailNow(t, "out of order", "key %s has %q after %d", key, r.Value, reached[key])
		}
		return missing > 0
	})
	require.Len(t, reached, keys)
	return repeats
}

// producersEach is how many producer ids a connection to the cluster has: one for single records, and one for batches.
const producersEach = 2

func producerIDs(records []*kgo.Record) map[int64]bool {
	ids := map[int64]bool{}
	for _, record := range records {
		ids[record.ProducerID] = true
	}
	return ids
}
