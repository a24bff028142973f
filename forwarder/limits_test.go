package forwarder_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

func limited(limits outbox.Limits) forwarder.Config {
	return forwarder.Config{Subscriber: subscriber.Config{Limits: limits}}
}

func TestSendsGoByPriorityAndWithinATenantsRate(t *testing.T) {
	t.Parallel()
	db, s := testdb.New(t), &sink{}
	db.Exec(`
		select outbox.publish('t', 'acme ' || i, tenant => 'acme') from generate_series(1, 3) i;
		select outbox.publish('t', 'last', priority => -1);
		select outbox.publish('t', 'urgent', tenant => 'globex', priority => 1)`)
	forwardtest.Run(t, db, allTo(to("sink", s)), limited(outbox.Limits{Concurrency: 1, TenantRate: outbox.Rate{Count: 1, Per: time.Hour}}))
	assert.Equal(t, []string{"urgent", "acme 1", "last"}, s.await(t, 3))
}

func TestAnOutageIsWaitedOutUnderLimits(t *testing.T) {
	t.Parallel()
	db, s := testdb.New(t), &sink{rule: failing(forwarder.Unavailable(errDown))}
	db.Exec(`select outbox.publish('t', '', tenant => 't' || i % 3, priority => i % 2) from generate_series(1, 30) i`)
	forwardtest.Run(t, db, allTo(to("sink", s)), limited(outbox.Limits{Concurrency: 2, TenantConcurrency: 1}))
	forwardtest.AwaitError(db, 20, "parked")
	s.mend()
	assert.Len(t, s.await(t, 30), 30)
}

func TestABurstWaitsForARateAndRefusesAPausedTenant(t *testing.T) {
	t.Parallel()
	db, s := testdb.New(t), &sink{}
	db.Exec(`select outbox.publish('t', '', tenant => 'acme') from generate_series(1, 4)`)
	config := limited(outbox.Limits{TenantRate: outbox.Rate{Count: 20, Per: time.Second}})
	require.NoError(t, forwardtest.New(t, db, allTo(to("sink", s)), config).Burst(t.Context()))
	assert.Len(t, s.payloads(), 4)

	db.Exec(`select outbox.pause_tenant(id, 'acme', true), outbox.publish('t', '', tenant => 'acme') from outbox.subscriptions`)
	require.ErrorContains(t, forwardtest.New(t, db, allTo(to("sink", s)), config).Burst(t.Context()), "one of its tenants")
	assert.Len(t, s.payloads(), 4)
}
