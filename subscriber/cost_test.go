package subscriber_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// staleStatistics tells the planner that the tables are all but empty, for good.
func staleStatistics(db *testdb.DB) {
	for _, table := range []string{"messages", "deliveries", "leases", "subscriptions"} {
		db.Exec("alter table outbox." + table + " set (autovacuum_enabled = off); analyze outbox." + table)
	}
}

func TestClaimTakesNoMoreThanItsRoom(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	config := subscriber.Config{Concurrency: 5, Prefetch: 5}
	require.NoError(t, newSubscriber(t, db.Pool, config).SubscribeInitialize("t"))
	staleStatistics(db)
	db.Exec("select outbox.publish('t', '', n::text, uuid => n::text, delay => '1 hour') from generate_series(1, 1000) n")
	nestedLoops := testdb.Connect(t, db.URL+"&enable_hashjoin=off&enable_mergejoin=off&enable_hashagg=off&enable_material=off")
	messages := subscribe(t, nestedLoops, "t", config)
	db.Await("select count(*) = 1000 from outbox.deliveries")
	db.Exec("update outbox.deliveries set due_at = now()")
	receiveByID(t, messages, 5)
	require.Equal(t, 5, testdb.Value[int](db, "select count(*) from outbox.deliveries where state = 'leased'"))
}

// Taking a row lock leaves its mark in xmax, and an update makes a new xmin.
func TestIdlePollsWriteNothing(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	pool, trace := traced(t, db.URL)
	messages := subscribe(t, pool, "t", subscriber.Config{PollInterval: 5 * time.Millisecond, Backoff: longWait})
	require.NoError(t, newPublisher(t, db.Pool).InTx(db.Begin()).Publish("t", keyed("", "uncommitted")))
	publish(t, db, "t", run("k", 2)...)
	expect(t, messages, "k1").Nack()
	db.Await("select count(*) = 2 and bool_and(state <> 'leased') from outbox.deliveries")
	trace.awaitExchanges(5)

	const marks = `select concat_ws(' ', xmin, xmax) from outbox.subscriptions
		union all select concat_ws(' ', xmin, xmax) from outbox.deliveries union all select 'a lease' from outbox.leases`
	before := testdb.Column[string](db, marks)
	subscribe(t, pool, "t", subscriber.Config{}) // its first polls are whole exchanges
	trace.awaitExchanges(20)
	require.Equal(t, before, testdb.Column[string](db, marks))
}

// The cursor pages through all 500,000. The race detector makes delivery slow, so under
// it only every twentieth is for the subscription.
func TestLargeLateCommit(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	const total = 500_000
	every := 1
	if raceDetector {
		every = 20
	}
	db := testdb.New(t)
	pool, trace := traced(t, db.URL)
	late := db.Begin()
	_, err := late.Exec(t.Context(), `insert into outbox.messages (topic, key, uuid, payload)
		select case when n % $2 = 0 then 't' else 'other' end, 'k', n / $2, '' from generate_series(1, $1) n`, total, every)
	require.NoError(t, err)
	publish(t, db, "t", keyed("k", "overtakes"))
	messages := subscribe(t, pool, "t", subscriber.Config{Lease: time.Hour})
	expect(t, messages, "overtakes").Ack()
	db.AwaitDrained()
	require.Less(t, trace.mostBuffers(func() {
		trace.awaitExchanges(2)
		expectNothing(t, db, messages)
	}), 500, "the open transaction's rows fill thousands of buffers")

	db.Exec(`create table admissions (n bigint);
		create function note() returns trigger language plpgsql as $$ begin insert into admissions select count(*) from added; return null; end $$;
		create trigger note after insert on outbox.deliveries referencing new table as added for each statement execute function note()`)
	require.NoError(t, late.Commit(t.Context()))
	publish(t, db, "t", keyed("k", "newest"))
	for n := 1; n <= total/every; n++ {
		expect(t, messages, strconv.Itoa(n)).Ack()
	}
	expect(t, messages, "newest").Ack()
	require.LessOrEqual(t, testdb.Value[int](db, "select max(n) from admissions"), 10_000/every)
}

// Under the race detector it cycles a tenth of the 200,000.
func TestNothingIsLostUnderAnOldSnapshot(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	const keys = 1000
	perKey := 200
	if raceDetector {
		perKey = 20
	}
	db := testdb.New(t)
	seen := newHistory(t, keys*(perKey+1))
	sub := newSubscriber(t, db.Pool, subscriber.Config{Lease: time.Hour})
	testdb.RunRouter(t, func(r *message.Router) {
		r.AddConsumerHandler("h", "t", sub, func(msg *message.Message) error {
			seen.begin(msg)
			seen.end(msg, true)
			return nil
		})
	})
	old := db.Begin()
	_, err := old.Exec(t.Context(), "set transaction isolation level repeatable read; select from outbox.deliveries")
	require.NoError(t, err)
	const round = `insert into outbox.messages (topic, key, uuid, payload) select 't', k, '', $1 from generate_series(1, $2) k`
	for n := 1; n <= perKey; n++ {
		db.Exec(round, []byte(strconv.Itoa(n)), keys)
	}
	db.AwaitDrained()

	require.NoError(t, old.Rollback(t.Context()))
	db.Exec("vacuum outbox.deliveries, outbox.subscriptions, outbox.leases")
	db.Exec(round, []byte(strconv.Itoa(perKey+1)), keys)
	seen.await()
}
