package store_test

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// sharedBacklog is one subscription, whose workers each take 40 messages at a time and
// finish none.
type sharedBacklog struct {
	t       *testing.T
	db      *testdb.DB
	pool    *pgxpool.Pool // the workers'
	store   *store.Store
	sub     store.Subscription
	workers map[int64]*store.Exchange
}

func newSharedBacklog(t *testing.T, keys int) *sharedBacklog {
	t.Helper()
	st, err := store.New("")
	require.NoError(t, err)
	b := &sharedBacklog{
		t: t, db: testdb.New(t), store: st, workers: map[int64]*store.Exchange{},
		sub: store.Subscription{Group: "g", Pattern: "t", DeadBlocks: true},
	}
	b.pool = b.db.Pool
	_, err = st.Subscribe(t.Context(), b.db.Pool, &b.sub, false)
	require.NoError(t, err)
	b.db.Exec("select outbox.publish('t', '', (n % $1)::text) from generate_series(0, 999) n", keys)
	return b
}

func (b *sharedBacklog) take(lease int64) store.Reply {
	x := b.workers[lease]
	if x == nil {
		x = &store.Exchange{Lease: lease, LeaseTime: time.Hour, Admit: 40, Demand: wire.Demand{Room: 40, Bytes: 1 << 20, Run: 40, Slots: 40}}
		b.workers[lease] = x
	}
	x.Claim++
	reply, err := b.store.Exchange(b.t.Context(), b.pool, &b.sub, x)
	require.NoError(b.t, err)
	require.NoError(b.t, b.store.Fetch(b.t.Context(), b.pool, &b.sub, reply.Claimed))
	require.False(b.t, reply.Lost)
	for _, c := range reply.Claimed {
		x.Known, x.Holding, x.Lanes = x.Claim, true, append(x.Lanes, c.Key)
	}
	if !x.Holding {
		delete(b.workers, lease)
	}
	return reply
}

// hungry says that every worker's handlers wait for the database, or that none do.
func (b *sharedBacklog) hungry(all bool) {
	b.db.Exec("update outbox.leases set hungry_until = case when $1 then now() + interval '1 hour' end", all)
}

func TestAWorkerStandsByWhileAnotherOutrunsTheDatabase(t *testing.T) {
	t.Parallel()
	b := newSharedBacklog(t, 40)
	require.Len(t, b.take(1).Claimed, 40)
	b.hungry(true)
	require.True(t, b.take(2).Yielded)
	require.Len(t, b.take(1).Claimed, 40, "the first worker goes on")
	require.Zero(t, testdb.Value[int](b.db, "select count(*) from outbox.deliveries where state <> 'leased'"))

	b.hungry(false)
	require.False(t, b.take(2).Yielded, "the first worker has slowed down")
}

func TestOfSeveralHungryWorkersOneGoesOn(t *testing.T) {
	t.Parallel()
	b := newSharedBacklog(t, 80)
	require.Len(t, b.take(2).Claimed, 40)
	require.Len(t, b.take(1).Claimed, 40)
	b.hungry(true)
	require.True(t, b.take(1).Yielded)
	require.False(t, b.take(2).Yielded)
}

func TestNoWorkerStandsByWhenTheKeysDiffer(t *testing.T) {
	t.Parallel()
	b := newSharedBacklog(t, 1000)
	require.Len(t, b.take(1).Claimed, 40)
	b.hungry(true)
	require.Len(t, b.take(2).Claimed, 40)
}

func TestALateRequestRestoresNoLostLease(t *testing.T) {
	t.Parallel()
	b := newSharedBacklog(t, 1000)
	exchange := func(lease, claim int64, room int) []wire.Claimed {
		x := &store.Exchange{Lease: lease, Claim: claim, LeaseTime: time.Hour, Admit: 1, Demand: wire.Demand{Room: room, Bytes: 1 << 20, Run: 1, Slots: 1, Suspect: true}}
		reply, err := b.store.Exchange(t.Context(), b.pool, &b.sub, x)
		require.NoError(t, err)
		return reply.Claimed
	}
	// The worker has given up on its first exchange, which arrives after a takeover of its second.
	id := exchange(1, 2, 1)[0].ID
	b.db.Exec("update outbox.leases set expires_at = now()")
	require.Empty(t, exchange(2, 1, 0))
	require.Equal(t, id, exchange(1, 1, 1)[0].ID)

	fence := store.Fence{Subscription: b.sub.ID, Message: id, Lease: 1, Claim: 2}
	for _, batch := range [][]int64{nil, {id}} {
		require.True(t, store.IsLeaseLost(b.store.CommitDeliveries(t.Context(), store.Pgx(b.pool), fence, batch)), "batch %v", batch)
	}
}

func TestATakeoverInTwoStepsBlamesNoOneMessage(t *testing.T) {
	t.Parallel()
	b := newSharedBacklog(t, 1000)
	first := b.take(1).Claimed[0]
	committing := b.db.Begin()
	fence := store.Fence{Subscription: b.sub.ID, Message: first.ID, Lease: 1, Claim: 1}
	require.NoError(t, b.store.CommitDeliveries(t.Context(), store.Pgx(committing), fence, nil))

	const expire = "update outbox.leases set expires_at = now() where id = 1"
	b.db.Exec(expire)
	require.Len(t, b.take(2).Claimed, 40)
	require.NoError(t, committing.Rollback(t.Context()))
	b.db.Exec(expire)
	again := b.take(2).Claimed[0]
	require.Equal(t, first.ID, again.ID)
	require.Equal(t, 1, again.Suspicion)
}
