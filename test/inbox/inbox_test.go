package inbox_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/schema"
	"github.com/watermill-outbox/outbox/subscriber"
)

var errBoom = errors.New("boom")

const someoneWaits = `select exists (select from pg_stat_activity where datname = current_database() and wait_event = 'transactionid')`

func TestAFailedRunIsRetriedAndACopyIsSkipped(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		var runs atomic.Int32
		r.publish(keyed("k", "a"), keyed("k", "a"), keyed("k", "b"))
		r.consume(subscriber.Config{}, func(m *message.Message) error {
			if err := r.write(m); err != nil || runs.Add(1) > 1 {
				return err
			}
			return errBoom
		}, r.middleware(inboxmw.Config{}))
		r.AwaitDrained()

		assert.Equal(t, []string{"a", "b"}, r.effects())
		assert.EqualValues(t, 3, runs.Load())
		assert.Equal(t, []string{"handler a", "handler b"},
			testdb.Column[string](r.DB, `select consumer || ' ' || message_id from outbox.inbox order by 1`))
		assert.Zero(t, r.count("outbox.deliveries"))
	})
}

func TestTwoCopiesAtOnce(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		mw := r.middleware(inboxmw.Config{Consumer: "c"})
		for id, firstResult := range map[string]error{"commits": nil, "rolls back": errBoom} {
			r.Exec(`truncate effects`)
			written, finish, first, second := make(chan struct{}), make(chan struct{}), make(chan error), make(chan error)
			go func() {
				first <- call(message.NewMessage(id, []byte("first")), func(m *message.Message) error {
					assert.NoError(t, r.write(m))
					close(written)
					<-finish
					return firstResult
				}, mw)
			}()
			testdb.AwaitClosed(t, written)
			go func() { second <- call(message.NewMessage(id, []byte("second")), r.write, mw) }()
			r.Await(someoneWaits)
			close(finish)

			require.Equal(t, firstResult, testdb.Receive(t, first))
			require.NoError(t, testdb.Receive(t, second))
			assert.Equal(t, []string{map[error]string{nil: "first", errBoom: "second"}[firstResult]}, r.effects())
		}
	})
}

func TestEachHandlerHasItsOwnRecordsBehindAnySubscriber(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx")
	broker := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
	testdb.RunRouter(t, func(router *message.Router) {
		router.AddMiddleware(r.middleware(inboxmw.Config{}))
		for _, name := range []string{"points", "mail"} {
			router.AddConsumerHandler(name, "in", broker, func(m *message.Message) error {
				return r.exec(m.Context(), `insert into effects (what) values ($1)`, name)
			})
		}
	})
	require.NoError(t, broker.Publish("in", msg("a"), msg("a")))
	assert.ElementsMatch(t, []string{"points", "mail"}, r.effects())
}

func TestTwoHandlersCannotShareAConsumerByAccident(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx")
	report, ended := results()
	r.publish(msg("a"))
	testdb.RunRouter(t, func(router *message.Router) {
		router.AddMiddleware(report, r.middleware(inboxmw.Config{Consumer: "shop"}))
		for _, name := range []string{"points", "mail"} {
			router.AddConsumerHandler(name, "in", newSubscriber(t, r.Pool, subscriber.Config{ConsumerGroup: name, MaxAttempts: 1}), r.write)
		}
	})
	require.ErrorContains(t, errors.Join(testdb.Receive(t, ended), testdb.Receive(t, ended)), `share Consumer "shop"`)
	r.AwaitDrained()
	assert.Equal(t, 1, r.count("outbox.deliveries"), "the refused handler's message is kept")
}

func TestAnUnusableIDIsAnErrorAndNeverADuplicate(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx")
	mw := r.middleware(inboxmw.Config{Consumer: "c"})
	for id, want := range map[string]string{"": "is empty", "a\x00": "NUL", "\xff": "UTF-8", strings.Repeat("x", 1025): "limit of 1024"} {
		for range 2 {
			err := call(msg(id), r.write, mw)
			require.ErrorContains(t, err, want)
			assert.True(t, outbox.IsPermanent(err))
		}
	}
	require.ErrorContains(t, call(msg("a"), r.write, r.middleware(inboxmw.Config{})), "set Config.Consumer")
	assert.Empty(t, r.effects())
}

func TestCustomIDAndSchema(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx")
	mw := r.middleware(inboxmw.Config{Schema: "Tenant-B", Consumer: "it's", ID: func(m *message.Message) (string, error) {
		if len(m.Payload) == 0 {
			return "", errBoom
		}
		return string(m.Payload), nil
	}})
	require.ErrorContains(t, call(msg("a"), r.write, mw), "outbox migrate")
	require.NoError(t, schema.Migrate(context.Background(), r.Pool, schema.Config{Schema: "Tenant-B"}))

	for _, payload := range []string{"x'; --", "y", "x'; --"} {
		require.NoError(t, call(message.NewMessage("", []byte(payload)), r.write, mw))
	}
	require.ErrorIs(t, call(message.NewMessage("a", nil), r.write, mw), errBoom)
	assert.Equal(t, []string{"x'; --", "y"}, r.effects())
	assert.Equal(t, 2, r.count(`"Tenant-B".inbox`))
}

func TestClaim(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		ctx := context.Background()
		// claim tries each record in one transaction, and reports on the last.
		claim := func(commit bool, records ...inboxmw.Record) (first bool, err error) {
			if r.sql != nil {
				tx, beginErr := r.sql.BeginTx(ctx, nil)
				require.NoError(t, beginErr)
				for _, record := range records {
					first, err = inboxmw.ClaimSQL(ctx, tx, record)
				}
				require.NoError(t, map[bool]func() error{true: tx.Commit, false: tx.Rollback}[commit]())
				return first, err
			}
			tx := r.Begin()
			for _, record := range records {
				first, err = inboxmw.Claim(ctx, tx, record)
			}
			require.NoError(t, map[bool]func(context.Context) error{true: tx.Commit, false: tx.Rollback}[commit](ctx))
			return first, err
		}
		record := inboxmw.Record{Consumer: "webhook", ID: "evt_1"}
		for _, step := range []struct{ commit, first bool }{{false, true}, {true, true}, {true, false}} {
			first, err := claim(step.commit, inboxmw.Record{Consumer: "webhook", ID: "\x00"}, record)
			require.NoError(t, err)
			assert.Equal(t, step.first, first)
		}
		_, err := claim(true, inboxmw.Record{ID: "evt_1"})
		require.ErrorContains(t, err, "the consumer is empty")
		_, err = claim(true, inboxmw.Record{Consumer: "webhook"})
		require.ErrorContains(t, err, "the message id is empty")

		require.NoError(t, call(msg("evt_1"), r.write, r.middleware(inboxmw.Config{Consumer: "webhook"})))
		assert.Empty(t, r.effects(), "the middleware shares Claim's records")
	})
}

func TestBadArguments(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t).Pool
	failure := func(_ any, err error) error { return err }
	record := inboxmw.Record{Consumer: "c", ID: "a"}
	assert.ErrorContains(t, failure(inboxmw.New(nil, inboxmw.Config{})), "pool is nil")
	assert.ErrorContains(t, failure(inboxmw.NewSQL(nil, inboxmw.Config{})), "database is nil")
	assert.ErrorContains(t, failure(inboxmw.New(pool, inboxmw.Config{Schema: "a b"})), `"a b"`)
	assert.ErrorContains(t, failure(inboxmw.New(pool, inboxmw.Config{Consumer: "\x00"})), "NUL")
	assert.ErrorContains(t, failure(inboxmw.New(pool, inboxmw.Config{Consumer: "c", NoDedup: true})), "NoDedup")
	assert.ErrorContains(t, failure(inboxmw.Claim(t.Context(), nil, record)), "transaction is nil")
	assert.ErrorContains(t, failure(inboxmw.ClaimSQL(t.Context(), nil, record)), "transaction is nil")
}
