package retrymw_test

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/retrymw"
)

func TestPoisonNeedsAPublisherAndATopic(t *testing.T) {
	t.Parallel()
	for _, config := range []retrymw.Config{{PoisonTopic: "p"}, {PoisonPublisher: publisherFunc(nil)}} {
		_, err := retrymw.New(config)
		require.ErrorContains(t, err, "together")
	}
}

func TestPoisonCopyHasWatermillsMetadataAndIsRetriedUntilPublished(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	copies := make(chan *message.Message, 10)
	var calls atomic.Int64
	r.config.PoisonTopic = "poison"
	r.config.PoisonPublisher = publisherFunc(func(topic string, messages ...*message.Message) error {
		assert.Equal(t, "poison", topic)
		if calls.Add(1) == 1 {
			return errors.New("the broker is down")
		}
		copies <- messages[0]
		return nil
	})
	r.Exec(`select outbox.publish('t', 'payload', 'k', '{"trace": "1"}', uuid => 'm')`)
	r.start(always(outbox.Permanent(errBoom)))

	require.ErrorContains(t, testdb.Receive(t, r.failed).Err, "the broker is down")
	require.Equal(t, "boom", r.awaitStored("m", "dead", 2))
	require.Len(t, copies, 1)
	poisoned := <-copies
	require.Equal(t, "m", poisoned.UUID)
	require.Equal(t, "payload", string(poisoned.Payload))
	require.Equal(t, message.Metadata{
		"trace":                          "1",
		middleware.ReasonForPoisonedKey:  "boom",
		middleware.PoisonedTopicKey:      "t",
		middleware.PoisonedHandlerKey:    "handler",
		middleware.PoisonedSubscriberKey: "subscriber.Subscriber",
	}, poisoned.Metadata)
}

func TestPoisonedMessageIsNotPoisonedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.PoisonPublisher, r.config.PoisonTopic = r.pub, "poison"
	r.publish("m")
	r.start(always(outbox.Permanent(errBoom)))
	r.Await("select count(*) = 2 from outbox.deliveries where state = 'dead'")
	require.Equal(t, []string{"t", "poison"}, testdb.Column[string](r.DB, "select topic from outbox.messages order by id"))
}
