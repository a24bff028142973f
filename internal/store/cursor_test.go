package store_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/wire"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// writer is an open transaction and the messages that it has published.
type writer struct {
	tx  pgx.Tx
	ids []int64
}

// cursorModel knows what has committed, and what each message must follow: whatever had
// committed when it was published, and the earlier messages of its own transaction.
type cursorModel struct {
	t      *testing.T
	db     *testdb.DB
	random *rand.Rand
	store  *store.Store
	sub    store.Subscription
	last   store.Exchange

	open      []*writer
	committed []int64
	follows   map[int64][]int64
	delivered map[int64]bool
}

func (m *cursorModel) publish(w *writer) {
	// Other topics fill the pages of stragglers, and unused ids the range of one scan.
	switch m.random.IntN(12) {
	case 0, 1:
		_, err := w.tx.Exec(m.t.Context(), `insert into outbox.messages (topic, uuid, payload)
			select 'other', '', '' from generate_series(1, $1)`, 990+m.random.IntN(12))
		require.NoError(m.t, err)
	case 2:
		m.db.Exec("select setval('outbox.messages_id_seq', nextval('outbox.messages_id_seq') + 19998)")
	}
	for range 1 + m.random.IntN(4) {
		var id int64
		require.NoError(m.t, w.tx.QueryRow(m.t.Context(), "insert into outbox.messages (topic, uuid, payload) values ('t', '', '') returning id").Scan(&id))
		m.follows[id] = slices.Concat(m.committed, w.ids)
		w.ids = append(w.ids, id)
	}
}

func (m *cursorModel) end(i int, commit bool) {
	w := m.open[i]
	m.open = slices.Delete(m.open, i, i+1)
	if !commit {
		require.NoError(m.t, w.tx.Rollback(m.t.Context()))
		return
	}
	require.NoError(m.t, w.tx.Commit(m.t.Context()))
	m.committed = append(m.committed, w.ids...)
}

// exchange acks the last batch and takes up to n more. It reports whether it is done.
func (m *cursorModel) exchange(n int) bool {
	x := &m.last
	x.Claim++
	x.LeaseTime, x.Admit, x.Demand = time.Hour, n, wire.Demand{Room: n, Bytes: 1 << 20, Run: n, Slots: 1}
	reply, err := m.store.Exchange(m.t.Context(), m.db.Pool, &m.sub, x)
	require.NoError(m.t, err)
	require.False(m.t, reply.Lost)
	x.Known, x.Acks = x.Claim, nil
	for _, c := range reply.Claimed {
		require.Contains(m.t, m.committed, c.ID)
		require.False(m.t, m.delivered[c.ID], "%d repeats", c.ID)
		for _, earlier := range m.follows[c.ID] {
			require.True(m.t, m.delivered[earlier], "%d overtakes %d", c.ID, earlier)
		}
		m.delivered[c.ID] = true
		x.Acks = append(x.Acks, c.ID)
	}
	if len(reply.Claimed) == 0 {
		m.last = store.Exchange{Lease: x.Lease + 1}
	}
	return len(reply.Claimed) == 0 && !reply.More
}

func (m *cursorModel) step() {
	switch step := m.random.IntN(20); {
	case len(m.open) == 0 || (step < 3 && len(m.open) < 6):
		w := &writer{tx: m.db.Begin()}
		m.open = append(m.open, w)
		if m.random.IntN(2) == 0 { // so that transaction ids and message ids disagree
			_, err := w.tx.Exec(m.t.Context(), "select pg_current_xact_id()")
			require.NoError(m.t, err)
		}
	case step < 10:
		m.publish(m.open[m.random.IntN(len(m.open))])
	case step < 13:
		m.end(m.random.IntN(len(m.open)), m.random.IntN(5) > 0)
	case step < 19:
		m.exchange(1 + m.random.IntN(8))
	default:
		m.drain()
	}
}

// drain checks that open transactions hold back nothing that has committed.
func (m *cursorModel) drain() {
	for rounds := 0; !m.exchange(50); rounds++ {
		require.Less(m.t, rounds, 1000, "the cursor does not come to an end")
	}
	require.Len(m.t, m.delivered, len(m.committed))
}

func TestCursorAgainstAModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			t.Parallel()
			st, err := store.New("")
			require.NoError(t, err)
			m := &cursorModel{
				t: t, db: testdb.New(t), random: rand.New(rand.NewPCG(seed, 0)), store: st,
				sub:     store.Subscription{Group: "g", Pattern: "t", Serial: true, DeadBlocks: true},
				follows: map[int64][]int64{}, delivered: map[int64]bool{},
			}
			_, err = st.Subscribe(t.Context(), m.db.Pool, &m.sub, false)
			require.NoError(t, err)
			for range 300 {
				m.step()
			}
			for len(m.open) > 0 {
				m.end(0, true)
			}
			m.drain()
		})
	}
}
