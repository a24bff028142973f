package store_test

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/limits"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/wire"
)

type marks struct {
	tenant   string
	priority int
}

func randomMarks(random *rand.Rand) marks {
	return marks{[]string{"", "", "a", "b", "B", "é"}[random.IntN(6)], []int{0, 0, 0, 0, 1, -1}[random.IntN(6)]}
}

// publish returns the ids of n new messages.
func (k marks) publish(db *testdb.DB, key string, n int) []int64 {
	metadata := map[string]string{}
	if k.tenant != "" {
		metadata[wire.TenantEntry] = k.tenant
	}
	if k.priority != 0 {
		metadata[wire.PriorityEntry] = strconv.Itoa(k.priority)
	}
	text, _ := json.Marshal(metadata)
	return testdb.Column[int64](db, `insert into outbox.messages (topic, key, uuid, metadata, payload)
		select 't', $1, '', $2::text::jsonb, '' from generate_series(1, $3) returning id`, key, string(text), n)
}

type modelMessage struct {
	marks
	id      int64
	key     string
	running bool
}

// turnModel says in the plainest way what may run next, and holds one worker's exchanges to it.
type turnModel struct {
	t      *testing.T
	db     *testdb.DB
	random *rand.Rand
	store  *store.Store
	sub    store.Subscription
	x      store.Exchange

	unfinished []*modelMessage // oldest first
	limits     outbox.Limits
	paused     map[string]bool
	// passedBy has, for each tenant that is waiting at a priority, those that have gone before it.
	passedBy map[marks][]string
	chosen   int
}

// candidates are the messages that nothing holds, oldest first.
func (m *turnModel) candidates() []*modelMessage {
	running, all := map[string]int{}, 0
	for _, msg := range m.unfinished {
		if msg.running {
			running[msg.tenant]++
			all++
		}
	}
	full := func(n, limit int) bool { return limit > 0 && n >= limit }
	var found []*modelMessage
	taken := map[string]bool{}
	for _, msg := range m.unfinished {
		first := msg.key == "" || !taken[msg.key]
		taken[msg.key] = true
		if first && !msg.running && !m.paused[msg.tenant] && !full(all, m.limits.Concurrency) &&
			(msg.tenant == "" || !full(running[msg.tenant], m.limits.TenantConcurrency)) {
			found = append(found, msg)
		}
	}
	return found
}

func (m *turnModel) forgetThoseNotWaiting() {
	candidates := m.candidates()
	for waiting := range m.passedBy {
		if !slices.ContainsFunc(candidates, func(c *modelMessage) bool { return c.marks == waiting }) {
			delete(m.passedBy, waiting)
		}
	}
}

func (m *turnModel) started(id int64) {
	m.forgetThoseNotWaiting()
	candidates := m.candidates()
	at := slices.IndexFunc(candidates, func(c *modelMessage) bool { return c.id == id })
	require.GreaterOrEqual(m.t, at, 0, "%d is held by its key, a pause or a limit", id)
	chosen, passed := candidates[at], map[marks]bool{}
	for i, other := range candidates {
		require.LessOrEqual(m.t, other.priority, chosen.priority, "%+v goes before %+v", chosen, other)
		require.False(m.t, i < at && other.marks == chosen.marks, "%+v goes before the older %+v", chosen, other)
		if other.priority == chosen.priority && other.tenant != chosen.tenant && !passed[other.marks] {
			require.NotContains(m.t, m.passedBy[other.marks], chosen.tenant, "%+v has its second turn before %+v", chosen, other)
			passed[other.marks], m.passedBy[other.marks] = true, append(m.passedBy[other.marks], chosen.tenant)
		}
	}
	delete(m.passedBy, chosen.marks)
	chosen.running = true
	m.chosen++
}

// exchange acks or gives back some of what is running, and asks for more.
func (m *turnModel) exchange(room int) {
	x := &m.x
	x.Results = wire.Results{}
	m.unfinished = slices.DeleteFunc(m.unfinished, func(msg *modelMessage) bool {
		switch fate := m.random.IntN(10); {
		case !msg.running:
		case fate < 6:
			x.Acks = append(x.Acks, msg.id)
			return true
		case fate < 7:
			x.GivenBack, msg.running = append(x.GivenBack, msg.id), false
		case msg.key != "":
			x.Lanes = append(x.Lanes, msg.key)
		}
		return false
	})
	x.Holding, x.FullLanes = true, x.Lanes
	x.Claim, x.Room, x.Admit = x.Claim+1, room, room
	reply, err := m.store.Exchange(m.t.Context(), m.db.Pool, &m.sub, x)
	require.NoError(m.t, err)
	x.Known = x.Claim
	require.Empty(m.t, testdb.Column[string](m.db, brokenRules))
	for _, c := range reply.Claimed {
		m.started(c.ID)
	}
	m.forgetThoseNotWaiting()
	if len(reply.Claimed) < room && !reply.More {
		require.Empty(m.t, m.candidates(), "room is left unused")
	}
	if len(m.candidates()) > 0 && !reply.More {
		require.Zero(m.t, reply.NextDue, "the worker is told to wait")
	}
}

func (m *turnModel) step() {
	switch step := m.random.IntN(100); {
	case step < 30:
		mark, key := randomMarks(m.random), []string{"", "", "", "k", "l", "m"}[m.random.IntN(6)]
		for _, id := range mark.publish(m.db, key, 1+m.random.IntN(4)) {
			m.unfinished = append(m.unfinished, &modelMessage{marks: mark, id: id, key: key})
		}
	case step < 33:
		m.paused["a"] = m.random.IntN(3) == 0
		m.db.Exec("select outbox.pause_tenant($1, 'a', $2)", m.sub.ID, m.paused["a"])
	case step < 36:
		m.limits.Concurrency, m.limits.TenantConcurrency = 3*(m.random.IntN(6)/4), max(m.random.IntN(6)-3, 0)
		m.sub.Limits = limits.Declared(m.limits)
		_, err := m.store.DeclareLimits(m.t.Context(), m.db.Pool, &m.sub)
		require.NoError(m.t, err)
	default:
		m.exchange([]int{0, 1, 1, 1, 2, 7}[m.random.IntN(6)])
	}
	m.forgetThoseNotWaiting()
}

func TestWhatRunsNextAgainstAModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			t.Parallel()
			st, err := store.New("")
			require.NoError(t, err)
			m := &turnModel{
				t: t, db: testdb.New(t), random: rand.New(rand.NewPCG(seed, 0)), store: st,
				sub:    store.Subscription{Group: "g", Pattern: []string{"t", "*"}[seed%2], DeadBlocks: true},
				x:      store.Exchange{Lease: 1, Claim: 1, LeaseTime: time.Hour, Ahead: 5000, Demand: wire.Demand{Bytes: 1 << 20, Run: 1, Slots: 1000}},
				paused: map[string]bool{}, passedBy: map[marks][]string{},
			}
			_, err = st.Subscribe(t.Context(), m.db.Pool, &m.sub, false)
			require.NoError(t, err)
			for range 500 {
				m.step()
			}
			require.Greater(t, m.chosen, 200)
		})
	}
}
