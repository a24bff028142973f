package deploy

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/subscriber"
)

// puppet is a worker that makes one exchange at a time, so that a test can stop it between any two.
type puppet struct {
	t     *testing.T
	db    *testdb.DB
	store *store.Store
	sub   store.Subscription
	lease int64
	claim int64
}

// own is the subscription of a group to the topic of the same name.
func own(name string) admin.Ref { return admin.Ref{Group: name, Pattern: name} }

func newPuppet(t *testing.T, db *testdb.DB, ref admin.Ref) *puppet {
	t.Helper()
	s, err := store.New("outbox")
	require.NoError(t, err)
	p := &puppet{t: t, db: db, store: s, sub: store.Subscription{Group: ref.Group, Pattern: ref.Pattern, DeadBlocks: true}, lease: rand.Int64()}
	_, err = s.Subscribe(t.Context(), db.Pool, &p.sub, false)
	require.NoError(t, err)
	return p
}

// exchange returns the ids that it has leased.
func (p *puppet) exchange(x store.Exchange) (ids []int64) {
	p.t.Helper()
	x.Lease, x.Claim, x.Known, x.LeaseTime, x.Worker = p.lease, p.claim+1, p.claim, time.Hour, "puppet"
	x.Bytes, x.Run, x.Slots = 1<<20, 1, max(x.Room, 1)
	reply, err := p.store.Exchange(p.t.Context(), p.db.Pool, &p.sub, &x)
	require.NoError(p.t, err)
	require.False(p.t, reply.Lost)
	if p.claim++; len(reply.Claimed) == 0 && !x.Holding {
		p.lease, p.claim = rand.Int64(), 0
		// Other tests use up transaction ids, and the search for late commits then goes in steps.
		if reply.More && x.Room > 0 {
			return p.exchange(x)
		}
	}
	for _, claimed := range reply.Claimed {
		ids = append(ids, claimed.ID)
	}
	return ids
}

// take leases exactly n messages.
func (p *puppet) take(n int) []int64 {
	p.t.Helper()
	ids := p.exchange(store.Exchange{Admit: n, Demand: wire.Demand{Room: n, Hungry: true}})
	require.Len(p.t, ids, n)
	return ids
}

func (p *puppet) ack(ids ...int64) {
	p.t.Helper()
	p.exchange(store.Exchange{Results: wire.Results{Acks: ids}})
}

func (p *puppet) fail(failure wire.Failure, ids ...int64) {
	p.t.Helper()
	failures := map[int64]wire.Failure{}
	for _, id := range ids {
		failures[id] = failure
	}
	p.exchange(store.Exchange{Results: wire.Results{GivenBack: ids, Failures: failures}})
}

// publishTo publishes names to a topic, as named would make them.
const publishTo = `select outbox.publish($1, name, key => split_part(name, ':', 1), uuid => name) from unnest($2::text[]) name`

// receive runs a real worker of the group of that name, until it has acked the given number of messages.
// It returns their UUIDs, once only the unfinished ones are left.
func receive(t *testing.T, db *testdb.DB, name string, config subscriber.Config, count int, unfinished ...string) (got []string) {
	t.Helper()
	config.ConsumerGroup, config.PollInterval = name, poll
	sub := newSubscriber(t, db.Pool, config, nil)
	messages, err := sub.Subscribe(context.Background(), name)
	require.NoError(t, err)
	for range count {
		msg := testdb.Receive(t, messages)
		got = append(got, msg.UUID)
		msg.Ack()
	}
	db.Await(`
		select not exists (select from outbox.messages m where m.topic = $1 and not outbox.admitted(s, m.id, m.xid))
		   and coalesce($2::text[], '{}') = array(
		       select m.uuid collate "default" || ' ' || d.state from outbox.deliveries d join outbox.messages m on m.id = d.message_id
		       where d.subscription_id = s.id order by m.id)
		from outbox.subscriptions s where consumer_group = $1`, name, unfinished)
	require.NoError(t, sub.Close())
	return got
}
