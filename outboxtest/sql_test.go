package outboxtest_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/outboxtest"
)

func TestHandlersAndJobsRunOnDatabaseSQL(t *testing.T) {
	t.Parallel()
	for name, txOf := range map[string]func(context.Context) (*sql.Tx, error){"plain": outbox.SQLTx, "orm": outbox.ORMTx[*sql.Tx]} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testdb.Empty(t)
			db.Exec(`create table effects (n serial, what text)`)
			sqlDB := stdlib.OpenDBFromPool(db.Pool)
			t.Cleanup(func() { assert.NoError(t, sqlDB.Close()) })
			var orm *inboxmw.ORM
			if name == "orm" {
				orm = inboxmw.NewORM(sqlDB.BeginTx, func(tx *sql.Tx) *sql.Tx { return tx })
			}
			s := &spy{TB: t, failed: make(chan string)}
			onPgx := outboxtest.New(s, db.Pool)
			box := onPgx.WithSQL(sqlDB, orm)

			write := func(ctx context.Context, what string) error {
				tx, err := txOf(ctx)
				if err == nil {
					_, err = tx.ExecContext(ctx, `insert into effects (what) values ($1)`, what)
				}
				return err
			}
			job := jobs.Define("one", write, jobs.Config{})
			batchJob := jobs.DefineBatch("many", func(ctx context.Context, all []string) error { return write(ctx, all[0]) }, jobs.Config{}, outbox.Batch{})
			handler := func(msg *message.Message) error {
				_, err := job.Enqueue(msg.Context(), box.Publisher, "job", jobs.Options{})
				return errors.Join(err, write(msg.Context(), "handler"))
			}
			batchHandler := func(ctx context.Context, _ []*message.Message) error {
				_, err := batchJob.Enqueue(ctx, box.Publisher, "batch job", jobs.Options{})
				return errors.Join(err, write(ctx, "batch handler"))
			}

			require.NoError(t, box.Publisher.Publish("topic", message.NewMessage("a", nil)))
			require.Empty(t, s.failure(func() {
				box.RunHandler("one", "topic", handler)
				box.RunJobs(job)
				box.RunBatchHandler("many", "topic", outbox.Batch{}, batchHandler)
				box.RunJobs(batchJob)
			}))
			assert.Contains(t, s.failure(func() { onPgx.RunHandler("on pgx", "topic", handler) }), "the context carries a")
			assert.Contains(t, s.failure(func() {
				box.RunHandler("failing", "topic", func(msg *message.Message) error { return errors.Join(handler(msg), errors.New("boom")) })
			}), "failed: boom")
			assert.Equal(t, []string{"handler", "job", "batch handler", "batch job"}, testdb.Column[string](db, `select what from effects order by n`))
			assert.Len(t, outboxtest.Enqueued(box, job), 1)
			assert.Contains(t, s.failure(func() { box.WithSQL(nil, orm) }), "the database is nil")
		})
	}
}
