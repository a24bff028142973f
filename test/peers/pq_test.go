package peers_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/outboxtest"
)

func TestJobsAndAssertionsInATransactionOfLibPQ(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t)
	box := outboxtest.New(t, db.Pool)
	pq, err := sql.Open("postgres", db.URL)
	require.NoError(t, err)
	defer func() { require.NoError(t, pq.Close()) }()
	db.Exec(`create table effects (n integer)`)
	job := jobs.Define("job", func(ctx context.Context, n int) error {
		tx, err := outbox.SQLTx(ctx)
		if err == nil {
			_, err = tx.ExecContext(ctx, `insert into effects values ($1)`, n)
		}
		return err
	}, jobs.Config{})
	sent := message.NewMessage("a", forwardtest.Payloads()[0])
	sent.Metadata.Set("name", `"é"`)

	for _, commit := range []bool{false, true} {
		tx, err := pq.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		inside := box.InSQLTx(tx)
		require.NoError(t, inside.Publisher.Publish("order.created", sent))
		for n, options := range []jobs.Options{{}, {UniqueKey: "a"}, {UniqueKey: "a"}} {
			_, bound := job.Enqueue(t.Context(), inside.Publisher, n, options)
			options.UniqueKey = strings.ToUpper(options.UniqueKey)
			_, carried := job.Enqueue(outbox.WithSQLTx(t.Context(), tx), box.Publisher, n, options)
			require.NoError(t, errors.Join(bound, carried))
		}
		assert.True(t, sent.Equals(inside.RequirePublished("*")))
		assert.Equal(t, []int{0, 0, 1, 1}, outboxtest.Enqueued(inside, job))
		outboxtest.RequireNotEnqueued(box, job)
		if commit {
			require.NoError(t, tx.Commit())
		} else {
			require.NoError(t, tx.Rollback())
		}
	}
	worker, err := jobs.NewWorker(db.Pool, []jobs.Definition{job}, jobs.WorkerConfig{Schema: box.Schema, SQL: pq}, nil)
	require.NoError(t, err)
	require.NoError(t, worker.Burst(t.Context()))
	assert.Equal(t, []int{0, 0, 1, 1}, testdb.Column[int](db, `select n from effects order by n`))
}
