package deploy

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/limits"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/subscriber"
)

// This file has the states that a worker leaves when it stops between two exchanges.

// spilled have keys so long that their lease moves them into the table holds.
var spilled = []string{strings.Repeat("a", 150) + ":1", strings.Repeat("b", 150) + ":1"}

// fillCrashes leaves two leases. One was revoked during a handler's commit. The other has taken over
// the rest, has begun a last attempt, and reports a slow run.
func fillCrashes(t *testing.T, db *testdb.DB) {
	t.Helper()
	first, second := newPuppet(t, db, own("crashes")), newPuppet(t, db, own("crashes"))
	db.Exec(`select outbox.publish('crashes', '', uuid => 'last', max_attempts => 2)`)
	db.Exec(publishTo, "crashes", append([]string{"committing:1"}, spilled...))
	ids := first.take(4)
	committing := db.Begin()
	_, err := committing.Exec(t.Context(), `select from outbox.deliveries where subscription_id = $1 and message_id = $2 for update`, first.sub.ID, ids[1])
	require.NoError(t, err)
	db.Exec(`update outbox.leases set expires_at = now() where id = $1`, first.lease)

	second.take(3)
	last := store.Fence{Subscription: second.sub.ID, Message: ids[0], Lease: second.lease, Claim: second.claim}
	_, err = second.store.MarkRuns(t.Context(), db.Pool, []store.Mark{{Fence: last, Limit: 2}})
	require.NoError(t, err)
	for range 3 {
		second.exchange(store.Exchange{
			Slow:    store.SlowRuns{Count: 1, IDs: ids[:1], Ages: []int64{time.Minute.Microseconds()}},
			Results: wire.Results{Holding: true, Lanes: []string{keyOf(spilled[0]), keyOf(spilled[1])}},
		})
	}
	require.NoError(t, committing.Rollback(t.Context()))
}

func drainCrashes(t *testing.T, db *testdb.DB) {
	t.Helper()
	db.Exec(`update outbox.leases set expires_at = now() + interval '1 hour' where slow_count > 0`) // an expired one is not listed
	workers, err := asOwner(db).admin(t).Workers(t.Context(), own("crashes"))
	require.NoError(t, err)
	require.Len(t, workers, 1)
	require.Len(t, workers[0].SlowRuns, 1)
	assert.Equal(t, messageOf(t, db, "last").ID, workers[0].SlowRuns[0].MessageID)
	db.Exec(`update outbox.leases set expires_at = now() where slow_count > 0`)

	got := receive(t, db, "crashes", subscriber.Config{}, 3, "last dead")
	assert.ElementsMatch(t, append([]string{"committing:1"}, spilled...), got, "a last attempt that may have run is not repeated")
	assert.Equal(t, []string{"crashed 1 puppet", "crashed 2 puppet"}, historyOf(t, db, "last")[:2])
}

// fillCursors leaves one cursor in the middle of a late commit, and one that an urgent message has leapt over.
func fillCursors(t *testing.T, db *testdb.DB) {
	t.Helper()
	paging, late := newPuppet(t, db, own("paging")), db.Begin()
	// A page has 1,000 late messages. The filler is then deleted, which keeps the stored dump small.
	_, err := late.Exec(t.Context(), `
		select outbox.publish('paging', '', key => 'late', uuid => 'late:1');
		select outbox.publish('filler', '', notify => false) from generate_series(1, 999);
		select outbox.publish('paging', '', key => 'late', uuid => 'late:' || n) from generate_series(2, 3) n`)
	require.NoError(t, err)
	db.Exec(publishTo, "paging", []string{"early:1"})
	paging.ack(paging.take(1)...)
	require.NoError(t, late.Commit(t.Context()))
	paging.ack(paging.take(1)...)
	db.Exec(`delete from outbox.messages where topic = 'filler'`)

	leaping := newPuppet(t, db, own("leaping"))
	db.Exec(publishTo, "leaping", []string{"plain:1", "plain:2"})
	db.Exec(`select outbox.publish('leaping', '', uuid => 'urgent', priority => 5)`)
	leaping.exchange(store.Exchange{Ahead: 1})
}

func drainCursors(t *testing.T, db *testdb.DB) {
	t.Helper()
	assert.Equal(t, []string{"late:2", "late:3"}, receive(t, db, "paging", subscriber.Config{}, 2))
	assert.ElementsMatch(t, []string{"urgent", "plain:1", "plain:2"}, receive(t, db, "leaping", subscriber.Config{}, 3))
}

// daily allows one start in a test.
var daily = outbox.Limits{Rate: outbox.Rate{Count: 1, Per: 24 * time.Hour}, TenantRate: outbox.Rate{Count: 1, Per: 24 * time.Hour}}

// fillRates leaves rates that are used up, and a tenant with a rate of its own.
func fillRates(t *testing.T, db *testdb.DB) {
	t.Helper()
	p := newPuppet(t, db, own("rates"))
	p.declare(daily)
	_, err := asOwner(db).admin(t).OverrideTenantLimits(t.Context(), own("rates"), "acme", admin.LimitChange{TenantRate: &outbox.Rate{Count: 2, Per: time.Hour}})
	require.NoError(t, err)
	db.Exec(`select outbox.publish('rates', '', uuid => 'rated ' || n, tenant => 'acme') from generate_series(1, 3) n`)
	p.ack(p.take(1)...)
}

func drainRates(t *testing.T, db *testdb.DB) {
	t.Helper()
	list, err := asOwner(db).admin(t).Tenants(t.Context(), own("rates"), admin.TenantFilter{Adjusted: true}, admin.Page{})
	require.NoError(t, err)
	require.Len(t, list.Tenants, 1)
	assert.Equal(t, admin.Limit{Count: 2, PerSeconds: 3600, Overridden: true}, list.Tenants[0].Limits.TenantRate)

	// A real worker would give the start back if the machine stalled.
	p := newPuppet(t, db, own("rates"))
	require.NoError(t, p.store.Adopt(t.Context(), db.Pool, p.sub.ID))
	for _, want := range [][]int64{{messageOf(t, db, "rated 2").ID}, nil} {
		got := p.exchange(store.Exchange{Admit: 2, Demand: wire.Demand{Room: 2}})
		assert.Equal(t, want, got)
		p.ack(got...)
	}
}

func (p *puppet) declare(l outbox.Limits) {
	p.t.Helper()
	p.sub.Limits = limits.Declared(l)
	_, err := p.store.DeclareLimits(p.t.Context(), p.db.Pool, &p.sub)
	require.NoError(p.t, err)
}

var heldLimits = outbox.Limits{TenantConcurrency: 2}

func heldJob(ran *notes) *jobs.Job[string] {
	return jobs.Define("held", func(_ context.Context, name string) error {
		ran.add(name)
		return nil
	}, jobs.Config{Queue: "held"})
}

// fillHeldJobs leaves a tenant at its limit, with one run that an operator has cancelled and one that was superseded.
func fillHeldJobs(t *testing.T, db *testdb.DB) {
	t.Helper()
	const debounce = `select outbox.enqueue($1, to_jsonb($2::text), 'key', uuid => $2, tenant => 'acme', debounce => '1 us', max_wait => '1 hour')`
	topic, p := heldJob(nil).Topic(), newPuppet(t, db, admin.Ref{Group: "jobs", Pattern: wire.QueuePattern("held")})
	p.declare(heldLimits)
	db.Exec(`select outbox.enqueue($1, '"stopped"', uuid => 'stopped', tenant => 'acme')`, topic)
	db.Exec(debounce, topic, "spared")
	p.take(2)
	db.Exec(debounce, topic, "latest")
	cancelled, err := asOwner(db).admin(t).Cancel(t.Context(), admin.Filter{UUID: "stopped"}, admin.Options{By: "Zoë"})
	require.NoError(t, err)
	require.EqualValues(t, 1, cancelled)
}

func drainHeldJobs(t *testing.T, db *testdb.DB) {
	t.Helper()
	var ran notes
	job := heldJob(&ran)
	worker, err := jobs.NewWorker(db.Pool, []jobs.Definition{job}, jobs.WorkerConfig{
		PollInterval: poll, Queues: map[string]jobs.QueueConfig{"held": {Limits: heldLimits}},
	}, nil)
	require.NoError(t, err)
	require.NoError(t, worker.Burst(t.Context()))
	assert.Equal(t, []string{"latest"}, ran.all())
	for uuid, want := range map[string]jobs.State{"stopped": jobs.Cancelled, "spared": jobs.Superseded, "latest": jobs.Succeeded} {
		status, err := job.Status(t.Context(), newPublisher(t, db.Pool, publisher.Config{}), jobs.Ref{UUID: uuid})
		require.NoError(t, err)
		assert.Equal(t, want, status.State, uuid)
	}
	assert.Contains(t, historyOf(t, db, "stopped"), "cancelled 0 Zoë")
}

// messageOf finds the one message with a UUID, as an operator does.
func messageOf(t *testing.T, db *testdb.DB, uuid string) admin.Message {
	t.Helper()
	a := asOwner(db).admin(t)
	list, err := a.List(t.Context(), admin.Filter{UUID: uuid}, admin.Page{})
	require.NoError(t, err)
	require.Len(t, list.Messages, 1, uuid)
	msg, err := a.Message(t.Context(), list.Messages[0].ID)
	require.NoError(t, err)
	return msg
}

func historyOf(t *testing.T, db *testdb.DB, uuid string) (entries []string) {
	t.Helper()
	for _, e := range messageOf(t, db, uuid).History {
		entries = append(entries, strings.TrimSpace(fmt.Sprint(e.Kind, " ", e.Attempt, " ", e.By)))
	}
	return entries
}
