package inbox_test

import (
	"errors"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestAHandlersOwnAckWaitsForItsCommit(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		r.publish(keyed("k", "succeeds"), keyed("k", "fails"), keyed("k", "panics"))
		r.consume(subscriber.Config{}, func(m *message.Message) error {
			m.Ack()
			err := r.write(m)
			if d, _ := outbox.DeliveryFrom(m.Context()); d.Attempt == 1 {
				switch m.UUID {
				case "fails":
					return errors.New("after the ack")
				case "panics":
					panic("after the ack")
				}
			}
			return err
		}, r.middleware(inboxmw.Config{}))
		r.AwaitDrained()
		assert.Equal(t, []string{"succeeds", "fails", "panics"}, r.effects())
	})
}

func TestThePartsOfABatchEachHaveATransaction(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx")
	dedup, bare := r.middleware(inboxmw.Config{}), r.middleware(inboxmw.Config{NoDedup: true})
	r.publish(msg("batch"))
	r.consume(subscriber.Config{}, func(m *message.Message) error {
		part := func(id string) *message.Message { return message.NewMessageWithContext(m.Context(), id, []byte(id)) }
		assert.ErrorContains(t, call(part("unprotected"), r.write, bare), "pass on the original")
		assert.NoError(t, call(part("1"), r.write, dedup))
		if d, _ := outbox.DeliveryFrom(m.Context()); d.Attempt == 1 {
			return errors.New("halfway")
		}
		return call(part("2"), r.write, dedup)
	})
	r.AwaitDrained()
	assert.Equal(t, []string{"1", "2"}, r.effects())
}

func TestASecondTransactionForOneAckIsAnError(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx")
	bare := r.middleware(inboxmw.Config{NoDedup: true})
	report, ended := results()
	r.publish(msg("a"))
	r.consume(subscriber.Config{}, func(m *message.Message) error {
		assert.NoError(t, call(m, r.write, bare))
		return call(m, r.write, bare)
	}, report)
	assert.ErrorContains(t, testdb.Receive(t, ended), "put the middleware around both")
}

func TestHandlersBehindAForwarderThatPassesOnItsContext(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx")
	local := gochannel.NewGoChannel(gochannel.Config{PreserveContext: true, BlockPublishUntilSubscriberAck: true}, watermill.NopLogger{})
	routes := []forwarder.Route{{Match: "in", To: &forwarder.Destination{Name: "local", Publisher: local}}}
	f, err := forwarder.New(r.Pool, routes, forwarder.Config{}, nil)
	require.NoError(t, err)
	testdb.RunRouter(t, func(router *message.Router) {
		require.NoError(t, f.AddTo(router))
		router.AddConsumerHandler("recorded", "in", local, r.write).AddMiddleware(r.middleware(inboxmw.Config{}))
		router.AddConsumerHandler("bare", "in", local, r.write).AddMiddleware(r.middleware(inboxmw.Config{NoDedup: true}))
	})
	r.publish(msg("a"))
	r.AwaitDrained()
	assert.Equal(t, []string{"a", "a"}, r.effects())
}
