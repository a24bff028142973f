package subscriber_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// shortLease is long enough to be renewed on a machine that is busy with other tests.
const shortLease = 2 * time.Second

func TestLeaseIsRenewedWhileTheHandlerRuns(t *testing.T) {
	t.Parallel()
	// A worker with room renews by each poll. One without has only its timer.
	t.Run("with room", func(t *testing.T) { testRenewal(t, subscriber.Config{Lease: shortLease}) })
	t.Run("without", func(t *testing.T) { testRenewal(t, subscriber.Config{Lease: shortLease, Concurrency: 1, Prefetch: 1}) })
}

func testRenewal(t *testing.T, config subscriber.Config) {
	t.Parallel()
	db := testdb.New(t)
	messages := merge(t, db, 2, config)
	if config.Prefetch != 1 {
		warmUp(t, db, messages)
	}
	publish(t, db, "t", run("k", 3)...)
	slow := expect(t, messages, "k1")
	select {
	case msg := <-messages:
		require.FailNow(t, "a message of the busy key runs", msg.UUID)
	case <-slow.Context().Done():
		require.FailNow(t, "the run was cancelled", context.Cause(slow.Context()))
	case <-time.After(5 * shortLease / 2):
	}
	slow.Ack()
	for _, id := range []string{"k2", "k3"} {
		msg := expect(t, messages, id)
		require.Equal(t, 1, attempt(msg))
		msg.Ack()
	}
	db.AwaitDrained()
}

func TestContextIsCancelledBeforeAnotherWorkerTakesOver(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	pool, proxy := throughProxy(t, db)
	publish(t, db, "t", keyed("k", "m"))
	first := expect(t, subscribe(t, pool, "t", subscriber.Config{Lease: shortLease}), "m")
	others := subscribe(t, db.Pool, "t", subscriber.Config{})
	proxy.Drop()

	second := expect(t, others, "m")
	require.ErrorIs(t, context.Cause(first.Context()), outbox.ErrLeaseLost)
	require.ErrorIs(t, context.Cause(first.Context()), context.Canceled)
	require.Equal(t, 2, attempt(second))
	testdb.AwaitClosed(t, first.Nacked())
	proxy.Resume()
	proxy.Cut()
}

func TestWorkerThatLostItsLeaseChangesNothing(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	pool, proxy := throughProxy(t, db)
	dies := keyed("c", "dies")
	outbox.SetMaxAttempts(dies, 1)
	publish(t, db, "t", keyed("a", "acked"), keyed("b", "nacked"), dies, keyed("d", "released"))
	stale, log := subscribeLogged(t, pool, subscriber.Config{Lease: shortLease, Backoff: longWait})
	old := receiveByID(t, stale, 4)
	proxy.Drop()
	old["acked"].Ack()
	old["nacked"].Nack()
	old["dies"].Nack()

	current := receiveByID(t, subscribe(t, db.Pool, "t", subscriber.Config{}), 3)
	db.Await("select exists (select from outbox.deliveries where state = 'dead' and last_error like '%may have run%')")
	const everything = "select d::text from outbox.deliveries d order by message_id"
	before := testdb.Column[string](db, everything)
	proxy.Resume()
	proxy.Cut()
	log.await(t, "taken over")
	require.Equal(t, before, testdb.Column[string](db, everything))

	for _, msg := range current {
		require.NoError(t, msg.Context().Err())
		msg.Ack()
	}
	db.AwaitDrained()
	require.Len(t, unfinished(db), 1)
}

func TestResultsStillCountIfNobodyTookTheExpiredLease(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	pool, proxy := throughProxy(t, db)
	publish(t, db, "t", keyed("a", "acked"), keyed("b", "cancelled"))
	messages := subscribe(t, pool, "t", subscriber.Config{Lease: shortLease})
	held := receiveByID(t, messages, 2)
	proxy.Drop()
	held["acked"].Ack()
	testdb.AwaitClosed(t, held["cancelled"].Context().Done())
	db.Await("select expires_at < now() from outbox.leases")
	proxy.Resume()
	proxy.Cut()

	again := expect(t, messages, "cancelled")
	require.Equal(t, 2, attempt(again), "the run that was broken off counts")
	require.NoError(t, again.Context().Err())
	again.Ack()
	db.AwaitDrained()
}

func TestHandlerTimeoutFreesTheKeyOfAHungHandler(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	publish(t, db, "t", run("k", 2)...)
	messages := subscribe(t, db.Pool, "t", subscriber.Config{
		Concurrency: 1, HandlerTimeout: 50 * time.Millisecond, MaxAttempts: 2, Backoff: noWait, SkipDead: true,
	})
	hung := expect(t, messages, "k1")
	require.Equal(t, 2, attempt(expect(t, messages, "k1")))
	require.ErrorIs(t, context.Cause(hung.Context()), context.DeadlineExceeded)
	require.False(t, hung.Ack(), "the run has been settled without its handler")
	expect(t, messages, "k2").Ack()
	require.Contains(t, testdb.Value[string](db, "select last_error from outbox.deliveries where state = 'dead'"), "HandlerTimeout")
}
