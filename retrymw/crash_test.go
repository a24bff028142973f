package retrymw_test

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/retrymw"
)

// The middleware's limit says which run is the last, whether it is above the subscriber's or below.
func TestARunIsMarkedAsTheLastByTheMiddlewaresLimit(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		subscriber, middleware int
		want                   string
	}{
		"neither":        {10, 0, "unmarked"},
		"both":           {1, 0, "true"},
		"the middleware": {10, 1, "true"},
		"the subscriber": {1, retrymw.Unlimited, "false"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.subscriber.MaxAttempts, r.config.MaxAttempts = c.subscriber, c.middleware
			r.publish("m")
			marks := make(chan string, 1)
			r.start(func(*message.Message) error {
				marks <- testdb.Value[string](r.DB, "select coalesce(last_run::text, 'unmarked') from outbox.deliveries")
				return nil
			})
			require.Equal(t, c.want, testdb.Receive(t, marks))
		})
	}
}

func TestALastAttemptThatCannotBeMarkedDoesNotStart(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.MaxAttempts = 1
	r.Exec("alter table outbox.deliveries add constraint broken check (last_run is null)")
	r.publish("m")
	r.start(always(nil))
	require.ErrorContains(t, testdb.Receive(t, r.failed).Err, "could not be stored")
	require.Empty(t, r.delivered)
	r.Exec("alter table outbox.deliveries drop constraint broken")
	require.Equal(t, 1, testdb.Receive(t, r.delivered).Delivery.Attempt)
}

func TestACrashOnTheLastAttemptIsNotForgottenWhileItsCopyFails(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	poison, err := publisher.New(r.Pool, publisher.Config{}, nil)
	require.NoError(t, err)
	r.config.MaxAttempts, r.config.Backoff, r.config.PoisonPublisher, r.config.PoisonTopic = 1, retrymw.Fixed(10*time.Millisecond), poison, "poison"
	r.Exec("alter table outbox.messages add constraint broken check (topic <> 'poison')")
	r.Exec("select outbox.publish('t', '', uuid => 'm', delay => '1 hour')")
	r.start(always(nil))
	r.awaitStored("m", "due", 0)
	r.Exec("update outbox.deliveries set attempts = 1, suspicion = 3, due_at = now()")
	for range 2 {
		require.ErrorContains(t, testdb.Receive(t, r.failed).Err, "poison topic")
	}
	r.Exec("alter table outbox.messages drop constraint broken")
	require.Contains(t, r.awaitStored("m", "dead", 1), "may have run")
}
