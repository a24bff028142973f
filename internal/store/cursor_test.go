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
	t       *testing.T
	db      *testdb.DB
	random  *rand.Rand
	store   *store.Store
	readers []*reader

	open      []*writer
	committed []int64
	follows   map[int64][]int64
	topics    map[int64]string
}

// reader is a subscription with its one worker.
type reader struct {
	sub       store.Subscription
	last      store.Exchange
	delivered map[int64]bool
}

// owed lists those of the messages that the reader should get, and has not.
func (m *cursorModel) owed(r *reader, ids []int64) []int64 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int64) bool { return r.delivered[id] || !wire.Match(r.sub.Pattern, m.topics[id]) })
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
		topic := []string{"t", "t", "t", "t.a", "t.a", "t.b", "u.b"}[m.random.IntN(7)]
		require.NoError(m.t, w.tx.QueryRow(m.t.Context(), "insert into outbox.messages (topic, uuid, payload) values ($1, '', '') returning id", topic).Scan(&id))
		m.follows[id], m.topics[id] = slices.Concat(m.committed, w.ids), topic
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
func (m *cursorModel) exchange(r *reader, n int) bool {
	x := &r.last
	x.Claim++
	x.LeaseTime, x.Admit, x.Demand = time.Hour, n, wire.Demand{Room: n, Bytes: 1 << 20, Run: n, Slots: 1}
	reply, err := m.store.Exchange(m.t.Context(), m.db.Pool, &r.sub, x)
	require.NoError(m.t, err)
	require.NoError(m.t, m.store.Fetch(m.t.Context(), m.db.Pool, &r.sub, reply.Claimed))
	require.False(m.t, reply.Lost)
	x.Known, x.Acks = x.Claim, nil
	for _, c := range reply.Claimed {
		require.Contains(m.t, m.owed(r, m.committed), c.ID)
		require.Empty(m.t, m.owed(r, m.follows[c.ID]), "%d overtakes these", c.ID)
		r.delivered[c.ID] = true
		x.Acks = append(x.Acks, c.ID)
	}
	if len(reply.Claimed) == 0 {
		r.last = store.Exchange{Lease: x.Lease + 1}
	}
	return len(reply.Claimed) == 0 && !reply.More
}

// survey polls for some of the readers, which moves the cursors of those that are quiet.
func (m *cursorModel) survey() {
	asking := slices.DeleteFunc(slices.Clone(m.readers), func(*reader) bool { return m.random.IntN(3) == 0 })
	var ids []int32
	for _, r := range asking {
		ids = append(ids, r.sub.ID)
	}
	surveyed, err := m.store.Survey(m.t.Context(), m.db.Pool, ids)
	require.NoError(m.t, err)
	for _, r := range asking {
		if _, found := surveyed.Quiet[r.sub.ID]; found && !surveyed.More {
			parked := testdb.Column[int64](m.db, "select message_id from outbox.deliveries where subscription_id = $1", r.sub.ID)
			require.Subset(m.t, parked, m.owed(r, m.committed), "%s is said to be quiet", r.sub.Pattern)
		}
	}
}

func (m *cursorModel) step() {
	r := m.readers[m.random.IntN(len(m.readers))]
	switch step := m.random.IntN(28); {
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
		m.exchange(r, 1+m.random.IntN(8))
	case step < 24:
		m.survey()
	default:
		m.drain(r)
	}
}

// drain checks that open transactions hold back nothing that has committed.
func (m *cursorModel) drain(r *reader) {
	for rounds := 0; !m.exchange(r, 50); rounds++ {
		require.Less(m.t, rounds, 1000, "the cursor does not come to an end")
	}
	require.Empty(m.t, m.owed(r, m.committed))
}

// leap commits stragglers before, within and after so many other rows that the search for them
// must go in steps.
func (m *cursorModel) leap() {
	for range 3 {
		m.open = append(m.open, &writer{tx: m.db.Begin()})
		m.publish(m.open[len(m.open)-1])
	}
	for _, r := range m.readers {
		m.drain(r)
	}
	for range 3 {
		m.db.Exec("insert into outbox.messages (topic, uuid, payload) select 'other', '', '' from generate_series(1, 35000)")
		m.publish(m.open[0])
		m.end(0, true)
		m.open = append(m.open, &writer{tx: m.db.Begin()})
		m.publish(m.open[len(m.open)-1])
	}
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
				follows: map[int64][]int64{}, topics: map[int64]string{},
			}
			for i, pattern := range []string{"t", "t*", "*.b", "u.b"} {
				r := &reader{sub: store.Subscription{Group: "g", Pattern: pattern, Serial: true, DeadBlocks: true}, delivered: map[int64]bool{}}
				r.last.Lease = int64(i) << 32
				_, err = st.Subscribe(t.Context(), m.db.Pool, &r.sub, false)
				require.NoError(t, err)
				m.readers = append(m.readers, r)
			}
			for range 400 {
				m.step()
			}
			if seed == 0 {
				m.leap()
			}
			for len(m.open) > 0 {
				m.end(0, true)
			}
			for _, r := range m.readers {
				m.drain(r)
			}
		})
	}
}
