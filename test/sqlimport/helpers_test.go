package sqlimport_test

import (
	"database/sql"
	"fmt"
	"strconv"
	"testing"
	"time"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/sqlimport"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// legacy is a database on which the real watermill-sql has been at work.
type legacy struct {
	*testdb.DB
	t       *testing.T
	sql     *sql.DB
	schema  wmsql.DefaultPostgreSQLSchema
	offsets wmsql.DefaultPostgreSQLOffsetsAdapter
}

func newLegacy(t *testing.T) *legacy {
	t.Parallel()
	db := testdb.New(t)
	old := &legacy{DB: db, t: t, sql: stdlib.OpenDBFromPool(db.Pool)}
	t.Cleanup(func() { require.NoError(t, old.sql.Close()) })
	return old
}

// publisher publishes on the database, creating tables, or in a transaction.
func (old *legacy) publisher(on wmsql.ContextExecutor) message.Publisher {
	_, inTx := on.(*sql.Tx)
	pub, err := wmsql.NewPublisher(on, wmsql.PublisherConfig{SchemaAdapter: old.schema, AutoInitializeSchema: !inTx}, nil)
	require.NoError(old.t, err)
	return pub
}

func (old *legacy) publish(topic string, messages ...*message.Message) {
	require.NoError(old.t, old.publisher(old.sql).Publish(topic, messages...))
}

func (old *legacy) begin() *sql.Tx {
	tx, err := old.sql.BeginTx(old.t.Context(), nil)
	require.NoError(old.t, err)
	old.t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

func (old *legacy) subscribe(topic, group string) (<-chan *message.Message, message.Subscriber) {
	sub, err := wmsql.NewSubscriber(old.sql, wmsql.SubscriberConfig{
		ConsumerGroup: group, SchemaAdapter: old.schema, OffsetsAdapter: old.offsets,
		InitializeSchema: true, PollInterval: 10 * time.Millisecond, RetryInterval: 10 * time.Millisecond,
	}, nil)
	require.NoError(old.t, err)
	old.t.Cleanup(func() { _ = sub.Close() })
	messages, err := sub.Subscribe(old.t.Context(), topic)
	require.NoError(old.t, err)
	return messages, sub
}

// consume acks n messages as a group, and stops while it holds the next.
func (old *legacy) consume(topic, group string, n int) {
	messages, sub := old.subscribe(topic, group)
	for range n {
		testdb.Receive(old.t, messages).Ack()
	}
	if n > 0 {
		testdb.Receive(old.t, messages)
	}
	require.NoError(old.t, sub.Close())
}

func (old *legacy) run(topic string, config sqlimport.Config) (sqlimport.Result, error) {
	return sqlimport.Import(old.t.Context(), old.Pool, topic, config)
}

func (old *legacy) mustRun(topic string, config sqlimport.Config) sqlimport.Result {
	old.t.Helper()
	result, err := old.run(topic, config)
	require.NoError(old.t, err)
	return result
}

// outbox returns an expression's value for each message in the outbox, in order.
func (old *legacy) outbox(expression string) []string {
	return testdb.Column[string](old.DB, `select (`+expression+`)::text from outbox.messages order by id`)
}

// numbers returns the texts of from to to.
func numbers(from, to int) []string {
	texts := []string{}
	for n := from; n <= to; n++ {
		texts = append(texts, strconv.Itoa(n))
	}
	return texts
}

// numbered returns messages whose UUIDs are from to to.
func numbered(from, to int) []*message.Message {
	var messages []*message.Message
	for _, n := range numbers(from, to) {
		messages = append(messages, message.NewMessage(n, fmt.Appendf(nil, `{"n": %s}`, n)))
	}
	return messages
}
