package jobs_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
)

// telling records its argument, tenant and priority as an effect.
var telling = jobs.Define("telling", func(ctx context.Context, args string) error {
	d, _ := outbox.DeliveryFrom(ctx)
	return write(ctx, fmt.Sprintf("%s %q %d", args, d.Tenant, d.Priority))
}, jobs.Config{})

func limited(limits outbox.Limits) jobs.WorkerConfig {
	return jobs.WorkerConfig{Queues: map[string]jobs.QueueConfig{"default": {Limits: limits}}}
}

func TestAUniqueJobKeepsTheFirstTenantAndPriorityAndADebouncedOneTheLast(t *testing.T) {
	r := newRig(t)
	r.enqueue(telling, "unique", jobs.Options{UniqueKey: "u", Tenant: "acme", Priority: -1})
	assert.True(t, r.enqueue(telling, "duplicate", jobs.Options{UniqueKey: "u", Tenant: "globex", Priority: 9}).Duplicate)
	r.enqueue(telling, "superseded", jobs.Options{UniqueKey: "d", Debounce: time.Microsecond, Tenant: "acme", Priority: 9})
	r.enqueue(telling, "debounced", jobs.Options{UniqueKey: "d", Debounce: time.Microsecond, Tenant: "globex"})
	r.enqueue(telling, "plain", jobs.Options{})
	r.burst(telling)
	assert.ElementsMatch(t, []string{`unique "acme" -1`, `debounced "globex" 0`, `plain "" 0`}, r.effects())
}

func TestATickHasTheTenantAndPriorityOfItsSchedule(t *testing.T) {
	r := newRig(t)
	yearly := telling.Periodic(jobs.Schedule{Cron: "@yearly", Options: jobs.Options{Tenant: "acme", Priority: 3}}, nil)
	r.burst(yearly)
	r.Exec(`update outbox.periodic_jobs set done_until = done_until - interval '2 years', state = null`)
	r.burst(yearly)
	assert.Equal(t, []string{` "acme" 3`}, r.effects())
}

func TestABadTenantPriorityOrLimitIsRefusedBeforeAnySQL(t *testing.T) {
	r := newRig(t)
	tx := r.Begin()
	for want, options := range map[string]jobs.Options{
		"Tenant has 256 bytes":      {Tenant: strings.Repeat("t", 256)},
		"Tenant contains a NUL":     {Tenant: "\x00", UniqueKey: "u"},
		"Tenant is not valid UTF-8": {Tenant: "\xff", UniqueKey: "u", Debounce: time.Second},
		"Priority -1001 is outside": {Priority: -1001},
	} {
		_, err := telling.EnqueueBatch(t.Context(), r.pub.InTx(tx), []jobs.Item[string]{{}, {Options: options}})
		require.ErrorContains(t, err, want)
		_, err = jobs.NewWorker(r.Pool, []jobs.Definition{telling.Periodic(jobs.Schedule{Cron: "@daily", Options: options}, nil)}, jobs.WorkerConfig{}, nil)
		require.ErrorContains(t, err, want)
	}
	require.NoError(t, tx.Commit(t.Context()))
	assert.Zero(t, r.count("outbox.messages"))

	_, err := jobs.NewWorker(r.Pool, []jobs.Definition{telling}, limited(outbox.Limits{Rate: outbox.Rate{Count: 5}}), nil)
	require.ErrorContains(t, err, "Limits.Rate has a period of 0s")
}

func TestJobsFromSQLRunByKeyThenPriorityThenTenant(t *testing.T) {
	r := newRig(t)
	r.Exec(`
		select outbox.enqueue('$job/default/telling', '"head"', key => 'k', priority => -1);
		select outbox.enqueue('$job/default/telling', '"behind"', key => 'k', priority => 9);
		select outbox.enqueue('$job/default/telling', '"turn"', tenant => t) from unnest('{a,a,b,b}'::text[]) t;
		select outbox.publish('$job/default/telling', '"urgent"', priority => 1)`)
	r.burstOn(r.worker(limited(outbox.Limits{Concurrency: 1}), telling))
	assert.Equal(t, []string{`urgent "" 1`, `turn "b" 0`, `turn "a" 0`, `turn "b" 0`, `turn "a" 0`, `head "" -1`, `behind "" 9`}, r.effects())
}

func TestTheWorkerThatStartsLastSetsTheLimits(t *testing.T) {
	r := newRig(t)
	job, runs := r.heldJob(jobs.Config{})
	for _, tenant := range []string{"acme", "acme", "globex"} {
		r.enqueue(job, tenant, jobs.Options{Tenant: tenant})
	}
	r.run(r.worker(limited(outbox.Limits{TenantConcurrency: 1}), job))
	first, second := testdb.Receive(t, runs), testdb.Receive(t, runs)
	assert.ElementsMatch(t, []string{"acme", "globex"}, []string{first.args, second.args})
	assert.Equal(t, 2, r.count(`outbox.deliveries where state = 'leased'`))

	r.run(r.worker(jobs.WorkerConfig{}, job))
	for _, run := range []inHand{testdb.Receive(t, runs), first, second} {
		run.end <- nil
	}
	r.AwaitDrained()
	assert.Len(t, r.effects(), 3)
}

func TestADebouncedJobDoesNotWaitForTheTenantOfOneThatItSupersedes(t *testing.T) {
	r := newRig(t)
	r.run(r.worker(limited(outbox.Limits{TenantRate: outbox.Rate{Count: 1, Per: time.Hour}}), telling))
	r.wait(telling, byUUID(r.enqueue(telling, "allowed", jobs.Options{Tenant: "acme"})))
	r.enqueue(telling, "held", jobs.Options{UniqueKey: "d", Debounce: time.Microsecond, Tenant: "acme"})
	r.Await(`select exists (select from outbox.deliveries where state = 'due')`)
	r.wait(telling, byUUID(r.enqueue(telling, "last", jobs.Options{UniqueKey: "d", Debounce: time.Microsecond, Tenant: "globex"})))
	assert.Equal(t, []string{`allowed "acme" 0`, `last "globex" 0`}, r.effects())
}
