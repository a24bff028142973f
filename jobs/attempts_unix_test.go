//go:build unix

package jobs_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/retrymw"
)

func init() { children["doomed"] = doomedMain }

// charges are a job that may start once, and one that raises its queue's limit above that.
func charges(run func(context.Context, string) error, mixed bool) []jobs.Definition {
	definitions := []jobs.Definition{jobs.Define("charge", run, jobs.Config{Retries: jobs.NoRetries})}
	if mixed {
		definitions = append(definitions, jobs.Define("patient", run, jobs.Config{}))
	}
	return definitions
}

// doomedMain runs two jobs at once. Those named "hang" never end.
func doomedMain(args []string) {
	pool := must(pgxpool.New(context.Background(), args[0]))
	run := func(_ context.Context, what string) error {
		if what == "hang" {
			fmt.Println("started")
			time.Sleep(time.Hour)
		}
		return nil
	}
	config := jobs.WorkerConfig{Queues: map[string]jobs.QueueConfig{"default": {Concurrency: 2}}}
	check(must(jobs.NewWorker(pool, charges(run, args[1] == "true"), config, nil)).Run(context.Background()))
}

func TestAJobWithNoRetriesStartsOnceAndThoseThatWaitedStillRun(t *testing.T) {
	t.Parallel()
	for _, mixed := range []bool{false, true} {
		t.Run(fmt.Sprint("beside a job with retries: ", mixed), func(t *testing.T) {
			r := newRig(t)
			charge := jobs.Define[string]("charge", nil, jobs.Config{})
			running := []jobs.Ref{byUUID(r.enqueue(charge, "hang", jobs.Options{})), byUUID(r.enqueue(charge, "hang", jobs.Options{}))}
			cmd := exec.CommandContext(t.Context(), os.Args[0], "doomed", r.CrashURL(), fmt.Sprint(mixed))
			cmd.Stderr = t.Output()
			lines := bufio.NewScanner(must(cmd.StdoutPipe()))
			require.NoError(t, cmd.Start())
			for range running {
				require.True(t, lines.Scan())
			}
			require.NoError(t, cmd.Process.Kill())
			require.Error(t, cmd.Wait())
			r.ExpireCrashed()

			// Two more workers lease everything, as one does that reads ahead, and die before they start any.
			waiting := []jobs.Ref{byUUID(r.enqueue(charge, "a", jobs.Options{Key: "k"})), byUUID(r.enqueue(charge, "b", jobs.Options{Key: "k"}))}
			for lease := range 2 {
				r.Exec(`select outbox.exchange(
					p_subscription => 1, p_serial => false, p_dead_blocks => true, p_lease => $1, p_claim => 1, p_known => 0, p_lease_time => '0',
					p_notify => false, p_room => 9, p_bytes => 9999, p_run => 9, p_slots => 2, p_suspect => true, p_admit => 9, p_hungry => false,
					p_acks => '{}', p_ack_runs => '{}', p_given_back => '{}', p_failures => '{}', p_holding => false, p_lanes => '{}',
					p_full_lanes => '{}', p_worker => 'elsewhere')`, lease)
			}

			var deaths atomic.Int32
			r.burstOn(r.worker(jobs.WorkerConfig{Hooks: retrymw.Hooks{Dead: func(retrymw.Event) { deaths.Add(1) }}},
				charges(func(ctx context.Context, what string) error {
					d, _ := outbox.DeliveryFrom(ctx)
					return write(ctx, fmt.Sprint(what, d.Attempt))
				}, mixed)...))
			assert.Equal(t, []string{"a1", "b1"}, r.effects())
			assert.EqualValues(t, 2, deaths.Load())
			for _, ref := range waiting {
				assert.Equal(t, jobs.Status{UUID: ref.UUID, State: jobs.Succeeded}, r.status(charge, ref))
			}
			for _, ref := range running {
				status := r.status(charge, ref)
				assert.Equal(t, jobs.Dead, status.State)
				assert.Contains(t, status.Error, "may have run")
				require.Len(t, status.Failures, 1)
				assert.Equal(t, fmt.Sprint(must(os.Hostname()), ":", cmd.Process.Pid), status.Failures[0].Worker)
			}
		})
	}
}

func TestARunThatLosesItsLeaseSpendsItsAttempt(t *testing.T) {
	r := newRig(t)
	runs := make(chan context.Context, 2)
	job := jobs.Define("charge", func(ctx context.Context, _ string) error {
		runs <- ctx
		<-ctx.Done()
		return ctx.Err()
	}, jobs.Config{Retries: jobs.NoRetries})
	ref := byUUID(r.enqueue(job, "", jobs.Options{}))
	r.run(r.worker(jobs.WorkerConfig{Lease: 2 * time.Second}, job))
	ctx := testdb.Receive(t, runs)
	// No other worker takes over, so this one still holds the job when the database answers again.
	stall := r.Begin()
	must(stall.Exec(t.Context(), `select from outbox.subscriptions for update; select from outbox.leases for update`))
	testdb.AwaitClosed(t, ctx.Done())
	require.NoError(t, stall.Rollback(t.Context()))

	status := r.wait(job, ref)
	assert.Equal(t, jobs.Dead, status.State)
	assert.Contains(t, status.Error, "may have run")
	assert.Empty(t, runs)
}

func TestAShutdownOrASnoozeSpendsNoLastAttempt(t *testing.T) {
	r := newRig(t)
	var runs atomic.Int32
	started := make(chan struct{})
	job := jobs.Define("charge", func(ctx context.Context, what string) error {
		switch runs.Add(1) {
		case 1:
			return outbox.Snooze(0)
		case 2:
			close(started)
			<-ctx.Done()
			return ctx.Err()
		}
		return write(ctx, what)
	}, jobs.Config{Retries: jobs.NoRetries})
	ref := byUUID(r.enqueue(job, "", jobs.Options{}))
	stop := r.run(r.worker(jobs.WorkerConfig{ShutdownGrace: time.Millisecond}, job))
	testdb.AwaitClosed(t, started)
	stop()
	assert.Zero(t, r.count("outbox.deliveries where last_run"))
	r.burst(job)
	assert.Equal(t, jobs.Status{UUID: ref.UUID, State: jobs.Succeeded}, r.status(job, ref))
}
