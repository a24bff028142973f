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
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/outboxtest"
)

func TestBatchesRunWithoutTheirWait(t *testing.T) {
	t.Parallel()
	s := &spy{TB: t, failed: make(chan string)}
	box := outboxtest.New(s, testdb.Empty(t).Pool)
	batch, calls := outbox.Batch{Wait: time.Hour}, make(chan []string, 10)
	index := jobs.DefineBatch("index", func(_ context.Context, docs []string) error {
		calls <- docs
		return nil
	}, jobs.Config{}, batch)
	enqueue := func(ctx context.Context, messages []*message.Message) error {
		failed := outbox.BatchErrors{}
		for i, msg := range messages {
			if _, failed[i] = index.Enqueue(ctx, box.Publisher, msg.UUID, jobs.Options{}); msg.UUID == "bad" {
				failed[i] = errors.New("unreadable")
			}
		}
		return failed
	}

	require.NoError(t, box.Publisher.Publish("doc", message.NewMessage("a", nil), message.NewMessage("b", nil)))
	require.Empty(t, s.failure(func() {
		box.RunBatchHandler("indexer", "doc", batch, enqueue)
		box.RunJobs(index)
	}))
	assert.Equal(t, []string{"a", "b"}, <-calls)

	require.NoError(t, box.Publisher.Publish("doc", message.NewMessage("c", nil), message.NewMessage("bad", nil)))
	assert.Contains(t, s.failure(func() { box.RunBatchHandler("indexer", "doc", batch, enqueue) }), `message bad on "doc" failed: unreadable`)
}
