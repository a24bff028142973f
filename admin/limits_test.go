package admin_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/testkit/testproxy"
	"github.com/watermill-outbox/outbox/subscriber"
)

var (
	groupG = admin.Ref{Group: "g"}
	hourly = outbox.Rate{Count: 1, Per: time.Hour}
)

func limited(limits outbox.Limits) subscriber.Config {
	return subscriber.Config{ConsumerGroup: "g", Limits: limits}
}

// only is the first subscription's stats.
func (f *fixture) only() admin.SubscriptionStats { return f.stats().Subscriptions[0] }

func (f *fixture) awaitHeld(want admin.Held) {
	f.t.Helper()
	require.EventuallyWithT(f.t, func(t *assert.CollectT) { assert.Equal(t, want, f.only().Held) }, testdb.Patience, 20*time.Millisecond)
}

func (f *fixture) override(change admin.LimitChange) admin.Subscription {
	f.t.Helper()
	sub, err := f.OverrideLimits(f.ctx, groupG, change)
	require.NoError(f.t, err)
	return sub
}

func TestAnOverrideOutlastsARestart(t *testing.T) {
	f := setup(t)
	declared := outbox.Limits{Concurrency: 3, TenantRate: hourly}
	f.consume("t", limited(declared), nil)
	sub := f.override(admin.LimitChange{Concurrency: new(1), TenantRate: &outbox.Rate{}})
	assert.Equal(t, admin.Limits{Concurrency: admin.Limit{Count: 1, Overridden: true}, TenantRate: admin.Limit{Overridden: true}}, sub.Limits)
	assert.Equal(t, admin.Limits{Concurrency: admin.Limit{Count: 3}, TenantRate: admin.Limit{Count: 1, PerSeconds: 3600}}, sub.Declared)

	f.publishFor("acme", "t", "", "1", "2", "3")
	declared.Concurrency = 2
	messages := f.subscribe("t", limited(declared))
	testdb.Receive(t, messages)
	f.awaitHeld(admin.Held{Concurrency: 2})
	assert.Equal(t, sub.Limits, f.only().Limits)
	assert.Equal(t, admin.HoldConcurrency, f.delivery("2").HeldBy)

	sub = f.override(admin.LimitChange{Clear: []admin.Hold{admin.HoldConcurrency}})
	assert.Equal(t, admin.Limit{Count: 2}, sub.Limits.Concurrency)
	testdb.Receive(t, messages)
	f.awaitHeld(admin.Held{Concurrency: 1})
}

func TestATenantsOwnLimitsOutrankTheSubscriptions(t *testing.T) {
	f := setup(t)
	f.consume("t", limited(outbox.Limits{TenantConcurrency: 1}), nil)
	f.override(admin.LimitChange{TenantRate: &outbox.Rate{Count: 1000, Per: time.Second}})
	big, err := f.OverrideTenantLimits(f.ctx, groupG, "big", admin.LimitChange{TenantConcurrency: new(2)})
	require.NoError(t, err)
	assert.Equal(t, admin.Tenant{Name: "big", Limits: admin.Limits{
		TenantConcurrency: admin.Limit{Count: 2, Overridden: true}, TenantRate: admin.Limit{Count: 1000, PerSeconds: 1},
	}}, big)

	f.publishFor("big", "t", "", "b1", "b2", "b3", "b4")
	f.publishFor("small", "t", "", "s1", "s2")
	messages := f.subscribe("t", limited(outbox.Limits{TenantConcurrency: 1}))
	for range 3 {
		testdb.Receive(t, messages)
	}
	f.awaitHeld(admin.Held{TenantConcurrency: 3})
	first := f.only().Tenants.Tenants[0]
	assert.Equal(t, big, first.Tenant)
	assert.Equal(t, []int64{2, 2}, []int64{first.InFlight, first.Ready})
	assert.Equal(t, admin.HoldTenantConcurrency, first.HeldBy)

	big, err = f.OverrideTenantLimits(f.ctx, groupG, "big", admin.LimitChange{Clear: []admin.Hold{admin.HoldTenantConcurrency}})
	require.NoError(t, err)
	assert.Equal(t, admin.Limit{Count: 1}, big.Limits.TenantConcurrency)
}

func TestBadLimitsAndTenantsAreRefusedBeforeAnySQL(t *testing.T) {
	f := setup(t)
	closed := testdb.Connect(t, f.URL)
	closed.Close()
	a, err := admin.New(closed, admin.Config{}, nil)
	require.NoError(t, err)
	refused := func(text string, err error) {
		t.Helper()
		require.ErrorIs(t, err, admin.ErrInvalid, text)
		assert.ErrorContains(t, err, text)
	}

	for text, change := range map[string]admin.LimitChange{
		"nothing is to change":  {},
		"tenant_concurrency -1": {TenantConcurrency: new(-1)},
		"a period of 0s":        {TenantRate: &outbox.Rate{Count: 1}},
		"a count of 0":          {TenantRate: &outbox.Rate{Per: time.Second}},
		`"paused" is not one`:   {Clear: []admin.Hold{admin.HoldPaused}},
		"both set and cleared":  {TenantRate: &hourly, Clear: []admin.Hold{admin.HoldTenantRate}},
	} {
		refused(text, errOf(a.OverrideLimits(f.ctx, groupG, change)))
		refused(text, errOf(a.OverrideTenantLimits(f.ctx, groupG, "acme", change)))
	}
	for _, change := range []admin.LimitChange{{Concurrency: new(1)}, {Rate: &hourly}, {Clear: []admin.Hold{admin.HoldRate}}} {
		refused("a whole subscription", errOf(a.OverrideTenantLimits(f.ctx, groupG, "acme", change)))
	}
	for _, name := range []string{"", "a\x00", "\xff", strings.Repeat("x", 256)} {
		refused("the tenant", errOf(a.PauseTenant(f.ctx, groupG, name)))
		refused("the tenant", errOf(a.ResumeTenant(f.ctx, groupG, name)))
		refused("the tenant", errOf(a.OverrideTenantLimits(f.ctx, groupG, name, admin.LimitChange{TenantRate: &hourly})))
		if name != "" {
			refused("the tenant", errOf(a.Tenants(f.ctx, groupG, admin.TenantFilter{Name: name}, admin.Page{})))
			refused("the tenant", errOf(a.Cancel(f.ctx, admin.Filter{Tenant: name}, now)))
		}
	}
	refused("cursor", errOf(a.Tenants(f.ctx, groupG, admin.TenantFilter{}, admin.Page{Cursor: -1})))
	assert.ErrorIs(t, errOf(f.PauseTenant(f.ctx, groupG, "acme")), admin.ErrNotFound)
}

func TestWorkThatALimitHoldsIsNoProblemUntilItsConsumerDies(t *testing.T) {
	for hold, c := range map[admin.Hold]struct {
		limits outbox.Limits
		held   admin.Held
	}{
		admin.HoldConcurrency:       {outbox.Limits{Concurrency: 1}, admin.Held{Concurrency: 2}},
		admin.HoldRate:              {outbox.Limits{Rate: hourly}, admin.Held{Rate: 2}},
		admin.HoldTenantConcurrency: {outbox.Limits{TenantConcurrency: 1}, admin.Held{TenantConcurrency: 2}},
		admin.HoldTenantRate:        {outbox.Limits{TenantRate: hourly}, admin.Held{TenantRate: 2}},
	} {
		t.Run(string(hold), func(t *testing.T) {
			f := setup(t)
			f.publishFor("acme", "t", "", "1", "2", "3")
			sub := f.subscriber(limited(c.limits))
			messages, err := sub.Subscribe(f.ctx, "t")
			require.NoError(t, err)
			running := testdb.Receive(t, messages)
			if c.held.Rate+c.held.TenantRate > 0 {
				running.Ack() // and so no worker is in sight
				f.Await(`select not exists (select from outbox.leases)`)
			}
			f.pass(10 * time.Minute)
			f.awaitHeld(c.held)
			assert.Empty(t, f.problems())
			s := f.only()
			assert.GreaterOrEqual(t, s.OldestReadySeconds, 600.0)
			assert.Zero(t, s.OldestUnheldSeconds)
			assert.Equal(t, []admin.Hold{hold, hold}, []admin.Hold{f.delivery("3").HeldBy, s.Tenants.Tenants[0].HeldBy})

			require.NoError(t, sub.Close())
			f.Exec(`update outbox.subscriptions set opens_at = opens_at - interval '2h'; update outbox.tenants set opens_at = opens_at - interval '2h'`)
			f.pass(2 * time.Hour)
			assert.Zero(t, f.only().Held)
			assert.True(t, f.only().Unattended)
		})
	}
}

func TestACrashedWorkerThatFilledALimitIsNoConsumer(t *testing.T) {
	for name, limits := range map[string]outbox.Limits{"subscription": {Concurrency: 1}, "tenant": {TenantConcurrency: 1}} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.publishFor("acme", "t", "", "1", "2")
			f.crashHolding("t", limited(limits))
			f.pass(10 * time.Minute)
			assert.Zero(t, f.only().Held)
			assert.Equal(t, []string{"critical no_consumer g 2"}, f.problems())
		})
	}
}

func TestARetryThatWaitsForALimitBlocksNoKey(t *testing.T) {
	f := setup(t)
	f.publishFor("acme", "t", "k", "fails", "behind")
	f.consume("t", limited(outbox.Limits{TenantRate: hourly}), failing("fails"))
	f.pass(time.Minute)
	assert.Equal(t, []string{"critical blocked g k 1"}, f.problems())
	f.changed(1)(f.RunNow(f.ctx, admin.Filter{Tenant: "acme"}, now))
	f.pass(time.Minute)
	assert.Empty(t, f.problems())
}

// crashHolding leaves the lease of a worker that died in its first run, and has long expired.
func (f *fixture) crashHolding(pattern string, config subscriber.Config) {
	f.t.Helper()
	proxy := testproxy.New(f.t, f.CrashURL())
	config.ShutdownGrace = time.Millisecond
	sub, err := subscriber.New(testdb.Connect(f.t, proxy.URL), config, nil)
	require.NoError(f.t, err)
	messages, err := sub.Subscribe(context.Background(), pattern)
	require.NoError(f.t, err)
	testdb.Receive(f.t, messages)
	proxy.Drop()
	proxy.Cut()
	f.t.Cleanup(func() {
		proxy.Resume()
		proxy.Cut()
		assert.NoError(f.t, sub.Close())
	})
	f.ExpireCrashed()
	f.Exec(`update outbox.leases set expires_at = now() - interval '1 minute'`)
}
