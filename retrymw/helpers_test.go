package retrymw_test

import (
	"errors"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestMain(m *testing.M) { testdb.Main(m) }

var errBoom = errors.New("boom")

// rig is a Router on a database, with the middleware's hooks as channels.
type rig struct {
	*testdb.DB
	t                       *testing.T
	pub                     *publisher.Publisher
	delivered, failed, dead chan retrymw.Event

	// Tests may change these before start.
	subscriber subscriber.Config
	config     retrymw.Config
	inner      []message.HandlerMiddleware
}

func newRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{
		DB: testdb.New(t), t: t,
		delivered: make(chan retrymw.Event, 1000), failed: make(chan retrymw.Event, 1000), dead: make(chan retrymw.Event, 1000),
		subscriber: subscriber.Config{PollInterval: 50 * time.Millisecond, ShutdownGrace: time.Millisecond},
	}
	r.config = retrymw.Config{Backoff: retrymw.Fixed(0), Hooks: retrymw.Hooks{
		Delivered: func(e retrymw.Event) { r.delivered <- e },
		Failed:    func(e retrymw.Event) { r.failed <- e },
		Dead:      func(e retrymw.Event) { r.dead <- e },
	}}
	var err error
	r.pub, err = publisher.New(r.Pool, publisher.Config{}, nil)
	require.NoError(t, err)
	return r
}

// parts returns a subscriber and the middleware, as now configured.
func (r *rig) parts() (*subscriber.Subscriber, []message.HandlerMiddleware) {
	r.t.Helper()
	sub, err := subscriber.New(r.Pool, r.subscriber, nil)
	require.NoError(r.t, err)
	retry, err := retrymw.New(r.config)
	require.NoError(r.t, err)
	return sub, append([]message.HandlerMiddleware{retry}, r.inner...)
}

// start runs a handler on every topic.
func (r *rig) start(handler message.NoPublishHandlerFunc) *message.Router {
	r.t.Helper()
	sub, all := r.parts()
	return testdb.RunRouter(r.t, func(router *message.Router) {
		router.AddConsumerHandler("handler", "*", sub, handler).AddMiddleware(all...)
	})
}

// publish sends a message for each UUID, which is also its key.
func (r *rig) publish(ids ...string) {
	r.t.Helper()
	var messages []*message.Message
	for _, id := range ids {
		msg := message.NewMessage(id, []byte("payload"))
		outbox.SetKey(msg, id)
		messages = append(messages, msg)
	}
	require.NoError(r.t, r.pub.Publish("t", messages...))
}

// awaitStored waits for a delivery with this state and number of attempts, and returns its error.
func (r *rig) awaitStored(id, state string, attempts int) string {
	r.t.Helper()
	const from = ` from outbox.deliveries d join outbox.messages m on m.id = d.message_id
		where m.uuid = $1 and m.topic = 't' and d.state::text = $2 and d.attempts = $3`
	r.Await("select exists (select"+from+")", id, state, attempts)
	return testdb.Value[string](r.DB, "select coalesce(d.last_error, '')"+from, id, state, attempts)
}

func always(err error) message.NoPublishHandlerFunc {
	return func(*message.Message) error { return err }
}

func attempt(msg *message.Message) int {
	d, _ := outbox.DeliveryFrom(msg.Context())
	return d.Attempt
}

// publisherFunc is a publisher that a test controls.
type publisherFunc func(topic string, messages ...*message.Message) error

func (f publisherFunc) Publish(topic string, messages ...*message.Message) error {
	return f(topic, messages...)
}

func (publisherFunc) Close() error { return nil }
