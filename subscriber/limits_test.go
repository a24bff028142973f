package subscriber_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

var hourly = outbox.Rate{Count: 1, Per: time.Hour}

func limited(limits outbox.Limits) subscriber.Config { return subscriber.Config{Limits: limits} }

// awaitHeld waits until everything is admitted, and tenant a's messages are held for a reason.
func awaitHeld(db *testdb.DB, reason string) {
	db.Await(`select (outbox.held_by(s, 'a') = $1) is true and last_id = outbox.last_message_id() from outbox.subscriptions s`, reason)
}

func leased(db *testdb.DB) int {
	return testdb.Value[int](db, "select count(*) from outbox.deliveries where state = 'leased'")
}

func TestAWorkerThatLeavesPassesItsPlacesOn(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	config := limited(outbox.Limits{Concurrency: 2})
	publish(t, db, "t", ofTenant("a", 5)...)
	leaving := newSubscriber(t, db.Pool, config)
	messages, err := leaving.Subscribe(t.Context(), "t")
	require.NoError(t, err)
	receiveByID(t, messages, 2)
	config.PollInterval = time.Hour
	staying := subscribe(t, db.Pool, "t", config)
	awaitHeld(db, "concurrency")
	assert.Equal(t, 2, leased(db))

	require.NoError(t, leaving.Close())
	for _, msg := range receiveByID(t, staying, 2) {
		assert.Equal(t, 1, attempt(msg))
	}
	assert.Equal(t, 2, leased(db))
}

func TestADeployChangesTheLimitsOfWorkersThatGoOn(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	publish(t, db, "t", ofTenant("a", 5)...)
	old := subscribe(t, db.Pool, "t", limited(outbox.Limits{TenantConcurrency: 1}))
	expect(t, old, "a1")
	awaitHeld(db, "tenant_concurrency")
	require.NoError(t, newSubscriber(t, db.Pool, subscriber.Config{}).SubscribeInitialize("t"))
	assert.Equal(t, "tenant_concurrency", testdb.Value[string](db, "select outbox.held_by(s, 'a') from outbox.subscriptions s"))

	next := newSubscriber(t, db.Pool, limited(outbox.Limits{TenantConcurrency: 3}))
	_, err := next.Subscribe(t.Context(), "t")
	require.NoError(t, err)
	require.NoError(t, next.Close())
	receiveByID(t, old, 2)
	awaitHeld(db, "tenant_concurrency")
	assert.Equal(t, 3, leased(db))
}

func TestARateOutlastsItsWorkerAndWaitingWritesNothing(t *testing.T) {
	t.Parallel()
	for reason, limits := range map[string]outbox.Limits{"rate": {Rate: hourly}, "tenant_rate": {TenantRate: hourly}} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			db := testdb.New(t)
			publish(t, db, "t", ofTenant("a", 3)...)
			first := newSubscriber(t, db.Pool, limited(limits))
			messages, err := first.Subscribe(t.Context(), "t")
			require.NoError(t, err)
			expect(t, messages, "a1").Ack()
			require.NoError(t, first.Close())

			// Even a row lock would change xmax.
			const versions = "select concat_ws(' ', xmin, xmax) from outbox.subscriptions"
			before := testdb.Value[string](db, versions)
			messages = subscribe(t, db.Pool, "t", limited(limits))
			awaitHeld(db, reason)
			db.Await("select exists (select from pg_stat_activity where datname = current_database() and query ~ 'survey[(][$]')")
			assert.Equal(t, before, testdb.Value[string](db, versions))
			assert.Equal(t, []string{"a2 due 0", "a3 due 0"}, unfinished(db))

			db.Exec(`select outbox.override_limits(1, null, jsonb_build_object($1::text, '{"count": 100, "per_us": 1000000}'::jsonb), null)`, reason)
			assert.ElementsMatch(t, []string{"a2", "a3"}, ackNext(t, messages, 2))
			db.Await("select not exists (table outbox.tenants)")
		})
	}
}

func TestAStartThatComesTooLateAsksTheRateAgain(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	publish(t, db, "t", keyed("", "one"))
	messages := subscribe(t, db.Pool, "t", limited(outbox.Limits{Rate: outbox.Rate{Count: 10, Per: time.Second}}))
	db.Await("select started_at is not null from outbox.subscriptions")
	db.Await("select started_at::text <> $1 from outbox.subscriptions", testdb.Value[string](db, "select started_at::text from outbox.subscriptions"))
	assert.Equal(t, 1, attempt(expect(t, messages, "one")))
}

func TestATemporarySubscriptionLeavesNoTenants(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	sub := newSubscriber(t, db.Pool, subscriber.Config{Temporary: true, Limits: outbox.Limits{TenantConcurrency: 1}})
	messages, err := sub.Subscribe(t.Context(), "t")
	require.NoError(t, err)
	publish(t, db, "t", ofTenant("a", 3)...)
	expect(t, messages, "a1")
	require.NoError(t, sub.Close())
	assert.False(t, testdb.Value[bool](db, "select exists (table outbox.tenants) or exists (table outbox.deliveries)"))
}
