package deploy

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/subscriber"
)

const (
	topic    = "order.created"
	pattern  = "order.*"
	poll     = 20 * time.Millisecond
	noticing = 10 * time.Millisecond
)

func TestMain(m *testing.M) {
	testdb.Settings = append(testdb.Settings, "wal_level=logical")
	testdb.Main(m)
}

// named makes a message whose UUID and payload are a name such as "acked:1", and whose
// key is the part before the colon.
func named(name string) *message.Message {
	msg := message.NewMessage(name, []byte(name))
	outbox.SetKey(msg, keyOf(name))
	return msg
}

func keyOf(name string) string {
	key, _, _ := strings.Cut(name, ":")
	return key
}

// byKey groups names, and keeps their order.
func byKey(names ...string) map[string][]string {
	groups := map[string][]string{}
	for _, name := range names {
		groups[keyOf(name)] = append(groups[keyOf(name)], name)
	}
	return groups
}

func newPublisher(t *testing.T, pool *pgxpool.Pool, config publisher.Config) *publisher.Publisher {
	t.Helper()
	pub, err := publisher.New(pool, config, nil)
	require.NoError(t, err)
	return pub
}

func publish(t *testing.T, pub message.Publisher, names ...string) {
	t.Helper()
	var messages []*message.Message
	for _, name := range names {
		messages = append(messages, named(name))
	}
	require.NoError(t, pub.Publish(topic, messages...))
}

func newSubscriber(t *testing.T, pool *pgxpool.Pool, config subscriber.Config, logger watermill.LoggerAdapter) *subscriber.Subscriber {
	t.Helper()
	sub, err := subscriber.New(pool, config, logger)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, sub.Close()) })
	return sub
}

// notes is a list that goroutines add to.
type notes struct {
	mu   sync.Mutex
	list []string
}

func (n *notes) add(note string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.list = append(n.list, note)
}

func (n *notes) all() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return append([]string(nil), n.list...)
}

func (n *notes) await(t *testing.T, text string) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Contains(t, strings.Join(n.all(), "\n"), text)
	}, testdb.Patience, noticing)
}

// errorLog is a logger that keeps errors.
type errorLog struct {
	watermill.NopLogger
	notes
}

func (l *errorLog) Error(text string, err error, _ watermill.LogFields) {
	l.add(text + ": " + err.Error())
}

func (l *errorLog) With(watermill.LogFields) watermill.LoggerAdapter { return l }

// consumer acks everything that a group gets, and notes its payload.
type consumer struct {
	received notes
	log      errorLog
	sub      *subscriber.Subscriber
}

func consume(t *testing.T, pool *pgxpool.Pool, config subscriber.Config) *consumer {
	t.Helper()
	c := &consumer{}
	if config.PollInterval == 0 {
		config.PollInterval = poll
	}
	c.sub = newSubscriber(t, pool, config, &c.log)
	messages, err := c.sub.Subscribe(context.Background(), pattern)
	require.NoError(t, err)
	go func() {
		for msg := range messages {
			c.received.add(string(msg.Payload))
			msg.Ack()
		}
	}()
	return c
}

// awaitQuiet waits until a group has passed the whole log and has nothing to run now.
func awaitQuiet(db *testdb.DB, group string) {
	db.Await(`
		select s.epoch = (select epoch from outbox.settings)
		   and (select cluster from outbox.settings) = (select system_identifier from pg_control_system())
		   and not exists (select from outbox.messages m where not outbox.admitted(s, m.id, m.xid))
		   and not exists (
		       select from outbox.deliveries d
		       where d.subscription_id = s.id and (d.state = 'leased' or d.state = 'due' and d.due_at <= now()))
		from outbox.subscriptions s
		where s.consumer_group = $1 and s.pattern = $2`, group, pattern)
}

// run runs one of PostgreSQL's client programs on a database, and returns its output.
func run(t *testing.T, db *testdb.DB, input []byte, program string, args ...string) []byte {
	t.Helper()
	cmd := db.Server.Command(program, append(args, "--dbname="+db.URL)...)
	var complaints bytes.Buffer
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &complaints
	output, err := cmd.Output()
	require.NoError(t, err, complaints.String())
	return output
}

func dump(t *testing.T, db *testdb.DB, args ...string) []byte {
	t.Helper()
	return run(t, db, nil, "pg_dump", args...)
}

func restore(t *testing.T, db *testdb.DB, script []byte) {
	t.Helper()
	run(t, db, script, "psql", "--no-psqlrc", "--quiet", "--single-transaction", "--set=ON_ERROR_STOP=1", "--file=-")
}

// nextXID is the first transaction id that the cluster has not used.
func nextXID(db *testdb.DB) int64 {
	return testdb.Value[int64](db, `select pg_current_xact_id()::text::bigint + 1`)
}

// useXIDs uses up the cluster's transaction ids as far as this one.
func useXIDs(db *testdb.DB, upto int64) {
	db.Exec(`create or replace procedure public.use_xids(upto bigint) language plpgsql as $$
		begin
			while pg_current_xact_id()::text::bigint < upto loop
				commit;
			end loop;
		end $$`)
	db.Exec(`call public.use_xids($1)`, upto)
	db.Exec(`drop procedure public.use_xids`)
}
