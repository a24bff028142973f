package jobs_test

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
)

func tickText(tick time.Time) string { return tick.Format(time.RFC3339) }

func TestEachTickIsEnqueuedOnceByManyWorkers(t *testing.T) {
	r := newRig(t)
	for range 4 {
		r.run(r.worker(jobs.WorkerConfig{}, writeJob.Periodic(jobs.Schedule{Cron: "@every 1s"}, tickText)))
	}
	r.Await(`select count(distinct what) >= 3 from effects`)
	assert.Empty(t, testdb.Column[string](r.DB, `select convert_from(payload, 'UTF8') from outbox.messages group by 1 having count(*) > 1`))
	assert.Zero(t, r.count(`outbox.messages where published_at < (convert_from(payload, 'UTF8')::json #>> '{}')::timestamptz`), "a tick is never early")
}

func TestOfTheMissedTicksOnlyTheLatestIsEnqueued(t *testing.T) {
	r := newRig(t)
	zone := time.FixedZone("", 5*3600+1800)
	// Half a day from now, so that no tick comes during the test.
	latest := time.Now().In(zone).Add(-12 * time.Hour).Truncate(time.Minute)
	daily := writeJob.Periodic(jobs.Schedule{Cron: latest.Format("4 15 * * *"), Location: zone}, tickText)
	r.burst(daily)
	assert.Empty(t, r.effects(), "a new schedule has missed nothing")

	r.Exec(`update outbox.periodic_jobs set done_until = now() - interval '400 days'`)
	var workers sync.WaitGroup
	for range 4 {
		w := r.worker(jobs.WorkerConfig{}, daily)
		workers.Go(func() { assert.NoError(t, w.Burst(t.Context())) })
	}
	workers.Wait()
	r.burst(daily)
	assert.Equal(t, []string{tickText(latest)}, r.effects())
}

func TestSchedulesHaveTheirOwnNamesAndOptions(t *testing.T) {
	r := newRig(t)
	var schedules []jobs.Definition
	for name, options := range map[string]jobs.Options{"plain": {}, "unique": {UniqueKey: "k", Delay: time.Hour}} {
		schedules = append(schedules, writeJob.Periodic(jobs.Schedule{Cron: "@yearly", Name: name, Options: options}, nil))
	}
	for range 3 {
		r.Exec(`update outbox.periodic_jobs set done_until = now() - interval '2 years'`)
		r.burst(schedules...)
	}
	assert.Equal(t, []string{"", ""}, r.effects())
	assert.Equal(t, 1, r.count("outbox.deliveries"))
}

func TestATickThatCouldNotBeEnqueuedIsNotLost(t *testing.T) {
	r := newRig(t)
	yearly := writeJob.Periodic(jobs.Schedule{Cron: "@yearly"}, nil)
	r.burst(yearly)
	r.Exec(`update outbox.periodic_jobs set done_until = now() - interval '2 years';
		alter table outbox.messages add constraint refuse check (false)`)
	require.ErrorContains(t, r.worker(jobs.WorkerConfig{}, yearly).Burst(t.Context()), "refuse")
	r.Exec(`alter table outbox.messages drop constraint refuse`)
	r.burst(yearly)
	assert.Len(t, r.effects(), 1)
}

func TestAScheduleOutlastsDatabaseErrors(t *testing.T) {
	r := newRig(t)
	r.run(r.worker(jobs.WorkerConfig{}, writeJob.Periodic(jobs.Schedule{Cron: "@every 1s"}, nil)))
	r.Await(`select count(*) > 0 from outbox.subscriptions`)
	r.Exec(`create sequence tries; alter table outbox.messages add constraint refuse check (nextval('tries') < 0) not valid`)
	r.Await(`select is_called from tries`)
	last := testdb.Value[int64](r.DB, `select coalesce(max(id), 0) from outbox.messages`)
	r.Exec(`alter table outbox.messages drop constraint refuse`)
	r.Await(`select count(*) > 0 from outbox.messages where id > $1`, last)
	r.Await(`select (select count(*) from effects) > (select count(*) from outbox.messages where id <= $1)`, last)
}
