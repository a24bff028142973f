package inbox_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

var noDedup = inboxmw.Config{NoDedup: true}

// writeAndPublish is a handler with both kinds of effect.
func (r *rig) writeAndPublish(m *message.Message) error {
	return errors.Join(r.write(m), r.pub.Publish("out", message.NewMessageWithContext(m.Context(), "out-"+m.UUID, nil)))
}

func (r *rig) published() []string {
	return testdb.Column[string](r.DB, `select uuid from outbox.messages where topic = 'out' order by id`)
}

func TestAnErrorOrAPanicRollsEverythingBack(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		r.publish(msg("a"))
		r.consume(subscriber.Config{}, func(m *message.Message) error {
			assert.NoError(t, r.writeAndPublish(m))
			switch d, _ := outbox.DeliveryFrom(m.Context()); d.Attempt {
			case 1:
				return errBoom
			case 2:
				panic("boom")
			}
			return nil
		}, r.middleware(inboxmw.Config{}))
		r.AwaitDrained()
		assert.Equal(t, []string{"a"}, r.effects())
		assert.Equal(t, []string{"out-a"}, r.published())
		assert.Equal(t, 3, testdb.Value[int](r.DB, `select n from effects`), "the third run is the one that committed")
	})
}

// The first worker cannot know that it has lost the message: only the fence stops it.
func TestASupersededRunRollsBack(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		mw := r.middleware(noDedup)
		report, ended := results()
		written, finish := make(chan struct{}), make(chan struct{})
		r.publish(msg("a"))
		r.consume(subscriber.Config{Lease: time.Hour, Concurrency: 1, Prefetch: 1}, func(m *message.Message) error {
			assert.NoError(t, r.writeAndPublish(m))
			close(written)
			<-finish
			return nil
		}, report, func(h message.HandlerFunc) message.HandlerFunc {
			return func(m *message.Message) ([]*message.Message, error) {
				m.SetContext(context.WithoutCancel(m.Context()))
				return h(m)
			}
		}, mw)
		testdb.AwaitClosed(t, written)
		r.RevokeLeases()
		r.consume(subscriber.Config{}, r.writeAndPublish, mw)
		r.AwaitDrained()
		close(finish)

		require.ErrorIs(t, testdb.Receive(t, ended), outbox.ErrLeaseLost)
		assert.Equal(t, []string{"a"}, r.effects())
		assert.Equal(t, []string{"out-a"}, r.published())
	})
}

func TestANackAfterTheCommitDoesNotRunTheMessageAgain(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		r.publish(keyed("k", "a"), keyed("k", "b"))
		r.consume(subscriber.Config{}, r.write, failAfterSuccess(1000), r.middleware(noDedup))
		r.AwaitDrained()
		assert.Equal(t, []string{"a", "b"}, r.effects())
		assert.Zero(t, r.count("outbox.deliveries"))
	})
}

// failAfterSuccess makes the first n successful runs look failed, as a lost reply does.
func failAfterSuccess(n int32) message.HandlerMiddleware {
	var runs atomic.Int32
	return func(h message.HandlerFunc) message.HandlerFunc {
		return func(m *message.Message) ([]*message.Message, error) {
			if _, err := h(m); err != nil || runs.Add(1) > n {
				return nil, err
			}
			return nil, errBoom
		}
	}
}

func TestAHandlerThatNeverAsksPaysNothing(t *testing.T) {
	t.Parallel()
	pool := testdb.Connect(t, testdb.New(t).URL)
	mw, err := inboxmw.New(pool, noDedup)
	require.NoError(t, err)
	output := []*message.Message{msg("b")}
	produced, err := mw(func(*message.Message) ([]*message.Message, error) { return output, nil })(msg("a"))
	require.NoError(t, err)
	assert.Equal(t, output, produced)
	assert.Zero(t, pool.Stat().AcquireCount())
}

func TestTheTransactionEndsWithTheHandler(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		m := msg("a")
		before := m.Context()
		var leaked context.Context
		require.NoError(t, call(m, func(m *message.Message) error {
			leaked = m.Context()
			// The context of the first use does not bound the transaction.
			query, cancel := context.WithCancel(leaked)
			assert.NoError(t, r.exec(query, `select`))
			cancel()
			return r.write(m)
		}, r.middleware(noDedup)))

		assert.Equal(t, before, m.Context())
		assert.Equal(t, []string{"a"}, r.effects())
		require.ErrorContains(t, r.writeAndPublish(message.NewMessageWithContext(leaked, "b", nil)), "the handler has returned")
		assert.Empty(t, r.published())
	})
}

func TestAHandlerCannotEndOrSpoilItsTransactionUnnoticed(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		mw := r.middleware(inboxmw.Config{Consumer: "c"})
		err := call(msg("a"), func(m *message.Message) error {
			assert.NoError(t, r.write(m))
			if tx, err := outbox.Tx(m.Context()); err == nil {
				assert.ErrorContains(t, tx.Commit(m.Context()), "do not call Commit")
				return tx.Rollback(m.Context())
			}
			tx, _ := outbox.SQLTx(m.Context())
			return tx.Rollback()
		}, mw)
		require.ErrorContains(t, err, "leave that to the middleware")
		assert.True(t, outbox.IsPermanent(err))

		require.Error(t, call(msg("a"), func(m *message.Message) error {
			assert.NoError(t, r.write(m))
			assert.Error(t, r.exec(m.Context(), `select 1/0`))
			return nil
		}, mw))
		assert.Empty(t, r.effects())
		assert.Zero(t, r.count("outbox.inbox"))
	})
}

func TestTheHandlersTxIsAWholePgxTx(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx")
	ctx := t.Context()
	var tx, savepoint pgx.Tx
	require.NoError(t, call(msg("a"), func(m *message.Message) (err error) {
		tx, err = outbox.Tx(m.Context())
		require.NoError(t, err)
		require.Error(t, pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `insert into effects (what) values ('undone'); select 1/0`)
			return err
		}))
		_, err = tx.CopyFrom(ctx, pgx.Identifier{"effects"}, []string{"what"}, pgx.CopyFromRows([][]any{{"copied"}}))
		require.NoError(t, err)
		_, err = new(tx.LargeObjects()).Create(ctx, 0)
		require.NoError(t, err)
		savepoint, err = tx.Begin(ctx)
		return err
	}, r.middleware(noDedup)))
	assert.Equal(t, []string{"copied"}, r.effects())
	assert.Equal(t, 1, r.count("pg_largeobject_metadata"))

	// The connection is back in the pool, and may be somebody else's.
	failure := func(_ any, err error) error { return err }
	for _, err := range []error{
		failure(tx.Exec(ctx, `select`)), failure(savepoint.Exec(ctx, `select`)), failure(tx.Query(ctx, `select`)),
		tx.QueryRow(ctx, `select`).Scan(), tx.SendBatch(ctx, new(pgx.Batch)).Close(), failure(tx.Begin(ctx)),
		failure(tx.Prepare(ctx, "", `select`)), failure(tx.CopyFrom(ctx, nil, nil, nil)),
		failure(new(tx.LargeObjects()).Create(ctx, 0)), tx.Rollback(ctx),
	} {
		assert.ErrorIs(t, err, pgx.ErrTxClosed)
	}

	require.ErrorContains(t, call(msg("a"), func(m *message.Message) error {
		tx, _ := outbox.Tx(m.Context())
		_, err := tx.Query(ctx, `select`)
		return err
	}, r.middleware(noDedup)), "left the rows")
}

func TestReturnedMessages(t *testing.T) {
	t.Parallel()
	route := func(t *testing.T, r *rig, config inboxmw.Config) error {
		report, ended := results()
		r.publish(msg("a"))
		testdb.RunRouter(t, func(router *message.Router) {
			sub := newSubscriber(t, r.Pool, subscriber.Config{MaxAttempts: 1})
			router.AddHandler("handler", "in", sub, "out", r.pub, func(m *message.Message) ([]*message.Message, error) {
				return []*message.Message{msg("b"), m}, r.write(m)
			}).AddMiddleware(report, r.middleware(config))
		})
		r.AwaitDrained()
		return testdb.Receive(t, ended)
	}
	t.Run("are published in the transaction", func(t *testing.T) {
		eachDriver(t, func(t *testing.T, r *rig) {
			require.NoError(t, route(t, r, inboxmw.Config{Publisher: r.pub}))
			assert.Equal(t, []string{"b", "a"}, r.published())
			assert.Equal(t, 2, r.count(`outbox.messages m join effects e on e.xmin = m.xmin`))
		})
	})
	t.Run("are refused with no publisher", func(t *testing.T) {
		t.Parallel()
		r := newRig(t, "pgx")
		require.ErrorContains(t, route(t, r, inboxmw.Config{}), "set Config.Publisher")
		assert.Empty(t, r.effects())
		assert.Empty(t, r.published())
	})
	t.Run("are refused with a publisher that is not transactional", func(t *testing.T) {
		t.Parallel()
		r := newRig(t, "pgx")
		broker := gochannel.NewGoChannel(gochannel.Config{}, nil)
		require.ErrorContains(t, route(t, r, inboxmw.Config{Publisher: broker}), "outside the handler's transaction")
		assert.Empty(t, r.effects())
	})
}

func TestMoreHandlersThanConnections(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		observer := *r.DB
		r.Pool = testdb.Connect(t, r.URL, func(c *pgxpool.Config) { c.MaxConns = 3 })
		if r.sql != nil {
			r.sql.SetMaxOpenConns(3)
		}
		const each = 20
		for i := range each {
			r.publish(msg(strconv.Itoa(i)))
		}
		var entered atomic.Int32
		allEntered := make(chan struct{})
		report, ended := results()
		handler := func(m *message.Message) error {
			if entered.Add(1) == 2*each {
				close(allEntered)
			}
			<-allEntered
			if err := r.write(m); err != nil {
				return err
			}
			// A second connection, while the first is held.
			if r.sql != nil {
				return r.sql.PingContext(m.Context())
			}
			return r.Pool.Ping(m.Context())
		}
		for _, group := range []string{"a", "b"} {
			r.consume(subscriber.Config{ConsumerGroup: group}, handler, report, r.middleware(noDedup))
		}
		for range 2 * each {
			require.NoError(t, testdb.Receive(t, ended))
		}
		assert.Equal(t, 2*each, testdb.Value[int](&observer, `select count(*) from effects`))
	})
}

func TestTheLeaseIsRenewedWhileHandlersHoldEveryConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx")
	observer := *r.DB
	r.Pool = testdb.Connect(t, r.URL, func(c *pgxpool.Config) { c.MaxConns = 1 })
	r.publish(msg("a"), msg("b"), msg("c"))
	holding, finish := make(chan struct{}, 3), make(chan struct{})
	report, ended := results()
	r.consume(subscriber.Config{Lease: 6 * time.Second}, func(m *message.Message) error {
		holding <- struct{}{}
		<-finish
		return r.write(m)
	}, report, r.middleware(inboxmw.Config{}))
	testdb.Receive(t, holding)
	expiry := testdb.Value[time.Time](&observer, `select expires_at from outbox.leases`)
	observer.Await(`select expires_at > $1::timestamptz + '3.5 s' from outbox.leases`, expiry)
	close(finish)
	for range 3 {
		require.NoError(t, testdb.Receive(t, ended))
	}
}

func TestEveryQueryModeRunsAtReadCommittedAndLeavesNoSetting(t *testing.T) {
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{
		pgx.QueryExecModeCacheStatement, pgx.QueryExecModeCacheDescribe, pgx.QueryExecModeDescribeExec,
		pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol,
	} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "pgx")
			r.Pool = testdb.Connect(t, r.URL, func(c *pgxpool.Config) {
				c.MaxConns, c.ConnConfig.DefaultQueryExecMode = 1, mode
				c.ConnConfig.RuntimeParams["default_transaction_isolation"] = "serializable"
			})
			const settings = `select current_setting('transaction_isolation') || ' ' || current_setting('idle_in_transaction_session_timeout')`
			r.publish(msg("a"), msg("a"))
			r.consume(subscriber.Config{}, func(m *message.Message) error {
				return r.exec(m.Context(), `insert into effects (what) `+settings)
			}, r.middleware(inboxmw.Config{}))
			r.AwaitDrained()
			assert.Equal(t, []string{"read committed 30s"}, r.effects())
			assert.Zero(t, r.count("outbox.deliveries"))
			assert.Equal(t, "serializable 0", testdb.Value[string](r.DB, settings))
		})
	}
}

func TestIdleTimeout(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		const record = `insert into effects (what) select setting::bigint / 60000 from pg_settings where name = 'idle_in_transaction_session_timeout'`
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour+time.Minute)
		defer cancel()
		for _, idle := range []time.Duration{0, 2 * time.Minute, -1, 1000 * time.Hour} {
			require.NoError(t, call(message.NewMessageWithContext(ctx, "a", nil), func(m *message.Message) error {
				return r.exec(m.Context(), record)
			}, r.middleware(inboxmw.Config{NoDedup: true, IdleTimeout: idle})))
		}
		assert.Equal(t, []string{"60", "2", "0", "35791"}, r.effects())

		err := call(msg("a"), func(*message.Message) error {
			r.Await(`select not exists (select from pg_stat_activity where datname = current_database() and state = 'idle in transaction')`)
			return nil
		}, r.middleware(inboxmw.Config{Consumer: "c", IdleTimeout: 10 * time.Millisecond}))
		require.ErrorContains(t, err, "IdleTimeout")
		assert.Zero(t, r.count("outbox.inbox"))
	})
}

func TestTheInboxMayBeInAnotherDatabaseThanTheOutbox(t *testing.T) {
	t.Parallel()
	source, sink := newRig(t, "pgx"), newRig(t, "pgx")
	source.publish(keyed("k", "a"), keyed("k", "a"), keyed("k", "b"))
	source.consume(subscriber.Config{}, sink.write, sink.middleware(inboxmw.Config{}))
	source.AwaitDrained()
	assert.Equal(t, []string{"a", "b"}, sink.effects())
}

func TestNestedMiddlewareSharesOneTransaction(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx")
	r.publish(keyed("k", "a"), keyed("k", "a"))
	r.consume(subscriber.Config{}, r.write, r.middleware(noDedup), r.middleware(inboxmw.Config{}), r.middleware(inboxmw.Config{Consumer: "c"}))
	r.AwaitDrained()
	assert.Equal(t, []string{"a"}, r.effects())
	assert.Equal(t, 2, r.count(`outbox.inbox i join effects e on e.xmin = i.xmin`))

	require.ErrorContains(t, call(msg("b"), r.write, r.middleware(noDedup), newRig(t, "pgx").middleware(noDedup)), "different pools")
}
