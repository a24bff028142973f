//go:build scale

package scale

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/publisher"
)

const jobTopic = "$job/default/job"

func (r *rig) publisher() *publisher.Publisher {
	pub, err := publisher.New(r.Pool, publisher.Config{}, nil)
	require.NoError(r.tb, err)
	return pub
}

func (r *rig) enqueue(job *jobs.Job[int]) jobs.Ref {
	enqueued, err := job.Enqueue(r.tb.Context(), r.publisher(), 0, jobs.Options{})
	require.NoError(r.tb, err)
	return jobs.Ref{UUID: enqueued.UUID}
}

func (r *rig) worker(job *jobs.Job[int], config jobs.WorkerConfig) *jobs.Worker {
	w, err := jobs.NewWorker(r.Pool, []jobs.Definition{job}, config, strict{tb: r.tb})
	require.NoError(r.tb, err)
	return w
}

func nothing(context.Context, int) error { return nil }

// BenchmarkStatusOfTheOldestJob is the worst case: a search by UUID starts with the newest.
func BenchmarkStatusOfTheOldestJob(b *testing.B) {
	atSizes(b, []int{500_000, 5_000_000}, func(b *testing.B, r *rig, size int) {
		job, pub := jobs.Define("job", nothing, jobs.Config{}), r.publisher()
		oldest := r.enqueue(job)
		r.Fill(size).Exec("vacuum analyze")
		times := make([]time.Duration, 1000)
		for i := range times {
			began := time.Now()
			_, err := job.Status(b.Context(), pub, oldest)
			times[i] = time.Since(began)
			require.NoError(b, err)
		}
		slices.Sort(times)
		report(b, milliseconds(times[990]), "p99-ms")
	})
}

func BenchmarkCancelInAFullWorker(b *testing.B) {
	atSizes(b, []int{100, 1000}, func(b *testing.B, r *rig, size int) {
		started, stopped := make(chan string, size), make(chan time.Time, size)
		job, pub := jobs.Define("job", func(ctx context.Context, _ int) error {
			started <- jobs.UUID(ctx)
			<-ctx.Done()
			stopped <- time.Now()
			return ctx.Err()
		}, jobs.Config{}), r.publisher()
		for range size + 40 {
			r.enqueue(job)
		}
		ctx, stop := context.WithCancel(b.Context())
		ended := make(chan error)
		config := jobs.WorkerConfig{Queues: map[string]jobs.QueueConfig{"default": {Concurrency: size}}, NoNotify: true, ShutdownGrace: time.Millisecond}
		go func() { ended <- r.worker(job, config).Run(ctx) }()
		var longest time.Duration
		for range 40 {
			_, err := job.Cancel(ctx, pub, jobs.Ref{UUID: testdb.Receive(b, started)})
			require.NoError(b, err)
			committed := time.Now()
			longest = max(longest, testdb.Receive(b, stopped).Sub(committed))
		}
		stop()
		require.NoError(b, testdb.Receive(b, ended))
		report(b, milliseconds(longest), "max-ms")
	})
}

// BenchmarkLastAttempts gives the rate of empty jobs with NoRetries, as a share of that with retries.
func BenchmarkLastAttempts(b *testing.B) {
	const size = 50_000
	r := newRig(b)
	drain := func(retries int) float64 {
		r.Exec(`select count(outbox.publish($1, '0')) from generate_series(1, $2)`, jobTopic, size)
		began, wal := time.Now(), r.wal()
		require.NoError(b, r.worker(jobs.Define("job", nothing, jobs.Config{Retries: retries}), jobs.WorkerConfig{}).Burst(b.Context()))
		b.Logf("Retries %d: %.0f jobs/s, %d B of WAL each", retries, size/time.Since(began).Seconds(), (r.wal()-wal)/size)
		return time.Since(began).Seconds()
	}
	report(b, drain(0)/drain(jobs.NoRetries), "share")
}

func TestJobsCostNoMoreBesideManyRequestsAndHistories(t *testing.T) {
	t.Parallel()
	var buffers []int
	atSizes(t, []int{20_000, 200_000}, func(t *testing.T, r *rig, size int) {
		job := jobs.Define("job", nothing, jobs.Config{})
		w := r.worker(job, jobs.WorkerConfig{})
		require.NoError(t, w.Burst(t.Context()))
		r.Exec("analyze")
		// Each of these jobs has been spared, and so keeps its request until it has run.
		r.fill(jobTopic, size, "''", "now() + '1 day'")
		r.Exec(`
			insert into outbox.cancels (message_id, outcome, queue, spare) select id, 'superseded', '$job/default/*', true from outbox.messages;
			insert into outbox.history (message_id, subscription_id, n, at, kind) select id, 1, 1, now(), 'replayed' from outbox.messages`)
		require.NoError(t, w.Burst(t.Context()))
		for range size / 2000 {
			r.Exec(`select outbox.withdraw(s, '{}') from outbox.subscriptions s`)
		}
		r.Exec("vacuum outbox.cancels")

		r.reset()
		for range 10 {
			r.enqueue(job)
			_, err := job.Cancel(t.Context(), r.publisher(), r.enqueue(job))
			require.NoError(t, err)
			require.NoError(t, w.Burst(t.Context()))
		}
		spent := r.cost(exchanges + `|\.cancel\(|jobs_to_stop`)
		t.Logf("%+v", spent)
		buffers = append(buffers, spent.buffers)
	})
	require.Len(t, buffers, 2)
	assert.Less(t, buffers[1], 2*buffers[0])
}
