package outboxtest_test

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
)

func TestAUnitTestGivesAJobItsDelivery(t *testing.T) {
	t.Parallel()
	want := outbox.Delivery{
		Topic: "topic", Key: "key", Tenant: "tenant", Priority: 2, ConsumerGroup: "group", Pattern: "*", Attempt: 3, PublishedAt: time.Unix(1, 0),
	}
	run := func(ctx context.Context, result any) error {
		got, ok := outbox.DeliveryFrom(ctx)
		assert.True(t, ok)
		assert.Equal(t, want, got)
		assert.Equal(t, "uuid", jobs.UUID(ctx))
		_, err := outbox.Tx(ctx)
		assert.ErrorIs(t, err, outbox.ErrNoTx)
		return errors.Join(jobs.SetProgress(ctx, 50), jobs.SetResult(ctx, result))
	}
	runBatch := func(ctx context.Context, results []any) error { return run(jobs.InBatch(ctx, 0), results[0]) }

	ctx := outboxtest.WithDelivery(t.Context(), "uuid", want)
	for _, job := range []*jobs.Job[any]{jobs.Define("one", run, jobs.Config{}), jobs.DefineBatch("many", runBatch, jobs.Config{}, outbox.Batch{})} {
		require.NoError(t, job.Call(ctx, "done"))
		require.ErrorContains(t, job.Call(ctx, make(chan int)), "set the result")
	}
	first, _ := outbox.DeliveryFrom(outboxtest.WithDelivery(ctx, "uuid", outbox.Delivery{}))
	assert.Equal(t, outbox.Delivery{Attempt: 1}, first)
}

func TestAUnitTestsDeliveryPassesThroughTheInbox(t *testing.T) {
	t.Parallel()
	inbox, err := inboxmw.New(testdb.New(t).Pool, inboxmw.Config{Consumer: "c"})
	require.NoError(t, err)
	var attempts []int
	handler := inbox(func(msg *message.Message) ([]*message.Message, error) {
		d, _ := outbox.DeliveryFrom(msg.Context())
		attempts = append(attempts, d.Attempt)
		return nil, nil
	})
	for _, attempt := range []int{4, 5} {
		_, err := handler(message.NewMessageWithContext(outboxtest.WithDelivery(t.Context(), "a", outbox.Delivery{Attempt: attempt}), "a", nil))
		require.NoError(t, err)
	}
	assert.Equal(t, []int{4}, attempts)
}
