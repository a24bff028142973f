package outboxtest_test

import (
	"context"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/outboxtest"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestRunsLeaveTheLimitsOfTheTestsOwnWorkers(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t)
	box, limits := outboxtest.New(t, db.Pool), outbox.Limits{Concurrency: 3}
	job := jobs.Define("job", func(context.Context, int) error { return nil }, jobs.Config{})
	worker, err := jobs.NewWorker(db.Pool, []jobs.Definition{job}, jobs.WorkerConfig{
		Schema: box.Schema, Queues: map[string]jobs.QueueConfig{"default": {Limits: limits}},
	}, nil)
	require.NoError(t, err)
	require.NoError(t, worker.Burst(t.Context()))
	sub, err := subscriber.New(db.Pool, subscriber.Config{Schema: box.Schema, ConsumerGroup: "points", Limits: limits}, nil)
	require.NoError(t, err)
	_, err = sub.Subscribe(t.Context(), "topic")
	require.NoError(t, err)
	require.NoError(t, sub.Close())

	_, err = job.Enqueue(t.Context(), box.Publisher, 1, jobs.Options{Tenant: "acme", Priority: 2})
	require.NoError(t, err)
	box.RunJobs(job)
	box.RunHandler("points", "topic", func(*message.Message) error { return nil })
	assert.Equal(t, []string{"3", "3"}, testdb.Column[string](db, `select coalesce(limits ->> 'concurrency', 'none') from `+box.Schema+`.subscriptions`))

	enqueued := box.RequirePublished(job.Topic())
	assert.Equal(t, "acme", outbox.Tenant(enqueued))
	assert.Equal(t, 2, outbox.Priority(enqueued))
}
