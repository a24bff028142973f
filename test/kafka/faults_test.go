package kafka_test

import (
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/watermill-outbox/outbox/test/internal/kafkatest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestOrderSurvivesBrokerFaults(t *testing.T) {
	t.Parallel()
	for _, fault := range []*kerr.Error{kerr.NotEnoughReplicas, kerr.RequestTimedOut, kerr.NotLeaderForPartition, kerr.UnknownServerError} {
		t.Run(fault.Message, func(t *testing.T) {
			t.Parallel()
			db, cluster := testdb.New(t), kafkatest.Start(t, kfake.SeedTopics(partitions, "t"))
			var unsafe atomic.Bool
			faults := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: fault, Count: 6, When: func(r kmsg.Request) bool {
				if produce, ok := r.(*kmsg.ProduceRequest); !ok || produce.Acks != -1 {
					unsafe.Store(true)
				}
				return true
			}})
			db.Exec(`select outbox.publish('t', i::text, key => 'k') from generate_series(1, 3) i`)
			forward(t, db, cluster.Brokers, "")
			db.AwaitDrained()
			require.Empty(t, forwardtest.DeadLetters(db))

			var values []string
			kafkatest.Read(t, cluster.Brokers, "t", func(r *kgo.Record) bool {
				assert.Equal(t, "k", string(r.Key))
				assert.GreaterOrEqual(t, r.ProducerID, int64(0), "the producer is idempotent")
				values = append(values, string(r.Value))
				return string(r.Value) != "3"
			})
			assert.Equal(t, []string{"1", "2", "3"}, slices.Compact(values))
			assert.Equal(t, 6, faults.Hits())
			assert.False(t, unsafe.Load(), "every request asks for all replicas")
		})
	}
}

func TestDownAtTheStartAndAgainLater(t *testing.T) {
	t.Parallel()
	db, cluster := testdb.New(t), kafkatest.Start(t, kfake.SeedTopics(partitions, "t"))
	for round := range 2 {
		cluster.Stop()
		db.Exec(`select outbox.publish('t', i::text, key => i::text) from generate_series(1, 100) i`)
		if round == 0 {
			forward(t, db, cluster.Brokers, "")
		}
		forwardtest.AwaitError(db, 99, `parked until destination "sink" recovers`)
		cluster.Start()
		db.AwaitDrained()
	}
	assert.Empty(t, forwardtest.DeadLetters(db))
	assert.Len(t, read(t, cluster.Brokers, "t", 200), 200)
}

func TestAMissingTopicHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	db, cluster := testdb.New(t), kafkatest.Start(t, kfake.SeedTopics(1, "present"))
	db.Exec(`select outbox.publish('missing', '') from generate_series(1, 200)`)
	db.Exec(`select outbox.publish('present', '') from generate_series(1, 200)`)
	forward(t, db, cluster.Brokers, "")
	read(t, cluster.Brokers, "present", 200)
	forwardtest.AwaitError(db, 199, `parked until destination "sink" accepts topic "missing"`)

	require.NoError(t, cluster.CreateTopic("missing", 1, nil))
	db.AwaitDrained()
	assert.Empty(t, forwardtest.DeadLetters(db))
	read(t, cluster.Brokers, "missing", 200)
}

func TestASickPartitionHoldsBackOnlyItsKeys(t *testing.T) {
	t.Parallel()
	db, cluster := testdb.New(t), kafkatest.Start(t, kfake.SeedTopics(3, "t"))
	inits := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Observe: true, Count: -1})
	sick := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: "t", Partitions: []int32{2}, Err: kerr.NotEnoughReplicas, Count: -1})
	db.Exec(`select outbox.publish('t', '', key => case when i % 4 > 0 then i::text end) from generate_series(1, 200) i`)
	forward(t, db, cluster.Brokers, "")
	db.Await(`select bool_and(coalesce(waits_for like '%accepts partition 2 of topic "t"%', false)) from outbox.deliveries
		having not exists (select from outbox.subscriptions s, outbox.messages m where not outbox.admitted(s, m.id, m.xid))`)
	parked := testdb.Column[string](db, `select lane from outbox.deliveries`)

	sick.Remove()
	db.AwaitDrained()
	var late []string
	for _, record := range read(t, cluster.Brokers, "t", 200) {
		if record.Partition == 2 {
			late = append(late, string(record.Key))
		}
	}
	assert.ElementsMatch(t, late, parked)
	assert.Equal(t, producersEach, inits.Hits())
}

// describeAs makes a cluster of one broker describe the topic "sick" with an error, or else
// with one partition that has no leader. Other topics have one that is sound.
func describeAs(cluster *kafkatest.Cluster, failure *kerr.Error) {
	address := netip.MustParseAddrPort(cluster.Brokers[0])
	cluster.ControlKey(int16(kmsg.Metadata), func(r kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		request, _ := r.(*kmsg.MetadataRequest)
		reply, _ := r.ResponseKind().(*kmsg.MetadataResponse)
		reply.Brokers = []kmsg.MetadataResponseBroker{{Host: address.Addr().String(), Port: int32(address.Port())}}
		for _, asked := range request.Topics {
			topic := kmsg.MetadataResponseTopic{Topic: asked.Topic, Partitions: []kmsg.MetadataResponseTopicPartition{{}}}
			if *asked.Topic == "sick" && failure != nil {
				topic.ErrorCode, topic.Partitions = failure.Code, nil
			} else if *asked.Topic == "sick" {
				topic.Partitions[0].Leader, topic.Partitions[0].ErrorCode = -1, kerr.LeaderNotAvailable.Code
			}
			reply.Topics = append(reply.Topics, topic)
		}
		return reply, nil, true
	})
}

// A look-up for each message of such a backlog would take minutes.
func TestATopicThatCannotBeLookedUpHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	for name, failure := range map[string]*kerr.Error{"no leader": nil, "not created": kerr.InvalidReplicationFactor} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, cluster := testdb.New(t), kafkatest.Start(t, kfake.NumBrokers(1), kfake.SeedTopics(1, "sound"))
			inits := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Observe: true, Count: -1})
			describeAs(cluster, failure)
			db.Exec(`select outbox.publish('sick', '', key => i::text) from generate_series(1, 8000) i`)
			db.Exec(`select outbox.publish('sound', '') from generate_series(1, 20)`)
			forward(t, db, cluster.Brokers, "")
			read(t, cluster.Brokers, "sound", 20)
			assert.Equal(t, producersEach, inits.Hits())
		})
	}
}
