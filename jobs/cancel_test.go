package jobs_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/retrymw"
)

// moody writes its argument, and fails as that says.
var moody = jobs.Define("moody", func(ctx context.Context, what string) error {
	switch what {
	case "retry":
		return errBoom
	case "die":
		return outbox.Permanent(errBoom)
	}
	return write(ctx, what)
}, jobs.Config{Backoff: retrymw.Fixed(time.Hour)})

func TestCancelEndsAJobInEachStateAndFreesItsKeys(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		args              string
		delay             time.Duration
		queueExists, read bool
		before            jobs.State
	}{
		"before the first worker": {before: jobs.Waiting},
		"unread":                  {queueExists: true, before: jobs.Waiting},
		"scheduled":               {delay: time.Hour, read: true, before: jobs.Scheduled},
		"retrying":                {args: "retry", read: true, before: jobs.Retrying},
		"dead":                    {args: "die", read: true, before: jobs.Dead},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			if c.queueExists {
				r.burst(moody)
			}
			job := byUUID(r.enqueue(moody, c.args, jobs.Options{Key: "k", UniqueKey: "u", Delay: c.delay}))
			r.enqueue(moody, "follower", jobs.Options{Key: "k"})
			if c.read {
				r.burst(moody)
			}
			require.Equal(t, c.before, r.status(moody, job).State)

			assert.True(t, r.cancel(moody, jobs.Ref{UniqueKey: "u"}))
			cancelled := r.status(moody, job)
			assert.Equal(t, jobs.Cancelled, cancelled.State, "with no worker in sight")
			assert.NotZero(t, cancelled.EndedAt)
			assert.False(t, r.cancel(moody, job), "a second time")
			assert.False(t, r.enqueue(moody, "again", jobs.Options{Key: "k", UniqueKey: "u"}).Duplicate)

			r.burst(moody)
			assert.Equal(t, []string{"follower", "again"}, r.effects())
			assert.Equal(t, cancelled, r.status(moody, job))
			assert.Zero(t, r.count("outbox.deliveries")+r.count("outbox.cancels"))
		})
	}
}

func TestCancelRollsBackWithItsTransactionAndHoldsUpNobody(t *testing.T) {
	r := newRig(t)
	job := byUUID(r.enqueue(moody, "ran", jobs.Options{}))
	first, second := r.Begin(), r.Begin()
	// Nor does it need the lock that a worker's exchange holds.
	exchange := r.Begin()
	r.Exec(`select outbox.subscribe('jobs', '$job/default/*', false, true, false)`)
	must(exchange.Exec(t.Context(), `select from outbox.subscriptions for update`))
	assert.True(t, must(moody.Cancel(t.Context(), r.pub.InTx(first), job)))
	assert.True(t, must(moody.Cancel(outbox.WithTx(t.Context(), second), r.pub, job)))
	require.NoError(t, exchange.Rollback(t.Context()))
	assert.Equal(t, jobs.Cancelled, must(moody.Status(t.Context(), r.pub.InTx(first), job)).State)
	assert.Equal(t, jobs.Waiting, r.status(moody, job).State)
	require.NoError(t, first.Rollback(t.Context()))

	r.burst(moody)
	require.NoError(t, second.Commit(t.Context()))
	assert.Equal(t, jobs.Succeeded, r.status(moody, job).State, "the cancel came too late")
	r.burst(moody)
	assert.Equal(t, []string{"ran"}, r.effects())
	assert.Equal(t, jobs.Succeeded, r.status(moody, job).State)
	assert.Zero(t, r.count("outbox.cancels"))
}

func TestCancelStopsARunningJobInAFullWorkerThatDoesNotPoll(t *testing.T) {
	r := newRig(t)
	held, runs := r.heldJob(jobs.Config{})
	job := byUUID(r.enqueue(held, "cancelled", jobs.Options{Key: "k", UniqueKey: "u"}))
	r.enqueue(held, "follower", jobs.Options{Key: "k"})
	hooks := retrymw.Hooks{Failed: func(e retrymw.Event) { t.Error("a cancel is no failure:", e.Err) }}
	r.run(must(jobs.NewWorker(r.Pool, []jobs.Definition{held}, jobs.WorkerConfig{
		Queues: map[string]jobs.QueueConfig{"default": {Concurrency: 1}}, Lease: time.Hour, PollInterval: time.Hour, NoNotify: true, Hooks: hooks,
	}, nil)))
	run := testdb.Receive(t, runs)

	assert.True(t, r.cancel(held, job))
	assert.False(t, r.enqueue(held, "", jobs.Options{UniqueKey: "u", Delay: time.Hour}).Duplicate)
	testdb.AwaitClosed(t, run.ctx.Done())
	require.ErrorIs(t, context.Cause(run.ctx), jobs.ErrCancelled)
	assert.Equal(t, jobs.Cancelled, r.wait(held, job).State, "though it has yet to return")
	assert.Empty(t, runs, "its key waits for that")

	run.end <- nil
	testdb.Receive(t, runs).end <- nil
	r.Await(`select count(*) = 1 from effects`)
	assert.Equal(t, []string{"follower"}, r.effects())
	status := r.status(held, job)
	assert.Equal(t, jobs.Cancelled, status.State)
	assert.Empty(t, status.Failures)
}

// deafenWorkers keeps them from hearing of cancels, as those of the first release do not.
func (r *rig) deafenWorkers() {
	r.Exec(`create or replace function outbox.jobs_to_stop(p_ids bigint[], p_just_leased boolean) returns bigint[] language sql as $$ select '{}'::bigint[] $$`)
}

// The job commits before its worker can hear of the cancel.
func TestACancelledJobCannotCommit(t *testing.T) {
	r := newRig(t)
	job := jobs.Define[string]("last-moment", nil, jobs.Config{})
	r.enqueue(job, "", jobs.Options{UniqueKey: "u"})
	r.deafenWorkers()
	r.burst(jobs.Define("last-moment", func(ctx context.Context, _ string) error {
		assert.NoError(t, jobs.SetResult(ctx, "done"))
		defer r.cancel(job, jobs.Ref{UniqueKey: "u"})
		return write(ctx, "written")
	}, jobs.Config{}))
	assert.Empty(t, r.effects())
	status := r.status(job, jobs.Ref{UniqueKey: "u"})
	assert.Equal(t, jobs.Cancelled, status.State)
	assert.Empty(t, status.Failures)
	assert.Nil(t, status.Result)
}

func TestAJobThatIsCancelledWhileItIsLeasedNeverStarts(t *testing.T) {
	r := newRig(t)
	job := byUUID(r.enqueue(moody, "ran", jobs.Options{}))
	// The request appears after admission has looked for one.
	r.Exec(`create function cancel_late() returns trigger language plpgsql as $$
		begin insert into outbox.cancels (message_id, outcome, queue) values (new.message_id, 'cancelled', '$job/default/*'); return null; end $$;
		create trigger late after insert on outbox.deliveries for each row execute function cancel_late()`)
	r.burst(jobs.Define("moody", func(context.Context, string) error {
		t.Error("it started")
		return nil
	}, jobs.Config{}))
	assert.Equal(t, jobs.Cancelled, r.status(moody, job).State)
}

func TestAJobThatCancelsItselfInItsTransactionSucceeds(t *testing.T) {
	r := newRig(t)
	job := byUUID(r.enqueue(moody, "", jobs.Options{}))
	r.burst(jobs.Define("moody", func(ctx context.Context, _ string) error {
		_, err := moody.Cancel(ctx, r.pub, job)
		return err
	}, jobs.Config{}))
	assert.Equal(t, jobs.Succeeded, r.status(moody, job).State)
}

func TestAnIdleWorkerFreesTheKeyOfACancelledJob(t *testing.T) {
	r := newRig(t)
	job := byUUID(r.enqueue(moody, "", jobs.Options{Key: "k", Delay: time.Hour}))
	follower := byUUID(r.enqueue(moody, "follower", jobs.Options{Key: "k"}))
	r.run(r.worker(jobs.WorkerConfig{NoNotify: true}, moody))
	r.Await(`select count(*) = 2 from outbox.deliveries`)
	r.cancel(moody, job)
	assert.Equal(t, jobs.Succeeded, r.wait(moody, follower).State)
}

func TestMoreCancelsThanOneExchangeCarriesOut(t *testing.T) {
	r := newRig(t)
	r.Exec(`select outbox.enqueue('$job/default/moody', '"cancelled"', delay => '1 hour', key => case when i % 2 = 0 then 'k' end) from generate_series(1, 4500) i`)
	r.enqueue(moody, "follower", jobs.Options{Key: "k"})
	r.burst(moody)
	r.Exec(`select outbox.ask_to_end(array(select generate_series(1, 4500)), 'cancelled', null)`)
	r.fastForward()
	r.deafenWorkers()
	r.burst(jobs.Define("moody", func(ctx context.Context, what string) error {
		assert.Equal(t, "follower", what)
		return write(ctx, what)
	}, jobs.Config{}))
	assert.Equal(t, []string{"follower"}, r.effects())
	assert.Equal(t, 4500, r.count("outbox.history where kind = 'cancelled'"))
}

func TestAReplayLeavesACancelledJobCancelled(t *testing.T) {
	r := newRig(t)
	job := byUUID(r.enqueue(moody, "cancelled", jobs.Options{}))
	r.enqueue(moody, "other", jobs.Options{})
	r.cancel(moody, job)
	r.burst(moody)
	before := r.status(moody, job)
	adm := must(admin.New(r.Pool, admin.Config{}, nil))
	must(adm.Replay(t.Context(), admin.Ref{Group: "jobs"}, admin.Replay{From: time.Unix(1, 0)}, admin.Options{}))
	assert.Equal(t, before, r.status(moody, job))
	r.burst(moody)
	assert.Equal(t, []string{"other", "other"}, r.effects())
	assert.Equal(t, before, r.status(moody, job))
	assert.Equal(t, 1, r.count("outbox.history"))
}

// In both cases the request commits after the run, with no worker left to carry it out.
func TestAReplayGoesByWhatAJobsStatusSaid(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		ask           func(*rig, *jobs.Job[string], *publisher.Publisher)
		end           error
		before, after jobs.State
	}{
		"superseded after its spared run failed": {
			ask: func(r *rig, job *jobs.Job[string], pub *publisher.Publisher) {
				must(job.Enqueue(r.t.Context(), pub, "second", inAnHour))
			},
			end: outbox.RetryAfter(errBoom, time.Hour), before: jobs.Superseded, after: jobs.Superseded,
		},
		"cancelled too late": {
			ask: func(r *rig, job *jobs.Job[string], pub *publisher.Publisher) {
				require.True(r.t, must(job.Cancel(r.t.Context(), pub, theDoc)))
			},
			before: jobs.Succeeded, after: jobs.Waiting,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			held, runs := r.heldJob(jobs.Config{})
			stop := r.run(r.worker(jobs.WorkerConfig{}, held))
			job := byUUID(r.enqueue(held, "first", atOnce))
			run, tx := testdb.Receive(t, runs), r.Begin()
			c.ask(r, held, r.pub.InTx(tx))
			run.end <- c.end
			r.Await(`select not exists (select from outbox.leases)`)
			stop()
			require.NoError(t, tx.Commit(t.Context()))
			require.Equal(t, c.before, r.status(held, job).State)

			adm := must(admin.New(r.Pool, admin.Config{}, nil))
			must(adm.Replay(t.Context(), admin.Ref{Group: "jobs"}, admin.Replay{From: time.Unix(1, 0)}, admin.Options{}))
			assert.Equal(t, c.after, r.status(held, job).State)
		})
	}
}

func TestCancelAndStatusWorkOnEveryKindOfConnection(t *testing.T) {
	r := newRig(t)
	for i, mode := range []string{"cache_statement", "exec", "simple_protocol"} {
		pool := testdb.Connect(t, r.URL+"&default_query_exec_mode="+mode, func(c *pgxpool.Config) { c.ConnConfig.RuntimeParams["DateStyle"] = "German" })
		db := stdlib.OpenDBFromPool(pool)
		for k, pub := range []*publisher.Publisher{must(publisher.New(pool, publisher.Config{}, nil)), must(publisher.NewSQL(db, publisher.Config{}, nil))} {
			key := strconv.Itoa(i) + "'ж" + strconv.Itoa(k)
			must(moody.Enqueue(t.Context(), pub, "", jobs.Options{UniqueKey: key, Debounce: time.Hour}))
			assert.WithinDuration(t, time.Now().Add(time.Hour), must(moody.Status(t.Context(), pub, jobs.Ref{UniqueKey: key})).RunAt, testdb.Patience)
			tx := must(db.BeginTx(t.Context(), nil))
			assert.True(t, must(moody.Cancel(outbox.WithSQLTx(t.Context(), tx), pub, jobs.Ref{UniqueKey: key})))
			require.NoError(t, tx.Commit())
			assert.Equal(t, jobs.Cancelled, must(moody.Wait(t.Context(), pub, jobs.Ref{UniqueKey: key})).State)
		}
		require.NoError(t, db.Close())
	}
}

func TestCancelRefusesBadInputAndFindsOnlyItsOwnJobs(t *testing.T) {
	r := newRig(t)
	job := byUUID(r.enqueue(moody, "", jobs.Options{UniqueKey: "u"}))
	tx := r.Begin()
	for ref, want := range map[jobs.Ref]string{
		{}:                                     "UUID or its UniqueKey",
		{UUID: "a", UniqueKey: "b"}:            "not both",
		{UUID: "a\x00"}:                        "NUL",
		{UniqueKey: strings.Repeat("k", 1025)}: "over the limit of 1024",
	} {
		_, err := moody.Cancel(t.Context(), r.pub.InTx(tx), ref)
		require.ErrorContains(t, err, want)
		_, err = moody.Status(t.Context(), r.pub.InTx(tx), ref)
		require.ErrorContains(t, err, want)
	}
	require.NoError(t, tx.Commit(t.Context()))
	_, err := moody.Wait(t.Context(), nil, job)
	require.ErrorContains(t, err, "the publisher is nil")

	strict := must(publisher.New(r.Pool, publisher.Config{RequireTransaction: true}, nil))
	_, err = moody.Cancel(t.Context(), strict, job)
	require.ErrorIs(t, err, outbox.ErrNoTx)

	assert.False(t, r.cancel(writeJob, job))
	assert.False(t, r.cancel(writeJob, jobs.Ref{UniqueKey: "u"}))
	assert.False(t, r.cancel(moody, jobs.Ref{UUID: "unknown"}))
	assert.Equal(t, jobs.Waiting, must(moody.Status(t.Context(), strict, job)).State)
	assert.True(t, r.cancel(jobs.Define[string]("moody", nil, jobs.Config{Queue: "moved"}), job))
}

func TestEnqueueAndCancelFromSQL(t *testing.T) {
	r := newRig(t)
	const enqueue = `select outbox.enqueue('$job/default/moody', to_jsonb($1::text), unique_key => $2, delay => '1 hour')`
	first := testdb.Value[string](r.DB, enqueue, "first", "u")
	assert.Equal(t, first, testdb.Value[string](r.DB, enqueue, "duplicate", "u"))
	assert.Equal(t, jobs.Enqueued{UUID: first, Duplicate: true}, r.enqueue(moody, "from Go", jobs.Options{UniqueKey: "u"}))
	assert.Equal(t, jobs.Scheduled, r.status(moody, jobs.Ref{UUID: first}).State)
	assert.True(t, testdb.Value[bool](r.DB, `select outbox.cancel('$job/default/moody', unique_key => 'u', cancelled_by => 'a trigger')`))
	assert.False(t, testdb.Value[bool](r.DB, `select outbox.cancel('$job/default/moody', $1)`, first))
	r.Exec(`select outbox.enqueue('$job/default/moody', to_jsonb('debounced ' || i), 'd', debounce => '1 hour', max_wait => '1 day') from generate_series(1, 3) i`)
	r.fastForward()
	r.burst(moody)
	assert.Equal(t, []string{"debounced 3"}, r.effects())
	assert.Equal(t, "a trigger", testdb.Value[string](r.DB, `select who from outbox.history where kind = 'cancelled'`))

	for call, want := range map[string]string{
		`cancel('moody', 'x')`:                                           "must be $job/<queue>/<name>",
		`cancel('$job/q/j')`:                                             "give uuid or unique_key",
		`enqueue('orders', '{}')`:                                        "must be $job/<queue>/<name>",
		`enqueue('$job/q/j', null)`:                                      "args is NULL",
		`enqueue('$job/q/j', '{}', repeat('k', 1025))`:                   "over the limit of 1024",
		`enqueue('$job/q/j', '{}', 'u', max_attempts => 0)`:              "below the minimum",
		`enqueue('$job/q/j', '{}', debounce => '1s')`:                    "needs a unique_key",
		`enqueue('$job/q/j', '{}', 'u', debounce => '-1s')`:              "must be positive",
		`enqueue('$job/q/j', '{}', 'u', max_wait => '1s')`:               "needs a debounce",
		`enqueue('$job/q/j', '{}', 'u', debounce => '1s', delay => '1')`: "not both",
	} {
		_, err := r.Pool.Exec(t.Context(), `select outbox.`+call)
		assert.ErrorContains(t, err, want, call)
	}
}
