package peers_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

// Not parallel: it looks at every goroutine.
func TestNothingOutlivesItsSubscriptions(t *testing.T) {
	db := testdb.New(t)
	pool := testdb.Connect(t, db.URL+"&application_name=worker")
	db.Exec(`select outbox.publish('t', '', key => fate, uuid => fate) from unnest('{acked,nacked,hung}'::text[]) fate`)
	before := goleak.IgnoreCurrent()

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var subs []*subscriber.Subscriber
	var channels []<-chan *message.Message
	for group := range 8 {
		sub, err := subscriber.New(pool, subscriber.Config{
			ConsumerGroup: strconv.Itoa(group), Backoff: retrymw.Fixed(time.Hour), HandlerTimeout: time.Hour, ShutdownGrace: time.Millisecond,
		}, nil)
		require.NoError(t, err)
		messages, err := sub.Subscribe(ctx, "t")
		require.NoError(t, err)
		held := map[string]*message.Message{}
		for range 3 {
			msg := testdb.Receive(t, messages)
			held[msg.UUID] = msg
		}
		held["acked"].Ack()
		held["nacked"].Nack()
		subs, channels = append(subs, sub), append(channels, messages)
	}
	const connections = "(select count(*) from pg_stat_activity where datname = current_database() and application_name = 'worker')"
	own := int(pool.Stat().TotalConns())
	require.LessOrEqual(t, testdb.Value[int](db, "select "+connections), own+5)

	require.NoError(t, subs[0].Close())
	cancel() // which must do as much as Close
	for _, messages := range channels {
		select {
		case msg, open := <-messages:
			require.False(t, open, "received %v", msg)
		case <-time.After(testdb.Patience):
			require.FailNow(t, "the channel did not close")
		}
	}
	db.Await("select "+connections+" = $1", own)
	require.Zero(t, pool.Stat().AcquiredConns())
	require.Zero(t, testdb.Value[int](db, "select count(*) from outbox.leases"))
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.NoError(t, goleak.Find(before, goleak.IgnoreAnyFunction("github.com/stretchr/testify/assert.EventuallyWithT")))
	}, testdb.Patience, 10*time.Millisecond)
}
