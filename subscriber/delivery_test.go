package subscriber_test

import (
	"bytes"
	"context"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestDeliversTheMessageAndItsFacts(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	sent := keyed("order-42", "m")
	sent.Metadata.Set("trace", `é "quoted" \ 🙂`)
	publish(t, db, "order.created", sent)

	type name struct{}
	ctx := context.WithValue(t.Context(), name{}, "value")
	messages, err := newSubscriber(t, db.Pool, subscriber.Config{ConsumerGroup: "points"}).Subscribe(ctx, "order.*")
	require.NoError(t, err)
	msg := expect(t, messages, "m")
	require.True(t, sent.Equals(msg), "received %v", msg)
	require.Equal(t, "value", msg.Context().Value(name{}))
	d, ok := outbox.DeliveryFrom(msg.Context())
	require.True(t, ok)
	require.True(t, d.PublishedAt.Equal(testdb.Value[time.Time](db, "select published_at from outbox.messages")))
	require.Equal(t, outbox.Delivery{
		Topic: "order.created", Key: "order-42", ConsumerGroup: "points", Pattern: "order.*", Attempt: 1, PublishedAt: d.PublishedAt,
	}, d)

	require.NoError(t, msg.Context().Err())
	msg.Ack()
	testdb.AwaitClosed(t, msg.Context().Done())
	db.AwaitDrained()
	require.Empty(t, unfinished(db))
}

func TestPayloadsArriveByteForByte(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	payloads := [][]byte{everyByte, []byte(" {\"b\" :1,\n\"a\": 1.0, \"a\":2}\t"), {}, nil, bytes.Repeat(everyByte, 16<<20/256)}
	messages := subscribe(t, db.Pool, "t", subscriber.Config{PrefetchBytes: 1024})
	for _, payload := range payloads {
		publish(t, db, "t", message.NewMessage("", payload))
		msg := expect(t, messages, "")
		require.True(t, bytes.Equal(payload, msg.Payload), "a payload of %d bytes changed", len(payload))
		require.NotNil(t, msg.Payload, "nil arrives as empty")
		require.NotNil(t, msg.Metadata)
		msg.Ack()
	}
}

func TestKeysThatLookLikeSyntaxKeepTheirOrder(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	messages := subscribe(t, db.Pool, "t", subscriber.Config{Backoff: noWait})
	for _, key := range []string{"NULL", "*", " ", `{"a",b}`, `\`, "'; --", "é🙂", strings.Repeat("k", 1024)} {
		publish(t, db, "t", keyed(key, "first"), keyed(key, "second"))
		expect(t, messages, "first").Nack()
		first := expect(t, messages, "first")
		require.Equal(t, key, outbox.Key(first))
		expectNothing(t, db, messages)
		first.Ack()
		expect(t, messages, "second").Ack()
	}
}

func TestEachGroupAndPatternGetsItsOwnCopy(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	early := subscribe(t, db.Pool, "t", subscriber.Config{ConsumerGroup: "early"})
	publish(t, db, "t", run("k", 3)...)
	require.Equal(t, numbered("k", 3), ackNext(t, early, 3))
	db.AwaitDrained()

	require.Equal(t, numbered("k", 3), ackNext(t, subscribe(t, db.Pool, "t", subscriber.Config{ConsumerGroup: "late"}), 3))
	require.Equal(t, numbered("k", 3), ackNext(t, subscribe(t, db.Pool, "t*", subscriber.Config{ConsumerGroup: "early"}), 3))
	expectNothing(t, db, early)
}

func TestPatterns(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	for _, topic := range []string{"order", "order.created", "order.item.added", "orderXcreated", "a_c", "abc", "a%", `a\c`, "$job/mail"} {
		publish(t, db, topic, keyed("k", topic))
	}
	for pattern, want := range map[string][]string{
		"order":         {"order"},
		"Order":         {},
		"order.created": {"order.created"},
		"order.*":       {"order.created", "order.item.added"},
		"*.*ed":         {"order.created", "order.item.added"},
		"a_c":           {"a_c"},
		"a%":            {"a%"},
		`a\*`:           {`a\c`},
		"$job/*":        {"$job/mail"},
		"*":             {"order", "order.created", "order.item.added", "orderXcreated", "a_c", "abc", "a%", `a\c`},
	} {
		require.Equal(t, want, ackNext(t, subscribe(t, db.Pool, pattern, subscriber.Config{}), len(want)), pattern)
	}
	db.AwaitDrained() // a message too many would stay leased
}

func TestRareTopicIsFoundBehindMuchOtherTraffic(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec("insert into outbox.messages (topic, uuid, payload) select 'other', '', '' from generate_series(1, 45000)")
	publish(t, db, "t", keyed("", "rare"))
	expect(t, subscribe(t, db.Pool, "t", subscriber.Config{PollInterval: time.Hour}), "rare").Ack()
}

func TestStartAtNewestMeansCommittedAfterTheSubscription(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	open := db.Begin()
	require.NoError(t, newPublisher(t, db.Pool).InTx(open).Publish("t", keyed("k", "open")))
	publish(t, db, "t", keyed("k", "before"))
	config := subscriber.Config{StartAtNewest: true}
	require.NoError(t, newSubscriber(t, db.Pool, config).SubscribeInitialize("t"))
	require.NoError(t, open.Commit(t.Context()))
	publish(t, db, "t", keyed("k", "after"))

	require.Equal(t, []string{"open", "after"}, ackNext(t, subscribe(t, db.Pool, "t", config), 2))
}

func TestOpenTransactionHoldsBackOnlyItsOwnMessages(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	messages := subscribe(t, db.Pool, "t", subscriber.Config{})
	pub := newPublisher(t, db.Pool)
	late, rolledBack := db.Begin(), db.Begin()
	require.NoError(t, pub.InTx(late).Publish("t", keyed("k", "late")))
	require.NoError(t, pub.InTx(rolledBack).Publish("t", keyed("k", "rolled back")))
	publish(t, db, "t", keyed("k", "overtakes"))
	expect(t, messages, "overtakes").Ack()
	db.AwaitDrained()

	require.NoError(t, rolledBack.Rollback(t.Context()))
	require.NoError(t, late.Commit(t.Context()))
	expect(t, messages, "late").Ack()
	expectNothing(t, db, messages)
	db.AwaitDrained()
}

func TestUnrelatedTransactionAndBlockedHandlerStallNothing(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec("create table unrelated (n int)")
	open := db.Begin()
	_, err := open.Exec(t.Context(), "insert into unrelated values (1)")
	require.NoError(t, err)

	messages := subscribe(t, db.Pool, "t", subscriber.Config{})
	publish(t, db, "t", keyed("a", "blocked"))
	expect(t, messages, "blocked")
	publish(t, db, "t", keyed("b", "other"))
	expect(t, messages, "other").Ack()

	db.Await(`select not exists (select from pg_stat_activity where datname = current_database()
		and backend_type = 'client backend' and xact_start is not null and pid not in (pg_backend_pid(), $1))`, open.Conn().PgConn().PID())
}

func TestHandlersThatUseUpThePoolDoNotStopDelivery(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	pool := testdb.Connect(t, db.URL, func(c *pgxpool.Config) { c.MaxConns = 1 })
	messages := subscribe(t, pool, "t", subscriber.Config{})
	only, err := pool.Acquire(t.Context())
	require.NoError(t, err)
	defer only.Release()
	expectNothing(t, db, messages)
	db.AwaitDrained()
}

func TestDelayedMessageIsNeverEarly(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	// Neither a poll nor a wake-up comes at the due time.
	messages := subscribe(t, db.Pool, "t", subscriber.Config{PollInterval: time.Hour})
	delayed, scheduled, follower := keyed("", "delayed"), keyed("", "scheduled"), keyed("k", "follower")
	outbox.SetDelay(delayed, 400*time.Millisecond)
	outbox.SetRunAt(scheduled, time.Now().Add(600*time.Millisecond))
	outbox.SetDelay(follower, 800*time.Millisecond)
	publish(t, db, "t", delayed, scheduled, keyed("k", "head"), follower)
	for range 4 {
		msg := testdb.Receive(t, messages)
		require.True(t, testdb.Value[bool](db,
			"select coalesce(due_at <= clock_timestamp(), uuid = 'head') from outbox.messages where uuid = $1", msg.UUID), msg.UUID)
		msg.Ack()
	}
}

func TestBareNackBacksOffAndEndsAsADeadLetter(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	publish(t, db, "t", keyed("k", "m"))
	messages := subscribe(t, db.Pool, "t", subscriber.Config{})
	// An earlier wait of the default backoff may end by itself, at any moment.
	for n := 1; n < 10; n++ {
		msg := expect(t, messages, "m")
		require.Equal(t, n, attempt(msg))
		msg.Nack()
		db.Await("select attempts = $1 from outbox.deliveries", n)
		require.True(t, testdb.Value[bool](db,
			"select due_at - failed_at between '-1 s' and interval '1 s' * 2 ^ (attempts - 1) from outbox.deliveries"))
		db.Exec(`with locked as (select from outbox.subscriptions for update)
			update outbox.deliveries set due_at = failed_at from locked where state = 'due'`)
	}
	expect(t, messages, "m").Nack()
	awaitState(db, "m", "dead")
	require.Equal(t, []string{"m dead 10"}, unfinished(db))
	require.Contains(t, testdb.Value[string](db, "select last_error from outbox.deliveries"), "nacked")
}

func TestMessageOverridesMaxAttempts(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	msg := keyed("", "m")
	outbox.SetMaxAttempts(msg, 2)
	publish(t, db, "t", msg)
	messages := subscribe(t, db.Pool, "t", subscriber.Config{MaxAttempts: 1, Backoff: noWait})
	expect(t, messages, "m").Nack()
	expect(t, messages, "m").Nack()
	db.AwaitDrained()
	require.Equal(t, []string{"m dead 2"}, unfinished(db))
}

func TestUnreadableMessageBecomesADeadLetter(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec(`insert into outbox.messages (topic, uuid, payload, metadata) values ('t', 'm', '', '{"n": 1}')`)
	expectNothing(t, db, subscribe(t, db.Pool, "t", subscriber.Config{}))
	awaitState(db, "m", "dead")
	require.Contains(t, testdb.Value[string](db, "select last_error from outbox.deliveries where state = 'dead'"), "metadata")
}

func TestPausedSubscriptionDeliversNothingUntilResumed(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	messages := subscribe(t, db.Pool, "t", subscriber.Config{})
	publish(t, db, "t", keyed("k", "running"))
	running := expect(t, messages, "running")
	db.Exec("update outbox.subscriptions set paused = true")
	publish(t, db, "t", run("k", 2)...)
	running.Ack()
	db.Await("select not exists (select from outbox.deliveries)") // the ack is stored, and nothing was taken

	db.Exec("update outbox.subscriptions set paused = false")
	require.Equal(t, numbered("k", 2), ackNext(t, messages, 2))
}
