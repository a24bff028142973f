//go:build kafka && unix

package kafka_test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/forwarder/kafka"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

const tooFewReplicas = "fewer in-sync replicas than required"

// disturb returns the cluster, and leaves it whole for the next test.
func disturb(t *testing.T) *localserver.Kafka {
	t.Helper()
	cluster := realCluster(t)
	t.Cleanup(func() { restart(t, cluster.Brokers...) })
	return cluster
}

func restart(t *testing.T, brokers ...*localserver.KafkaNode) {
	t.Helper()
	for _, broker := range brokers {
		forwardtest.Retry(t, broker.Start)
	}
}

func inSync(n int) func(*sarama.PartitionMetadata) bool {
	return func(p *sarama.PartitionMetadata) bool { return len(p.Isr) == n }
}

// outage is what a case checks while broker 2 is down, and after its return.
type outage struct{ during, after func(*testing.T) }

func TestWhileABrokerIsDown(t *testing.T) {
	cluster := disturb(t)
	brokers := cluster.Addrs()
	cases := map[string]outage{
		"a topic below its minimum of replicas": topicBelowMinimum(t, brokers),
		"a partition without a leader":          sickPartition(t, brokers, "1", "no leader", map[int32][]int32{0: {0}, 1: {1}, 2: {2}}),
		"a partition below its minimum":         sickPartition(t, brokers, "2", tooFewReplicas, map[int32][]int32{0: {0, 1}, 1: {1, 0}, 2: {2, 0}}),
		"a leader that moves":                   leaderMovesBesideALeaderlessPartition(t, brokers),
		"a dead bootstrap broker":               deadBootstrapBroker(t, brokers),
	}
	cluster.Brokers[2].Stop()
	for name, c := range cases {
		t.Run(name, c.during)
	}
	restart(t, cluster.Brokers[2])
	for name, c := range cases {
		t.Run(name+", afterwards", c.after)
	}
}

func topicBelowMinimum(t *testing.T, brokers []string) outage {
	db := testdb.New(t)
	_, sick := newTopic(t, map[string]*string{"min.insync.replicas": new("3")})
	_, healthy := newTopic(t, nil)
	forward(t, db, brokers, "")
	return outage{func(t *testing.T) {
		awaitPartitions(t, brokers[:2], sick, inSync(2))
		db.Exec(`select outbox.publish($1::text, '', key => case when i % 5 > 0 then 'sick' || i end) from generate_series(1, 500) i`, sick)
		db.Exec(`select outbox.publish($1::text, '', key => 'healthy' || i) from generate_series(1, 200) i`, healthy)
		read(t, brokers[:2], healthy, 200)
		forwardtest.AwaitError(db, 490, tooFewReplicas)
		assert.Zero(t, testdb.Value[int](db, `select count(*) from outbox.deliveries where waits_for like '%recovers%'`))
	}, func(t *testing.T) {
		db.AwaitDrained()
		assert.Empty(t, forwardtest.DeadLetters(db))
		read(t, brokers, sick, 500)
	}}
}

// sickPartition has partition 2 fail with broker 2.
func sickPartition(t *testing.T, brokers []string, minimum, cause string, replicas map[int32][]int32) outage {
	db, topic := testdb.New(t), topicName()
	createTopic(t, brokers, topic, sarama.TopicDetail{
		NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: replicas, ConfigEntries: map[string]*string{"min.insync.replicas": &minimum},
	})
	publishKeyed := func() { db.Exec(`select outbox.publish('t', '', key => i::text) from generate_series(1, 90) i`) }
	publishKeyed()
	tap := &wiretap{}
	forwardWith(t, db, newPublisher(t, brokers, kafka.Config{Configure: tap.install}), topic)
	var sickKeys []string
	for _, record := range read(t, brokers, topic, 90) {
		if record.Partition == 2 {
			sickKeys = append(sickKeys, string(record.Key))
		}
	}
	require.NotEmpty(t, sickKeys)
	slices.Sort(sickKeys)
	db.AwaitDrained()
	inits := tap.inits.Load()

	return outage{func(t *testing.T) {
		awaitPartitions(t, brokers[:2], topic, func(p *sarama.PartitionMetadata) bool { return p.Leader != 2 })
		publishKeyed()
		db.Exec(`select outbox.publish('t', '') from generate_series(1, 60)`)
		db.Await(`select count(*) = $1 and bool_and(coalesce(waits_for like '%partition 2 of%', false)) from outbox.deliveries
			having not exists (select from outbox.subscriptions s, outbox.messages m where not outbox.admitted(s, m.id, m.xid))`, len(sickKeys))
		assert.Equal(t, sickKeys, testdb.Column[string](db, `select lane from outbox.deliveries order by lane collate "C"`))
		forwardtest.AwaitError(db, len(sickKeys)/2, cause)
	}, func(t *testing.T) {
		db.AwaitDrained()
		assert.Empty(t, forwardtest.DeadLetters(db))
		assert.LessOrEqual(t, len(producerIDs(read(t, brokers, topic, 240))), producersEach)
		assert.Equal(t, inits, tap.inits.Load(), "the producer is not replaced")
	}}
}

// Sarama looks for a partition's new leader with a call that fails if any other has none.
func leaderMovesBesideALeaderlessPartition(t *testing.T, brokers []string) outage {
	topic := topicName()
	createTopic(t, brokers, topic, sarama.TopicDetail{
		NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: map[int32][]int32{0: {2}, 1: {2}},
		ConfigEntries: map[string]*string{"min.insync.replicas": new("1")},
	})
	require.NoError(t, newAdmin(t, brokers).AlterPartitionReassignments(topic, [][]int32{{2}, {2, 1}}))
	awaitPartitions(t, brokers, topic, func(p *sarama.PartitionMetadata) bool { return p.Leader == 2 && len(p.Isr) == int(p.ID)+1 })
	p := newPublisher(t, brokers, kafka.Config{})
	publish := func(t *testing.T) {
		for range 20 {
			require.NoError(t, p.Publish(topic, message.NewMessage("id", nil)))
		}
	}
	publish(t)
	return outage{publish, publish}
}

func deadBootstrapBroker(t *testing.T, brokers []string) outage {
	_, topic := newTopic(t, nil)
	return outage{func(t *testing.T) {
		awaitPartitions(t, brokers[:2], topic, inSync(2))
		for range 30 {
			require.NoError(t, newPublisher(t, brokers, kafka.Config{}).Publish(topic, message.NewMessage("id", nil)))
		}
	}, func(t *testing.T) { read(t, brokers, topic, 30) }}
}

// A machine that dies closes no connection.
func TestAFrozenBrokerIsLeftBehind(t *testing.T) {
	db, cluster := testdb.New(t), disturb(t)
	brokers, topic := newTopic(t, nil)
	awaitPartitions(t, brokers, topic, inSync(3))
	publish := func(round int) {
		db.Exec(`select outbox.publish('t', $1::text, key => i::text) from generate_series(1, 100) i`, fmt.Sprint(round))
		db.AwaitDrained()
	}
	forwardWith(t, db, newPublisher(t, brokers, kafka.Config{Timeout: 2 * time.Second}), topic)
	publish(1)

	require.NoError(t, cluster.Brokers[0].Signal(syscall.SIGSTOP))
	defer cluster.Brokers[0].Crash()
	publish(2)
	assert.Empty(t, forwardtest.DeadLetters(db))
	requireKeyOrder(t, brokers[1:], topic, 100, 2)
}
