package publisher_test

import (
	"context"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
)

func TestStoresAnyBytesInArgumentOrder(t *testing.T) {
	eachDriver(t, func(t *testing.T, db *testdb.DB, d driver) {
		everyByte := make([]byte, 256)
		for i := range everyByte {
			everyByte[i] = byte(i)
		}
		var sent []*message.Message
		texts := []string{"", "NULL", " ", `{"a",b}`, `\x00`, `'); --`, "é🙂\u2028\n", "$1"}
		for i, text := range texts {
			msg := message.NewMessage(text, [][]byte{everyByte, {}, nil, []byte(text)}[i%4])
			outbox.SetKey(msg, text)
			msg.Metadata.Set(text, text)
			sent = append(sent, msg)
		}
		pub := d.newPublisher(publisher.Config{})
		require.NoError(t, pub.Publish(`t'"\`, sent...))
		for _, msg := range sent {
			require.NoError(t, pub.Publish(`t'"\`, msg))
		}

		twice := slices.Concat(texts, texts)
		require.Equal(t, twice, logged(db))
		require.Equal(t, twice, testdb.Column[string](db, "select key from outbox.messages order by id"))
		require.Equal(t, []string{`t'"\`}, testdb.Column[string](db, "select distinct topic from outbox.messages"))
		metadata := testdb.Column[map[string]string](db, "select metadata from outbox.messages order by id")
		for i, payload := range testdb.Column[[]byte](db, "select payload from outbox.messages order by id") {
			require.Equal(t, string(sent[i%len(sent)].Payload), string(payload))
			require.Equal(t, map[string]string{twice[i]: twice[i]}, metadata[i])
		}
	})
}

type statementCounter struct{ atomic.Int64 }

func (c *statementCounter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	c.Add(1)
	return ctx
}

func (*statementCounter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestOneCallIsOneAtomicStatement(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	var statements statementCounter
	pub := newPublisher(t, testdb.Connect(t, db.URL, func(c *pgxpool.Config) { c.ConnConfig.Tracer = &statements }), publisher.Config{})
	var ids []string
	var messages []*message.Message
	for i := range 20_000 { // more than a statement could have parameters for
		ids = append(ids, strconv.Itoa(i))
		messages = append(messages, newMessage(ids[i]))
	}
	require.NoError(t, pub.Publish("t", messages...))
	require.EqualValues(t, 1, statements.Load())
	require.Equal(t, ids, logged(db))

	db.Exec("alter table outbox.messages add check (uuid <> 'refused')")
	require.Error(t, pub.Publish("t", newMessage("fine"), newMessage("refused")))
	require.Len(t, logged(db), len(ids))
}

func TestPublishLeavesItsMessagesAlone(t *testing.T) {
	t.Parallel()
	pub := newPublisher(t, testdb.New(t).Pool, publisher.Config{Key: func(string, *message.Message) string { return "k" }})
	msg := newMessage("m", withMetadata("a", "b"))
	outbox.SetDelay(msg, time.Hour)
	before := msg.Copy()
	require.NoError(t, pub.Close())
	require.NoError(t, pub.Publish("t", msg, &message.Message{}), "also after Close, and with no metadata map")
	require.True(t, before.Equals(msg))
	require.True(t, msg.Nack(), "it was not acked")
}

func TestKeyFunctionFillsInMissingKeys(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	pub := newPublisher(t, db.Pool, publisher.Config{Key: func(topic string, msg *message.Message) string { return topic + "/" + msg.UUID }})
	own := newMessage("b")
	outbox.SetKey(own, "own")
	require.NoError(t, pub.Publish("t", newMessage("a"), own))
	// Watermill's forwarder wraps each message, and its options with it.
	require.NoError(t, forwarder.NewPublisher(pub, forwarder.PublisherConfig{}).Publish("inner", newMessage("a"), own))
	require.Equal(t, []string{"t/a", "own", "inner/a", "own"}, testdb.Column[string](db, "select key from outbox.messages order by id"))
}

func TestDueTimeAndMaxAttempts(t *testing.T) {
	eachDriver(t, func(t *testing.T, db *testdb.DB, d driver) {
		pub := d.newPublisher(publisher.Config{})
		const inAnHour = "due_at - published_at between '59 min 59.9 s' and '61 min'"
		runAt := time.Date(2999, 1, 2, 3, 4, 5, 1, time.FixedZone("", 3600))
		for name, c := range map[string]struct {
			set  func(*message.Message)
			want string
		}{
			"none":           {func(*message.Message) {}, "due_at is null and max_attempts is null"},
			"delay":          {func(m *message.Message) { outbox.SetDelay(m, time.Hour) }, inAnHour},
			"negative delay": {func(m *message.Message) { outbox.SetDelay(m, -time.Hour) }, "due_at is null"},
			"longest delay":  {func(m *message.Message) { outbox.SetDelay(m, math.MaxInt64) }, "due_at > now() + '290 years'"},
			"rounded up":     {func(m *message.Message) { outbox.SetRunAt(m, runAt) }, "due_at = '2999-01-02 02:04:05.000001Z'"},
			"last one wins":  {func(m *message.Message) { outbox.SetRunAt(m, runAt); outbox.SetDelay(m, time.Hour) }, inAnHour},
			"attempts":       {func(m *message.Message) { outbox.SetMaxAttempts(m, 3) }, "max_attempts = 3 and metadata is null"},
			"Watermill's delay": {
				func(m *message.Message) { delay.Message(m, delay.For(time.Hour)) }, "due_at - published_at between '59 min' and '61 min'",
			},
			"Watermill's time, which it cuts to seconds": {
				func(m *message.Message) { delay.Message(m, delay.Until(time.Now().Add(time.Hour))) },
				"due_at >= (metadata ->> '_watermill_delayed_until')::timestamptz",
			},
			"Watermill's delay, republished after its time": {func(m *message.Message) {
				m.Metadata.Set(delay.DelayedForKey, "1h")
				m.Metadata.Set(delay.DelayedUntilKey, "2020-01-01T00:00:00Z")
			}, "due_at < now()"},
		} {
			require.NoError(t, pub.Publish("t", newMessage(name, c.set)))
			require.NoError(t, pub.Publish("t", newMessage(name, c.set), newMessage("another")))
			require.Equal(t, []bool{true, true}, testdb.Column[bool](db, "select "+c.want+" from outbox.messages where uuid = $1", name), name)
		}
	})
}

func TestBadInputIsRefusedByNameAndLeavesTheTransactionUsable(t *testing.T) {
	eachDriver(t, func(t *testing.T, db *testdb.DB, d driver) {
		tx := d.begin()
		pub := tx.bind(d.newPublisher(publisher.Config{}))
		long := strings.Repeat
		for topic, want := range map[string]string{
			"": "topic is empty", long("t", 256): "topic has 256 bytes", "a\x00": "topic contains a NUL", "\xff": "topic is not valid UTF-8", "a.*": "contains *",
		} {
			require.ErrorContains(t, pub.Publish(topic, newMessage("m")), want)
		}
		key := func(key string) *message.Message {
			return newMessage("m", func(m *message.Message) { outbox.SetKey(m, key) })
		}
		for want, msg := range map[string]*message.Message{
			"message is nil":                      nil,
			"payload has 16777217 bytes":          message.NewMessage("m", make([]byte, 16<<20+1)),
			"UUID has 256 bytes":                  newMessage(long("u", 256)),
			"UUID contains a NUL":                 newMessage("\x00"),
			"UUID is not valid UTF-8":             newMessage("\xff"),
			"key has 1025 bytes":                  key(long("k", 1025)),
			"key contains a NUL":                  key("\x00"),
			"key is not valid UTF-8":              key("\xed\xa0\x80"),
			"metadata is over the limit of 65536": newMessage("m", withMetadata("n", long("v", 64<<10))),
			`"n": its value contains a NUL`:       newMessage("m", withMetadata("n", "\x00")),
			`"n": its value is not valid UTF-8`:   newMessage("m", withMetadata("n", "\xff")),
			"its name contains a NUL":             newMessage("m", withMetadata("\x00", "v")),
			"tenant contains a NUL":               newMessage("m", func(m *message.Message) { outbox.SetTenant(m, "\x00") }),
			"tenant is not valid UTF-8":           newMessage("m", func(m *message.Message) { outbox.SetTenant(m, "\xff") }),
			`priority "1001" is not`:              newMessage("m", func(m *message.Message) { outbox.SetPriority(m, 1001) }),
			`maximum attempts "0"`:                newMessage("m", func(m *message.Message) { outbox.SetMaxAttempts(m, 0) }),
			"years 1 to 9998":                     newMessage("m", func(m *message.Message) { outbox.SetRunAt(m, time.Unix(1<<40, 0)) }),
			`"soon", not a duration`:              newMessage("m", withMetadata(delay.DelayedForKey, "soon")),
		} {
			err := pub.Publish("t", newMessage("fine"), msg)
			require.ErrorContains(t, err, want)
			require.ErrorContains(t, err, "message 2 of 2")
		}
		large := message.NewMessage("m", make([]byte, 16<<20))
		require.ErrorContains(t, pub.Publish("t", slices.Repeat([]*message.Message{large}, 17)...), "several calls")

		atTheLimits := key(long("k", 1024))
		atTheLimits.UUID = long("u", 255)
		atTheLimits.Metadata.Set("n", long("\x01", 64<<10-1))
		require.NoError(t, pub.Publish(long("t", 255), atTheLimits))
		require.NoError(t, tx.commit())
		require.Equal(t, []string{atTheLimits.UUID}, logged(db))
	})
}

func TestConfig(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t).Pool
	pub := newPublisher(t, pool, publisher.Config{MaxPayloadBytes: 3})
	require.NoError(t, pub.Publish("t", newMessage("123")))
	require.ErrorContains(t, pub.Publish("t", newMessage("1234")), "MaxPayloadBytes")

	for want, config := range map[string]publisher.Config{
		"MaxPayloadBytes -1": {MaxPayloadBytes: -1}, "MaxPayloadBytes 268435457": {MaxPayloadBytes: 256<<20 + 1}, "schema name": {Schema: "a b"},
	} {
		_, err := publisher.New(pool, config, nil)
		require.ErrorContains(t, err, want)
	}
	_, err := publisher.New(nil, publisher.Config{}, nil)
	require.ErrorContains(t, err, "nil")
	_, err = publisher.NewSQL(nil, publisher.Config{}, nil)
	require.ErrorContains(t, err, "nil")
}

func TestWakeUpFollowsTheCommitUnlessSwitchedOff(t *testing.T) {
	eachDriver(t, func(t *testing.T, db *testdb.DB, d driver) {
		wakeUps := listen(t, db)
		require.NoError(t, d.newPublisher(publisher.Config{NoNotify: true}).Publish("silent", newMessage("m")))
		tx := d.begin()
		pub := tx.bind(d.newPublisher(publisher.Config{}))
		require.NoError(t, pub.Publish("a", newMessage("m")))
		require.NoError(t, pub.Publish("b", newMessage("m"), newMessage("m")))
		require.Empty(t, wakeUps())
		require.NoError(t, tx.commit())
		require.Equal(t, []string{"a", "b"}, wakeUps())
	})
}

// A commit that notifies takes a lock that all such commits of the cluster share.
func TestFewOfManyConcurrentTransactionsNotify(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	wakeUps := listen(t, db)
	pub := newPublisher(t, db.Pool, publisher.Config{})
	const transactions = 14
	// One may notify in each 50 ms, so a round that took long proves nothing, and is repeated.
	for deadline := time.Now().Add(testdb.Patience); ; {
		var open []pgx.Tx
		for range transactions {
			open = append(open, db.Begin())
		}
		began := time.Now()
		for _, tx := range open {
			require.NoError(t, pub.InTx(tx).Publish("t", newMessage("m")))
		}
		periods := 2 + int(time.Since(began)/(50*time.Millisecond))
		for _, tx := range open {
			require.NoError(t, tx.Commit(t.Context()))
		}
		sent := wakeUps()
		require.NotEmpty(t, sent)
		require.LessOrEqual(t, len(sent), periods)
		if periods <= transactions/4 {
			return
		}
		require.True(t, time.Now().Before(deadline), "no round was quick enough to show anything")
	}
}
