package jobs_test

import (
	"context"
	"database/sql"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
)

var writeJob = jobs.Define("write", write, jobs.Config{})

func TestAJobExistsOnlyIfItsTransactionCommits(t *testing.T) {
	r := newRig(t)
	ctx := t.Context()
	db, err := sql.Open("pgx", r.URL)
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Close()) }()
	enqueueOnly := jobs.Define[string]("write", nil, jobs.Config{})

	var want []string
	for _, commit := range []bool{false, true} {
		for _, unique := range []string{"", "unique"} {
			tx := r.Begin()
			sqlTx, err := db.BeginTx(ctx, nil)
			require.NoError(t, err)
			for how, enqueue := range map[string]func(string, jobs.Options) (jobs.Enqueued, error){
				"bound": func(a string, o jobs.Options) (jobs.Enqueued, error) {
					return enqueueOnly.Enqueue(ctx, r.pub.InTx(tx), a, o)
				},
				"carried": func(a string, o jobs.Options) (jobs.Enqueued, error) {
					return enqueueOnly.Enqueue(outbox.WithTx(ctx, tx), r.pub, a, o)
				},
				"bound sql": func(a string, o jobs.Options) (jobs.Enqueued, error) {
					return enqueueOnly.Enqueue(ctx, r.pub.InSQLTx(sqlTx), a, o)
				},
				"carried sql": func(a string, o jobs.Options) (jobs.Enqueued, error) {
					return enqueueOnly.Enqueue(outbox.WithSQLTx(ctx, sqlTx), r.pub, a, o)
				},
			} {
				options := jobs.Options{}
				if unique != "" {
					options.UniqueKey = how
				}
				enqueued, err := enqueue(how+unique, options)
				require.NoError(t, err)
				require.False(t, enqueued.Duplicate)
				if commit {
					want = append(want, how+unique)
				}
			}
			if commit {
				require.NoError(t, tx.Commit(ctx))
				require.NoError(t, sqlTx.Commit())
			} else {
				require.NoError(t, tx.Rollback(ctx))
				require.NoError(t, sqlTx.Rollback())
			}
		}
	}
	r.burst(writeJob)
	assert.ElementsMatch(t, want, r.effects())
}

func TestABatchRunsInKeyOrderUnderTheReturnedUUIDs(t *testing.T) {
	r := newRig(t)
	job := jobs.Define("identify", func(ctx context.Context, n int) error {
		return write(ctx, strconv.Itoa(n)+" "+jobs.UUID(ctx))
	}, jobs.Config{})
	items := make([]jobs.Item[int], 50)
	for i := range items {
		items[i] = jobs.Item[int]{Args: i, Options: jobs.Options{Key: "k"}}
	}
	enqueued, err := job.EnqueueBatch(t.Context(), r.pub, items)
	require.NoError(t, err)
	r.burst(job)

	var want []string
	for i, e := range enqueued {
		want = append(want, strconv.Itoa(i)+" "+e.UUID)
	}
	assert.Len(t, want, 50)
	assert.Equal(t, want, r.effects())

	enqueued, err = job.EnqueueBatch(t.Context(), r.pub, nil)
	require.NoError(t, err)
	assert.Empty(t, enqueued)
}

func TestDelayedJobsWait(t *testing.T) {
	r := newRig(t)
	for _, unique := range []bool{false, true} {
		for what, options := range map[string]jobs.Options{
			"delay": {Delay: time.Hour}, "run at": {RunAt: time.Now().Add(time.Hour)},
			"past": {RunAt: time.Now().Add(-time.Hour)}, "negative": {Delay: -time.Hour},
		} {
			if unique {
				options.UniqueKey = what
			}
			r.enqueue(writeJob, what, options)
		}
	}
	r.burst(writeJob)
	assert.ElementsMatch(t, []string{"past", "negative", "past", "negative"}, r.effects())
	assert.Equal(t, 4, r.count(`outbox.deliveries where due_at between now() + '50 min' and now() + '1 hour'`))
}

func TestBadInputLeavesTheTransactionUsable(t *testing.T) {
	r := newRig(t)
	ctx, tx := t.Context(), r.Begin()
	pub := r.pub.InTx(tx)
	for want, options := range map[string]jobs.Options{
		"not both":            {Delay: time.Second, RunAt: time.Now()},
		"MaxAttempts -1":      {MaxAttempts: -1},
		"UniqueKey contains":  {UniqueKey: "\x00"},
		"UniqueKey has 1025":  {UniqueKey: strings.Repeat("k", 1025)},
		"Key is not valid":    {Key: "\xff"},
		"the years 1 to 9998": {RunAt: time.Date(20000, 1, 1, 0, 0, 0, 0, time.UTC), UniqueKey: "k"},
	} {
		_, err := writeJob.EnqueueBatch(ctx, pub, []jobs.Item[string]{{Args: "good"}, {Options: options}})
		require.ErrorContains(t, err, want)
	}
	for want, job := range map[string]*jobs.Job[float64]{
		`the name "a/b"`:       jobs.Define[float64]("a/b", nil, jobs.Config{}),
		`the name ""`:          jobs.Define[float64]("", nil, jobs.Config{}),
		`Queue "*"`:            jobs.Define[float64]("a", nil, jobs.Config{Queue: "*"}),
		"Retries, -3":          jobs.Define[float64]("a", nil, jobs.Config{Retries: -3}),
		"Timeout -1s":          jobs.Define[float64]("a", nil, jobs.Config{Timeout: -time.Second}),
		"encode the arguments": jobs.Define[float64]("a", nil, jobs.Config{}),
	} {
		_, err := job.Enqueue(ctx, pub, math.NaN(), jobs.Options{})
		require.ErrorContains(t, err, want)
	}
	_, err := writeJob.Enqueue(ctx, nil, "", jobs.Options{})
	require.ErrorContains(t, err, "the publisher is nil")

	require.NoError(t, tx.Commit(ctx))
	assert.Zero(t, r.count("outbox.messages"))
}

func TestAUniqueJobNeverLandsInAnotherDatabase(t *testing.T) {
	r := newRig(t)
	other := testdb.New(t)
	tx := other.Begin()
	_, err := writeJob.Enqueue(outbox.WithTx(t.Context(), tx), r.pub, "a", jobs.Options{UniqueKey: "k"})
	require.ErrorContains(t, err, "another database")
	require.NoError(t, tx.Commit(t.Context()))
	assert.Zero(t, testdb.Value[int](other, `select (select count(*) from outbox.messages) + (select count(*) from outbox.unique_jobs)`))
}

func TestCallRunsInlineInTheCallersTransaction(t *testing.T) {
	r := newRig(t)
	tx := r.Begin()
	require.NoError(t, writeJob.Call(outbox.WithTx(t.Context(), tx), "inline"))
	require.NoError(t, tx.Commit(t.Context()))
	assert.Equal(t, []string{"inline"}, r.effects())
	assert.Zero(t, r.count("outbox.messages"))
	assert.ErrorContains(t, jobs.Define[string]("a", nil, jobs.Config{}).Call(t.Context(), ""), "without a function")
}
