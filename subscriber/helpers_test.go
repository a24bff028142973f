package subscriber_test

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testdb"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/subscriber"
)

// children are the roles in which tests run this binary as another process.
var children = map[string]func(args []string){}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && children[os.Args[1]] != nil {
		children[os.Args[1]](os.Args[2:])
		return
	}
	testdb.Main(m)
}

func noWait(int) time.Duration   { return 0 }
func longWait(int) time.Duration { return time.Hour }

// keyed makes a message whose UUID and payload are id.
func keyed(key, id string) *message.Message {
	msg := message.NewMessage(id, []byte(id))
	outbox.SetKey(msg, key)
	return msg
}

func newPublisher(t *testing.T, pool *pgxpool.Pool) *publisher.Publisher {
	t.Helper()
	pub, err := publisher.New(pool, publisher.Config{}, nil)
	require.NoError(t, err)
	return pub
}

func publish(t *testing.T, db *testdb.DB, topic string, messages ...*message.Message) {
	t.Helper()
	require.NoError(t, newPublisher(t, db.Pool).Publish(topic, messages...))
}

// newSubscriber polls often and shuts down quickly, unless the config says otherwise.
func newSubscriber(t *testing.T, pool *pgxpool.Pool, config subscriber.Config) *subscriber.Subscriber {
	t.Helper()
	if config.PollInterval == 0 {
		config.PollInterval = 50 * time.Millisecond
	}
	if config.ShutdownGrace == 0 {
		config.ShutdownGrace = time.Millisecond
	}
	var logger watermill.LoggerAdapter
	if testing.Verbose() {
		logger = watermill.NewStdLoggerWithOut(t.Output(), false, false)
	}
	sub, err := subscriber.New(pool, config, logger)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, sub.Close()) })
	return sub
}

func subscribe(t *testing.T, pool *pgxpool.Pool, topic string, config subscriber.Config) <-chan *message.Message {
	t.Helper()
	messages, err := newSubscriber(t, pool, config).Subscribe(context.Background(), topic)
	require.NoError(t, err)
	return messages
}

// expect receives the message with this UUID, and leaves it unsettled.
func expect(t *testing.T, messages <-chan *message.Message, id string) *message.Message {
	t.Helper()
	msg := testdb.Receive(t, messages)
	require.Equal(t, id, msg.UUID)
	return msg
}

// ackNext acks n messages and returns their UUIDs.
func ackNext(t *testing.T, messages <-chan *message.Message, n int) []string {
	t.Helper()
	ids := make([]string, n)
	for i := range ids {
		msg := testdb.Receive(t, messages)
		ids[i] = msg.UUID
		msg.Ack()
	}
	return ids
}

func attempt(msg *message.Message) int {
	d, _ := outbox.DeliveryFrom(msg.Context())
	return d.Attempt
}
