package orms_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/outboxtest"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

const pollInterval = 20 * time.Millisecond

func (r *rig) consume(config subscriber.Config, handler func(context.Context, string) error, middleware ...message.HandlerMiddleware) {
	config.PollInterval, config.Backoff = pollInterval, retrymw.Fixed(0)
	testdb.RunRouter(r.t, func(router *message.Router) {
		router.AddConsumerHandler("orders", "in", must(subscriber.New(r.Pool, config, nil)), func(msg *message.Message) error {
			return handler(msg.Context(), string(msg.Payload))
		}).AddMiddleware(middleware...)
	})
}

// saveAtThirdAttempt writes each time, and then fails, panics, and succeeds.
func (r *rig) saveAtThirdAttempt(ctx context.Context, item string) error {
	assert.NoError(r.t, r.save(ctx, item))
	switch d, _ := outbox.DeliveryFrom(ctx); d.Attempt {
	case 1:
		return errBoom
	case 2:
		panic(errBoom)
	}
	return nil
}

func (r *rig) requireOnlyTheThirdWrite() {
	r.t.Helper()
	require.Equal(r.t, []string{"3 tea"}, testdb.Column[string](r.DB, `select id || ' ' || item from orders`))
}

func TestAPublishCommitsOrRollsBackWithItsOrder(t *testing.T) {
	eachRecipe(t, func(t *testing.T, r *rig) {
		r.Exec(`
			create function refuse() returns trigger language plpgsql as $$ begin raise 'refused at the commit'; end $$;
			create constraint trigger refuse after insert on orders initially deferred
				for each row when (new.item = 'poison') execute function refuse()`)
		require.ErrorContains(t, r.place(t.Context(), "poison"), "refused at the commit")
		require.NoError(t, r.place(t.Context(), "tea"))
		assert.Equal(t, []string{"tea"}, r.orders())
		assert.Equal(t, []string{"tea"}, r.events())
	})
}

func TestAHandlerThatFailsAfterWritingWritesOnce(t *testing.T) {
	eachRecipe(t, func(t *testing.T, r *rig) {
		msg := message.NewMessage("a", []byte("tea"))
		outbox.SetKey(msg, "k")
		require.NoError(t, r.pub.Publish("in", msg, msg.Copy()))
		r.consume(subscriber.Config{}, r.saveAtThirdAttempt, r.inbox(inboxmw.Config{}))
		r.AwaitDrained()
		r.requireOnlyTheThirdWrite()
	})
}

func TestAJobThatFailsAfterWritingWritesOnce(t *testing.T) {
	eachRecipe(t, func(t *testing.T, r *rig) {
		job := jobs.Define("save", func(ctx context.Context, item string) error {
			return errors.Join(r.saveAtThirdAttempt(ctx, item), jobs.SetResult(ctx, "saved"))
		}, jobs.Config{Backoff: retrymw.Fixed(0)})
		must(job.Enqueue(t.Context(), r.pub, "tea", jobs.Options{}))
		worker := must(jobs.NewWorker(r.Pool, []jobs.Definition{job}, jobs.WorkerConfig{SQL: r.sql, ORM: r.orm, PollInterval: pollInterval}, nil))
		require.NoError(t, worker.Burst(t.Context()))
		r.requireOnlyTheThirdWrite()
	})
}

// The first worker is not told that it has lost the message, and no record is kept: only the fence stops it.
func TestAHandlerThatLosesItsLeaseWritesOnce(t *testing.T) {
	eachRecipe(t, func(t *testing.T, r *rig) {
		inbox := r.inbox(inboxmw.Config{NoDedup: true, IdleTimeout: time.Hour})
		written, ended := make(chan struct{}), make(chan error, 1)
		stall, finish := context.WithCancel(t.Context())
		defer finish()
		deaf := func(h message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				msg.SetContext(context.WithoutCancel(msg.Context()))
				_, err := h(msg)
				ended <- err
				return nil, err
			}
		}
		require.NoError(t, r.pub.Publish("in", message.NewMessage("a", []byte("tea"))))
		r.consume(subscriber.Config{Lease: time.Hour, Concurrency: 1, Prefetch: 1}, func(ctx context.Context, _ string) error {
			assert.NoError(t, r.save(ctx, "too late"))
			close(written)
			<-stall.Done()
			return nil
		}, deaf, inbox)
		testdb.AwaitClosed(t, written)
		r.RevokeLeases()
		r.consume(subscriber.Config{}, r.save, inbox)
		r.AwaitDrained()
		finish()

		require.ErrorIs(t, testdb.Receive(t, ended), outbox.ErrLeaseLost)
		assert.Equal(t, []string{"tea"}, r.orders())
	})
}

func TestOutboxtestRunsHandlersBatchesAndJobs(t *testing.T) {
	eachRecipe(t, func(t *testing.T, r *rig) {
		box := outboxtest.New(t, r.Pool)
		if r.sql != nil {
			box = box.WithSQL(r.sql, r.orm)
		}
		job := jobs.Define("save", r.save, jobs.Config{})
		require.NoError(t, box.Publisher.Publish("in", message.NewMessage("a", nil), message.NewMessage("b", nil)))
		box.RunBatchHandler("batches", "in", outbox.Batch{}, func(ctx context.Context, batch []*message.Message) (err error) {
			for range batch {
				err = errors.Join(err, r.save(ctx, "batch"))
			}
			return err
		})
		box.RunHandler("singles", "in", func(msg *message.Message) error {
			_, err := job.Enqueue(msg.Context(), box.Publisher, "job", jobs.Options{})
			return errors.Join(err, r.save(msg.Context(), "handler"))
		})
		box.RunJobs(job)
		assert.Equal(t, []string{"batch", "batch", "handler", "handler", "job", "job"}, r.orders())
	})
}
