package store_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/internal/worker/scheduler"
)

// brokenRules names the invariants of the tables that do not hold.
const brokenRules = `
	with listed as (
		select id as lease_id, outbox.ids_in(ids) as message_id from outbox.leases
		union all
		select lease_id, message_id from outbox.holds
	), leased as (
		select lease_id, message_id from outbox.deliveries where state = 'leased'
	), lanes as (
		select lane, count(distinct lease_id) as holders, count(*) filter (where state in ('due', 'dead')) as heads,
		       (array_agg(state order by position))[1] as first
		from outbox.deliveries where lane <> '' group by lane
	)
	select 'a lease lists the wrong ids' from ((table listed except all table leased) union all (table leased except all table listed)) wrong
	union all
	select 'a lease miscounts its holds' from outbox.leases l where spilled <> (select count(*) from outbox.holds where lease_id = l.id)
	union all
	select 'a held lane is not listed' from outbox.deliveries d join outbox.leases l on l.id = d.lease_id
	where d.lane <> '' and d.lane <> all (l.lanes) and not exists (select from outbox.holds h where h.lane = d.lane)
	union all
	select 'a lane has no head, or several' from lanes where holders + heads <> 1 or (heads = 1 and first = 'waiting')
	union all
	select 'a delivery is due below the floor' from outbox.deliveries d, outbox.subscriptions s
	where d.state = 'due' and d.rank is null and d.suspicion < 2 and (d.due_at, d.message_id) < (s.due_from, s.due_from_id)
	union all
	select 'a delivery is lined up wrongly, or before its head' from outbox.deliveries d left join outbox.tenants t on t.name = coalesce(d.tenant, '')
	where d.rank is not null and (d.state = 'due' and d.suspicion < 2 and d.rank = -coalesce(d.priority, 0)
		and d.rank >= t.rank and (select (d.due_at, d.message_id) >= (h.due_at, h.message_id) from unnest(t.heads) h where h.rank = d.rank)) is not true
	union all
	select 'a tenant miscounts its runs'
	from (select tenant as name, count(*) from outbox.deliveries, outbox.subscriptions where state = 'leased' and tenant <> '' and counts_tenants group by 1) truth
	full join outbox.tenants t using (name) where coalesce(count, 0) <> coalesce(running, 0)
	union all
	select 'a tenant waits for nothing' from outbox.tenants where opens_at = 'infinity' and not paused and running = 0
	union all
	select 'the cursor has passed what leapt' from outbox.subscriptions where last_id >= any (ahead)`

// raiseFloor puts the floor as high as first_due ever would.
const raiseFloor = `
	update outbox.subscriptions set due_until = now() + '1 hour', (due_from, due_from_id) = (
		select due_at, message_id from outbox.deliveries where state = 'due' and rank is null and suspicion < 2
		union all select now(), 0 order by 1, 2 limit 1)`

// laneModel runs real schedulers against the database, a step at a time.
type laneModel struct {
	t      *testing.T
	db     *testdb.DB
	random *rand.Rand
	store  *store.Store
	sub    store.Subscription
	// ruled adds tenants and priorities, and pauses and limits that come and go.
	ruled bool

	workers []*modelWorker
	acked   map[int64]bool
	byKey   map[string][]int64 // in order
	spills  int
}

type modelWorker struct {
	lease, claim, known int64
	held                *scheduler.Scheduler
	running             []*scheduler.Item
}

func (m *laneModel) newWorker() *modelWorker {
	config := scheduler.Config{Concurrency: 30, MaxRepeats: 5, Prefetch: 40, PrefetchBytes: 1 << 20}
	return &modelWorker{lease: m.random.Int64(), held: scheduler.New(config)}
}

// publish uses long keys, which soon make a lease spill.
func (m *laneModel) publish() {
	key := strings.Repeat(strconv.Itoa(m.random.IntN(50))+".", 60*min(m.random.IntN(8), 1))
	var mark marks
	if m.ruled {
		mark = randomMarks(m.random)
	}
	m.byKey[key] = append(m.byKey[key], mark.publish(m.db, key, 1+m.random.IntN(3))...)
}

func (m *laneModel) changeRules() {
	switch tenant := randomMarks(m.random).tenant; m.random.IntN(4) {
	case 0:
		m.db.Exec("select outbox.pause_tenant($1, $2, $3) where $2 <> ''", m.sub.ID, tenant, m.random.IntN(3) == 0)
	case 1:
		m.db.Exec("select outbox.override_limits($1, nullif($2, ''), jsonb_build_object('tenant_concurrency', $3::integer), null)", m.sub.ID, tenant, m.random.IntN(4))
	default:
		m.clearRules("false")
	}
}

// clearRules lifts all limits, and the pauses of the tenants that meet a condition.
func (m *laneModel) clearRules(resume string) {
	m.db.Exec("select outbox.override_limits($1, name, null, '{tenant_concurrency}') from (select name from outbox.tenants union select null) t", m.sub.ID)
	m.db.Exec("select outbox.pause_tenant($1, name, false) from outbox.tenants where "+resume, m.sub.ID)
}

func (m *laneModel) exchange(w *modelWorker, most int, replyLost bool) {
	now := time.Now()
	w.claim++
	x := &store.Exchange{
		Lease: w.lease, Claim: w.claim, Known: w.known, LeaseTime: time.Hour, Demand: w.held.Demand(), Results: w.held.Report(now),
	}
	x.Room = min(x.Room, most)
	x.Admit, x.Ahead, x.Hungry = 2*x.Room, 3, false
	reply, err := m.store.Exchange(m.t.Context(), m.db.Pool, &m.sub, x)
	require.NoError(m.t, err)
	require.Empty(m.t, testdb.Column[string](m.db, brokenRules))
	m.spills += testdb.Value[int](m.db, "select count(*) from outbox.holds")
	if replyLost {
		return
	}
	if reply.Lost { // as its last exchange ended the lease, and the reply never came
		require.Empty(m.t, w.running)
		*w = *m.newWorker()
		return
	}
	require.NoError(m.t, m.store.Fetch(m.t.Context(), m.db.Pool, &m.sub, reply.Claimed))
	w.known = w.claim
	w.held.Confirm(now, reply.Stalled)
	w.held.Add(now, w.claim, reply.Claimed)
	if w.held.Empty() {
		w.lease, w.claim, w.known = m.random.Int64(), 0, 0
	}
	for items := w.held.Next(now, nil); items != nil; items = w.held.Next(now, nil) {
		m.started(items[0])
		w.running = append(w.running, items[0])
	}
}

func (m *laneModel) started(item *scheduler.Item) {
	for _, w := range m.workers {
		for _, other := range w.running {
			require.False(m.t, other.ID == item.ID || (other.Key == item.Key && item.Key != ""), "%d runs beside %d", item.ID, other.ID)
		}
	}
	for _, id := range m.byKey[item.Key] {
		require.True(m.t, item.Key == "" || id >= item.ID || m.acked[id], "%d overtakes %d", item.ID, id)
	}
}

func (m *laneModel) settle(w *modelWorker, fails bool) {
	if len(w.running) == 0 {
		return
	}
	i := m.random.IntN(len(w.running))
	item := w.running[i]
	w.running = slices.Delete(w.running, i, i+1)
	if fails {
		w.held.Settle(time.Now(), []*scheduler.Item{item}, []scheduler.Outcome{{Failure: &wire.Failure{Spend: true}}})
		return
	}
	m.acked[item.ID] = true
	w.held.Settle(time.Now(), []*scheduler.Item{item}, []scheduler.Outcome{{Acked: true}})
}

func (m *laneModel) step() {
	w := m.workers[m.random.IntN(len(m.workers))]
	switch step := m.random.IntN(100); {
	case step < 1:
		m.db.Exec("update outbox.leases set expires_at = now() where id = $1", w.lease)
		*w = *m.newWorker()
	case step < 2:
		w.held.GiveBackAll()
	case step < 4 && m.ruled:
		m.changeRules()
	case step < 10:
		m.db.Exec(raiseFloor)
	case step < 30:
		m.publish()
	case step < 65:
		m.settle(w, m.random.IntN(5) == 0)
	default:
		m.exchange(w, []int{1, 100, 100}[m.random.IntN(3)], m.random.IntN(8) == 0)
	}
}

func TestLanesAgainstAModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			t.Parallel()
			st, err := store.New("")
			require.NoError(t, err)
			m := &laneModel{
				t: t, db: testdb.New(t), random: rand.New(rand.NewPCG(seed, 0)), store: st,
				sub: store.Subscription{Group: "g", Pattern: "t", DeadBlocks: true}, acked: map[int64]bool{}, byKey: map[string][]int64{},
				ruled: seed%2 == 1,
			}
			_, err = st.Subscribe(t.Context(), m.db.Pool, &m.sub, false)
			require.NoError(t, err)
			m.workers = []*modelWorker{m.newWorker(), m.newWorker()}
			for range 800 {
				m.step()
			}
			require.True(t, m.spills > 0 || m.ruled)
			m.clearRules("paused")

			published := testdb.Value[int](m.db, "select count(*) from outbox.messages")
			for rounds := 0; len(m.acked) < published || testdb.Value[bool](m.db, "select exists (table outbox.deliveries)"); rounds++ {
				require.Less(t, rounds, 500, "messages are stuck")
				for _, w := range m.workers {
					for len(w.running) > 0 {
						m.settle(w, false)
					}
					m.exchange(w, 100, false)
				}
			}
		})
	}
}
