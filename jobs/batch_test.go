package jobs_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
)

func writeAll(ctx context.Context, all []string) error {
	for _, what := range all {
		if err := write(ctx, what); err != nil {
			return err
		}
	}
	return nil
}

func (r *rig) enqueueAll(job *jobs.Job[string], all ...string) (refs []jobs.Ref) {
	for _, args := range all {
		refs = append(refs, byUUID(r.enqueue(job, args, jobs.Options{})))
	}
	return refs
}

func TestBatchJobsShareAQueueWithOthersAndKeepAKeysOrder(t *testing.T) {
	r := newRig(t)
	together := func(ctx context.Context, all []string) error { return write(ctx, fmt.Sprint(all)) }
	index := jobs.DefineBatch("index", together, jobs.Config{}, outbox.Batch{Size: 2, Wait: time.Hour})
	other := jobs.DefineBatch("other", together, jobs.Config{}, outbox.Batch{})
	single := jobs.Define("single", write, jobs.Config{})
	for i, job := range []*jobs.Job[string]{index, index, index, single, other, index} {
		r.enqueue(job, fmt.Sprint(i), jobs.Options{Key: "k"})
	}
	r.burst(index, other, single)
	assert.Contains(t, [][]string{{"[0 1]", "[2]", "3", "[4]", "[5]"}, {"[0]", "[1 2]", "3", "[4]", "[5]"}}, r.effects())
}

func TestABatchThatWaitsHoldsUpNoOtherJob(t *testing.T) {
	r := newRig(t)
	index := jobs.DefineBatch("index", writeAll, jobs.Config{}, outbox.Batch{Size: 3, Wait: time.Hour})
	single := jobs.Define("single", write, jobs.Config{})
	r.enqueueAll(index, "a", "b")
	r.run(r.worker(jobs.WorkerConfig{Queues: map[string]jobs.QueueConfig{"default": {Concurrency: 1}}}, index, single))
	r.wait(single, r.enqueueAll(single, "x")[0])
	r.wait(index, r.enqueueAll(index, "c")[0])
	assert.Equal(t, []string{"x", "a", "b", "c"}, r.effects())
}

func TestBatchesThatLeaveNoRoomDoNotWait(t *testing.T) {
	r := newRig(t)
	index := jobs.DefineBatch("index", writeAll, jobs.Config{}, outbox.Batch{Wait: time.Hour})
	other := jobs.DefineBatch("other", writeAll, jobs.Config{}, outbox.Batch{Wait: time.Hour})
	r.enqueueAll(index, slices.Repeat([]string{"a"}, 60)...)
	r.enqueueAll(other, slices.Repeat([]string{"b"}, 60)...)
	r.run(r.worker(jobs.WorkerConfig{Queues: map[string]jobs.QueueConfig{"default": {Concurrency: 1}}}, index, other))
	r.Await(`select count(*) >= 60 from effects`)
}

func TestOnlyTheCulpritsOfABatchDie(t *testing.T) {
	r := newRig(t)
	index := jobs.DefineBatch("index", func(ctx context.Context, all []string) error {
		err := writeAll(ctx, all)
		switch {
		case slices.Contains(all, "hang"):
			<-ctx.Done()
			return ctx.Err()
		case slices.Contains(all, "bad"):
			return errBoom
		}
		return err
	}, jobs.Config{Retries: 1, Backoff: noWait, Timeout: time.Second}, outbox.Batch{})
	good := r.enqueueAll(index, "a", "bad", "b", "hang", "c")[4]
	r.Exec(`select outbox.publish($1, '42')`, index.Topic())
	r.burst(index)
	assert.ElementsMatch(t, []string{"a", "b", "c"}, r.effects())
	dead := r.deadLetters()
	require.Len(t, dead, 3)
	assert.Equal(t, "2 boom", dead[0])
	assert.Contains(t, dead[1], "2 jobs: \"index\" ran past its Timeout")
	assert.Contains(t, dead[2], "1 jobs: decode the arguments")
	assert.Empty(t, r.status(index, good).Failures)
}

func TestABatchJobWithNoRetriesStartsOnce(t *testing.T) {
	r := newRig(t)
	calls := make(chan []string, 10)
	index := jobs.DefineBatch("index", func(_ context.Context, all []string) error {
		calls <- all
		return errBoom
	}, jobs.Config{Retries: jobs.NoRetries}, outbox.Batch{})
	r.enqueueAll(index, "a", "b")
	r.burst(index)
	require.Len(t, calls, 2)
	assert.ElementsMatch(t, [][]string{{"a"}, {"b"}}, [][]string{<-calls, <-calls})
	assert.Equal(t, []string{"1 boom", "1 boom"}, r.deadLetters())
}

func TestEachJobOfABatchHasItsOwnFactsAndResult(t *testing.T) {
	r := newRig(t)
	index := jobs.DefineBatch("index", func(ctx context.Context, all []string) error {
		assert.Empty(t, jobs.UUID(ctx))
		assert.ErrorContains(t, jobs.SetResult(ctx, 1), "jobs.InBatch")
		failed := outbox.BatchErrors{}
		for i, args := range all {
			own := jobs.InBatch(ctx, i)
			assert.NoError(t, jobs.SetProgress(own, args))
			assert.NoError(t, jobs.SetResult(own, jobs.UUID(own)))
			if args == "bad" {
				failed[i] = outbox.Permanent(errBoom)
			}
		}
		return failed
	}, jobs.Config{}, outbox.Batch{})
	refs := r.enqueueAll(index, "a", "bad")
	r.burst(index)
	good, bad := r.status(index, refs[0]), r.status(index, refs[1])
	assert.Equal(t, jobs.Succeeded, good.State)
	assert.JSONEq(t, `"`+refs[0].UUID+`"`, string(good.Result))
	assert.JSONEq(t, `"bad"`, string(bad.Progress))
	assert.Empty(t, bad.Result)
	assert.Equal(t, []string{"1 boom"}, r.deadLetters())
}

func TestCancellingOneJobOfABatchCostsTheOthersNothing(t *testing.T) {
	t.Parallel()
	for name, heeds := range map[string]bool{"it heeds its context": true, "it goes on to commit": false} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			started, cancelled := make(chan struct{}, 10), make(chan struct{})
			index := jobs.DefineBatch("index", func(ctx context.Context, all []string) error {
				err := writeAll(ctx, all)
				if slices.Contains(all, "b") {
					started <- struct{}{}
					if <-cancelled; heeds {
						<-ctx.Done()
					}
				}
				return err
			}, jobs.Config{}, outbox.Batch{})
			refs := r.enqueueAll(index, "a", "b", "c")
			r.run(r.worker(jobs.WorkerConfig{}, index))
			testdb.Receive(t, started)
			require.True(t, r.cancel(index, refs[1]))
			close(cancelled)
			r.AwaitDrained()
			assert.ElementsMatch(t, []string{"a", "c"}, r.effects())
			for i, want := range []jobs.State{jobs.Succeeded, jobs.Cancelled, jobs.Succeeded} {
				status := r.status(index, refs[i])
				assert.Equal(t, want, status.State)
				assert.Empty(t, status.Failures)
			}
		})
	}
}

func TestAJobThatIsCancelledWhileItsBatchFillsWritesNothing(t *testing.T) {
	r := newRig(t)
	index := jobs.DefineBatch("index", writeAll, jobs.Config{}, outbox.Batch{Size: 3, Wait: time.Hour})
	refs := r.enqueueAll(index, "a", "b")
	r.run(r.worker(jobs.WorkerConfig{}, index))
	r.Await(`select count(*) = 2 from outbox.deliveries where state = 'leased'`)
	require.True(t, r.cancel(index, refs[1]))
	r.wait(index, refs[1])
	r.enqueueAll(index, "c")
	r.AwaitDrained()
	assert.ElementsMatch(t, []string{"a", "c"}, r.effects())
}

func TestCallRunsABatchOfOne(t *testing.T) {
	t.Parallel()
	index := jobs.DefineBatch("index", func(ctx context.Context, all []string) error {
		assert.NoError(t, jobs.SetResult(jobs.InBatch(ctx, 0), 1))
		return outbox.BatchErrors{0: map[string]error{"bad": errBoom}[all[0]]}
	}, jobs.Config{}, outbox.Batch{})
	require.NoError(t, index.Call(t.Context(), "good"))
	require.ErrorIs(t, index.Call(t.Context(), "bad"), errBoom)
}

func TestABadBatchIsReportedWithItsJob(t *testing.T) {
	r := newRig(t)
	index := jobs.DefineBatch("index", writeAll, jobs.Config{}, outbox.Batch{Size: -1})
	_, err := jobs.NewWorker(r.Pool, []jobs.Definition{index}, jobs.WorkerConfig{}, nil)
	require.ErrorContains(t, err, `job "index": the batch's Size -1`)
}
