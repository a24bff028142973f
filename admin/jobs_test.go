package admin_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
)

func (f *fixture) jobStats() admin.JobStats {
	f.t.Helper()
	stats, err := f.Jobs(f.ctx)
	require.NoError(f.t, err)
	return stats
}

func (f *fixture) admitAll() {
	f.Await(`select not bool_or(outbox.admit_towards(id, array(select max(id) from outbox.messages))) from outbox.subscriptions`)
}

func (f *fixture) runWorker(definitions ...jobs.Definition) (stop func()) {
	w, err := jobs.NewWorker(f.Pool, definitions, jobs.WorkerConfig{}, nil)
	require.NoError(f.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- w.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(f.t, testdb.Receive(f.t, done))
	})
	f.t.Cleanup(stop)
	return stop
}

func TestJobsAreCountedByKind(t *testing.T) {
	f := setup(t)
	f.declare("jobs", "$job/default/*")
	f.declare("audit", "$job/*")
	late := f.Begin()
	_, err := late.Exec(f.ctx, `select outbox.publish('$job/default/late', '')`)
	require.NoError(t, err)
	f.publish("$job/default/mail", "k", "dead", "blocked")
	f.publish("$job/default/mail", "other", "head", "in turn")
	f.publish("$job/default/mail", "", "retrying", "cancelled")
	f.publishLater("$job/default/mail", "", "scheduled")
	f.publish("order", "", "an event")
	f.admitAll()
	require.NoError(t, late.Commit(f.ctx))
	f.Exec(`update outbox.deliveries set state = 'dead', failed_at = now() where message_id = $1`, f.id("dead"))
	f.Exec(`update outbox.deliveries set due_at = now() + '1 h', failed_at = now() where message_id = $1`, f.id("retrying"))
	f.publish("$job/default/mail", "", "unread")
	f.publish("$job/default/gone", "", "cancelled unread")
	f.publishLater("$job/new/export", "", "no worker yet")
	f.Exec(`select outbox.cancel(topic, uuid) from outbox.messages where uuid like 'cancelled%'`)

	assert.Equal(t, []admin.JobKind{
		{Topic: "$job/default/gone"},
		{Topic: "$job/default/late", Counts: admin.Counts{Ready: 1}},
		{Topic: "$job/default/mail", Counts: admin.Counts{Ready: 3, Scheduled: 1, Retrying: 1, Blocked: 1, Dead: 1}},
		{Topic: "$job/new/export", Counts: admin.Counts{Scheduled: 1}},
	}, f.jobStats().Kinds)
}

func TestCountingJobsStopsEarlyAndSaysSo(t *testing.T) {
	f := setup(t)
	f.declare("jobs", "$job/big/*")
	f.declare("jobs", "$job/small/*")
	f.Exec(`insert into outbox.messages (topic, uuid, payload) select '$job/big/mail', '', '' from generate_series(1, 6000)`)
	f.publish("$job/small/mail", "", "one")
	want := []admin.JobKind{
		{Topic: "$job/big/mail", Counts: admin.Counts{Ready: 5000}, Partial: true},
		{Topic: "$job/small/mail", Counts: admin.Counts{Ready: 1}},
	}
	assert.Equal(t, want, f.jobStats().Kinds, "unread")
	f.admitAll()
	assert.Equal(t, want, f.jobStats().Kinds, "admitted")
}

func TestRunningJobsShowTheirWorkerProgressAndStart(t *testing.T) {
	f := setup(t)
	f.declare("jobs", "$job/default/*")
	f.publish("$job/default/export", "", "quick", "slow", "of a dead worker")
	f.admitAll()
	f.Exec(`update outbox.deliveries set state = 'leased', claim = 1, lease_id = case when message_id < 3 then 1 else 2 end;
		insert into outbox.leases (subscription_id, id, claim, expires_at, lanes, ids, worker, slow_ids, slow_since)
		select s.id, l.id, 1, now() + l.life::interval, '{}', l.ids::int8multirange, 'host/7', '{2}', array[now() - interval '1 h']
		from outbox.subscriptions s, (values (1, '1 h', '{[1,3)}'), (2, '-1 s', '{[3,4)}')) l (id, life, ids);
		insert into outbox.reports (message_id, kind, value) values (2, 'progress', '{"rows":40}'), (1, 'result', '1')`)

	stats := f.jobStats()
	require.Len(t, stats.Running, 2)
	slow, other := stats.Running[0], stats.Running[1]
	assert.Equal(t, admin.RunningJob{ID: 1, Topic: "$job/default/export", Worker: "host/7"}, other)
	assert.JSONEq(t, `{"rows":40}`, string(slow.Progress))
	assert.GreaterOrEqual(t, stats.At.Sub(slow.StartedAt), time.Hour)
	assert.Equal(t, admin.Counts{InFlight: 3}, stats.Kinds[0].Counts)
}

func periodicReport(cron string) jobs.Definition {
	report := jobs.Define("report", func(context.Context, struct{}) error { return nil }, jobs.Config{})
	return report.Periodic(jobs.Schedule{Cron: cron}, nil)
}

func (f *fixture) schedule() admin.Schedule {
	f.t.Helper()
	schedules := f.jobStats().Schedules
	require.Len(f.t, schedules, 1)
	return schedules[0]
}

func (f *fixture) awaitKeeperOtherThan(old string) string {
	f.Await(`select exists (select from outbox.periodic_jobs where state ->> 'keeper' <> $1)`, old)
	return testdb.Value[string](f.DB, `select state ->> 'keeper' from outbox.periodic_jobs where name = 'report'`)
}

func TestANextTickIsPromisedOnlyWhileAWorkerKeepsTheSchedule(t *testing.T) {
	f := setup(t)
	f.Exec(`insert into outbox.periodic_jobs values ('$tidy/test', now(), '{}')`)
	stopOld := f.runWorker(periodicReport("@yearly"))
	first := f.awaitKeeperOtherThan("")
	newYear := time.Date(time.Now().UTC().Year()+1, 1, 1, 0, 0, 0, 0, time.UTC).Local()
	kept := admin.Schedule{Name: "report", Topic: "$job/default/report", Cron: "@yearly", Zone: "UTC", NextTick: newYear}
	assert.Equal(t, kept, f.schedule())

	stopNew := f.runWorker(periodicReport("@yearly"))
	f.awaitKeeperOtherThan(first)
	stopOld()
	assert.Equal(t, kept, f.schedule(), "a rolling deploy leaves no gap")

	state := testdb.Value[string](f.DB, `select state::text from outbox.periodic_jobs where name = 'report'`)
	stopNew()
	assert.Zero(t, f.schedule().NextTick, "the last worker has stopped")

	for why, change := range map[string]string{
		"its worker crashed":              `state = $1::jsonb || jsonb_build_object('kept_at', extract(epoch from now())::bigint - 8 * 60)`,
		"the tick is overdue":             `state = $1::jsonb || jsonb_build_object('next', extract(epoch from now())::bigint - 60), done_until = '2000-01-01'`,
		"an older worker took the tick":   `state = $1::jsonb, done_until = to_timestamp(($1::jsonb ->> 'next')::bigint)`,
		"only older workers have kept it": `state = nullif($1::jsonb, $1::jsonb)`,
	} {
		f.Exec(`update outbox.periodic_jobs set state = $1::jsonb, done_until = now() where name = 'report'`, state)
		require.NotZero(t, f.schedule().NextTick)
		f.Exec(`update outbox.periodic_jobs set `+change+` where name = 'report'`, state)
		assert.Zero(t, f.schedule().NextTick, why)
	}
}

func TestATickStoresTheNextInItsOwnWrite(t *testing.T) {
	f := setup(t)
	f.Exec(`create table writes (ticked boolean);
		create function note_write() returns trigger language plpgsql as $$
		begin insert into writes values (new.done_until <> old.done_until); return null; end $$;
		create trigger note after update on outbox.periodic_jobs for each row when (new.name = 'report') execute function note_write()`)
	f.runWorker(periodicReport("@every 1s"))
	f.Await(`select count(*) filter (where ticked) >= 2 from writes`)
	f.Exec(`delete from writes`)
	f.Await(`select count(*) filter (where ticked) >= 2 from writes`)
	assert.Zero(t, testdb.Value[int](f.DB, `select count(*) from writes where not ticked`))
	schedule := f.schedule()
	assert.Equal(t, time.Second, schedule.NextTick.Sub(schedule.LastTick))
}
