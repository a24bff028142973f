// Package shoptest is an outbox with a dashboard, for tests of its pages and in a browser.
package shoptest

import (
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/dashboard"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

// Shop is an outbox with a dashboard.
type Shop struct {
	*testdb.DB
	t       *testing.T
	Admin   *admin.Admin
	Handler http.Handler
	// Mended lets the messages with a "fail" header through.
	Mended atomic.Bool
}

// New returns a Shop on a database of its own.
func New(t *testing.T, config dashboard.Config) *Shop {
	s := &Shop{DB: testdb.New(t), t: t}
	var err error
	s.Admin, err = admin.New(s.Pool, admin.Config{}, nil)
	require.NoError(t, err)
	s.Handler, err = dashboard.New(s.Admin, config, nil)
	require.NoError(t, err)
	return s
}

// Publish adds a message, which dies with the error fail unless that is "".
func (s *Shop) Publish(topic, key, payload, fail string) {
	s.Exec(`select outbox.Publish($1, $2::bytea, key => $3, metadata => jsonb_build_object('fail', $4::text))`, topic, []byte(payload), key, fail)
}

// Consume subscribes a group to every topic, and returns the payloads that it acks.
func (s *Shop) Consume(group string) <-chan string {
	sub, err := subscriber.New(s.Pool, subscriber.Config{ConsumerGroup: group, PollInterval: 20 * time.Millisecond}, nil)
	require.NoError(s.t, err)
	retry, err := retrymw.New(retrymw.Config{})
	require.NoError(s.t, err)
	acked := make(chan string, 100)
	testdb.RunRouter(s.t, func(router *message.Router) {
		router.AddConsumerHandler(group, "*", sub, func(msg *message.Message) error {
			if text := msg.Metadata.Get("fail"); text != "" && !s.Mended.Load() {
				return outbox.Permanent(errors.New(text))
			}
			acked <- string(msg.Payload)
			return nil
		}).AddMiddleware(retry)
	})
	return acked
}

// Jam leaves message 1 dead in group billing, with message 2 blocked behind it.
func (s *Shop) Jam() <-chan string {
	s.Publish("order.created", "order-7", `{"step":1}`, "card declined")
	s.Publish("order.paid", "order-7", `{"step":2}`, "")
	acked := s.Consume("billing")
	s.AwaitDead(1)
	return acked
}

// AwaitDead waits until there are n dead letters, and nothing runs.
func (s *Shop) AwaitDead(n int) {
	s.Await(`select count(*) filter (where state = 'dead') = $1 and count(*) filter (where state = 'leased') = 0 from outbox.deliveries`, n)
}
