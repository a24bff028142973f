package recipes

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// drain runs a handler until nothing is left.
func drain(t *testing.T, db *testdb.DB, sub *subscriber.Subscriber, pattern string, handler message.NoPublishHandlerFunc) {
	t.Helper()
	router := testdb.RunRouter(t, func(router *message.Router) { router.AddConsumerHandler("h", pattern, sub, handler) })
	db.AwaitDrained()
	require.NoError(t, router.Close())
}

func TestANewGroupSkipsHistory(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	pool := db.Pool
	db.Exec(`select outbox.publish('user.created', 'old')`)

	sub, err := subscriber.New(pool, subscriber.Config{ConsumerGroup: "welcome-mail", StartAtNewest: true}, nil)

	require.NoError(t, err)
	require.NoError(t, sub.SubscribeInitialize("user.created"))
	db.Exec(`select outbox.publish('user.created', 'while no worker runs')`)
	var got []string
	drain(t, db, sub, "user.created", func(msg *message.Message) error {
		got = append(got, string(msg.Payload))
		return nil
	})
	assert.Equal(t, []string{"while no worker runs"}, got)
}

func TestARenamedTopicKeepsItsKeysInOrder(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	var got []string
	var bill message.NoPublishHandlerFunc = func(msg *message.Message) error {
		got = append(got, string(msg.Payload))
		return nil
	}
	billing := func() *subscriber.Subscriber {
		sub, err := subscriber.New(db.Pool, subscriber.Config{ConsumerGroup: "billing"}, nil)
		require.NoError(t, err)
		return sub
	}
	publish := func(topic, payload string) {
		db.Exec(`select outbox.publish($1, $2::text, key => 'k')`, topic, payload)
	}
	publish("order.created", "1")
	drain(t, db, billing(), "order.created", bill)
	publish("order.created", "2")

	ops, err := admin.New(db.Pool, admin.Config{}, nil)
	require.NoError(t, err)
	_, err = ops.ChangeSubscription(t.Context(), admin.Ref{Group: "billing"}, admin.Change{Pattern: "order.*"}, admin.Options{})
	require.NoError(t, err)
	publish("order.placed", "3")
	publish("order.shipped", "not for billing")
	publish("order.created", "4")

	either := func(msg *message.Message) error {
		if d, _ := outbox.DeliveryFrom(msg.Context()); d.Topic == "order.created" || d.Topic == "order.placed" {
			return bill(msg)
		}
		return nil
	}
	drain(t, db, billing(), "order.*", either)
	assert.Equal(t, []string{"1", "2", "3", "4"}, got)
}
