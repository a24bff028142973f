package subscriber_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// merge joins the channels of n subscribers of one group.
func merge(t *testing.T, db *testdb.DB, n int, config subscriber.Config) <-chan *message.Message {
	t.Helper()
	all := make(chan *message.Message)
	for range n {
		messages := subscribe(t, db.Pool, "t", config)
		go func() {
			for msg := range messages {
				select {
				case all <- msg:
				case <-msg.Context().Done():
				}
			}
		}()
	}
	return all
}

func TestOneKeyRunsInOrderAcrossWorkers(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	messages := merge(t, db, 4, subscriber.Config{Concurrency: 10, Prefetch: 10})
	publish(t, db, "t", run("k", 12)...)
	for _, id := range numbered("k", 12) {
		msg := expect(t, messages, id)
		expectNothing(t, db, messages)
		msg.Ack()
	}
}

// Nothing is queued for the key, so only the first worker's lease says that it is busy.
func TestNewMessageWaitsForAKeyThatAnotherWorkerHolds(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	full := newSubscriber(t, db.Pool, subscriber.Config{Concurrency: 1, ShutdownGrace: time.Hour})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	messages, err := full.Subscribe(ctx, "t")
	require.NoError(t, err)
	publish(t, db, "t", keyed("k", "k1"))
	first := expect(t, messages, "k1")
	defer first.Nack()

	others := subscribe(t, db.Pool, "t", subscriber.Config{})
	publish(t, db, "t", keyed("k", "k2"))
	expectNothing(t, db, others)
	stop()
	first.Ack()
	expect(t, others, "k2").Ack()
}

func TestLateCommitQueuesBehindWhatItsKeyHasAdmitted(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	messages := merge(t, db, 2, subscriber.Config{Backoff: noWait})
	late := db.Begin()
	require.NoError(t, newPublisher(t, db.Pool).InTx(late).Publish("t", keyed("k", "late")))
	publish(t, db, "t", run("k", 2)...)
	first := expect(t, messages, "k1")
	require.NoError(t, late.Commit(t.Context()))
	publish(t, db, "t", keyed("k", "newest"))
	expectNothing(t, db, messages)

	first.Nack()
	require.Equal(t, []string{"k1", "k2", "late", "newest"}, ackNext(t, messages, 4))
}

// Each transaction takes its id before it waits for the row, so transaction ids and
// publish order disagree.
func TestRowLockOrdersOverlappingTransactions(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec("create table account as select 0 as version")
	messages := subscribe(t, db.Pool, "t", subscriber.Config{PollInterval: time.Millisecond})
	pub := newPublisher(t, db.Pool)
	var writers sync.WaitGroup
	defer writers.Wait()
	for range 8 {
		writers.Go(func() {
			for range 25 {
				assert.NoError(t, pgx.BeginFunc(t.Context(), db.Pool, func(tx pgx.Tx) error {
					if err := pub.InTx(tx).Publish("other", keyed("", "")); err != nil {
						return err
					}
					var id string
					if err := tx.QueryRow(t.Context(), "update account set version = version + 1 returning 'v' || version").Scan(&id); err != nil {
						return err
					}
					return pub.InTx(tx).Publish("t", keyed("account", id))
				}))
			}
		})
	}
	require.Equal(t, numbered("v", 200), ackNext(t, messages, 200))
}

func TestKeyKeepsItsOrderAcrossTopicsAndRetries(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	messages := subscribe(t, db.Pool, "t*", subscriber.Config{Backoff: noWait})
	warmUp(t, db, messages)
	publish(t, db, "t1", keyed("k", "k1"), keyed("k", "k2"))
	for n := 1; n <= 3; n++ {
		msg := expect(t, messages, "k1")
		require.Equal(t, n, attempt(msg))
		publish(t, db, "t2", keyed("k", "k"+strconv.Itoa(n+2)))
		msg.Nack()
	}
	expect(t, messages, "k1").Ack()
	for _, id := range numbered("k", 5)[1:] {
		msg := expect(t, messages, id)
		require.Equal(t, 1, attempt(msg), "a follower pays nothing for its head's failures")
		msg.Ack()
	}
}

func TestConcurrencyBoundsTheMessagesHandedOut(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	messages := subscribe(t, db.Pool, "t", subscriber.Config{Concurrency: 3})
	warmUp(t, db, messages)
	publish(t, db, "t", keyed("a", "a"), keyed("b", "b"), keyed("", "c"), keyed("d", "d"))
	running := receiveByID(t, messages, 3)
	select {
	case msg := <-messages:
		require.FailNow(t, "a fourth message runs", msg.UUID)
	case <-time.After(200 * time.Millisecond):
	}
	running["a"].Ack()
	expect(t, messages, "d")
}

func TestSerialOrdersTheWholeSubscription(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	messages := merge(t, db, 3, subscriber.Config{Serial: true, Backoff: noWait})
	for i, id := range numbered("m", 30) {
		publish(t, db, "t", keyed([]string{"", "a", "b"}[i%3], id))
	}
	for _, id := range numbered("m", 30) {
		expect(t, messages, id).Nack()
		expect(t, messages, id).Ack()
	}
}

func TestStuckKeyHoldsBackOnlyItself(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		maxAttempts int
		settle      func(*message.Message) bool
	}{
		"in backoff": {2, (*message.Message).Nack},
		"dead":       {1, (*message.Message).Nack},
		"hung":       {1, func(*message.Message) bool { return false }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testdb.New(t)
			messages := subscribe(t, db.Pool, "t", subscriber.Config{Concurrency: 2, Prefetch: 10, MaxAttempts: c.maxAttempts, Backoff: longWait})
			warmUp(t, db, messages)
			publish(t, db, "t", run("a", 1001)...)
			c.settle(expect(t, messages, "a1"))
			publish(t, db, "t", keyed("b", "b"))
			expect(t, messages, "b").Ack()
			expectNothing(t, db, messages)
		})
	}
}

func TestBackoffHoldsNoHandler(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	publish(t, db, "t", keyed("a", "a"), keyed("b", "b"))
	messages := subscribe(t, db.Pool, "t", subscriber.Config{Concurrency: 1, Backoff: longWait})
	expect(t, messages, "a").Nack()
	expect(t, messages, "b").Ack()
}

func TestSlowWorkerGivesBackWhatItCannotStart(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	slow := subscribe(t, db.Pool, "t", subscriber.Config{Concurrency: 1})
	warmUp(t, db, slow)
	publish(t, db, "t", append([]*message.Message{keyed("a", "hangs")}, run("b", 5)...)...)
	expect(t, slow, "hangs")
	idle := subscribe(t, db.Pool, "t", subscriber.Config{})
	for _, id := range numbered("b", 5) {
		msg := expect(t, idle, id)
		require.Equal(t, 1, attempt(msg))
		msg.Ack()
	}
}

func TestDelayedMessageBlocksItsKey(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	first := keyed("k", "k1")
	outbox.SetDelay(first, time.Hour)
	publish(t, db, "t", first, keyed("k", "k2"))
	messages := subscribe(t, db.Pool, "t", subscriber.Config{})
	expectNothing(t, db, messages)
	publish(t, db, "t", keyed("k", "k3"))
	expectNothing(t, db, messages)

	db.Exec("update outbox.deliveries set due_at = now() where state = 'due'")
	require.Equal(t, numbered("k", 3), ackNext(t, messages, 3))
}

func TestSkipDeadLetsTheKeyGoOn(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	publish(t, db, "t", run("k", 2)...)
	messages := subscribe(t, db.Pool, "t", subscriber.Config{SkipDead: true, MaxAttempts: 1})
	expect(t, messages, "k1").Nack()
	expect(t, messages, "k2").Ack()
	publish(t, db, "t", keyed("k", "k3"))
	expect(t, messages, "k3").Ack()
	db.AwaitDrained()
	require.Equal(t, []string{"k1 dead 1"}, unfinished(db))
}

func TestPublishersOfOneKeyNeverWaitForEachOther(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	messages := subscribe(t, db.Pool, "t", subscriber.Config{})
	pool := testdb.Connect(t, db.URL, func(c *pgxpool.Config) {
		c.MaxConns = 20
		c.ConnConfig.RuntimeParams["lock_timeout"] = "10s"
	})
	pub := newPublisher(t, pool)
	// One goroutine drives all twenty, so any wait would be a deadlock.
	var open []pgx.Tx
	for range 20 {
		tx, err := pool.BeginTx(t.Context(), pgx.TxOptions{IsoLevel: pgx.Serializable})
		require.NoError(t, err)
		t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
		open = append(open, tx)
	}
	ids := numbered("m", 40)
	for i, id := range ids {
		key := []string{"a", "b"}[(i+i/20)%2] // (a, b) against (b, a)
		require.NoError(t, pub.InTx(open[i%20]).Publish("t", keyed(key, id)))
	}
	for _, tx := range slices.Backward(open) {
		require.NoError(t, tx.Commit(t.Context()))
	}
	require.ElementsMatch(t, ids, ackNext(t, messages, 40))
}
