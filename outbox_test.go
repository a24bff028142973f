package outbox_test

import (
	"database/sql"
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
