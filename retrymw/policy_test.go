package retrymw_test

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/retrymw"
)

func TestTwoPoisonTopicsDoNotFeedEachOther(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.Hooks = retrymw.Hooks{}
	r.publish("m")
	for _, group := range []string{"a", "b"} {
		r.subscriber.ConsumerGroup = group
		r.config.PoisonPublisher, r.config.PoisonTopic = r.pub, "poison."+group
		r.start(always(outbox.Permanent(errBoom)))
	}
	r.Await("select count(*) >= 6 from outbox.deliveries where state = 'dead'")
	require.Equal(t, 3, testdb.Value[int](r.DB, "select count(*) from outbox.messages"))
}

func TestPolicyAlsoHoldsForAHandlerThatIgnoresItsTimeout(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.subscriber.HandlerTimeout, r.subscriber.MaxAttempts = 200*time.Millisecond, 1
	r.config.MaxAttempts, r.config.Backoff = retrymw.Unlimited, retrymw.Fixed(time.Hour)
	r.publish("m")
	release := make(chan struct{})
	defer close(release)
	r.start(func(*message.Message) error {
		<-release
		return nil
	})
	r.Await("select attempts = 1 from outbox.deliveries")
	require.Equal(t, "due", testdb.Value[string](r.DB, "select state::text from outbox.deliveries"))
}
