package subscriber_test

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/testkit/testproxy"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/subscriber"
)

// expectWakeUp shows that a wake-up reaches a worker whose PollInterval is an hour. The
// gaps between its polls double after work, so after a second of rest it has no reason
// of its own to look three times in quick succession.
func expectWakeUp(t *testing.T, db *testdb.DB, trace *tracer) {
	t.Helper()
	for deadline := time.Now().Add(testdb.Patience); ; {
		before := trace.awaitRest(time.Second)
		db.Exec("select outbox.wake('t')") // with no message, whose arrival would quicken the polls too
		time.Sleep(time.Second)
		if trace.exchanges.Load() >= before+3 {
			return
		}
		require.True(t, time.Now().Before(deadline), "no wake-up arrives")
	}
}

func TestWakeUpsArriveAlsoAfterTheListenerIsCut(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	db := testdb.New(t)
	proxy := testproxy.New(t, db.URL)
	pool, trace := traced(t, db.URL)
	subscribe(t, pool, "t*", subscriber.Config{PollInterval: time.Hour, ListenPool: testdb.Connect(t, proxy.URL)})
	expectWakeUp(t, db, trace)
	proxy.Cut()
	expectWakeUp(t, db, trace)
}

func TestSubscriptionsOfAPoolShareOneListener(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	listen := testdb.Connect(t, db.URL+"&application_name=listener")
	const listeners = "(select count(*) from pg_stat_activity where datname = current_database() and application_name = 'listener')"

	polling := subscribe(t, db.Pool, "t", subscriber.Config{NoNotify: true, ListenPool: listen})
	silent, err := publisher.New(db.Pool, publisher.Config{NoNotify: true}, nil)
	require.NoError(t, err)
	require.NoError(t, silent.Publish("t", run("k", 3)...))
	require.Equal(t, numbered("k", 3), ackNext(t, polling, 3))
	require.Zero(t, testdb.Value[int](db, "select "+listeners), "polling alone delivered them")

	for _, group := range numbered("g", 5) {
		ackNext(t, subscribe(t, db.Pool, "t", subscriber.Config{ConsumerGroup: group, ListenPool: listen}), 3)
	}
	db.Await("select " + listeners + " = 1")
}

func TestSurvivesARestartWithPacedRetries(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	db := testdb.Dedicated(t).Migrate()
	pool, trace := traced(t, db.URL)
	messages, log := subscribeLogged(t, pool, subscriber.Config{PollInterval: time.Hour, Lease: time.Hour})
	publish(t, db, "t", run("k", 3)...)
	first := expect(t, messages, "k1")

	db.Server.Stop()
	first.Ack()
	began := log.await(t, "Exchange").at
	for range 3 {
		log.await(t, "Exchange")
	}
	require.Greater(t, log.await(t, "Exchange").at.Sub(began), 200*time.Millisecond, "five failures came too fast")
	require.NoError(t, db.Server.Start())
	db.Pool.Reset()

	require.Equal(t, []string{"k2", "k3"}, ackNext(t, messages, 2))
	db.AwaitDrained()
	expectWakeUp(t, db, trace)
}

func TestSurvivesANetworkThatDropsTrafficSilently(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	db := testdb.New(t)
	proxy := testproxy.New(t, db.URL)
	pool, trace := traced(t, proxy.URL)
	defer proxy.Cut()
	messages, log := subscribeLogged(t, pool, subscriber.Config{PollInterval: time.Hour, Lease: 15 * time.Second})
	publish(t, db, "t", keyed("k", "before"))
	before := expect(t, messages, "before")
	expectWakeUp(t, db, trace)

	proxy.Drop()
	proxy.Resume() // the old connections stay silent, and nobody closes them
	before.Ack()
	publish(t, db, "t", keyed("k", "after"))
	expect(t, messages, "after").Ack()
	log.await(t, "Listening")
	expectWakeUp(t, db, trace)
}

// Whichever exchange is cut, on either side of its commit, the worker sends its results
// again: nothing repeats, and each failure is counted once.
func TestExchangeCutAtItsCommitLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	for name, cut := range map[string]func(*testproxy.Proxy) <-chan struct{}{
		"before": (*testproxy.Proxy).CutBeforeCommit, "after": (*testproxy.Proxy).CutAfterCommit,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testdb.New(t)
			pool, proxy := throughProxy(t, db)
			messages := subscribe(t, pool, "t", subscriber.Config{Lease: time.Hour, Backoff: noWait, Concurrency: 1, Prefetch: 2, MaxRepeats: 1})
			publish(t, db, "t", run("k", 5)...)
			for _, id := range numbered("k", 5) {
				for n, settle := range []func(*message.Message) bool{(*message.Message).Nack, (*message.Message).Ack} {
					msg := expect(t, messages, id)
					require.Equal(t, n+1, attempt(msg))
					struck := cut(proxy)
					settle(msg)
					testdb.AwaitClosed(t, struck)
				}
			}
			db.AwaitDrained()
			expectNothing(t, db, messages)
		})
	}
}

func TestChannelStaysOpenWhenTheSubscriptionIsDeleted(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	messages, log := subscribeLogged(t, db.Pool, subscriber.Config{})
	db.Exec("delete from outbox.subscriptions")
	for range 2 {
		require.ErrorContains(t, log.await(t, "Exchange").err, "subscription was deleted")
	}
	select {
	case <-messages:
		require.FailNow(t, "the channel closed")
	default:
	}
}
