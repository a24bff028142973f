package subscriber_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// A serializable reader of the log would make the publisher the pivot of a conflict.
func TestWorkerCausesNoSerializationFailure(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec("create table stock as select 1 as n")
	pool := testdb.Connect(t, db.URL+"&default_transaction_isolation=serializable")
	publish(t, db, "t", keyed("", "earlier"))

	require.NoError(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), "select from stock")
		require.NoError(t, err)
		_, err = pool.Exec(t.Context(), "update stock set n = 2") // serializable after tx, so far
		require.NoError(t, err)
		expect(t, subscribe(t, pool, "t", subscriber.Config{}), "earlier").Ack()
		return newPublisher(t, pool).InTx(tx).Publish("t", keyed("", "m"))
	}))
}
