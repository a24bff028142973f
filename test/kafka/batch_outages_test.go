//go:build kafka && unix

package kafka_test

import (
	"net"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// One broker's death serves two backlogs, each stopped in the middle of a batch. It leads the
// partition of the first, and the second needs it in sync.
func TestHotKeysKeepTheirOrderWhenABrokerIsKilled(t *testing.T) {
	cluster := disturb(t)
	brokers, killed, shrunk := cluster.Addrs(), make(chan struct{}), make(chan struct{})
	halfway := func(replicas []int32, minimum string, until chan struct{}, then func(net.Conn, []byte) (int, error)) *backlog {
		b, reached := newBacklog(t, brokers, topicName()), make(chan struct{})
		createTopic(t, brokers, b.topic, sarama.TopicDetail{
			NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: map[int32][]int32{0: replicas},
			ConfigEntries: map[string]*string{"min.insync.replicas": &minimum},
		})
		awaitPartitions(t, brokers, b.topic, func(p *sarama.PartitionMetadata) bool { return len(p.Isr) == 3 && p.Leader == replicas[0] })
		b.tamper = func(n int64, conn net.Conn, request []byte) (int, error) {
			if n != 6 {
				return conn.Write(request)
			}
			written, err := then(conn, request)
			close(reached)
			select {
			case <-until:
			case <-t.Context().Done():
			}
			return written, err
		}
		b.publish(1, hotRounds)
		b.forward(nil)
		testdb.AwaitClosed(t, reached)
		return b
	}
	// The request that is held up comes back as failed: stored for the first, and not for the second.
	leaderless := halfway([]int32{2, 0, 1}, "2", killed, loseReply)
	short := halfway([]int32{0, 1, 2}, "3", shrunk, cutShort)

	cluster.Brokers[2].Crash()
	close(killed)
	awaitPartitions(t, brokers[:2], short.topic, inSync(2))
	close(shrunk)
	leaderless.brokers = brokers[:2]
	leaderless.requireArrival()

	forwardtest.AwaitError(short.db, 1, tooFewReplicas)
	restart(t, cluster.Brokers[2])
	require.Zero(t, short.requireArrival())
}
