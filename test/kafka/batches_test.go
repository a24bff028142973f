package kafka_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/forwarder/kafka"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
	"github.com/watermill-outbox/outbox/test/internal/kafkatest"
)

const (
	hotKeys, hotRounds = 4, 1000
	// smallBatches divides a hot key's run among several requests, of about 35 records each.
	smallBatches = 4000
	// longestRun bounds how many of a key's messages go one at a time after a failed batch.
	longestRun = 120
	// batchRequest is more bytes than single sends of the hot keys make together.
	batchRequest = 1000
)

// wiretap is a dialer that counts requests for producer ids and to produce, and may tamper with those of batches.
type wiretap struct {
	inits, requests, batches atomic.Int64
	// tamper, if set, writes the nth of them.
	tamper func(n int64, conn net.Conn, request []byte) (int, error)
}

func (w *wiretap) install(s *sarama.Config) { s.Net.Proxy.Enable, s.Net.Proxy.Dialer = true, w }

func (w *wiretap) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address) //nolint:noctx // the interface has no context
	return tapped{conn, w}, err
}

type tapped struct {
	net.Conn
	tap *wiretap
}

// Write gets one whole request, which begins with its length and its kind.
func (c tapped) Write(request []byte) (int, error) {
	kind := kmsg.Key(binary.BigEndian.Uint16(request[4:]))
	if kind == kmsg.InitProducerID {
		c.tap.inits.Add(1)
	}
	if kind != kmsg.Produce {
		return c.Conn.Write(request)
	}
	c.tap.requests.Add(1)
	if len(request) > batchRequest {
		if n := c.tap.batches.Add(1); c.tap.tamper != nil {
			return c.tap.tamper(n, c.Conn, request)
		}
	}
	return c.Conn.Write(request)
}

// backlog is a few hot keys' messages, on their way through a wiretap.
type backlog struct {
	wiretap
	t       *testing.T
	db      *testdb.DB
	brokers []string
	topic   string
}

func newBacklog(t *testing.T, brokers []string, topic string) *backlog {
	t.Helper()
	return &backlog{t: t, db: testdb.New(t), brokers: brokers, topic: topic}
}

func (b *backlog) publish(from, to int) {
	b.db.Exec(`select outbox.publish('t', round::text, key => k::text)
		from (select round, k from generate_series($1::integer, $2::integer) round, generate_series(1, $3::integer) k order by round, k) m`, from, to, hotKeys)
}

func (b *backlog) forward(configure func(*sarama.Config)) {
	p := newPublisher(b.t, b.brokers, kafka.Config{MaxMessageBytes: smallBatches, Configure: func(s *sarama.Config) {
		b.install(s)
		if configure != nil {
			configure(s)
		}
	}})
	forwardtest.Run(b.t, b.db, forwardtest.AllTo(forwarder.Destination{Publisher: p, Topic: b.topic}),
		forwarder.Config{Retry: noRetries(b.t), Subscriber: subscriber.Config{MaxRepeats: longestRun}})
}

// requireArrival checks that all has arrived in order, and mostly in batches. It returns the number of repeats.
func (b *backlog) requireArrival() int {
	b.t.Helper()
	b.db.AwaitDrained()
	require.Empty(b.t, forwardtest.DeadLetters(b.db))
	repeats := requireKeyOrder(b.t, b.brokers, b.topic, hotKeys, hotRounds)
	b.t.Logf("%d messages took %d requests, with %d repeats", hotKeys*hotRounds, b.requests.Load(), repeats)
	assert.Less(b.t, b.requests.Load(), int64(hotKeys*hotRounds/4))
	return repeats
}

// loseReply has the broker answer a request, and then ends the connection.
func loseReply(conn net.Conn, request []byte) (int, error) {
	if _, err := conn.Write(request); err != nil {
		return 0, err
	}
	_ = conn.SetReadDeadline(time.Now().Add(testdb.Patience))
	_, _ = conn.Read(make([]byte, 1))
	return 0, io.ErrClosedPipe
}

func cutShort(conn net.Conn, request []byte) (int, error) {
	n, _ := conn.Write(request[:len(request)/2])
	return n, io.ErrClosedPipe
}

func TestHotKeysKeepTheirOrderOnABadLink(t *testing.T) {
	t.Parallel()
	notIdempotent := func(s *sarama.Config) { s.Producer.Idempotent, s.Producer.Retry.Max = false, 0 }
	for name, c := range map[string]struct {
		fault     func(net.Conn, []byte) (int, error)
		times     int64 // of 4 or more, the retries are used up
		configure func(*sarama.Config)
		once      bool // nothing is stored twice
	}{
		"a lost reply":                      {fault: loseReply, times: 1, once: true},
		"a cut request":                     {fault: cutShort, times: 1, once: true},
		"replies lost beyond the retries":   {fault: loseReply, times: 4},
		"requests cut beyond the retries":   {fault: cutShort, times: 4, once: true},
		"a cut request without idempotence": {fault: cutShort, times: 1, configure: notIdempotent, once: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			brokers, topic := someBrokers(t), topicName()
			createTopic(t, brokers, topic, sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: -1})
			b := newBacklog(t, brokers, topic)
			b.tamper = func(n int64, conn net.Conn, request []byte) (int, error) {
				if n > 5 && n <= 5+c.times {
					return c.fault(conn, request)
				}
				return conn.Write(request)
			}
			b.publish(1, hotRounds)
			b.forward(c.configure)
			if repeats := b.requireArrival(); c.once {
				assert.Zero(t, repeats)
			}
			assert.Greater(t, b.batches.Load(), 5+c.times)
		})
	}
}

func TestARecordTooLargeForTheTopicInTheMiddleOfARun(t *testing.T) {
	t.Parallel()
	brokers, topic := newTopic(t, map[string]*string{"max.message.bytes": new("2000")})
	b := newBacklog(t, brokers, topic)
	b.publish(1, 700)
	b.db.Exec(`select outbox.publish('t', repeat('x', 3000), key => '1')`)
	b.publish(701, hotRounds)
	b.forward(nil)
	b.db.AwaitDrained()
	dead := forwardtest.DeadLetters(b.db)
	require.Len(t, dead, 1)
	assert.Contains(t, dead[0], "large")

	// Whatever had overtaken the dead letter would be stored before this.
	marker := message.NewMessage("marker", []byte("1")) // a repeat, to requireArrival
	outbox.SetKey(marker, "1")
	require.NoError(t, newPublisher(t, brokers, kafka.Config{}).Publish(topic, marker))
	var values []string
	kafkatest.Read(t, brokers, topic, func(r *kgo.Record) bool {
		if string(r.Key) == "1" {
			values = append(values, string(r.Value))
		}
		return string(r.Headers[0].Value) != "marker"
	})
	require.Len(t, values, 701)
	require.Equal(t, "700", values[699])

	operator, err := admin.New(b.db.Pool, admin.Config{}, nil)
	require.NoError(t, err)
	_, err = operator.Discard(t.Context(), admin.Filter{State: admin.Dead}, admin.Options{})
	require.NoError(t, err)
	b.requireArrival()
}

func TestHotKeysKeepTheirOrderThroughRefusals(t *testing.T) {
	t.Parallel()
	for _, fault := range []*kerr.Error{
		kerr.NotEnoughReplicas, kerr.NotEnoughReplicasAfterAppend, kerr.RequestTimedOut, kerr.NotLeaderForPartition,
		kerr.OutOfOrderSequenceNumber, kerr.CorruptMessage, kerr.UnknownServerError,
	} {
		t.Run(fault.Message, func(t *testing.T) {
			t.Parallel()
			cluster := kafkatest.Start(t, kfake.NumBrokers(1), kfake.SeedTopics(2, "t"))
			b := newBacklog(t, cluster.Brokers, "t")
			faults := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: fault, When: func(kmsg.Request) bool { return b.batches.Load() > 5 }})
			b.publish(1, hotRounds)
			b.forward(nil)
			assert.Zero(t, b.requireArrival())
			assert.Equal(t, 1, faults.Hits())
		})
	}
}

func TestBatchesFollowALeaderThatMoves(t *testing.T) {
	t.Parallel()
	cluster := kafkatest.Start(t, kfake.SeedTopics(1, "t"))
	b := newBacklog(t, cluster.Brokers, "t")
	b.tamper = func(n int64, conn net.Conn, request []byte) (int, error) {
		if n != 5 {
			return conn.Write(request)
		}
		defer func() { assert.NoError(t, cluster.MoveTopicPartition("t", 0, (cluster.LeaderFor("t", 0)+1)%3)) }()
		return loseReply(conn, request)
	}
	b.publish(1, hotRounds)
	b.forward(nil)
	assert.Zero(t, b.requireArrival())
}

// stamper is an interceptor that changes all it may of a record, but for the key.
type stamper struct {
	topic string
	at    time.Time
}

func (s stamper) OnSend(record *sarama.ProducerMessage) {
	record.Topic, record.Timestamp = s.topic, s.at.Add(-time.Duration(record.Value.Length())*time.Second)
	record.Headers = append(record.Headers, sarama.RecordHeader{Key: []byte("stamp")})
}

func TestABatchMakesTheSameRecordsAsPublish(t *testing.T) {
	t.Parallel()
	const n, step = 100, 20 // every step-th is also published alone
	for _, codec := range []sarama.CompressionCodec{sarama.CompressionNone, sarama.CompressionGZIP, sarama.CompressionSnappy, sarama.CompressionLZ4, sarama.CompressionZSTD} {
		t.Run(codec.String(), func(t *testing.T) {
			t.Parallel()
			db, tap, idempotent := testdb.New(t), &wiretap{}, codec != sarama.CompressionGZIP
			brokers, topic := newTopic(t, nil)
			p := newPublisher(t, brokers, kafka.Config{JavaPartitioning: true, ExistingTopicsOnly: true, Configure: func(s *sarama.Config) {
				tap.install(s)
				s.Producer.Compression, s.Producer.Idempotent = codec, idempotent
				s.Producer.Interceptors = []sarama.ProducerInterceptor{stamper{topic, time.Now().Truncate(time.Second)}}
			}})
			db.Exec(`select outbox.publish('t', repeat('x', i), key => 'k', uuid => i::text, metadata => '{"empty": ""}') from generate_series(0, $1::integer - 1) i`, n)
			forwardWith(t, db, p, "renamed")
			db.AwaitDrained()
			assert.Less(t, tap.requests.Load(), int64(n/4))
			for i := 0; i < n; i += step {
				msg := message.NewMessage(fmt.Sprint(i), []byte(strings.Repeat("x", i)))
				msg.Metadata.Set("empty", "")
				outbox.SetKey(msg, "k")
				require.NoError(t, p.Publish("renamed", msg))
			}

			seen := func(r *kgo.Record) []any {
				return []any{r.Partition, r.Key, r.Value, r.Headers, r.Timestamp, r.Attrs, r.ProducerID >= 0}
			}
			records := read(t, brokers, topic, n+n/step)
			for i, alone := range records[n:] {
				require.Equal(t, seen(alone), seen(records[i*step]))
			}
		})
	}
}
