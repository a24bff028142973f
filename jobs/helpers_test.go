package jobs_test

import (
	"context"
	"errors"
	"os"
	"sync"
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

// children are the roles in which tests run this binary as another process.
var children = map[string]func(args []string){}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && children[os.Args[1]] != nil {
		children[os.Args[1]](os.Args[2:])
		return
	}
	testdb.Main(m)
}

var (
	errBoom = errors.New("boom")
	noWait  = retrymw.Fixed(0)
)

// rig is a database with a table for jobs' effects.
type rig struct {
	*testdb.DB
	t   *testing.T
	pub *publisher.Publisher
}

func newRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	return rigOn(t, testdb.New(t))
}

func rigOn(t *testing.T, db *testdb.DB) *rig {
	t.Helper()
	db.Exec(`create table effects (n serial, what text)`)
	pub, err := publisher.New(db.Pool, publisher.Config{}, nil)
	require.NoError(t, err)
	return &rig{DB: db, t: t, pub: pub}
}

// write is a job's function that records its argument as an effect.
func write(ctx context.Context, what string) error {
	tx, err := outbox.Tx(ctx)
	if err == nil {
		_, err = tx.Exec(ctx, `insert into effects (what) values ($1)`, what)
	}
	return err
}

func (r *rig) effects() []string {
	return testdb.Column[string](r.DB, `select what from effects order by n`)
}

func (r *rig) count(table string) int {
	return testdb.Value[int](r.DB, `select count(*) from `+table)
}

// deadLetters lists each as its attempts and its error.
func (r *rig) deadLetters() []string {
	return testdb.Column[string](r.DB, `select attempts || ' ' || last_error from outbox.deliveries where state = 'dead' order by message_id`)
}

func (r *rig) enqueue(job *jobs.Job[string], args string, options jobs.Options) jobs.Enqueued {
	r.t.Helper()
	enqueued, err := job.Enqueue(r.t.Context(), r.pub, args, options)
	require.NoError(r.t, err)
	return enqueued
}

func (r *rig) worker(config jobs.WorkerConfig, definitions ...jobs.Definition) *jobs.Worker {
	r.t.Helper()
	config.PollInterval = 50 * time.Millisecond
	w, err := jobs.NewWorker(r.Pool, definitions, config, nil)
	require.NoError(r.t, err)
	return w
}

func (r *rig) burst(definitions ...jobs.Definition) {
	r.t.Helper()
	r.burstOn(r.worker(jobs.WorkerConfig{}, definitions...))
}

func (r *rig) burstOn(w *jobs.Worker) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), testdb.Patience)
	defer cancel()
	require.NoError(r.t, w.Burst(ctx))
}

// run runs a worker until stop is called or the test ends.
func (r *rig) run(w *jobs.Worker) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- w.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(r.t, testdb.Receive(r.t, done))
	})
	r.t.Cleanup(stop)
	return stop
}

func byUUID(e jobs.Enqueued) jobs.Ref { return jobs.Ref{UUID: e.UUID} }

func (r *rig) status(job *jobs.Job[string], ref jobs.Ref) jobs.Status {
	r.t.Helper()
	status, err := job.Status(r.t.Context(), r.pub, ref)
	require.NoError(r.t, err)
	return status
}

func (r *rig) wait(job *jobs.Job[string], ref jobs.Ref) jobs.Status {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), testdb.Patience)
	defer cancel()
	status, err := job.Wait(ctx, r.pub, ref)
	require.NoError(r.t, err, "%+v", status)
	return status
}

func (r *rig) cancel(job *jobs.Job[string], ref jobs.Ref) bool {
	r.t.Helper()
	found, err := job.Cancel(r.t.Context(), r.pub, ref)
	require.NoError(r.t, err)
	return found
}

// inHand is a run that has written its effect, and returns what the test sends.
type inHand struct {
	ctx  context.Context
	args string
	end  chan<- error
}

// heldJob defines a job that hands each of its runs to the test, and ignores its context.
func (r *rig) heldJob(config jobs.Config) (*jobs.Job[string], <-chan inHand) {
	runs := make(chan inHand, 16)
	return jobs.Define("held", func(ctx context.Context, args string) error {
		if err := write(ctx, args); err != nil {
			return err
		}
		end := make(chan error)
		runs <- inHand{ctx, args, end}
		select {
		case err := <-end:
			return err
		case <-r.t.Context().Done():
			return errBoom
		}
	}, config), runs
}

// fastForward ends every delay.
func (r *rig) fastForward() {
	r.Exec(`update outbox.messages set due_at = null; update outbox.deliveries set due_at = now() where state <> 'leased'`)
}
