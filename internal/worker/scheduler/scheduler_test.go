package scheduler_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/internal/worker/scheduler"
)

// model plays the database and the handlers around a Scheduler. Like the database, it
// leases each lane from its front, and adds only to lanes that are not reported full.
type model struct {
	t      *testing.T
	random *rand.Rand
	config scheduler.Config
	s      *scheduler.Scheduler
	now    time.Time

	stored  []wire.Claimed // unfinished, in order
	leased  map[int64]bool
	acked   map[int64]bool // by a handler, stored or not
	running [][]*scheduler.Item
	most    map[int64]int // the largest batch that a message may be in
	reply   func()        // of the exchange in flight
}

func (m *model) lane(c *wire.Claimed) string {
	if m.config.Serial {
		return "*"
	}
	return c.Key
}

func (m *model) start() {
	items := m.s.Next(m.now, nil)
	if items == nil {
		return
	}
	var bytes int64
	before := map[int64]bool{} // in this run
	for _, item := range items {
		require.True(m.t, m.leased[item.ID] && !m.acked[item.ID] && !before[item.ID], "%d must not run", item.ID)
		require.NotContains(m.t, slices.Concat(m.running...), item)
		repeats := 1
		for _, c := range m.stored {
			if lane := m.lane(&c); c.ID < item.ID && lane != "" && lane == m.lane(&item.Claimed) {
				require.True(m.t, m.acked[c.ID] || before[c.ID], "%d overtakes %d", item.ID, c.ID)
				repeats++
			}
		}
		require.LessOrEqual(m.t, repeats, m.config.MaxRepeats)
		before[item.ID], bytes = true, bytes+item.Size()
		if len(items) > 1 {
			require.Equal(m.t, items[0].Topic, item.Topic)
			require.LessOrEqual(m.t, len(items), cmp.Or(m.most[item.ID], item.Rule.Size))
			require.LessOrEqual(m.t, bytes, item.Rule.Bytes)
		}
	}
	m.running = append(m.running, items)
	require.LessOrEqual(m.t, len(m.running), m.config.Concurrency)
}

// settle ends a run, with each message in the way that fate picks.
func (m *model) settle(fate func() int) {
	if len(m.running) == 0 {
		return
	}
	i := m.random.IntN(len(m.running))
	items := m.running[i]
	m.running = slices.Delete(m.running, i, i+1)
	outcomes, heldBack := make([]scheduler.Outcome, len(items)), map[string]bool{}
	for i, item := range items {
		lane := m.lane(&item.Claimed)
		switch fate() {
		case 0:
			outcomes[i].Failure = &wire.Failure{Spend: true}
			delete(m.most, item.ID)
		case 1:
		case 2:
			outcomes[i] = scheduler.Outcome{Again: true, Most: (len(items) + 1) / 2}
			m.most[item.ID] = outcomes[i].Most
		default:
			outcomes[i].Acked, m.acked[item.ID] = true, !heldBack[lane]
		}
		heldBack[lane] = lane != "" && !m.acked[item.ID]
	}
	m.s.Settle(m.now, items, outcomes)
}

// exchange sends an exchange, or receives the reply to the last. One in five fails.
func (m *model) exchange() {
	if reply := m.reply; reply != nil {
		m.reply = nil
		reply()
		return
	}
	demand, results := m.s.Demand(), m.s.Report(m.now)
	if m.random.IntN(5) == 0 {
		return
	}
	held := slices.Clone(results.Lanes)
	closed := slices.Clone(results.FullLanes)
	var stalled []int64
	m.stored = slices.DeleteFunc(m.stored, func(c wire.Claimed) bool {
		if _, failed := results.Failures[c.ID]; failed && m.random.IntN(4) == 0 {
			stalled, held, closed = append(stalled, c.ID), append(held, m.lane(&c)), append(closed, m.lane(&c))
			return false
		}
		acked := slices.Contains(results.Acks, c.ID)
		if acked || slices.Contains(results.GivenBack, c.ID) {
			require.True(m.t, m.leased[c.ID] && acked == m.acked[c.ID], "%d is misreported", c.ID)
			delete(m.leased, c.ID)
		}
		return acked
	})
	require.Equal(m.t, len(m.leased) > len(stalled), results.Holding)

	var claimed []wire.Claimed
	for _, c := range m.stored {
		switch lane := m.lane(&c); {
		case m.leased[c.ID]:
			require.True(m.t, lane == "" || slices.Contains(held, lane), "lane %q is held and not reported", lane)
		case len(claimed) < demand.Room && (lane == "" || !slices.Contains(closed, lane)):
			m.leased[c.ID] = true
			claimed = append(claimed, c)
		}
	}
	require.LessOrEqual(m.t, len(m.leased)-len(stalled), max(m.config.Prefetch, m.config.Concurrency))
	m.reply = func() {
		m.s.Confirm(m.now, stalled)
		m.s.Add(m.now, 1, claimed)
	}
}

func TestSchedulerAgainstAModel(t *testing.T) {
	for seed := range uint64(600) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			m := &model{t: t, random: random, leased: map[int64]bool{}, acked: map[int64]bool{}, most: map[int64]int{}, config: scheduler.Config{
				Serial: random.IntN(5) == 0, Concurrency: 1 + random.IntN(4), MaxRepeats: 1 + random.IntN(6),
				Prefetch: 1 + random.IntN(20), PrefetchBytes: 1 + random.Int64N(100),
			}}
			if seed%2 == 1 {
				rules := map[string]*wire.BatchRule{}
				for _, topic := range []string{"x", "y"} {
					rules[topic] = &wire.BatchRule{Size: 1 + random.IntN(8), Bytes: 1 + random.Int64N(50), Wait: time.Duration(random.IntN(20)) * time.Millisecond}
				}
				m.config.Batching.RuleOf = func(topic string) *wire.BatchRule { return rules[topic] }
			}
			m.s = scheduler.New(m.config)
			for id := range int64(60) {
				m.stored = append(m.stored, wire.Claimed{
					ID: id, Key: []string{"", "a", "a", "b", "c"}[random.IntN(5)], Payload: make([]byte, random.IntN(10)),
					Topic: []string{"x", "x", "x", "x", "y", "z"}[random.IntN(6)], Priority: random.IntN(2),
				})
			}
			for range 400 {
				m.now = m.now.Add(time.Millisecond)
				switch step := random.IntN(50); {
				case step == 0:
					m.s.GiveBackAll()
				case step == 1:
					m.now = m.now.Add(scheduler.Patience)
					m.s.Shed(m.now)
				case step < 20:
					m.start()
				case step < 36:
					m.settle(func() int { return random.IntN(12) })
				default:
					m.exchange()
				}
			}
			for rounds := 0; len(m.stored) > 0 || m.reply != nil; rounds++ {
				require.Less(t, rounds, 2000, "messages are stuck")
				m.now = m.now.Add(time.Millisecond)
				m.start()
				m.settle(func() int { return 3 })
				m.exchange()
			}
			require.True(t, m.s.Empty())
			require.Empty(t, m.s.Report(m.now).Lanes)
			require.Equal(t, m.config.PrefetchBytes, m.s.Demand().Bytes)
		})
	}
}

func TestAHigherPriorityOvertakesWhatWaitsButNotItsOwnKey(t *testing.T) {
	now := time.Now()
	s := scheduler.New(scheduler.Config{Concurrency: 1, MaxRepeats: 10, Prefetch: 10, PrefetchBytes: 1})
	s.Add(now, 1, []wire.Claimed{{ID: 1, Priority: -1}, {ID: 2, Key: "k"}, {ID: 3}})
	s.Add(now, 2, []wire.Claimed{{ID: 4, Key: "k", Priority: 2}, {ID: 5, Priority: 1}, {ID: 6, Priority: -1, Suspicion: 2}})
	var order []int64
	for items := s.Next(now, nil); items != nil; items = s.Next(now, nil) {
		order = append(order, items[0].ID)
		s.Settle(now, items, acked)
	}
	require.Equal(t, []int64{6, 5, 2, 4, 3, 1}, order)
}
