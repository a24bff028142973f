//go:build kafka

package kafka_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// javaRecord is a record as Consume.java sees it. Null is nil, and empty is not.
type javaRecord struct {
	Topic      string
	Key, Value []byte
	Headers    map[string][]byte
}

func TestTheJavaConsumerReadsEveryCompression(t *testing.T) {
	t.Parallel()
	db, brokers := testdb.New(t), realCluster(t).Addrs()
	// The last spans several blocks of snappy and of lz4.
	payloads := append(forwardtest.Payloads(), bytes.Repeat([]byte("many blocks "), 20_000))
	codecs := map[string]uint8{"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4} // as in a batch's attributes

	var destinations, routes string
	var want []javaRecord
	topics := map[string]string{}
	for codec := range codecs {
		topic := topicName()
		topics[codec] = topic
		createTopic(t, brokers, topic, sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: -1})
		for _, tombstones := range []bool{false, true} {
			name := fmt.Sprint(codec, "-", tombstones)
			destinations += fmt.Sprintf("\n  %s: {type: kafka, brokers: '${KAFKA_BROKERS}', topic: %s, compression: %s, tombstones: %t}", name, topic, codec, tombstones)
			routes += fmt.Sprintf("\n  - {match: %s, to: %[1]s}", name)
			for i, payload := range payloads {
				record := javaRecord{Topic: topic, Value: append([]byte{}, payload...), Headers: map[string][]byte{
					wmkafka.UUIDHeaderKey: fmt.Append(nil, name, "-", i), "naïve": []byte("é"), "empty": {},
				}}
				if i > 0 {
					record.Key = fmt.Append(nil, "clé-", i)
				}
				if tombstones && len(payload) == 0 {
					record.Value = nil
				}
				want = append(want, record)
				db.Exec(`select outbox.publish($1, coalesce($2::bytea, ''), key => $3, uuid => $4, metadata => '{"naïve": "é", "empty": ""}')`,
					name, payload, string(record.Key), string(record.Headers[wmkafka.UUIDHeaderKey]))
			}
		}
	}
	require.Contains(t, burstCommand(t, db, "destinations:"+destinations+"\nroutes:"+routes), fmt.Sprint("delivered=", len(want)))

	for codec, attribute := range codecs {
		for _, record := range read(t, brokers, topics[codec], len(want)/len(codecs)) {
			assert.Equal(t, attribute, record.Attrs.CompressionType(), codec)
		}
	}
	got := runJava[[]javaRecord](t, "Consume.java", map[string]any{"topics": slices.Collect(maps.Values(topics)), "records": len(want)})
	assert.ElementsMatch(t, want, got)
}

func TestTheJavaPartitionerAgreesWithTheJavaProducer(t *testing.T) {
	t.Parallel()
	const count = 7
	db, brokers, topic := testdb.New(t), realCluster(t).Addrs(), topicName()
	createTopic(t, brokers, topic, sarama.TopicDetail{NumPartitions: count, ReplicationFactor: -1})
	// Murmur2 takes four bytes at a time, and the rest one by one. Java's bytes have a sign.
	var keys []string
	for _, end := range []string{"a", "order-42", "é", "注文", "🙂"} {
		for length := range 100 {
			keys = append(keys, strings.Repeat(string(rune('0'+length%10)), length)+end)
		}
	}
	db.Exec(`select outbox.publish($1, '', key => key) from unnest($2::text[]) key`, topic, keys)
	burstCommand(t, db, `
destinations: {bus: {type: kafka, brokers: "${KAFKA_BROKERS}", partitioner: java}}
routes: [{match: "*", to: bus}]`)
	ours := map[string]int32{}
	for _, record := range read(t, brokers, topic, len(keys)) {
		ours[string(record.Key)] = record.Partition
	}

	java := runJava[map[string]int32](t, "Produce.java", map[string]any{"topic": topic, "keys": keys})
	require.Len(t, java, len(keys))
	assert.Len(t, slices.Compact(slices.Sorted(maps.Values(java))), count)
	assert.Equal(t, java, ours)
}

// runJava runs a program of testdata, which takes the brokers as its argument, and reads and writes JSON.
func runJava[Output any](t *testing.T, file string, input any) (output Output) {
	t.Helper()
	cmd, err := localserver.Java("testdata", file, strings.Join(realCluster(t).Addrs(), ","))
	require.NoError(t, err)
	stdin, err := json.Marshal(input)
	require.NoError(t, err)
	var stdout, stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(stdin), &stdout, &stderr
	require.NoError(t, cmd.Start())
	defer time.AfterFunc(testdb.Patience, func() { _ = cmd.Process.Kill() }).Stop()
	require.NoError(t, cmd.Wait(), "%s", &stderr)
	require.NoError(t, json.Unmarshal(stdout.Bytes(), &output), "%s", &stdout)
	return output
}
