package jobs_test

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

func failing(ctx context.Context, what string) error { return errors.Join(write(ctx, what), errBoom) }

func TestRetries(t *testing.T) {
	r := newRig(t)
	five := jobs.Define("five", failing, jobs.Config{Retries: 5, Backoff: noWait})
	none := jobs.Define("none", failing, jobs.Config{Retries: jobs.NoRetries})
	usual := jobs.Define("usual", failing, jobs.Config{Backoff: noWait})
	unlimited := jobs.Define("unlimited", func(ctx context.Context, what string) error {
		if d, _ := outbox.DeliveryFrom(ctx); d.Attempt < 15 {
			return failing(ctx, what)
		}
		return write(ctx, what)
	}, jobs.Config{Retries: jobs.Unlimited, Backoff: noWait})

	r.enqueue(five, "", jobs.Options{})
	r.enqueue(five, "", jobs.Options{MaxAttempts: 2})
	r.enqueue(five, "", jobs.Options{MaxAttempts: 3, UniqueKey: "k"})
	r.enqueue(none, "", jobs.Options{})
	r.enqueue(usual, "", jobs.Options{})
	r.enqueue(unlimited, "at last", jobs.Options{})
	r.burst(five, none, usual, unlimited)

	assert.Equal(t, []string{"6 boom", "2 boom", "3 boom", "1 boom", "10 boom"}, r.deadLetters())
	assert.Equal(t, []string{"at last"}, r.effects(), "failed runs leave nothing")
}

func TestVerdictsBackoffAndPanics(t *testing.T) {
	r := newRig(t)
	job := jobs.Define("verdict", func(_ context.Context, what string) error {
		if what == "panic" {
			panic("boom")
		}
		return map[string]error{
			"error": errBoom, "permanent": outbox.Permanent(errBoom),
			"retry after": outbox.RetryAfter(errBoom, 2*time.Hour), "snooze": outbox.Snooze(3 * time.Hour),
		}[what]
	}, jobs.Config{Backoff: retrymw.Fixed(time.Hour)})
	for _, what := range []string{"error", "panic", "retry after", "snooze", "permanent", "fine"} {
		r.enqueue(job, what, jobs.Options{})
	}
	var failed, dead, delivered, wrapped atomic.Int32
	r.burstOn(r.worker(jobs.WorkerConfig{
		Hooks: retrymw.Hooks{
			Failed:    func(retrymw.Event) { failed.Add(1) },
			Dead:      func(retrymw.Event) { dead.Add(1) },
			Delivered: func(retrymw.Event) { delivered.Add(1) },
		},
		Middleware: []message.HandlerMiddleware{func(h message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				wrapped.Add(1)
				return h(msg)
			}
		}},
	}, job))

	assert.Equal(t, []string{"due 1 1h", "due 1 1h", "due 1 2h", "due 0 3h", "dead 1 0h"}, testdb.Column[string](r.DB, `
		select format('%s %s %sh', state, attempts, abs(round(extract(epoch from due_at - now()) / 3600)))
		from outbox.deliveries order by message_id`))
	assert.Equal(t, []int32{4, 1, 1, 6}, []int32{failed.Load(), dead.Load(), delivered.Load(), wrapped.Load()})
}

func TestTimeout(t *testing.T) {
	r := newRig(t)
	job := jobs.Define("slow", func(ctx context.Context, what string) error {
		err := write(ctx, what)
		<-ctx.Done()
		if what == "late success" {
			return err
		}
		return ctx.Err()
	}, jobs.Config{Retries: jobs.NoRetries, Timeout: 300 * time.Millisecond})
	r.enqueue(job, "obedient", jobs.Options{})
	r.enqueue(job, "late success", jobs.Options{})
	r.burst(job)

	require.Len(t, r.deadLetters(), 2)
	for _, letter := range r.deadLetters() {
		assert.Contains(t, letter, `"slow" ran past its Timeout of 300ms`)
	}
	assert.Empty(t, r.effects())
}

func TestArgumentsThatCannotBeDecodedMakeADeadLetter(t *testing.T) {
	r := newRig(t)
	type before struct{ Order, Extra string }
	type after struct{ Order int }
	_, err := jobs.Define[before]("receipt", nil, jobs.Config{}).Enqueue(t.Context(), r.pub, before{Order: "42"}, jobs.Options{})
	require.NoError(t, err)
	r.Exec(`select outbox.publish('$job/default/receipt', '{"Order": 7, "Extra": "ignored"}')`)

	r.burst(jobs.Define("receipt", func(ctx context.Context, _ after) error { return write(ctx, "ran") }, jobs.Config{}))
	require.Len(t, r.deadLetters(), 1)
	assert.Regexp(t, `^1 jobs: decode the arguments of "receipt" as jobs_test.after: .*string.*Order`, r.deadLetters()[0])
	assert.Equal(t, []string{"ran"}, r.effects())
}

func TestEachQueueHasItsOwnConcurrency(t *testing.T) {
	r := newRig(t)
	started, finish := make(chan struct{}, 10), make(chan struct{})
	slow := jobs.Define("slow", func(context.Context, string) error {
		started <- struct{}{}
		<-finish
		return nil
	}, jobs.Config{Queue: "mail"})
	for range 5 {
		r.enqueue(slow, "", jobs.Options{})
	}
	r.run(r.worker(jobs.WorkerConfig{Queues: map[string]jobs.QueueConfig{"mail": {Concurrency: 2}}}, slow, writeJob))
	testdb.Receive(t, started)
	testdb.Receive(t, started)

	r.enqueue(writeJob, "other queue", jobs.Options{})
	r.Await(`select count(*) = 1 from effects`)
	assert.Empty(t, started)
	close(finish)
	r.AwaitDrained()
	assert.Len(t, started, 3)
}

func TestADeadJobBlocksItsKeyUnlessTheQueueSkipsIt(t *testing.T) {
	r := newRig(t)
	var definitions []jobs.Definition
	for _, queue := range []string{"blocks", "skips"} {
		bad := jobs.Define("bad", failing, jobs.Config{Queue: queue, Retries: jobs.NoRetries})
		good := jobs.Define("good", write, jobs.Config{Queue: queue})
		r.enqueue(bad, "", jobs.Options{Key: "k"})
		r.enqueue(good, queue, jobs.Options{Key: "k"})
		definitions = append(definitions, bad, good)
	}
	r.burstOn(r.worker(jobs.WorkerConfig{Queues: map[string]jobs.QueueConfig{"skips": {SkipDead: true}}}, definitions...))
	assert.Equal(t, []string{"skips"}, r.effects())
}

func TestRollingDeploy(t *testing.T) {
	r := newRig(t)
	added := jobs.Define("added", func(ctx context.Context, _ string) error {
		d, _ := outbox.DeliveryFrom(ctx)
		assert.Equal(t, 1, d.Attempt)
		return write(ctx, "added")
	}, jobs.Config{Retries: jobs.NoRetries})
	r.enqueue(added, "", jobs.Options{MaxAttempts: 1})
	r.enqueue(added, "", jobs.Options{})
	r.enqueue(writeJob, "old", jobs.Options{})

	logger := watermill.NewCaptureLogger()
	old, err := jobs.NewWorker(r.Pool, []jobs.Definition{writeJob}, jobs.WorkerConfig{}, logger)
	require.NoError(t, err)
	r.burstOn(old)
	assert.Equal(t, []string{"old"}, r.effects())
	assert.Equal(t, 2, r.count(`outbox.deliveries where state = 'due' and attempts = 0 and last_error like '%not know job "added"%'`))
	logged := logger.Captured()[watermill.ErrorLogLevel]
	require.Len(t, logged, 1)
	assert.Equal(t, "added", logged[0].Fields["job"])

	r.Exec(`update outbox.deliveries set due_at = now()`)
	r.burst(writeJob, added)
	assert.Equal(t, []string{"old", "added", "added"}, r.effects())
}

func TestBurstFollowsJobsAcrossQueuesAndCanRunAgain(t *testing.T) {
	r := newRig(t)
	var ping, pong *jobs.Job[int]
	bounce := func(next **jobs.Job[int]) func(context.Context, int) error {
		return func(ctx context.Context, n int) error {
			if n == 0 {
				return write(ctx, "done")
			}
			_, err := (*next).Enqueue(ctx, r.pub, n-1, jobs.Options{})
			return err
		}
	}
	ping = jobs.Define("ping", bounce(&pong), jobs.Config{Queue: "a"})
	pong = jobs.Define("pong", bounce(&ping), jobs.Config{Queue: "b"})
	w := r.worker(jobs.WorkerConfig{}, ping, pong)
	r.burstOn(w)

	_, err := ping.Enqueue(t.Context(), r.pub, 6, jobs.Options{})
	require.NoError(t, err)
	r.burstOn(w)
	assert.Equal(t, []string{"done"}, r.effects())
	assert.Zero(t, r.count("outbox.deliveries"))

	r.Exec(`update outbox.subscriptions set paused = true`)
	_, err = ping.Enqueue(t.Context(), r.pub, 0, jobs.Options{})
	require.NoError(t, err)
	r.burstOn(w)
	assert.Len(t, r.effects(), 1, "a paused queue has nothing due")
}

func TestAnInterruptedBurstSaysSo(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	job := jobs.Define("interrupt", func(ctx context.Context, what string) error {
		cancel()
		return write(ctx, what)
	}, jobs.Config{})
	r.enqueue(job, "in hand", jobs.Options{})
	require.ErrorIs(t, r.worker(jobs.WorkerConfig{}, job).Burst(ctx), context.Canceled)
	assert.Equal(t, []string{"in hand"}, r.effects())
}

func TestAJobThatOutlastsTheShutdownGraceSpendsNoAttempt(t *testing.T) {
	r := newRig(t)
	started := make(chan struct{})
	job := jobs.Define("endless", func(ctx context.Context, what string) error {
		assert.NoError(t, write(ctx, what))
		close(started)
		<-ctx.Done()
		return ctx.Err()
	}, jobs.Config{Retries: jobs.NoRetries})
	r.enqueue(job, "", jobs.Options{})
	stop := r.run(r.worker(jobs.WorkerConfig{ShutdownGrace: time.Millisecond}, job))
	testdb.AwaitClosed(t, started)
	stop()
	assert.Equal(t, 1, r.count(`outbox.deliveries where state = 'due' and attempts = 0`))
	assert.Empty(t, r.effects())
}

func TestOnTheUsersRouterJobsAndEventsStayApart(t *testing.T) {
	r := newRig(t)
	twice := jobs.Define("twice", failing, jobs.Config{Retries: 1, Backoff: noWait})
	patient := jobs.Define("patient", write, jobs.Config{Retries: 50})
	r.enqueue(patient, "job", jobs.Options{})
	r.enqueue(twice, "", jobs.Options{})
	r.Exec(`select outbox.publish('order.created', 'event')`)

	w := r.worker(jobs.WorkerConfig{}, twice, patient)
	testdb.RunRouter(t, func(router *message.Router) {
		retries, err := retrymw.New(retrymw.Config{Backoff: noWait})
		require.NoError(t, err)
		dedup, err := inboxmw.New(r.Pool, inboxmw.Config{})
		require.NoError(t, err)
		router.AddMiddleware(retries, dedup)
		sub, err := subscriber.New(r.Pool, subscriber.Config{}, nil)
		require.NoError(t, err)
		router.AddConsumerHandler("everything", "*", sub, func(msg *message.Message) error {
			return write(msg.Context(), string(msg.Payload))
		})
		require.NoError(t, w.AddTo(router))
		require.ErrorContains(t, w.AddTo(router), `already has a handler named "jobs/default"`)
	})
	r.AwaitDrained()
	assert.ElementsMatch(t, []string{"job", "event"}, r.effects())
	assert.Equal(t, []string{"2 boom"}, r.deadLetters(), "the job's own policy holds under the Router's")
}

func TestJobsCanUseDatabaseSQL(t *testing.T) {
	r := newRig(t)
	open := func(url string) *sql.DB {
		db, err := sql.Open("pgx", url)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, db.Close()) })
		return db
	}
	job := jobs.Define("sql", func(ctx context.Context, what string) error {
		tx, err := outbox.SQLTx(ctx)
		if err == nil {
			_, err = tx.ExecContext(ctx, `insert into effects (what) values ($1)`, what)
		}
		return err
	}, jobs.Config{})
	r.enqueue(job, "a", jobs.Options{})
	require.ErrorContains(t, r.worker(jobs.WorkerConfig{SQL: open(testdb.Empty(t).URL)}, job).Burst(t.Context()), "another database")
	r.burstOn(r.worker(jobs.WorkerConfig{SQL: open(r.URL)}, job))
	assert.Equal(t, []string{"a"}, r.effects())
}

func TestBadWorkers(t *testing.T) {
	r := newRig(t)
	daily := writeJob.Periodic(jobs.Schedule{Cron: "@daily"}, nil)
	for want, definitions := range map[string][]jobs.Definition{
		"has no jobs":              nil,
		"definition 2 of 2 is nil": {writeJob, nil},
		"definition 1 of 1 is nil": {(*jobs.Job[int])(nil)},
		`are named "write"`:        {writeJob, jobs.Define("write", write, jobs.Config{})},
		"can only be enqueued":     {jobs.Define[int]("a", nil, jobs.Config{})},
		`the name "a b"`:           {jobs.Define("a b", write, jobs.Config{})},
		"its own Schedule.Name":    {daily, daily},
		`cron expression "soon"`:   {writeJob.Periodic(jobs.Schedule{Cron: "soon"}, nil)},
		"MaxAttempts -1":           {writeJob.Periodic(jobs.Schedule{Cron: "@daily", Options: jobs.Options{MaxAttempts: -1}}, nil)},
	} {
		_, err := jobs.NewWorker(r.Pool, definitions, jobs.WorkerConfig{}, nil)
		assert.ErrorContains(t, err, want)
	}
	for want, config := range map[string]jobs.WorkerConfig{
		`queue "mial"`:   {Queues: map[string]jobs.QueueConfig{"mial": {}}},
		"Concurrency -1": {Queues: map[string]jobs.QueueConfig{"default": {Concurrency: -1}}},
		"Lease 1ms":      {Lease: time.Millisecond},
		`name "a b"`:     {Schema: "a b"},
		"and SQL is not": {ORM: new(inboxmw.ORM)},
	} {
		_, err := jobs.NewWorker(r.Pool, []jobs.Definition{writeJob}, config, nil)
		assert.ErrorContains(t, err, want)
	}
	_, err := jobs.NewWorker(nil, []jobs.Definition{writeJob}, jobs.WorkerConfig{}, nil)
	assert.ErrorContains(t, err, "the pool is nil")
	for _, definition := range []jobs.Definition{writeJob, daily} {
		assert.ErrorContains(t, r.worker(jobs.WorkerConfig{Schema: "absent"}, definition).Run(t.Context()), "outbox migrate")
	}
}
