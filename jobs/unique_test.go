package jobs_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/retrymw"
)

var unique = jobs.Options{UniqueKey: "k"}

func TestAUniqueKeyIsHeldUntilItsJobEnds(t *testing.T) {
	r := newRig(t)
	running, finish := make(chan struct{}), make(chan error)
	job := jobs.Define("job", func(context.Context, string) error {
		running <- struct{}{}
		return <-finish
	}, jobs.Config{Retries: 1, Backoff: retrymw.Fixed(time.Hour)})

	var holder string
	take := func(when string) {
		t.Helper()
		enqueued := r.enqueue(job, "", unique)
		require.False(t, enqueued.Duplicate, when)
		require.NotEqual(t, holder, enqueued.UUID, when)
		holder = enqueued.UUID
	}
	held := func(when string) {
		t.Helper()
		require.Equal(t, jobs.Enqueued{UUID: holder, Duplicate: true}, r.enqueue(job, "", unique), when)
	}

	take("at first")
	held("before any worker has run")
	r.Exec(`delete from outbox.messages`)
	take("after its message was deleted")

	stop := r.run(r.worker(jobs.WorkerConfig{}, job))
	testdb.Receive(t, running)
	held("while it runs")
	finish <- errBoom
	r.Await(`select exists (select from outbox.deliveries where attempts = 1)`)
	held("while it waits for a retry")
	r.Exec(`update outbox.deliveries set due_at = now()`)
	testdb.Receive(t, running)
	finish <- errBoom
	r.AwaitDrained()
	take("after it died")

	testdb.Receive(t, running)
	finish <- nil
	r.AwaitDrained()
	take("after it succeeded")

	testdb.Receive(t, running)
	finish <- errBoom
	stop()
	held("while it waits for a retry")
	r.Exec(`delete from outbox.deliveries`)
	take("after it was discarded")
	held("before the worker has seen it")
	assert.False(t, r.enqueue(writeJob, "", unique).Duplicate, "another job has its own keys")
}

func TestABatchWithUniqueKeysInEveryQueryMode(t *testing.T) {
	r := newRig(t)
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		r.Pool = testdb.Connect(t, r.URL, func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode = mode })
		pub, err := publisher.New(r.Pool, publisher.Config{}, nil)
		require.NoError(t, err)
		var items []jobs.Item[string]
		for i, key := range []string{`z"{,'\`, "", "a", `z"{,'\`, "", "NULL"} {
			items = append(items, jobs.Item[string]{Args: strconv.Itoa(i), Options: jobs.Options{Key: "order", UniqueKey: key}})
		}
		enqueued, err := writeJob.EnqueueBatch(t.Context(), pub, items)
		require.NoError(t, err)
		assert.Equal(t, jobs.Enqueued{UUID: enqueued[0].UUID, Duplicate: true}, enqueued[3])

		r.burst(writeJob, writeJob.Periodic(jobs.Schedule{Cron: "@yearly"}, nil))
		assert.Equal(t, []string{"0", "1", "2", "4", "5"}, r.effects())
		r.Exec(`truncate effects`)
	}
}

func TestAnEnqueueWaitsForAnOpenOneOfTheSameKey(t *testing.T) {
	r := newRig(t)
	ctx := t.Context()
	for _, commit := range []bool{false, true} {
		options := jobs.Options{UniqueKey: strconv.FormatBool(commit)}
		first, second := r.Begin(), r.Begin()
		_, err := writeJob.Enqueue(ctx, r.pub.InTx(first), "first", options)
		require.NoError(t, err)
		duplicate := make(chan bool)
		go func() {
			enqueued, err := writeJob.Enqueue(ctx, r.pub.InTx(second), "second", options)
			assert.NoError(t, err)
			duplicate <- enqueued.Duplicate
		}()
		r.Await(`select exists (select from pg_stat_activity where datname = current_database() and wait_event = 'transactionid')`)
		require.NoError(t, map[bool]func(context.Context) error{true: first.Commit, false: first.Rollback}[commit](ctx))
		assert.Equal(t, commit, testdb.Receive(t, duplicate))
		require.NoError(t, second.Commit(ctx))
	}
	r.burst(writeJob)
	assert.ElementsMatch(t, []string{"second", "first"}, r.effects())
}

func TestRacingBatchesEnqueueEachKeyOnce(t *testing.T) {
	r := newRig(t)
	pool := testdb.Connect(t, r.URL, func(c *pgxpool.Config) { c.ConnConfig.RuntimeParams["default_transaction_isolation"] = "serializable" })
	db := stdlib.OpenDBFromPool(pool)
	defer func() { require.NoError(t, db.Close()) }()
	for driver, pub := range map[string]*publisher.Publisher{
		"pgx": must(publisher.New(pool, publisher.Config{}, nil)),
		"sql": must(publisher.NewSQL(db, publisher.Config{}, nil)),
	} {
		// The first round finds no rows for its keys, and the second those of finished jobs.
		for range 2 {
			var (
				racers sync.WaitGroup
				won    atomic.Int32
			)
			for i := range 8 {
				items := make([]jobs.Item[string], 100)
				for k := range items {
					items[k].Options.UniqueKey = driver + strconv.Itoa(k)
				}
				if i%2 == 0 {
					slices.Reverse(items)
				}
				racers.Go(func() {
					enqueued, err := writeJob.EnqueueBatch(t.Context(), pub, items)
					assert.NoError(t, err)
					won.Add(int32(len(slices.DeleteFunc(enqueued, func(e jobs.Enqueued) bool { return e.Duplicate }))))
				})
			}
			racers.Wait()
			assert.EqualValues(t, 100, won.Load())
			assert.Equal(t, 100, r.count("outbox.messages"))
			r.Exec(`delete from outbox.messages`)
		}
	}
}

func TestPruningDeletesOnlyFreeKeysAndWaitsForNobody(t *testing.T) {
	r := newRig(t)
	items := make([]jobs.Item[string], 2500)
	for i := range items {
		items[i].Options.UniqueKey = strconv.Itoa(i)
	}
	_, err := writeJob.EnqueueBatch(t.Context(), r.pub, items)
	require.NoError(t, err)
	r.Exec(`delete from outbox.messages where id > 10`)
	tx := r.Begin()
	_, err = writeJob.Enqueue(t.Context(), r.pub.InTx(tx), "", jobs.Options{UniqueKey: "2000"})
	require.NoError(t, err)

	st, err := store.New("")
	require.NoError(t, err)
	deleted, err := st.PruneUniqueJobs(t.Context(), r.Pool)
	require.NoError(t, err)
	require.NoError(t, tx.Commit(t.Context()))
	assert.EqualValues(t, 2489, deleted)
	for key, duplicate := range map[string]bool{"9": true, "10": false, "2000": true} {
		assert.Equal(t, duplicate, r.enqueue(writeJob, "", jobs.Options{UniqueKey: key}).Duplicate, key)
	}
}
