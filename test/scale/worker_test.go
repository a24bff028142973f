//go:build scale

package scale

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/testkit/testproxy"
	"github.com/watermill-outbox/outbox/subscriber"
)

func BenchmarkAnotherKeyBehindASlowOne(b *testing.B) {
	atSizes(b, []int{20_000, 200_000}, func(b *testing.B, r *rig, size int) {
		arrived := make(chan time.Time, 1)
		handle(r.subscribe(r.process(r.URL, subscriber.Config{}), "t"), func(msg *message.Message) bool {
			if outbox.Key(msg) == "other" {
				arrived <- time.Now()
			}
			return taking(50 * time.Millisecond)(msg)
		})
		r.fill("t", size, "'hot'", "null")
		began := time.Now()
		r.Exec("select outbox.publish('t', '', 'other')")
		report(b, milliseconds(testdb.Receive(b, arrived).Sub(began)), "ms")
	})
}

func TestKeysCostLittleWALWhenManyAreHeld(t *testing.T) {
	atSizes(t, []int{200, 2000}, func(t *testing.T, r *rig, concurrency int) {
		total := 5 * concurrency
		r.fill("t", total, "gen_random_uuid()", "null")
		before := r.wal()
		handle(r.subscribe(r.process(r.URL, subscriber.Config{Concurrency: concurrency}), "t"), func(msg *message.Message) bool {
			return taking(time.Second + rand.N(2*time.Second))(msg)
		})
		r.AwaitDrained()
		each := (r.wal() - before) / total
		t.Logf("%d B of WAL for each message, %+v", each, r.cost(exchanges))
		assert.Less(t, each, 1000)
	})
}

func TestATakeoverReadsNothingThatIsParked(t *testing.T) {
	var buffers []int
	atSizes(t, []int{300_000, 3_000_000}, func(t *testing.T, r *rig, parked int) {
		const held = 32
		survivor := r.process(r.URL+"&statement_timeout=200", subscriber.Config{})
		require.NoError(t, survivor.SubscribeInitialize("t"))
		r.fill("t", parked, "''", "now() + '1 day'")
		r.Exec(`
			insert into outbox.deliveries (message_id, subscription_id, position, due_at, size, lane, state)
			select id, 1, id, due_at, 0, '', 'due' from outbox.messages;
			update outbox.subscriptions
			set (last_id, last_position) = (select max(id), max(id) from outbox.messages), seen = pg_current_snapshot()`)
		r.fill("t", held, "n", "null")

		proxy := testproxy.New(t, r.URL)
		crashing := r.subscribe(r.processWith(proxy.URL, subscriber.Config{}, nil), "t")
		for range held {
			testdb.Receive(t, crashing)
		}
		proxy.Drop()
		t.Cleanup(func() {
			proxy.Resume()
			proxy.Cut()
		})
		r.RevokeLeases()
		r.reset()
		messages := r.subscribe(survivor, "t")
		for range held {
			testdb.Receive(t, messages)
		}
		t.Logf("%+v", r.cost(exchanges))
		buffers = append(buffers, r.cost(exchanges).buffers)
	})
	require.Len(t, buffers, 2)
	assert.Less(t, buffers[1], 2*buffers[0])
}
