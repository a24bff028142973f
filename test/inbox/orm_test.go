package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/subscriber"
)

// eachDriver runs the middleware's other tests under an ORM too. Real ones are in examples/orms.

// wrappedTx is an ORM's transaction. It keeps its context, and has hooks.
type wrappedTx struct {
	*sql.Tx
	ctx              context.Context
	commit, rollback func() error
}

func (tx *wrappedTx) Commit() error   { return tx.commit() }
func (tx *wrappedTx) Rollback() error { return tx.rollback() }

// ormOn returns an ORM that shows each transaction to begun, unless that is nil.
func ormOn(db *sql.DB, begun func(*wrappedTx)) *inboxmw.ORM {
	return inboxmw.NewORM(func(ctx context.Context, options *sql.TxOptions) (*wrappedTx, error) {
		tx, err := db.BeginTx(ctx, options)
		if err != nil {
			return nil, err
		}
		wrapped := &wrappedTx{Tx: tx, ctx: ctx, commit: tx.Commit, rollback: tx.Rollback}
		if begun != nil {
			begun(wrapped)
		}
		return wrapped, nil
	}, func(tx *wrappedTx) *sql.Tx { return tx.Tx })
}

// hooked is middleware without records, whose ORM shows each transaction to begun.
func (r *rig) hooked(begun func(*wrappedTx)) message.HandlerMiddleware {
	return r.middleware(inboxmw.Config{NoDedup: true, ORM: ormOn(r.sql, begun)})
}

func TestAnORMBeginsOnFirstUseAndEndsItsTransactionOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx/v5")
	var calls []string
	mw := r.hooked(func(tx *wrappedTx) {
		calls = append(calls, "begin")
		tx.commit = func() error { calls = append(calls, "commit"); return tx.Tx.Commit() }
		tx.rollback = func() error { calls = append(calls, "rollback"); return tx.Tx.Rollback() }
	})
	require.NoError(t, call(msg("a"), func(*message.Message) error { return nil }, mw))
	assert.Empty(t, calls)
	require.NoError(t, call(msg("b"), r.writeAndPublish, mw))
	require.ErrorIs(t, call(msg("c"), func(m *message.Message) error { return errors.Join(r.writeAndPublish(m), errBoom) }, mw), errBoom)
	assert.Equal(t, []string{"begin", "commit", "begin", "rollback"}, calls)
	assert.Equal(t, []string{"b"}, r.effects())
	assert.Equal(t, []string{"out-b"}, r.published())
}

func TestTheContextThatAnORMKeepsCarriesTheTransaction(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx/v5")
	type key struct{}
	mw := r.hooked(func(tx *wrappedTx) {
		_, err := outbox.SQLTx(tx.ctx)
		assert.ErrorIs(t, err, outbox.ErrNoTx, "while it begins")
	})
	run, stop := context.WithCancelCause(t.Context())
	require.ErrorIs(t, call(message.NewMessageWithContext(run, "a", nil), func(m *message.Message) error {
		query, cancel := context.WithCancel(context.WithValue(m.Context(), key{}, "value"))
		tx, err := outbox.ORMTx[*wrappedTx](query)
		cancel()
		require.NoError(t, err)
		assert.Equal(t, "value", tx.ctx.Value(key{}))
		require.NoError(t, r.writeAndPublish(message.NewMessageWithContext(tx.ctx, "b", nil)))
		stop(errBoom)
		return context.Cause(tx.ctx)
	}, mw), errBoom)
	assert.Empty(t, r.effects())
	assert.Empty(t, r.published())
}

func TestAnORMsFailureRollsBackAndFreesItsConnection(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*wrappedTx){
		"panic: at begin":           func(*wrappedTx) { panic("at begin") },
		"panic: at commit":          func(tx *wrappedTx) { tx.commit = func() error { panic("at commit") } },
		"boom":                      func(tx *wrappedTx) { tx.commit = func() error { return errBoom } },
		"left the transaction open": func(tx *wrappedTx) { tx.commit = func() error { return nil } },
		"a nil *sql.Tx":             func(tx *wrappedTx) { tx.Tx = nil },
		"violates check": func(tx *wrappedTx) {
			_, _ = tx.ExecContext(tx.ctx, `alter table effects add check (false)`)
			tx.rollback = func() error { panic("at rollback") }
		},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "pgx/v5")
			r.sql.SetMaxOpenConns(1)
			require.ErrorContains(t, call(msg("a"), r.write, r.hooked(spoil)), want)
			require.NoError(t, call(msg("b"), r.write, r.hooked(nil)))
			assert.Equal(t, []string{"b"}, r.effects())
		})
	}
}

func TestAHookThatFailsAfterTheCommitRepeatsNoWrite(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx/v5")
	r.publish(msg("a"))
	r.consume(subscriber.Config{}, r.write, r.hooked(func(tx *wrappedTx) {
		tx.commit = func() error { return errors.Join(tx.Tx.Commit(), errBoom) }
	}))
	r.AwaitDrained()
	assert.Equal(t, []string{"a"}, r.effects())
	assert.Zero(t, r.count("outbox.deliveries"))
}

func TestBadORMs(t *testing.T) {
	t.Parallel()
	r, other := newRig(t, "pgx/v5"), newRig(t, "pgx/v5")
	elsewhere := r.middleware(inboxmw.Config{NoDedup: true, ORM: ormOn(other.sql, nil)})
	for range 2 {
		require.ErrorContains(t, call(msg("a"), r.write, elsewhere), "another database")
	}
	assert.Empty(t, other.effects())

	_, err := inboxmw.New(r.Pool, inboxmw.Config{ORM: ormOn(r.sql, nil)})
	require.ErrorContains(t, err, "use NewSQL")
	for _, orm := range []*inboxmw.ORM{{}, inboxmw.NewORM(r.sql.BeginTx, nil), inboxmw.NewORM(nil, func(tx *sql.Tx) *sql.Tx { return tx })} {
		_, err = inboxmw.NewSQL(r.sql, inboxmw.Config{ORM: orm})
		require.ErrorContains(t, err, "make it with NewORM")
	}
}
