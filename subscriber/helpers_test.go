package subscriber_test

import (
	"context"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/testkit/testproxy"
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

// numbered returns the UUIDs prefix1 to prefixN.
func numbered(prefix string, n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = prefix + strconv.Itoa(i+1)
	}
	return ids
}

// run makes n messages of one key, with the UUIDs numbered(key, n).
func run(key string, n int) []*message.Message {
	var messages []*message.Message
	for _, id := range numbered(key, n) {
		messages = append(messages, keyed(key, id))
	}
	return messages
}

// receiveByID receives n messages in any order, and leaves them unsettled.
func receiveByID(t *testing.T, messages <-chan *message.Message, n int) map[string]*message.Message {
	t.Helper()
	byID := map[string]*message.Message{}
	for range n {
		msg := testdb.Receive(t, messages)
		require.NotContains(t, byID, msg.UUID)
		byID[msg.UUID] = msg
	}
	return byID
}

// expectNothing shows that no message can run now: markers published one after the other
// arrive with nothing before or between them.
func expectNothing(t *testing.T, db *testdb.DB, messages <-chan *message.Message) {
	t.Helper()
	for range 2 {
		publish(t, db, "t", keyed("", "marker"))
		expect(t, messages, "marker").Ack()
	}
}

// awaitEnd waits for a subscription's channel to close with no further message.
func awaitEnd(t *testing.T, messages <-chan *message.Message) {
	t.Helper()
	select {
	case msg, open := <-messages:
		require.False(t, open, "received %v", msg)
	case <-time.After(testdb.Patience):
		require.FailNow(t, "the channel did not close")
	}
}

// warmUp shows a worker quick handlers, after which it leases runs of a key and not single
// messages. It returns when they are stored.
func warmUp(t *testing.T, db *testdb.DB, messages <-chan *message.Message) {
	t.Helper()
	publish(t, db, "t", run("warm", 300)...)
	ackNext(t, messages, 300)
	db.AwaitDrained()
}

// unfinished describes each delivery, in log order, as "UUID state attempts".
func unfinished(db *testdb.DB) []string {
	return testdb.Column[string](db, `select concat_ws(' ', m.uuid, d.state, d.attempts)
		from outbox.deliveries d join outbox.messages m on m.id = d.message_id order by m.id`)
}

// awaitState waits until the delivery of the message with this UUID is in a state.
func awaitState(db *testdb.DB, id, state string) {
	db.Await(`select exists (select from outbox.deliveries d join outbox.messages m on m.id = d.message_id
		where m.uuid = $1 and d.state::text = $2)`, id, state)
}

// errorLog is a logger that passes on the errors it is given, while there is room.
type errorLog struct {
	watermill.NopLogger
	entries chan logEntry
}

type logEntry struct {
	text string
	err  error
	at   time.Time
}

func newErrorLog() errorLog { return errorLog{entries: make(chan logEntry, 1000)} }

func (l errorLog) With(watermill.LogFields) watermill.LoggerAdapter { return l }

func (l errorLog) Error(text string, err error, _ watermill.LogFields) {
	select {
	case l.entries <- logEntry{text, err, time.Now()}:
	default:
	}
}

// await returns the next entry whose text contains part.
func (l errorLog) await(t *testing.T, part string) logEntry {
	t.Helper()
	for {
		if entry := testdb.Receive(t, l.entries); strings.Contains(entry.text, part) {
			return entry
		}
	}
}

// subscribeLogged is subscribe with the worker's errors, and with no defaults changed.
func subscribeLogged(t *testing.T, pool *pgxpool.Pool, config subscriber.Config) (<-chan *message.Message, errorLog) {
	t.Helper()
	log := newErrorLog()
	sub, err := subscriber.New(pool, config, log)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, sub.Close()) })
	messages, err := sub.Subscribe(context.Background(), "t")
	require.NoError(t, err)
	return messages, log
}

// throughProxy returns a pool whose network the test can break.
func throughProxy(t *testing.T, db *testdb.DB) (*pgxpool.Pool, *testproxy.Proxy) {
	t.Helper()
	proxy := testproxy.New(t, db.URL)
	pool := testdb.Connect(t, proxy.URL)
	t.Cleanup(func() {
		proxy.Resume()
		proxy.Cut()
	})
	return pool, proxy
}
