package jobs_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
)

func TestStatusFollowsAJobThroughFailureToItsResult(t *testing.T) {
	r := newRig(t)
	held, runs := r.heldJob(jobs.Config{Backoff: noWait})
	job := byUUID(r.enqueue(held, "", jobs.Options{}))
	assert.Equal(t, jobs.Status{UUID: job.UUID, State: jobs.Waiting}, r.status(held, job))
	// The job's transaction takes the pool's only connection, and its snapshot is older than the progress.
	pool := testdb.Connect(t, r.URL, func(c *pgxpool.Config) {
		c.MaxConns, c.ConnConfig.RuntimeParams["default_transaction_isolation"] = 1, "repeatable read"
	})
	r.run(must(jobs.NewWorker(pool, []jobs.Definition{held}, jobs.WorkerConfig{}, nil)))

	run := testdb.Receive(t, runs)
	require.NoError(t, jobs.SetProgress(run.ctx, map[string]int64{"rows": 1<<62 + 1}))
	require.NoError(t, jobs.SetResult(run.ctx, "of the run that fails"))
	assert.Equal(t, jobs.Status{UUID: job.UUID, State: jobs.Running, Progress: []byte(`{"rows":4611686018427387905}`)}, r.status(held, job))
	run.end <- errBoom

	failed := run
	run = testdb.Receive(t, runs)
	require.NoError(t, jobs.SetProgress(run.ctx, "a\x00ж"))
	require.Error(t, jobs.SetProgress(context.WithoutCancel(failed.ctx), "stale"))
	require.NoError(t, jobs.SetResult(run.ctx, "draft"))
	require.NoError(t, jobs.SetResult(run.ctx, []string{"export.csv"}))
	assert.Nil(t, r.status(held, job).Result)
	run.end <- nil

	r.Await(`select not exists (select from outbox.deliveries)`)
	status := r.wait(held, job)
	require.Len(t, status.Failures, 1)
	assert.False(t, status.EndedAt.Before(status.Failures[0].At))
	assert.Equal(t, jobs.Status{
		UUID: job.UUID, State: jobs.Succeeded, EndedAt: status.EndedAt, Progress: []byte(`"a\u0000ж"`), Result: []byte(`["export.csv"]`),
		Failures: []jobs.Failure{{Attempt: 1, At: status.Failures[0].At, Error: "boom", Worker: fmt.Sprint(must(os.Hostname()), ":", os.Getpid())}},
	}, status)
}

func TestOnlyTheRunThatSucceedsGivesTheResult(t *testing.T) {
	r := newRig(t)
	inner := jobs.Define("inner", func(ctx context.Context, _ string) error { return jobs.SetResult(ctx, "inline") }, jobs.Config{})
	job := jobs.Define("job", func(ctx context.Context, _ string) error {
		if d, _ := outbox.DeliveryFrom(ctx); d.Attempt == 1 {
			assert.NoError(t, jobs.SetResult(ctx, "failed"))
			return errBoom
		}
		assert.ErrorContains(t, jobs.SetResult(ctx, strings.Repeat("x", 1<<20)), "over the limit of 1048576")
		assert.ErrorContains(t, jobs.SetProgress(ctx, strings.Repeat("x", 64<<10)), "over the limit of 65536")
		assert.Error(t, jobs.SetProgress(ctx, make(chan int)))
		return inner.Call(ctx, "")
	}, jobs.Config{Backoff: noWait})
	ref := byUUID(r.enqueue(job, "", jobs.Options{}))
	r.burst(job)
	status := r.status(job, ref)
	assert.Equal(t, jobs.Succeeded, status.State)
	assert.Nil(t, status.Result)
	assert.Nil(t, status.Progress)
}

func TestAJobKeepsItsFirstFailureAndItsLatest(t *testing.T) {
	r := newRig(t)
	job := jobs.Define("job", failing, jobs.Config{Retries: 29, Backoff: noWait})
	ref := byUUID(r.enqueue(job, "", jobs.Options{}))
	r.burst(job)
	status := r.wait(job, ref)
	assert.Equal(t, jobs.Dead, status.State)
	assert.Equal(t, "boom", status.Error)
	require.Len(t, status.Failures, 25)
	assert.Equal(t, []int{1, 7, 30}, []int{status.Failures[0].Attempt, status.Failures[1].Attempt, status.Failures[24].Attempt})
}

func TestAllThatIsKeptOfAJobGoesWithItAtRetention(t *testing.T) {
	r := newRig(t)
	job := jobs.Define("job", func(ctx context.Context, _ string) error {
		if d, _ := outbox.DeliveryFrom(ctx); d.Attempt == 1 {
			return errBoom
		}
		return jobs.SetResult(ctx, 1)
	}, jobs.Config{Backoff: noWait})
	r.enqueue(job, "", jobs.Options{UniqueKey: "u"})
	r.burst(job)
	orphan := jobs.Define[string]("job", nil, jobs.Config{Queue: "no-worker"})
	r.cancel(orphan, byUUID(r.enqueue(orphan, "", jobs.Options{})))

	adm := must(admin.New(r.Pool, admin.Config{}, nil))
	must(adm.Cleanup(t.Context(), admin.Cleanup{}, admin.Options{}))
	assert.Equal(t, "1", string(r.status(job, jobs.Ref{UniqueKey: "u"}).Result))
	r.Exec(`update outbox.settings set retention = '0'`)
	must(adm.Cleanup(t.Context(), admin.Cleanup{}, admin.Options{}))
	for _, table := range []string{"messages", "history", "reports", "cancels", "unique_jobs"} {
		assert.Zero(t, r.count("outbox."+table), table)
	}
	_, err := job.Wait(t.Context(), r.pub, jobs.Ref{UniqueKey: "u"})
	require.ErrorIs(t, err, jobs.ErrNotFound)
}

func TestAPlainSuccessIsKnownWithoutAnyRow(t *testing.T) {
	r := newRig(t)
	// The search by UUID goes through buckets of ids, and leaps over the empty ones.
	old := byUUID(r.enqueue(moody, "", jobs.Options{}))
	r.Exec(`select setval('outbox.messages_id_seq', 1e15::bigint)`)
	r.enqueue(moody, "", jobs.Options{})
	r.burst(moody)
	assert.Equal(t, jobs.Status{UUID: old.UUID, State: jobs.Succeeded}, r.status(moody, old))
	assert.Zero(t, r.count("outbox.history")+r.count("outbox.reports"))
}

func TestWaitEndsWithItsContextAndLooksOutsideTheTransaction(t *testing.T) {
	r := newRig(t)
	job := byUUID(r.enqueue(moody, "", jobs.Options{}))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := moody.Wait(ctx, r.pub, job)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	tx := r.Begin()
	must(tx.Exec(t.Context(), `set transaction isolation level repeatable read; select from outbox.messages`))
	r.burst(moody)
	assert.Equal(t, jobs.Succeeded, must(moody.Wait(outbox.WithTx(t.Context(), tx), r.pub.InTx(tx), job)).State)
}

func TestJobsOfTheFirstReleaseClaimNothingUnknown(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t).MigrateTo(1)
	db.Exec(`select outbox.subscribe('jobs', '$job/default/*', false, true, false);
		select outbox.publish('$job/default/moody', to_jsonb(u), uuid => u) from unnest('{discarded,parked,unread}'::text[]) u`)
	db.Exec(`select outbox.admit_towards(1, '{1,2}'); select outbox.discard(1, '{1}', false)`)
	db.MigrateTo(2)
	r := rigOn(t, db)
	r.burst(moody)
	for uuid, want := range map[string]jobs.State{"discarded": jobs.Finished, "parked": jobs.Succeeded, "unread": jobs.Succeeded} {
		assert.Equal(t, want, r.status(moody, jobs.Ref{UUID: uuid}).State, uuid)
	}
}
