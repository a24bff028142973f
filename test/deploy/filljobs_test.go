package deploy

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/retrymw"
)

type noteArgs struct {
	Name string `json:"name"`
}

// enqueueUnique enqueues a job whose unique key is its name, and reports whether that was taken.
func enqueueUnique(t *testing.T, pub *publisher.Publisher, name string) (duplicate bool) {
	t.Helper()
	enqueued, err := jobs.Define[noteArgs]("note", nil, jobs.Config{}).Enqueue(t.Context(), pub, noteArgs{name}, jobs.Options{UniqueKey: name})
	require.NoError(t, err)
	return enqueued.Duplicate
}

// burst runs the jobs that are due, with a yearly schedule, and returns their names.
func burst(t *testing.T, db *testdb.DB) []string {
	t.Helper()
	var ran notes
	job := jobs.Define("note", func(_ context.Context, args noteArgs) error {
		ran.add(args.Name)
		return nil
	}, jobs.Config{})
	yearly := job.Periodic(jobs.Schedule{Cron: "@yearly"}, func(time.Time) noteArgs { return noteArgs{"tick"} })
	worker, err := jobs.NewWorker(db.Pool, []jobs.Definition{yearly}, jobs.WorkerConfig{PollInterval: poll}, nil)
	require.NoError(t, err)
	require.NoError(t, worker.Burst(t.Context()))
	return ran.all()
}

// fillJobs leaves a schedule, a unique job that is done, and one that is waiting.
func fillJobs(t *testing.T, db *testdb.DB, pub *publisher.Publisher) {
	t.Helper()
	enqueueUnique(t, pub, "done")
	require.Equal(t, []string{"done"}, burst(t, db))
	enqueueUnique(t, pub, "waiting")
}

func drainJobs(t *testing.T, db *testdb.DB) {
	t.Helper()
	pub := newPublisher(t, db.Pool, publisher.Config{})
	assert.True(t, enqueueUnique(t, pub, "waiting"), "a waiting job holds its key")
	assert.False(t, enqueueUnique(t, pub, "done"), "a finished job has freed its key")
	assert.ElementsMatch(t, []string{"waiting", "done", "tick"}, burst(t, db))
}

// accounted fails once, and then reports its argument.
var accounted = jobs.Define("accounted", func(ctx context.Context, name string) error {
	if d, _ := outbox.DeliveryFrom(ctx); d.Attempt == 1 {
		return errors.New("a first attempt fails")
	}
	return errors.Join(jobs.SetProgress(ctx, name), jobs.SetResult(ctx, name))
}, jobs.Config{Queue: "accounted", Backoff: retrymw.Fixed(0)})

func burstAccounted(t *testing.T, db *testdb.DB) {
	t.Helper()
	worker, err := jobs.NewWorker(db.Pool, []jobs.Definition{accounted}, jobs.WorkerConfig{PollInterval: poll}, nil)
	require.NoError(t, err)
	require.NoError(t, worker.Burst(t.Context()))
}

// fillAccounts leaves a job with a history and a result, two that have ended early, and requests that no worker has seen.
func fillAccounts(t *testing.T, db *testdb.DB) {
	t.Helper()
	db.Exec(`select outbox.cancel($1, outbox.enqueue($1, '""', uuid => 'cancelled earlier'))`, accounted.Topic())
	db.Exec(`select outbox.enqueue($1, to_jsonb(u), 'first key', debounce => '1 us', uuid => u) from unnest('{superseded earlier,succeeded}'::text[]) u`, accounted.Topic())
	burstAccounted(t, db)
	db.Exec(`select outbox.cancel($1, outbox.enqueue($1, '"cancelled"', uuid => 'cancelled'))`, accounted.Topic())
	db.Exec(`select outbox.enqueue($1, to_jsonb(u), 'key', debounce => '1 us', uuid => u) from unnest('{superseded,waiting}'::text[]) u`, accounted.Topic())
}

func drainAccounts(t *testing.T, db *testdb.DB) {
	t.Helper()
	burstAccounted(t, db)
	for uuid, want := range map[string]string{
		"succeeded": `succeeded 1 "succeeded"`, "cancelled": "cancelled 0 ", "superseded": "superseded 0 ", "waiting": `succeeded 1 "waiting"`,
		"cancelled earlier": "cancelled 0 ", "superseded earlier": "superseded 0 ",
	} {
		status, err := accounted.Status(t.Context(), newPublisher(t, db.Pool, publisher.Config{}), jobs.Ref{UUID: uuid})
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprintf("%s %d %s", status.State, len(status.Failures), status.Result))
	}
}

// followJobs debounces, cancels and asks about jobs as a publisher.
func (d deployment) followJobs(t *testing.T) {
	ctx, pub := t.Context(), newPublisher(t, d.publisher, publisher.Config{Schema: d.schema})
	job := jobs.Define("followed", func(ctx context.Context, name string) error {
		return errors.Join(jobs.SetProgress(ctx, 1), jobs.SetResult(ctx, name))
	}, jobs.Config{Queue: "followed", Retries: jobs.NoRetries})
	debounced := jobs.Options{UniqueKey: "debounced", Debounce: time.Microsecond}
	enqueued, err := job.EnqueueBatch(ctx, pub, []jobs.Item[string]{{Args: "cancelled"}, {Args: "first", Options: debounced}, {Args: "last", Options: debounced}})
	require.NoError(t, err)
	_, err = job.Cancel(ctx, pub, jobs.Ref{UUID: enqueued[0].UUID})
	require.NoError(t, err)
	status, err := job.Status(ctx, pub, jobs.Ref{UniqueKey: "debounced"})
	require.NoError(t, err)
	assert.Equal(t, jobs.Waiting, status.State)

	worker, err := jobs.NewWorker(d.worker, []jobs.Definition{job}, jobs.WorkerConfig{Schema: d.schema, PollInterval: poll}, nil)
	require.NoError(t, err)
	require.NoError(t, worker.Burst(ctx))
	for i, want := range []jobs.State{jobs.Cancelled, jobs.Superseded, jobs.Succeeded} {
		status, err = job.Status(ctx, pub, jobs.Ref{UUID: enqueued[i].UUID})
		require.NoError(t, err)
		assert.Equal(t, want, status.State)
	}
	assert.Equal(t, `"last"`, string(status.Result))
}
