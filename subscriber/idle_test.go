package subscriber_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// Idle workers share one look, which must notice each way in which work can appear.
func TestIdleWorkerFindsWorkByPollingAlone(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	pool, trace := traced(t, db.URL)
	config := subscriber.Config{NoNotify: true, PollInterval: 20 * time.Millisecond, Backoff: longWait}
	subscribe(t, pool, "other", config)
	messages := subscribe(t, pool, "t", config)
	becomeIdle := func() { trace.awaitExchanges(16) }

	late := db.Begin()
	require.NoError(t, newPublisher(t, db.Pool).InTx(late).Publish("t", keyed("", "late")))
	becomeIdle()
	publish(t, db, "t", keyed("", "new"))
	expect(t, messages, "new").Nack()

	becomeIdle()
	require.NoError(t, late.Commit(t.Context()))
	expect(t, messages, "late").Ack()

	becomeIdle()
	db.Exec("update outbox.deliveries set due_at = now() where state = 'due'")
	expect(t, messages, "new").Ack()
}
