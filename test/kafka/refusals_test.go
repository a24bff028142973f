package kafka_test

import (
	"bytes"
	"net"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/forwarder/kafka"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/test/internal/kafkatest"
)

const poison = "poison"

// garbler is a dialer, and a link that damages one payload after its checksum has been taken.
type garbler struct{ net.Conn }

func (garbler) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address) //nolint:noctx // the interface has no context
	return garbler{conn}, err
}

func (g garbler) Write(p []byte) (int, error) {
	return g.Conn.Write(bytes.ReplaceAll(p, []byte(poison), bytes.ToUpper([]byte(poison))))
}

func TestACorruptRecordDiesAlone(t *testing.T) {
	t.Parallel()
	brokers, topic := newTopic(t, nil)
	poisonDiesAlone(t, brokers, topic, sarama.ErrInvalidMessage, kafka.Config{Configure: func(s *sarama.Config) {
		s.Net.Proxy.Enable, s.Net.Proxy.Dialer = true, garbler{}
	}})
}

// Apache's broker has no policy for records. Some hosted services do.
func TestARecordAgainstPolicyDiesAlone(t *testing.T) {
	t.Parallel()
	cluster := kafkatest.Start(t, kfake.SeedTopics(1, "t"))
	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.PolicyViolation, Count: -1, When: func(r kmsg.Request) bool {
		return bytes.Contains(r.AppendTo(nil), []byte(poison))
	}})
	poisonDiesAlone(t, cluster.Brokers, "t", sarama.ErrPolicyViolation, kafka.Config{})
}

func poisonDiesAlone(t *testing.T, brokers []string, topic string, cause error, config kafka.Config) {
	t.Helper()
	db := testdb.New(t)
	db.Exec(`select outbox.publish('t', case i when 20 then $1 else '' end, key => i::text) from generate_series(1, 60) i`, poison)
	// Its retries must come far enough apart for others on its partition to overtake it.
	forwardtest.Run(t, db, forwardtest.AllTo(forwarder.Destination{Publisher: newPublisher(t, brokers, config), Topic: topic}),
		forwarder.Config{ProbeInterval: 5 * time.Second, Retry: retrymw.Config{MaxAttempts: 1}})
	db.Await(`select outbox.publish('t', '', key => 'other') <> '' and exists (select from outbox.deliveries where state = 'dead')`)
	db.AwaitDrained()
	require.Equal(t, []string{"20"}, testdb.Column[string](db, `select lane from outbox.deliveries`))
	assert.Contains(t, forwardtest.DeadLetters(db)[0], cause.Error())
}

func TestAPolicyAgainstAllRecordsKillsNone(t *testing.T) {
	t.Parallel()
	db, cluster := testdb.New(t), kafkatest.Start(t, kfake.SeedTopics(1, "t"))
	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.PolicyViolation, Count: 60})
	db.Exec(`select outbox.publish('t', '1', key => i::text) from generate_series(1, 10) i`)
	forward(t, db, cluster.Brokers, "")
	db.AwaitDrained()
	assert.Empty(t, forwardtest.DeadLetters(db))
	requireKeyOrder(t, cluster.Brokers, "t", 10, 1)
}
