package outbox_test

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestTxSaysWhatTheContextCarries(t *testing.T) {
	t.Parallel()
	tx := testdb.Empty(t).Begin()
	ctx := outbox.WithTx(t.Context(), tx)
	carried, err := outbox.Tx(ctx)
	require.NoError(t, err)
	require.Same(t, tx, carried)

	_, err = outbox.SQLTx(ctx)
	require.ErrorContains(t, err, "use outbox.Tx")
	_, err = outbox.Tx(outbox.WithSQLTx(ctx, &sql.Tx{}))
	require.ErrorContains(t, err, "use outbox.SQLTx")
	_, err = outbox.Tx(outbox.WithoutTx(ctx))
	require.ErrorIs(t, err, outbox.ErrNoTx)
}

func TestORMTxSaysWhatTheContextCarries(t *testing.T) {
	t.Parallel()
	type wrapped struct{ *sql.Tx }
	tx := wrapped{&sql.Tx{}}
	ctx := outbox.WithORMTx(t.Context(), tx, tx.Tx)
	own, err := outbox.ORMTx[wrapped](ctx)
	require.NoError(t, err)
	require.Same(t, tx.Tx, own.Tx)
	_, err = outbox.ORMTx[driver.Tx](ctx)
	require.NoError(t, err)
	inner, err := outbox.SQLTx(ctx)
	require.NoError(t, err)
	require.Same(t, tx.Tx, inner)

	_, err = outbox.ORMTx[*wrapped](ctx)
	require.ErrorContains(t, err, "carries a outbox_test.wrapped, not a *outbox_test.wrapped")
	_, err = outbox.ORMTx[driver.Tx](outbox.WithSQLTx(ctx, tx.Tx))
	require.ErrorContains(t, err, "no driver.Tx: set ORM")
	_, err = outbox.ORMTx[wrapped](outbox.WithORMTx(ctx, tx, nil))
	require.ErrorContains(t, err, "the transaction is nil")
	_, err = outbox.ORMTx[wrapped](outbox.WithoutTx(ctx))
	require.ErrorIs(t, err, outbox.ErrNoTx)
}

func TestVerdictsWrapTheirError(t *testing.T) {
	t.Parallel()
	cause := errors.New("cause")
	require.ErrorIs(t, outbox.Permanent(cause), cause)
	require.ErrorIs(t, outbox.RetryAfter(cause, time.Second), cause)
	require.False(t, outbox.IsPermanent(outbox.RetryAfter(cause, time.Second)))
	require.NoError(t, outbox.Permanent(nil))
	require.NoError(t, outbox.RetryAfter(nil, time.Second))
}

func TestMessageFromElsewhere(t *testing.T) {
	t.Parallel()
	var msg message.Message
	_, ok := outbox.DeliveryFrom(msg.Context())
	require.False(t, ok)
	require.Empty(t, outbox.Key(&msg))
	outbox.SetKey(&msg, "k")
	require.Equal(t, "k", outbox.Key(&msg))
}
