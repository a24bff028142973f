//go:build scale

package scale

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/subscriber"
)

const (
	handlerTime = 20 * time.Millisecond
	handlers    = 32
	laterRuns   = 8000
)

// aged is a subscription through which many messages have passed as due deliveries, while an old
// snapshot kept them from vacuum. They were delayed, or else each failed once.
type aged struct {
	*rig
	retries bool
	acked   *atomic.Int64
	slow    atomic.Bool
}

func newAged(r *rig, size int, retries bool) *aged {
	a := &aged{rig: r, retries: retries}
	sub := r.process(r.URL, subscriber.Config{Backoff: func(int) time.Duration { return time.Millisecond }})
	a.acked = handle(r.subscribe(sub, "t"), func(msg *message.Message) bool {
		if a.slow.Load() {
			time.Sleep(handlerTime)
		}
		d, _ := outbox.DeliveryFrom(msg.Context())
		return !retries || d.Attempt > 1
	})
	_, err := r.Begin().Exec(r.tb.Context(), "set transaction isolation level repeatable read; select from outbox.deliveries")
	require.NoError(r.tb, err)
	a.add(size)
	r.awaitCount(a.acked, size)
	r.Await("select not exists (select from outbox.leases)")
	return a
}

// add publishes messages, each of which is parked before it runs, and returns once they are due.
func (a *aged) add(n int) {
	if a.retries {
		a.fill("t", n, "''", "null")
		return
	}
	a.fill("t", n, "''", fmt.Sprintf("now() + interval '500 ms' + %d * interval '25 us'", n))
	a.Exec("select pg_sleep_until((select due_at from outbox.messages order by id desc limit 1))")
}

// runSlowly returns the share of the handlers' rate that further messages get.
func (a *aged) runSlowly() float64 {
	a.slow.Store(true)
	before, messages := int(a.acked.Load()), laterRuns
	if a.retries {
		messages /= 2
	}
	a.add(messages)
	a.reset()
	began := time.Now()
	a.awaitCount(a.acked, before+messages)
	return float64(laterRuns*handlerTime/handlers) / float64(time.Since(began))
}

func underAnOldSnapshot[T runner[T]](t T, sizes []int, run func(T, *aged)) {
	for _, kind := range []string{"delayed", "retries"} {
		t.Run(kind, func(t T) {
			atSizes(t, sizes, func(t T, r *rig, size int) { run(t, newAged(r, size, kind == "retries")) })
		})
	}
}

func TestAnOldSnapshotDoesNotSlowDueMessages(t *testing.T) {
	underAnOldSnapshot(t, []int{100_000}, func(t *testing.T, a *aged) {
		a.runSlowly()
		busy := a.cost(exchanges)
		a.awaitCalls(polls, 1)
		a.reset()
		a.awaitCalls(polls, 1)
		idle := a.cost(polls)
		t.Logf("exchanges %+v, idle polls %+v", busy, idle)
		// To pass over 100,000 dead entries takes 2,000 buffers.
		assert.Less(t, busy.buffers/laterRuns, 100)
		assert.Less(t, idle.buffers/idle.calls, 1000)
	})
}

func BenchmarkOldSnapshot(b *testing.B) {
	underAnOldSnapshot(b, []int{100_000, 1_000_000}, func(b *testing.B, a *aged) { report(b, a.runSlowly(), "of-the-handlers") })
}
