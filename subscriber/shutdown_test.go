package subscriber_test

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestRouterCloseStoresTheAckOfAHandlerInProgress(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	publish(t, db, "t", keyed("k", "m"))
	sub := newSubscriber(t, db.Pool, subscriber.Config{ShutdownGrace: testdb.Patience})
	started := make(chan struct{})
	router := testdb.RunRouter(t, func(r *message.Router) {
		r.AddConsumerHandler("h", "t", sub, func(msg *message.Message) error {
			close(started)
			time.Sleep(200 * time.Millisecond)
			return msg.Context().Err()
		})
	})
	testdb.AwaitClosed(t, started)
	require.NoError(t, router.Close())

	require.Empty(t, unfinished(db))
	expectNothing(t, db, subscribe(t, db.Pool, "t", subscriber.Config{}))
}

func TestCloseEndsThoughAHandlerNeverReturns(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	publish(t, db, "t", keyed("k", "m"))
	sub := newSubscriber(t, db.Pool, subscriber.Config{ShutdownGrace: 50 * time.Millisecond, MaxAttempts: 1})
	messages, err := sub.Subscribe(t.Context(), "t")
	require.NoError(t, err)
	hung := expect(t, messages, "m")

	require.NoError(t, sub.Close())
	require.ErrorIs(t, context.Cause(hung.Context()), context.Canceled)
	awaitEnd(t, messages)
	require.Equal(t, []string{"m due 0"}, unfinished(db))
}

func TestShutdownSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	config := subscriber.Config{MaxAttempts: 1, Lease: time.Hour}
	var batch []*message.Message
	for _, id := range numbered("m", 10) {
		batch = append(batch, keyed(id, id))
	}
	publish(t, db, "t", batch...)
	sub := newSubscriber(t, db.Pool, config)
	messages, err := sub.Subscribe(t.Context(), "t")
	require.NoError(t, err)
	running := testdb.Receive(t, messages)
	context.AfterFunc(running.Context(), func() { running.Nack() })
	db.Await("select count(*) = 10 from outbox.deliveries where state = 'leased'")
	require.NoError(t, sub.Close())

	for _, msg := range receiveByID(t, subscribe(t, db.Pool, "t", config), 10) {
		require.Equal(t, 1, attempt(msg))
		msg.Ack()
	}
}

func TestCancellationGivesBackUnstartedMessagesAtOnce(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	sub := newSubscriber(t, db.Pool, subscriber.Config{Concurrency: 1, ShutdownGrace: time.Hour, Lease: time.Hour})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	messages, err := sub.Subscribe(ctx, "t")
	require.NoError(t, err)
	warmUp(t, db, messages)
	publish(t, db, "t", keyed("a", "a1"), keyed("a", "a2"), keyed("b", "b"))
	running := expect(t, messages, "a1")
	defer running.Nack()
	cancel()

	others := subscribe(t, db.Pool, "t", subscriber.Config{})
	expect(t, others, "b").Ack()
	expectNothing(t, db, others)
	require.NoError(t, running.Context().Err(), "the handler has its grace")
	running.Ack()
	awaitEnd(t, messages)
	require.Equal(t, 1, attempt(expect(t, others, "a2")))
}

func TestCloseEndsThoughTheDatabaseIsSilent(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	db := testdb.New(t)
	pool, proxy := throughProxy(t, db)
	publish(t, db, "t", keyed("k", "m"))
	log := newErrorLog()
	sub, err := subscriber.New(pool, subscriber.Config{Lease: time.Hour, ShutdownGrace: time.Millisecond}, log)
	require.NoError(t, err)
	messages, err := sub.Subscribe(t.Context(), "t")
	require.NoError(t, err)
	msg := expect(t, messages, "m")
	proxy.Drop()
	msg.Ack()

	closed := make(chan error, 1)
	go func() { closed <- sub.Close() }()
	require.NoError(t, testdb.Receive(t, closed))
	log.await(t, "without storing")
}

func TestSubscribeAfterCloseFails(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	sub := newSubscriber(t, db.Pool, subscriber.Config{})
	require.NoError(t, sub.Close())
	_, err := sub.Subscribe(t.Context(), "t")
	require.ErrorContains(t, err, "closed")
	require.NoError(t, db.Pool.Ping(t.Context()), "the pool stays open")
}
