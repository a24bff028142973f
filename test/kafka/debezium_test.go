//go:build kafka

package kafka_test

import (
	"cmp"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// debeziumCase is one row of an outbox table. Its record must be the same from Debezium and
// from the trigger and config file of docs/debezium.md, but for what differs describes.
type debeziumCase struct {
	name         string
	settings     map[string]string // the connector's; the converters are StringConverter unless named
	column       string            // the payload's type, if not jsonb
	key, payload any               // nil is NULL
	edit         [2]string         // a change to the trigger that the page advises
	// differs turns our record into Debezium's.
	differs func(*recordShape)
}

// recordShape is what a consumer sees of a record, but for its time.
type recordShape struct {
	Key, Value []byte
	Headers    map[string][]byte
	Partition  int32
}

// anyPartition stands for that of a record whose key is null, or differs.
const anyPartition = -1

func debeziumCases() []debeziumCase {
	const (
		jsonConverter = "org.apache.kafka.connect.json.JsonConverter"
		order         = `{"total":10.50,  "id":7, "note":null, "who":"Zo\u00eb \"Z\"\n"}`
		payload       = "coalesce(new.payload::text, '')"
		quoted        = "coalesce(to_json(new.payload::text)::text, 'null')"
	)
	var (
		jsonKey    = map[string]string{"key.converter": jsonConverter, "key.converter.schemas.enable": "false"}
		jsonValue  = map[string]string{"value.converter": jsonConverter, "value.converter.schemas.enable": "false"}
		expanded   = map[string]string{"transforms.outbox.table.expand.json.payload": "true"}
		tombstones = map[string]string{"transforms.outbox.route.tombstone.on.empty.payload": "true"}
	)
	maps.Copy(expanded, jsonValue)
	value := func(text string) func(*recordShape) { return func(r *recordShape) { r.Value = []byte(text) } }
	key := func(text string) func(*recordShape) {
		return func(r *recordShape) { r.Key, r.Partition = []byte(text), anyPartition }
	}
	return []debeziumCase{
		{name: "jsonb", key: "order-1", payload: order},
		{name: "text", column: "text", key: "注文-2", payload: order},
		{
			name: "bytea", column: "bytea", key: "3", payload: forwardtest.Payloads()[0],
			settings: map[string]string{"value.converter": "io.debezium.converters.BinaryDataConverter"},
			edit:     [2]string{payload, "coalesce(new.payload, '')"},
		},
		{name: "a null payload", key: "order-4"},
		{name: "a null payload as a tombstone", settings: tombstones, key: "order-5"},
		{name: "an empty payload as a tombstone", settings: tombstones, column: "text", key: "order-6", payload: ""},
		{name: "an empty payload", column: "text", key: "order-7", payload: "", differs: value("")},
		{name: "a null key", payload: order},
		{name: "an empty key", key: "", payload: order, differs: key("")},
		{
			name: "an additional header", key: "order-8", payload: order,
			settings: map[string]string{"transforms.outbox.table.fields.additional.placement": "type:header:eventType"},
			edit:     [2]string{"uuid =>", "metadata => jsonb_build_object('eventType', new.type), uuid =>"},
		},
		{name: "a JSON key", settings: jsonKey, key: "order-9", payload: order, differs: key(`"order-9"`)},
		{
			name: "a JSON key, quoted by the trigger", settings: jsonKey, key: `é "10"`, payload: order,
			edit: [2]string{"new.aggregateid", "to_json(new.aggregateid)::text"},
		},
		{name: "a JSON value", settings: jsonValue, key: "order-11", payload: `{"id":7}`, differs: value(`"{\"id\": 7}"`)},
		{
			name: "a JSON value, quoted by the trigger", settings: jsonValue, key: "order-12", payload: order,
			edit: [2]string{payload, quoted},
		},
		{name: "a null JSON value", settings: jsonValue, key: "order-13", differs: value("null")},
		{name: "a null JSON value, quoted by the trigger", settings: jsonValue, key: "order-16", edit: [2]string{payload, quoted}},
		{name: "an expanded value", settings: expanded, key: "order-14", payload: `{"id":7, "note":null, "total":10.50}`, differs: value(`{"id":7,"total":10.5}`)},
		{
			name: "a JSON key with its schema", settings: map[string]string{"key.converter": jsonConverter}, key: "order-15", payload: order,
			differs: key(`{"schema":{"type":"string","optional":true},"payload":"order-15"}`),
		},
	}
}

func TestRecordsHaveTheShapeOfDebeziums(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("../../docs/debezium.md")
	require.NoError(t, err)
	page, cases := string(text), debeziumCases()
	db, brokers, aggregate := testdb.New(t), realCluster(t).Addrs(), topicName()
	topic := "outbox.event." + aggregate
	createTopic(t, brokers, topic, sarama.TopicDetail{NumPartitions: 7, ReplicationFactor: -1})

	captured := time.Now().Add(-time.Hour).Truncate(time.Millisecond)
	var rows []map[string]any
	for _, c := range cases {
		row := c.insert(t, db, page, aggregate)
		row["capturedAt"] = captured.UnixMilli()
		rows = append(rows, row)
	}
	sending := time.Now().Truncate(time.Millisecond)
	burstCommand(t, db, firstBlock(t, page, "yaml"))
	ours := read(t, brokers, topic, len(cases))

	require.Equal(t, slices.Repeat([]string{topic}, len(cases)), runJava[[]string](t, "Route.java", rows))
	theirs := slices.DeleteFunc(read(t, brokers, topic, 2*len(cases)), func(r *kgo.Record) bool {
		return slices.ContainsFunc(ours, func(our *kgo.Record) bool { return our.Partition == r.Partition && our.Offset == r.Offset })
	})

	for i, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			got, sent := shapeWithID(t, ours, rows[i]["id"])
			want, stamped := shapeWithID(t, theirs, rows[i]["id"])
			if c.differs != nil {
				assert.NotEqual(t, want, got)
				c.differs(&got)
			}
			if got.Partition == anyPartition {
				want.Partition = anyPartition
			}
			assert.Equal(t, want, got)
			assert.Equal(t, captured.UnixMilli(), stamped.UnixMilli())
			assert.False(t, sent.Before(sending), "our timestamp is that of the send")
		})
	}
}

// insert puts the row in a new table with the page's trigger, and returns it as Route.java takes it.
func (c debeziumCase) insert(t *testing.T, db *testdb.DB, page, aggregate string) map[string]any {
	t.Helper()
	column, trigger := cmp.Or(c.column, "jsonb"), firstBlock(t, page, "sql")
	if from, to := c.edit[0], c.edit[1]; from != "" {
		require.Contains(t, trigger, from)
		require.Contains(t, page, strings.TrimSuffix(to, ", "+from))
		trigger = strings.Replace(trigger, from, to, 1)
	}
	db.Exec(`drop table if exists outboxevent; drop function if exists publish_outboxevent;
		create table outboxevent (id uuid primary key, aggregatetype varchar(255), aggregateid varchar(255), type varchar(255), payload ` + column + `);` + trigger)
	// Logical decoding yields a column's text form.
	bytes := `convert_to(payload::text, 'UTF8')`
	if column == "bytea" {
		bytes = "payload"
	}
	row := testdb.Value[map[string]any](db, `insert into outboxevent values (gen_random_uuid(), $1, $2, 'OrderCreated', $3::`+column+`)
		returning to_jsonb(outboxevent) || jsonb_build_object('payload', translate(encode(`+bytes+`, 'base64'), e'\n', ''))`, aggregate, c.key, c.payload)
	settings := map[string]string{}
	maps.Copy(settings, c.settings)
	row["settings"], row["payloadType"] = settings, column
	return row
}

func firstBlock(t *testing.T, page, language string) string {
	t.Helper()
	block := regexp.MustCompile("(?ms)^```" + language + "\r?\n(.*?)^```").FindStringSubmatch(page)
	require.NotNil(t, block, "the page has no %s", language)
	return block[1]
}

func shapeWithID(t *testing.T, records []*kgo.Record, id any) (recordShape, time.Time) {
	t.Helper()
	for _, r := range records {
		shape := recordShape{Key: r.Key, Value: r.Value, Headers: map[string][]byte{}, Partition: r.Partition}
		for _, header := range r.Headers {
			shape.Headers[header.Key] = header.Value
		}
		if r.Key == nil {
			shape.Partition = anyPartition
		}
		if string(shape.Headers["id"]) == id {
			return shape, r.Timestamp
		}
	}
	require.FailNow(t, "no record has the id", "%v", id)
	panic("unreachable")
}
