package store_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// loneWorker acks all that it holds in each exchange.
type loneWorker struct {
	*testdb.DB
	t     *testing.T
	store *store.Store
	sub   store.Subscription
	x     store.Exchange
}

func newLoneWorker(t *testing.T) *loneWorker {
	t.Helper()
	st, err := store.New("")
	require.NoError(t, err)
	w := &loneWorker{
		DB: testdb.New(t), t: t, store: st, sub: store.Subscription{Group: "g", Pattern: "t", DeadBlocks: true},
		x: store.Exchange{Lease: 1, Claim: 1, LeaseTime: time.Hour, Ahead: 5000, Demand: wire.Demand{Bytes: 1 << 20, Run: 1, Slots: 1000}},
	}
	_, err = st.Subscribe(t.Context(), w.Pool, &w.sub, false)
	require.NoError(t, err)
	return w
}

func (w *loneWorker) take(room int) []int64 {
	w.t.Helper()
	x := &w.x
	x.Claim, x.Room, x.Admit, x.Holding = x.Claim+1, room, room, false
	reply, err := w.store.Exchange(w.t.Context(), w.Pool, &w.sub, x)
	require.NoError(w.t, err)
	require.False(w.t, reply.Lost)
	x.Known, x.Acks = x.Claim, nil
	for _, c := range reply.Claimed {
		x.Acks = append(x.Acks, c.ID)
	}
	if x.Acks == nil {
		x.Known = 0 // the lease has ended
	}
	return x.Acks
}

func (w *loneWorker) takeAll() (ids []int64) {
	for next := w.take(1); next != nil; next = w.take(1) {
		ids = append(ids, next...)
	}
	return ids
}

func TestAnIdlePollMovesNoCursorPastWhatHasJustLeapt(t *testing.T) {
	t.Parallel()
	w := newLoneWorker(t)
	// The poll calls this between its judgement and its update.
	w.Exec(`create or replace function outbox.check_writable() returns void language sql as $$ select pg_advisory_xact_lock_shared(1) $$`)
	late, gate := w.Begin(), w.Begin()
	_, err := late.Exec(t.Context(), "select outbox.publish('t', '', tenant => 'a')")
	require.NoError(t, err)
	_, err = gate.Exec(t.Context(), "select pg_advisory_xact_lock(1)")
	require.NoError(t, err)
	polled := make(chan error, 1)
	go func() {
		_, err := w.store.Survey(t.Context(), w.Pool, []int32{w.sub.ID})
		polled <- err
	}()
	w.Await("select exists (select from pg_stat_activity where datname = current_database() and wait_event = 'advisory')")
	require.NoError(t, late.Commit(t.Context()))
	require.Empty(t, w.take(0))
	require.NoError(t, gate.Rollback(t.Context()))
	require.NoError(t, testdb.Receive(t, polled))
	assert.Equal(t, []int64{1}, w.takeAll())
}

func TestAWiderPatternBringsNothingOlderThanWhatHasLeapt(t *testing.T) {
	t.Parallel()
	w := newLoneWorker(t)
	w.Exec("select outbox.publish('t', ''), outbox.publish('u', '', 'k'), outbox.publish('t', '', 'k', priority => 1)")
	require.Empty(t, w.take(0))
	w.Await("select outbox.change_page(1, null, '*', null, null) is not null")
	w.sub.Pattern = "*"
	assert.Equal(t, []int64{3, 1}, w.takeAll())
}

func TestAReplayRunsAgainWhatHadLeapt(t *testing.T) {
	t.Parallel()
	w := newLoneWorker(t)
	marks{}.publish(w.DB, "", 1)
	marks{priority: 1}.publish(w.DB, "", 1)
	require.Empty(t, w.take(0))
	w.Await("select outbox.rewind_page(1, 1, null, null) is not null")
	assert.Equal(t, []int64{2, 1}, w.takeAll())
}

func TestAJobThatHasLeaptCanBeCancelled(t *testing.T) {
	t.Parallel()
	w := newLoneWorker(t)
	w.sub = store.Subscription{Group: store.JobGroup, Pattern: "$job/q/*", DeadBlocks: true}
	_, err := w.store.Subscribe(t.Context(), w.Pool, &w.sub, false)
	require.NoError(t, err)
	w.Exec("select outbox.enqueue('$job/q/j', '1'), outbox.enqueue('$job/q/j', '2', uuid => 'urgent', priority => 1)")
	require.Empty(t, w.take(0))
	w.Exec("select outbox.cancel('$job/q/j', 'urgent')")
	assert.Equal(t, []int64{1}, w.takeAll())
}

func TestAPlainBacklogIsNotRankedForLongAfterAnUrgentMessage(t *testing.T) {
	t.Parallel()
	w := newLoneWorker(t)
	marks{}.publish(w.DB, "", 5000)
	urgent := marks{priority: 1}.publish(w.DB, "", 1)
	require.Equal(t, urgent[0], w.take(100)[0])
	for range 20 {
		require.Len(t, w.take(100), 100)
	}
	assert.Zero(t, testdb.Value[int](w.DB, "select count(*) from outbox.deliveries where state <> 'leased'"))
}

func TestNewTenantsWithRisingNamesStarveNoOther(t *testing.T) {
	t.Parallel()
	w := newLoneWorker(t)
	waiting := marks{tenant: "a"}.publish(w.DB, "", 5)
	var ran []int64
	for i := range 60 {
		marks{tenant: fmt.Sprintf("t%04d", i)}.publish(w.DB, "", 1)
		ran = append(ran, w.take(1)...)
	}
	assert.True(t, slices.Contains(ran, waiting[4]))
}

// entriesRead counts the rows and index entries that an exchange with room for ten reads.
func (w *loneWorker) entriesRead() int {
	const count = "select sum(pg_stat_get_xact_tuples_returned(oid))::integer from pg_class where relnamespace = 'outbox'::regnamespace"
	var before, after int
	tx := w.Begin()
	require.NoError(w.t, tx.QueryRow(w.t.Context(), count).Scan(&before))
	var taken int
	require.NoError(w.t, tx.QueryRow(w.t.Context(), `select cardinality(ids) from outbox.exchange(
		1, false, true, 2, 2, 0, '1 hour', false, 10, 1000000, 1, 10, true, 10, false, '{}', '{}', '{}', '{}', false, '{}', '{}')`).Scan(&taken))
	require.Equal(w.t, 10, taken)
	require.NoError(w.t, tx.QueryRow(w.t.Context(), count).Scan(&after))
	require.NoError(w.t, tx.Rollback(w.t.Context()))
	return after - before
}

func TestAChoiceReadsNoBacklogAndNoWaitingTenant(t *testing.T) {
	t.Parallel()
	const many = 3000
	manyTenants := func(w *loneWorker) {
		w.Exec(`insert into outbox.messages (topic, uuid, metadata, payload)
			select 't', '', jsonb_build_object('_outbox_tenant', (n % $1)::text), '' from generate_series(1, 2 * $1) n`, many)
	}
	for name, prepare := range map[string]func(w *loneWorker){
		"many tenants": manyTenants,
		"many at their rates": func(w *loneWorker) {
			w.Exec(`select outbox.declare_limits(1, '{"tenant_rate": {"count": 1, "per_us": 3600000000}}')`)
			w.Exec(`insert into outbox.tenants (subscription_id, name, started_at, opens_at)
				select 1, n, now(), now() + '1 hour' from generate_series(0, $1) n`, many)
			manyTenants(w)
		},
		"a paused backlog": func(w *loneWorker) {
			w.Exec("select outbox.pause_tenant(1, 'a', true)")
			marks{"a", 1}.publish(w.DB, "", many)
		},
		"an urgent message under an old snapshot": func(w *loneWorker) {
			_, err := w.Begin().Exec(w.t.Context(), "set transaction isolation level repeatable read; select from outbox.deliveries")
			require.NoError(w.t, err)
			marks{"a", 0}.publish(w.DB, "", many)
			require.Len(w.t, w.take(many-20), many-20)
			marks{"a", 1}.publish(w.DB, "", 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newLoneWorker(t)
			w.Exec("analyze") // as it is found most often: empty
			prepare(w)
			marks{}.publish(w.DB, "", 20)
			for range 2*many/500 + 1 { // a page each
				w.take(0)
			}
			assert.Less(t, w.entriesRead(), many/6)
		})
	}
}
