package metrics_test

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/metrics"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

func newAdmin(t *testing.T, db *testdb.DB) *admin.Admin {
	t.Helper()
	adm, err := admin.New(db.Pool, admin.Config{}, nil)
	require.NoError(t, err)
	return adm
}

// subscribe makes a subscription to order.* that nobody consumes.
func subscribe(t *testing.T, db *testdb.DB, group string) {
	t.Helper()
	sub, err := subscriber.New(db.Pool, subscriber.Config{ConsumerGroup: group}, nil)
	require.NoError(t, err)
	require.NoError(t, sub.SubscribeInitialize("order.*"))
}

func of(name, group string) string {
	return name + `{consumer_group="` + group + `",pattern="order.*"}`
}

func inState(state string) string {
	return `outbox_messages{consumer_group="billing",pattern="order.*",state="` + state + `"}`
}

func TestEachStateHasAGauge(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec(`select outbox.publish('order.dead', '', key => 'k')`)
	db.Exec(`select outbox.publish('order.blocked', '', key => 'k') from generate_series(1, 2)`)
	db.Exec(`select outbox.publish('order.retrying', '') from generate_series(1, 3)`)
	db.Exec(`select outbox.publish('order.scheduled', '', delay => '1h') from generate_series(1, 4)`)
	db.Exec(`select outbox.publish('user.created', '') from generate_series(1, 6)`)
	handle(t, db, subscriber.Config{}, retrymw.Hooks{}, func(msg *message.Message) error {
		switch d, _ := outbox.DeliveryFrom(msg.Context()); d.Topic {
		case "order.dead":
			return outbox.Permanent(errors.New("no such order"))
		case "order.retrying":
			return outbox.RetryAfter(errors.New("busy"), time.Hour)
		}
		<-t.Context().Done()
		return nil
	})
	db.Exec(`select outbox.publish('order.running', '') from generate_series(1, 5)`)

	_, registry := newMetrics(t, metrics.Config{Admin: newAdmin(t, db)})
	awaitSamples(t, registry, map[string]float64{
		inState("ready"): 0, inState("dead"): 1, inState("blocked"): 2, inState("retrying"): 3, inState("scheduled"): 4, inState("in_flight"): 5,
		"outbox_unsubscribed_messages": 6, "outbox_stats_up": 1,
		of("outbox_oldest_ready_seconds", "billing"): 0,
	})
}

func TestLagAndNeglectShowWithNoWorkerRunning(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	subscribe(t, db, "audit")
	subscribe(t, db, "billing")
	db.Exec(`select outbox.publish('order.created', '', delay => '1h'), outbox.publish('order.paid', '')`)
	db.Exec(`update outbox.messages set published_at = now() - case topic when 'order.paid' then interval '1h' else '2h' end`)
	db.Exec(`update outbox.subscriptions set moved_at = now() - interval '1h', paused = consumer_group = 'audit'`)

	_, registry := newMetrics(t, metrics.Config{Admin: newAdmin(t, db), StatsTimeout: testdb.Patience})
	samples := scrape(t, registry)
	assert.InDelta(t, 3600, samples[of("outbox_oldest_ready_seconds", "billing")], 600)
	assert.InDelta(t, 7200, samples[of("outbox_oldest_unfinished_seconds", "billing")], 600)
	assert.Subset(t, samples, map[string]float64{
		inState("ready"): 1,
		of("outbox_subscription_paused", "audit"): 1, of("outbox_subscription_unattended", "audit"): 0,
		of("outbox_subscription_paused", "billing"): 0, of("outbox_subscription_unattended", "billing"): 1,
	})
}

func TestAHangingDatabaseIsReportedAndHidesNoOtherMetric(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	subscribe(t, db, "billing")
	registry, logs := prometheus.NewPedanticRegistry(), watermill.NewCaptureLogger()
	m, err := metrics.New(registry, metrics.Config{Admin: newAdmin(t, db), StatsTimeout: time.Second}, logs)
	require.NoError(t, err)
	m.Hooks().Delivered(event("billing", "order.created"))
	awaitSamples(t, registry, map[string]float64{"outbox_stats_up": 1})

	lock := db.Begin()
	_, err = lock.Exec(t.Context(), `lock table outbox.subscriptions`)
	require.NoError(t, err)
	samples := scrape(t, registry)
	assert.Subset(t, samples, map[string]float64{"outbox_stats_up": 0, billing("outbox_delivered_total", "order.created"): 1})
	for name := range samples {
		assert.False(t, strings.HasPrefix(name, "outbox_oldest_"), "%s would be stale", name)
	}
	assert.NotEmpty(t, logs.Captured()[watermill.ErrorLogLevel])
	// The abandoned query must not stay behind, or each scrape would add one.
	db.Await(`select not exists (select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock')`)

	require.NoError(t, lock.Rollback(t.Context()))
	awaitSamples(t, registry, map[string]float64{"outbox_stats_up": 1, inState("ready"): 0})
}

func TestOverlappingScrapesHoldOneConnection(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	pool := testdb.Connect(t, db.URL)
	adm, err := admin.New(pool, admin.Config{}, nil)
	require.NoError(t, err)
	_, registry := newMetrics(t, metrics.Config{Admin: adm, StatsTimeout: testdb.Patience})

	var scrapes sync.WaitGroup
	for range 10 {
		scrapes.Go(func() {
			_, err := registry.Gather()
			assert.NoError(t, err)
		})
	}
	scrapes.Wait()
	assert.EqualValues(t, 1, pool.Stat().NewConnsCount())
}

func TestATemporarySubscriptionHasNoGauges(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	subscribe(t, db, "billing")
	_, registry := newMetrics(t, metrics.Config{Admin: newAdmin(t, db)})
	before := scrape(t, registry)
	db.Exec(`select outbox.subscribe_temporary('replies~1', 'reply', false, true, '1 hour', null)`)
	assert.Len(t, scrape(t, registry), len(before))
}

func TestProblemsHaveSeriesWhileTheyLast(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	subscribe(t, db, "billing")
	db.Exec(`select outbox.subscribe_temporary('replies~' || n, 'reply', false, true, '1 hour', null) from generate_series(1, 2) n`)
	db.Exec(`select outbox.publish('order.created', ''), outbox.publish('reply', '')`)
	db.Exec(`update outbox.messages set published_at = '2020-01-01Z'; update outbox.subscriptions set moved_at = '2020-01-01Z'`)
	_, registry := newMetrics(t, metrics.Config{Admin: newAdmin(t, db), StatsTimeout: testdb.Patience})
	const lasting = `outbox_problems{consumer_group="billing",kind="no_consumer",pattern="order.*",severity="critical"}`
	assert.Subset(t, scrape(t, registry), map[string]float64{
		lasting: 1, `outbox_problems{consumer_group="",kind="no_consumer",pattern="",severity="critical"}`: 2,
	})

	db.Exec(`update outbox.messages set published_at = now()`)
	assert.NotContains(t, scrape(t, registry), lasting)
}

func TestLimitsAndTenantsAddTheSameSeriesForAnyNumberOfTenants(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	subscribe(t, db, "billing")
	adm, ref := newAdmin(t, db), admin.Ref{Group: "billing"}
	_, registry := newMetrics(t, metrics.Config{Admin: adm, StatsTimeout: testdb.Patience})
	assert.NotContains(t, scrape(t, registry), of("outbox_tenants", "billing"))

	_, err := adm.OverrideLimits(t.Context(), ref, admin.LimitChange{Concurrency: new(4), TenantRate: &outbox.Rate{Count: 30, Per: time.Minute}})
	require.NoError(t, err)
	addPaused := func(from, to int) {
		db.Exec(`select outbox.publish('order.created', '', tenant => 't' || i), outbox.pause_tenant(s.id, 't' || i, true)
			from outbox.subscriptions s, generate_series($1::integer, $2::integer) i`, from, to)
	}
	addPaused(1, 1)
	few := scrape(t, registry)
	addPaused(1, 500)
	many := scrape(t, registry)
	assert.ElementsMatch(t, slices.Collect(maps.Keys(few)), slices.Collect(maps.Keys(many)))
	assert.Subset(t, many, map[string]float64{
		`outbox_held_messages{consumer_group="billing",pattern="order.*",reason="tenant_paused"}`: 501,
		`outbox_held_messages{consumer_group="billing",pattern="order.*",reason="rate"}`:          0,
		`outbox_limit{consumer_group="billing",limit="concurrency",pattern="order.*"}`:            4,
		`outbox_limit{consumer_group="billing",limit="tenant_rate",pattern="order.*"}`:            0.5,
		`outbox_limit_overridden{consumer_group="billing",limit="concurrency",pattern="order.*"}`: 1,

		of("outbox_tenants", "billing"): 500, of("outbox_largest_tenant_messages", "billing"): 2, of("outbox_oldest_unheld_seconds", "billing"): 0,
	})
	assert.Positive(t, many[of("outbox_oldest_ready_seconds", "billing")])
}
