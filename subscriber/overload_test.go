package subscriber_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// slowDeliveries runs a statement for each delivery that is inserted.
func slowDeliveries(db *testdb.DB, statement string) {
	db.Exec(`
		create function slow() returns trigger language plpgsql set lock_timeout = 0 as $$ begin ` + statement + `; return new; end $$;
		create trigger slow before insert on outbox.deliveries for each row execute function slow()`)
}

func TestExchangesShrinkUntilTheyFitTheStatementTimeout(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	slowDeliveries(db, `perform pg_sleep(0.02)`)
	publish(t, db, "t", run("", 100)...)
	pool := testdb.Connect(t, db.URL+"&statement_timeout=500")
	messages, log := subscribeLogged(t, pool, subscriber.Config{Concurrency: 100})

	require.ErrorContains(t, log.await(t, "Exchange with the database failed").err, "statement timeout")
	first := testdb.Receive(t, messages)
	require.Less(t, testdb.Value[int](db, "select count(*) from outbox.deliveries where claim = (select min(claim) from outbox.deliveries)"), 25)
	first.Ack()
	ackNext(t, messages, 99)
	db.AwaitDrained()
}

func TestAStepThatCannotShrinkOverridesTheStatementTimeout(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	slowDeliveries(db, `perform pg_sleep(0.6)`)
	publish(t, db, "t", keyed("k", "m"))
	messages, _ := subscribeLogged(t, testdb.Connect(t, db.URL+"&statement_timeout=500"), subscriber.Config{})
	expect(t, messages, "m").Ack()
	db.AwaitDrained()
}

func TestLeaseIsKeptWhileOtherSubscriptionsUseEveryConnection(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	sub := newSubscriber(t, db.Pool, subscriber.Config{Lease: shortLease})
	messages, err := sub.Subscribe(t.Context(), "t")
	require.NoError(t, err)
	publish(t, db, "t", keyed("k", "m"))
	running := expect(t, messages, "m")

	blocker := db.Begin()
	_, err = blocker.Exec(t.Context(), "select pg_advisory_xact_lock(1)")
	require.NoError(t, err)
	slowDeliveries(db, `perform pg_advisory_xact_lock(1)`)
	for i := range 12 {
		_, err := sub.Subscribe(t.Context(), fmt.Sprint("other.", i))
		require.NoError(t, err)
	}
	db.Exec("select outbox.publish('other.' || n, '') from generate_series(0, 11) n")
	select {
	case <-running.Context().Done():
		require.FailNow(t, "the run was cancelled", context.Cause(running.Context()))
	case <-time.After(2 * shortLease):
	}
	require.NoError(t, blocker.Rollback(t.Context()))
	running.Ack()
}

func TestLeaseIsKeptWhileAPayloadTakesLongerToRead(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	pool, proxy := throughProxy(t, db)
	db.Exec("select outbox.publish('t', repeat('x', 1 << 20), uuid => 'large')")
	proxy.Throttle(int(1 << 20 / (2 * shortLease).Seconds()))
	slow := subscribe(t, pool, "t", subscriber.Config{Lease: shortLease})
	db.Await("select exists (table outbox.leases)")
	rival := subscribe(t, db.Pool, "t", subscriber.Config{})

	select {
	case <-rival:
		require.FailNow(t, "the lease was taken over")
	case msg := <-slow:
		require.NoError(t, msg.Context().Err())
		msg.Ack()
	}
	db.AwaitDrained()
}
