//go:build scale

package scale

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// crowd is one process with a subscription for each of many topics, all idle.
type crowd struct {
	*rig
	topics []<-chan *message.Message
}

func newCrowd(r *rig, size int) crowd {
	c, sub := crowd{rig: r}, r.process(r.URL, subscriber.Config{})
	for i := range size {
		c.topics = append(c.topics, r.subscribe(sub, fmt.Sprint("topic.", i)))
	}
	r.awaitCalls(polls, 4)
	r.reset()
	return c
}

const flood = 100_000

// afterAFlood returns how long a quiet topic's message takes after a busy one's 100,000.
func (c crowd) afterAFlood(notify bool) time.Duration {
	acked := handle(c.topics[0], taking(0))
	c.fill("topic.0", flood, "''", "null")
	began := time.Now()
	c.Exec("select outbox.publish('topic.1', '', notify => $1)", notify)
	testdb.Receive(c.tb, c.topics[1]).Ack()
	waited := time.Since(began)
	c.awaitCount(acked, flood)
	return waited
}

var crowds = []int{200, 2000, 10_000}

func TestAFloodCostsOtherSubscriptionsLittle(t *testing.T) {
	atSizes(t, crowds, func(t *testing.T, r *rig, size int) {
		c := newCrowd(r, size)
		r.Exec("select outbox.publish('topic.2', '')")
		unrelated := testdb.Receive(t, c.topics[2])
		c.afterAFlood(false)
		r.Await("select min(last_id) > $1::bigint - 20 * $2::bigint from outbox.subscriptions", flood, size)

		t.Logf("exchanges %+v, polls %+v, %d connections", r.cost(exchanges), r.cost(polls), r.connects.Load())
		assert.NoError(t, unrelated.Context().Err())
		assert.LessOrEqual(t, r.connects.Load(), int64(6), "the hub's five, and one to subscribe")
		// Any subscription that read the flood for itself would add an exchange, and 1,000 buffers.
		assert.Less(t, r.cost(exchanges).calls, 190)
		assert.Less(t, r.cost(polls).buffers/r.cost(polls).calls, 5000+30*size)
	})
}

func BenchmarkQuietTopicAfterAFlood(b *testing.B) {
	for _, notify := range []bool{true, false} {
		b.Run(fmt.Sprint("notify=", notify), func(b *testing.B) {
			atSizes(b, crowds, func(b *testing.B, r *rig, size int) {
				report(b, milliseconds(newCrowd(r, size).afterAFlood(notify)), "ms")
			})
		})
	}
}

func TestQuietSubscriptionsWriteLittleBesideABusyOne(t *testing.T) {
	t.Parallel()
	atSizes(t, []int{50, 500}, func(t *testing.T, r *rig, size int) {
		c := newCrowd(r, size)
		before := r.writeTransactions()
		for range 10 {
			r.Exec("select outbox.publish('topic.0', '')")
			testdb.Receive(t, c.topics[0]).Ack()
			r.awaitCalls(polls, 1)
		}
		written := r.writeTransactions() - before
		t.Logf("%d write transactions", written)
		assert.Less(t, written, 100)
	})
}

func TestATransactionTakesFewAdvisoryLocks(t *testing.T) {
	const open = 90
	atSizes(t, []int{200, 2000}, func(t *testing.T, r *rig, topics int) {
		pool := testdb.Connect(t, r.URL, func(c *pgxpool.Config) { c.MaxConns = open })
		for range open {
			tx, err := pool.Begin(t.Context())
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, tx.Rollback(context.Background())) })
			_, err = tx.Exec(t.Context(), "select outbox.publish('topic.' || n, '') from generate_series(1, $1) n", topics)
			require.NoError(t, err)
		}
		locks := testdb.Column[int](r.DB, "select count(*) from pg_locks where locktype = 'advisory' group by pid")
		assert.LessOrEqual(t, slices.Max(locks), 5)
	})
}
