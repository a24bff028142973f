package scheduler_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/internal/worker/scheduler"
)

var acked = []scheduler.Outcome{{Acked: true}}

// hotKey returns a Scheduler that holds 10,000 messages of one key, and a function that
// runs the next n of them.
func hotKey(maxRepeats int) (*scheduler.Scheduler, func(n int, each time.Duration)) {
	s := scheduler.New(scheduler.Config{Concurrency: 1, MaxRepeats: maxRepeats, Prefetch: 4000, PrefetchBytes: 1})
	claimed := make([]wire.Claimed, 10_000)
	for i := range claimed {
		claimed[i] = wire.Claimed{ID: int64(i), Key: "k"}
	}
	var now time.Time
	s.Add(now, 1, claimed)
	return s, func(n int, each time.Duration) {
		for range n {
			items := s.Next(now, nil)
			now = now.Add(each)
			s.Settle(now, items, acked)
		}
	}
}

func TestAcksAreUrgentBeforeTheLaneMustStop(t *testing.T) {
	s, run := hotKey(100)
	run(49, time.Microsecond)
	require.False(t, s.Urgent())
	run(1, time.Microsecond)
	require.True(t, s.Urgent())
	require.Equal(t, 1, s.Ready())
	run(50, time.Microsecond)
	require.Zero(t, s.Ready())
}

func TestThePaceIgnoresAHiccupAndFollowsASlowdown(t *testing.T) {
	s, run := hotKey(10_000)
	run(100, 10*time.Microsecond)
	run(1, 5*time.Millisecond)
	require.Equal(t, 4000, s.Demand().Run)
	run(20, 50*time.Millisecond)
	require.Less(t, s.Demand().Run, 10)
}

func TestOnlyManySlowHandlersSpaceTheirExchanges(t *testing.T) {
	spacing := func(running int, took time.Duration) time.Duration {
		s := scheduler.New(scheduler.Config{Concurrency: running, MaxRepeats: 1, Prefetch: 4000, PrefetchBytes: 1})
		var now time.Time
		s.Add(now, 1, make([]wire.Claimed, running))
		var items []*scheduler.Item
		for range running {
			items = s.Next(now, nil)
		}
		s.Settle(now.Add(took), items, acked)
		return s.Spacing()
	}
	require.Zero(t, spacing(32, time.Second))
	require.Equal(t, 10*time.Millisecond, spacing(100, 320*time.Millisecond))
	require.Equal(t, 50*time.Millisecond, spacing(100, time.Minute))
}
