package sqlimport_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/subscriber"
)

// broker records what it accepts, and refuses one UUID while it is down.
type broker struct {
	refuses  string
	down     atomic.Bool
	refused  chan struct{}
	accepted chan string
}

func (b *broker) Publish(topic string, messages ...*message.Message) error {
	for _, msg := range messages {
		if msg.UUID == b.refuses && b.down.Load() {
			select {
			case b.refused <- struct{}{}:
			default:
			}
			return errors.New("refused")
		}
		b.accepted <- topic + " " + msg.UUID + " " + string(msg.Payload)
	}
	return nil
}

func (*broker) Close() error { return nil }

func TestWatermillsOwnForwarderRunsOnTheOutbox(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	pub, err := publisher.New(db.Pool, publisher.Config{}, nil)
	require.NoError(t, err)
	sub, err := subscriber.New(db.Pool, subscriber.Config{
		PollInterval: 10 * time.Millisecond, MaxAttempts: -1, Backoff: func(int) time.Duration { return 10 * time.Millisecond },
	}, nil)
	require.NoError(t, err)

	messages := numbered(1, 6)
	for i, key := range []string{"refused", "refused", "delayed", "delayed", "free", "free"} {
		outbox.SetKey(messages[i], key)
	}
	delay.Message(messages[2], delay.For(time.Hour))
	wrapping := forwarder.NewPublisher(pub, forwarder.PublisherConfig{})
	committed, rolledBack := db.Begin(), db.Begin()
	messages[5].SetContext(outbox.WithTx(t.Context(), rolledBack))
	require.NoError(t, wrapping.Publish("never", messages[5]))
	for i, topic := range []string{"created", "paid", "created", "paid", "created"} {
		messages[i].SetContext(outbox.WithTx(t.Context(), committed))
		require.NoError(t, wrapping.Publish(topic, messages[i]))
	}
	require.NoError(t, errors.Join(rolledBack.Rollback(t.Context()), committed.Commit(t.Context())))

	out := &broker{refuses: "1", refused: make(chan struct{}), accepted: make(chan string, len(messages))}
	out.down.Store(true)
	testdb.RunRouter(t, func(router *message.Router) {
		_, err := forwarder.NewForwarder(sub, out, watermill.NopLogger{}, forwarder.Config{Router: router})
		require.NoError(t, err)
	})
	assert.Equal(t, `created 5 {"n": 5}`, testdb.Receive(t, out.accepted))
	testdb.Receive(t, out.refused)
	testdb.Receive(t, out.refused)
	out.down.Store(false)
	assert.Equal(t, `created 1 {"n": 1}`, testdb.Receive(t, out.accepted))
	assert.Equal(t, `paid 2 {"n": 2}`, testdb.Receive(t, out.accepted))

	db.Await(`select count(*) = 2 and bool_and(lane = 'delayed') and max(due_at) > now() + interval '50 minutes' from outbox.deliveries`)
	assert.Empty(t, out.accepted, "the delayed message holds its key")
}
