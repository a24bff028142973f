package admin_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
)

func TestJobsThatNoWorkerKnows(t *testing.T) {
	f := setup(t)
	f.Exec(`select outbox.enqueue('$job/default/renamed', '{}') from generate_series(1, 2)`)
	f.runWorker(periodicReport("@yearly"))
	f.Await(`select count(*) = 2 from outbox.deliveries where failed_at is not null`)
	assert.Empty(t, f.problems(), "a rolling deploy")
	f.Exec(`update outbox.messages set published_at = now() - interval '1 minute'`)
	require.Equal(t, []string{"critical unknown_job jobs 2"}, f.problems())
	assert.Contains(t, f.stats().Problems[0].Error, `"renamed"`)
}

func TestAQueueThatNeverHadAWorker(t *testing.T) {
	f := setup(t)
	f.publish("event", "", "1")
	f.Exec(`select outbox.enqueue('$job/typo/a', '{}'), outbox.enqueue('$job/typo/b', '{}'), outbox.enqueue('$job/later/a', '{}', delay => '1 day')`)
	assert.Equal(t, []string{"notice unsubscribed 4"}, f.problems())
	f.pass(time.Minute)
	assert.Equal(t, []string{"critical unsubscribed typo 2", "notice unsubscribed 2"}, f.problems())
	assert.EqualValues(t, 4, f.stats().Unsubscribed)
	f.changed(2)(f.Cancel(f.ctx, admin.Filter{Topic: "$job/typo/*"}, now))
	assert.Equal(t, []string{"notice unsubscribed 2"}, f.problems())
}

func TestAScheduleThatHasLostItsWorkers(t *testing.T) {
	f := setup(t)
	stop := f.runWorker(periodicReport("@yearly"))
	f.awaitKeeperOtherThan("")
	stop()
	assert.Empty(t, f.problems())
	for late, want := range map[string][]string{"1 second": nil, "1 minute": {"warning missed_tick report 0"}, "2 days": nil} {
		f.Exec(`update outbox.periodic_jobs
			set done_until = '2000-01-01', state = state || jsonb_build_object('next', extract(epoch from now() - $1::text::interval)::bigint)`, late)
		assert.Equal(t, want, f.problems(), late)
	}
}
