package redis_test

import (
	"crypto/tls"
	"fmt"
	"os"
	"testing"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/forwarder/redis"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/retrymw"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func newPublisher(t *testing.T, url string, config redis.Config) *redis.Publisher {
	t.Helper()
	p, err := redis.New(url, config, nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return p
}

func newClient(t *testing.T, server *localserver.Redis) *goredis.Client {
	t.Helper()
	client := goredis.NewClient(&goredis.Options{Addr: server.Addr()})
	t.Cleanup(func() { _ = client.Close() }) // a subscriber may have closed it
	return client
}

func forward(t *testing.T, db *testdb.DB, p message.Publisher) {
	t.Helper()
	forwardtest.Run(t, db, forwardtest.AllTo(forwarder.Destination{Publisher: p}), forwarder.Config{Retry: retrymw.Config{MaxAttempts: 2}})
}

func TestEntriesHoldWhatWasPublished(t *testing.T) {
	t.Parallel()
	db, server, payloads := testdb.New(t), forwardtest.StartRedis(t), forwardtest.Payloads()
	for i, payload := range payloads {
		db.Exec(`select outbox.publish('t', coalesce($1::bytea, ''), key => 'k', uuid => $2, metadata => '{"traceparent": "é"}')`, payload, fmt.Sprint(i))
	}
	forward(t, db, newPublisher(t, server.URL(), redis.Config{}))
	db.AwaitDrained()

	entries := newClient(t, server).XRange(t.Context(), "t", "-", "+").Val()
	require.Len(t, entries, len(payloads))
	for i, entry := range entries {
		msg, err := redisstream.DefaultMarshallerUnmarshaller{}.Unmarshal(entry.Values)
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprint(i), msg.UUID)
		assert.Equal(t, string(payloads[i]), string(msg.Payload))
		assert.Equal(t, message.Metadata{"traceparent": "é"}, msg.Metadata)
		assert.Equal(t, "k", entry.Values["key"])
	}
}

// crashing kills the server after it has stored a certain message, and loses the reply.
type crashing struct {
	message.Publisher
	server  *localserver.Redis
	crashed chan struct{}
}

func (c crashing) Publish(topic string, messages ...*message.Message) error {
	err := c.Publisher.Publish(topic, messages...)
	if err == nil && string(messages[0].Payload) == "100" && len(c.crashed) == 0 {
		c.server.Crash()
		c.crashed <- struct{}{}
		return os.ErrDeadlineExceeded
	}
	return err
}

func TestARestartMidStreamIsAbsorbedByTheInbox(t *testing.T) {
	t.Parallel()
	const n = 300
	db, server := testdb.New(t), forwardtest.StartRedis(t)
	db.Exec(`create table seen (position serial, n integer)`)
	db.Exec(`select outbox.publish('t', i::text, key => (i % 10)::text) from generate_series(1, $1::integer) i`, n)
	forward(t, db, crashing{newPublisher(t, server.URL(), redis.Config{}), server, make(chan struct{}, 1)})
	db.Await(`select exists (select from outbox.deliveries where last_error like '%dial tcp%')`)
	forwardtest.Retry(t, server.Start)
	db.AwaitDrained()
	require.Empty(t, forwardtest.DeadLetters(db))
	client := newClient(t, server)
	require.Greater(t, client.XLen(t.Context(), "t").Val(), int64(n), "the stream has a repeat")

	sub, err := redisstream.NewSubscriber(redisstream.SubscriberConfig{Client: client, ConsumerGroup: "g", DisableIndefiniteInitialBlock: true}, nil)
	require.NoError(t, err)
	dedup, err := inboxmw.New(db.Pool, inboxmw.Config{})
	require.NoError(t, err)
	testdb.RunRouter(t, func(router *message.Router) {
		router.AddConsumerHandler("reader", "t", sub, func(msg *message.Message) error {
			tx, err := outbox.Tx(msg.Context())
			if err == nil {
				_, err = tx.Exec(msg.Context(), `insert into seen (n) values ($1::text::integer)`, string(msg.Payload))
			}
			return err
		}).AddMiddleware(dedup)
	})
	db.Await(`select count(distinct n) = $1 from seen`, n)
	assert.Equal(t, testdb.Column[int](db, `select i from generate_series(1, $1::integer) i order by i % 10, i`, n),
		testdb.Column[int](db, `select n from seen order by n % 10, position`))
}

func TestAStreamOfTheWrongTypeWaitsAlone(t *testing.T) {
	t.Parallel()
	db, server := testdb.New(t), forwardtest.StartRedis(t)
	client := newClient(t, server)
	require.NoError(t, client.Set(t.Context(), "taken", "x", 0).Err())
	db.Exec(`select outbox.publish(topic, '') from generate_series(1, 50), unnest(array['taken', 'free']) topic`)
	forward(t, db, newPublisher(t, server.URL(), redis.Config{}))
	forwardtest.AwaitError(db, 49, `accepts topic "taken"`)
	db.Await(`select count(*) = 50 from outbox.deliveries`)

	require.NoError(t, client.Del(t.Context(), "taken").Err())
	db.AwaitDrained()
	assert.EqualValues(t, 50, client.XLen(t.Context(), "taken").Val())
}

func TestAnOversizedEntryDiesAlone(t *testing.T) {
	t.Parallel()
	db, server := testdb.New(t), forwardtest.StartRedis(t, "--proto-max-bulk-len", "1mb")
	db.Exec(`select outbox.publish('t', repeat('x', 1100000))`)
	forward(t, db, newPublisher(t, server.URL(), redis.Config{}))
	db.Await(`select outbox.publish('t', 'small') <> '' and exists (select from outbox.deliveries where state = 'dead')`)
	db.AwaitDrained()
	assert.Len(t, forwardtest.DeadLetters(db), 1)
}

func TestMaxLen(t *testing.T) {
	t.Parallel()
	server := forwardtest.StartRedis(t)
	trimmed, whole := newPublisher(t, server.URL(), redis.Config{MaxLen: 10}), newPublisher(t, server.URL(), redis.Config{})
	for range 300 {
		require.NoError(t, trimmed.Publish("trimmed", message.NewMessage("id", nil)))
		require.NoError(t, whole.Publish("whole", message.NewMessage("id", nil)))
	}
	client := newClient(t, server)
	assert.InDelta(t, 60, client.XLen(t.Context(), "trimmed").Val(), 50)
	assert.EqualValues(t, 300, client.XLen(t.Context(), "whole").Val())
}

func TestTLSAndPasswords(t *testing.T) {
	t.Parallel()
	cert := forwardtest.NewCertificate(t)
	port := freePort(t)
	forwardtest.StartRedis(t, append(tlsArgs(writePEM(t, cert), port), "--requirepass", "hunter/2")...)

	publish := func(credentials string, config redis.Config) error {
		return newPublisher(t, fmt.Sprintf("rediss://%s127.0.0.1:%d", credentials, port), config).Publish("t", message.NewMessage("id", nil))
	}
	assert.NoError(t, publish(":hunter%2F2@", redis.Config{TLS: cert.Client}))
	assert.NoError(t, publish("", redis.Config{TLS: cert.Client, Password: "hunter/2"}))
	assert.ErrorContains(t, publish(":hunter%2F2@", redis.Config{}), "certificate")
	err := publish(":hunter3@", redis.Config{TLS: cert.Client})
	require.ErrorContains(t, err, "WRONGPASS")
	assert.False(t, outbox.IsPermanent(err))
	assert.NotContains(t, err.Error(), "hunter")

	faulty := cert.Client.Clone()
	faulty.VerifyConnection = func(tls.ConnectionState) error { panic("boom") }
	assert.ErrorContains(t, publish("", redis.Config{TLS: faulty}), "TLS.VerifyConnection panicked: boom")

	_, err = redis.New("redis://:hunter/2@127.0.0.1", redis.Config{}, nil)
	require.ErrorContains(t, err, "percent-encoded")
	assert.NotContains(t, err.Error(), "hunter")
}

func TestAReturnedMessageIsSentUnderTimeout(t *testing.T) {
	t.Parallel()
	server := forwardtest.StartRedis(t)
	forwardtest.PublishAfterTimeout(t, newPublisher(t, server.URL(), redis.Config{}), "t")
	assert.EqualValues(t, 1, newClient(t, server).XLen(t.Context(), "t").Val())
}
