//go:build scale

package scale

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/subscriber"
)

const slowBacklog = 100_000

// answering is a destination that takes a time over each message.
type answering struct {
	in    time.Duration
	count atomic.Int64
}

func (a *answering) Publish(string, ...*message.Message) error {
	time.Sleep(a.in)
	a.count.Add(1)
	return nil
}

func (*answering) Close() error { return nil }

// forward relays the topics "slow" and "other", with default settings, until stop is called.
func (r *rig) forward(slow, other *answering) (stop func()) {
	f, err := forwarder.New(r.Pool, []forwarder.Route{
		{Match: "slow", To: &forwarder.Destination{Name: "slow", Publisher: slow}},
		{Match: "other", To: &forwarder.Destination{Name: "other", Publisher: other}},
	}, forwarder.Config{Subscriber: subscriber.Config{ShutdownGrace: time.Millisecond}}, nil)
	require.NoError(r.tb, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = f.Run(ctx) // the sends that it leaves behind are an error
	}()
	<-f.Running()
	return func() { cancel(); <-done }
}

// rateOf publishes n messages for a destination, and returns how many a second it gets.
func (r *rig) rateOf(a *answering, topic string, n int, key string) float64 {
	before := int(a.count.Load())
	r.fill(topic, n, key, "null")
	began := time.Now()
	r.awaitCount(&a.count, before+n)
	return float64(n) / time.Since(began).Seconds()
}

var backlogKeys = []struct{ name, key string }{{"none", "''"}, {"1000", "'slow' || n % 1000"}, {"each", "'slow' || n"}}

// One message for the other destination waits for the backlog to be parked, and many follow.
func BenchmarkBesideASlowDestination(b *testing.B) {
	const key = "'other' || n % 1000"
	for _, answer := range []time.Duration{0, 5 * time.Millisecond} {
		n := 300_000 // about ten seconds' worth
		if answer > 0 {
			n = 50_000
		}
		for _, keys := range backlogKeys {
			b.Run(fmt.Sprintf("other=%s/keys=%s", answer, keys.name), func(b *testing.B) {
				r, slow, other := newRig(b), &answering{in: 2 * time.Second}, &answering{in: answer}
				defer r.forward(slow, other)()
				alone := r.rateOf(other, "other", n, key)

				r.fill("slow", slowBacklog, keys.key, "null")
				report(b, 1/r.rateOf(other, "other", 1, key), "s-to-park")
				report(b, r.rateOf(other, "other", n, key)/alone, "ratio")
				report(b, alone, "alone/s")
			})
		}
	}
}

// The two destinations' messages alternate in the log.
func BenchmarkAmidASlowDestinationsBacklog(b *testing.B) {
	for _, answer := range []time.Duration{0, 5 * time.Millisecond} {
		b.Run(fmt.Sprint("other=", answer), func(b *testing.B) {
			r, other := newRig(b), &answering{in: answer}
			defer r.forward(&answering{in: 2 * time.Second}, other)()
			alone := r.rateOf(other, "other", slowBacklog, "'other' || n % 1000")

			r.Exec(`insert into outbox.messages (topic, key, uuid, payload)
				select topic, topic || n % 1000, '', '' from generate_series(1, $1) n, unnest(array['slow', 'other']) topic order by n`, slowBacklog)
			r.Exec(`select outbox.wake('other')`)
			began := time.Now()
			r.awaitCount(&other.count, 2*slowBacklog)
			report(b, slowBacklog/time.Since(began).Seconds()/alone, "ratio")
		})
	}
}

// Its share is of what its slots could send.
func BenchmarkASlowDestinationsOwnRate(b *testing.B) {
	for _, answer := range []time.Duration{20 * time.Millisecond, 200 * time.Millisecond} {
		for _, keys := range backlogKeys {
			b.Run(fmt.Sprintf("%s/keys=%s", answer, keys.name), func(b *testing.B) {
				r, slow, most := newRig(b), &answering{in: answer}, 32/answer.Seconds()
				defer r.forward(slow, &answering{})()
				report(b, r.rateOf(slow, "slow", int(10*most), keys.key)/most, "share")
			})
		}
	}
}

func TestFeedingASlowDestinationCostsNoMoreForItsBacklog(t *testing.T) {
	const searches = `array_agg\(message_id\)`
	atSizes(t, []int{1000, 30_000}, func(t *testing.T, r *rig, size int) {
		slow, other := &answering{in: 100 * time.Millisecond}, &answering{}
		defer r.forward(slow, other)()
		r.fill("slow", size, "''", "null")
		r.rateOf(other, "other", 1, "''")

		r.reset()
		r.awaitCount(&slow.count, int(slow.count.Load())+300)
		cost := r.cost(searches)
		t.Logf("searches %+v", cost)
		require.Positive(t, cost.calls)
		assert.Less(t, cost.buffers/cost.calls, 100)
	})
}
