package inbox_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

var retry = middleware.Retry{MaxRetries: 3, ResetContextOnRetry: true}.Middleware

func TestUnderRetryEachTryHasItsOwnTransaction(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		tries := 0
		require.NoError(t, call(msg("a"), func(m *message.Message) error {
			assert.NoError(t, r.writeAndPublish(m))
			if tries++; tries < 3 {
				return errBoom
			}
			return nil
		}, middleware.Retry{MaxRetries: 3}.Middleware, r.middleware(inboxmw.Config{Consumer: "c"}), middleware.Timeout(time.Hour)))
		assert.Equal(t, 3, tries)
		assert.Equal(t, []string{"a"}, r.effects())
		assert.Equal(t, []string{"out-a"}, r.published())
	})
}

func TestRetryAfterACommitThatLookedFailed(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		report, ended := results()
		r.publish(msg("a"))
		r.consume(subscriber.Config{}, r.writeAndPublish, report, retry, failAfterSuccess(1), r.middleware(noDedup))
		require.NoError(t, testdb.Receive(t, ended), "middleware further out would take an error for a poisoned message")
		assert.Equal(t, []string{"a"}, r.effects())
		assert.Equal(t, []string{"out-a"}, r.published())
	})
}

func TestUnderTimeoutALateSuccessRollsBack(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		// A run that times out before it has written proves nothing, so the limit grows.
		written := false
		for limit := 20 * time.Millisecond; !written; limit *= 2 {
			require.Less(t, limit, testdb.Patience)
			err := call(msg("a"), func(m *message.Message) error {
				written = r.writeAndPublish(m) == nil
				<-m.Context().Done()
				return nil
			}, middleware.Timeout(limit), r.middleware(noDedup))
			if written {
				require.ErrorIs(t, err, context.DeadlineExceeded)
			}
		}
		assert.Empty(t, r.effects())
		assert.Empty(t, r.published())
	})
}

func TestUnderPoisonQueueOnlyTheCopyIsKept(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		poison, err := middleware.PoisonQueue(r.pub, "poisoned")
		require.NoError(t, err)
		mw := r.middleware(inboxmw.Config{Consumer: "c"})
		require.NoError(t, call(msg("a"), func(m *message.Message) error {
			return errors.Join(r.writeAndPublish(m), errBoom)
		}, poison, mw, middleware.Timeout(time.Hour)))
		assert.Empty(t, r.effects())
		assert.Equal(t, []string{"poisoned"}, testdb.Column[string](r.DB, `select topic from outbox.messages`))

		require.NoError(t, call(msg("a"), r.write, poison, mw))
		assert.Equal(t, []string{"a"}, r.effects(), "a requeued message is no duplicate")
	})
}

func TestMiddlewareThatHidesErrorsIsRefusedInsideTheTransaction(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx")
	poison, err := middleware.PoisonQueue(r.pub, "poisoned")
	require.NoError(t, err)
	for name, inner := range map[string]message.HandlerMiddleware{
		"Retry": retry, "PoisonQueue": poison, "IgnoreErrors": middleware.NewIgnoreErrors([]error{errBoom}).Middleware,
	} {
		tries := 0
		err := call(msg("a"), func(m *message.Message) error {
			_ = r.write(m)
			if tries++; tries == 1 {
				return errBoom
			}
			return nil
		}, r.middleware(inboxmw.Config{Consumer: "c"}), inner, middleware.Recoverer, r.middleware(noDedup))
		require.ErrorContains(t, err, name+" runs inside")
	}
	assert.Empty(t, r.effects())
	assert.Zero(t, r.count("outbox.inbox"))
	assert.Zero(t, r.count("outbox.messages"))
}

func TestARequestFromAboveSuchMiddlewareDoesNotHideIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx")
	asksFirst := func(h message.HandlerFunc) message.HandlerFunc {
		return func(m *message.Message) ([]*message.Message, error) {
			require.NoError(t, r.write(m))
			return h(m)
		}
	}
	err := call(msg("a"), r.write, r.middleware(inboxmw.Config{Consumer: "c"}), asksFirst, middleware.Retry{MaxRetries: 1}.Middleware)
	assert.ErrorContains(t, err, "Watermill's Retry runs inside")
	assert.Empty(t, r.effects())
}

func TestARefusalDoesNotOutlastItsRun(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx")
	handler := r.middleware(inboxmw.Config{Consumer: "c"})(retry(func(m *message.Message) ([]*message.Message, error) {
		if m.UUID == "rare" {
			return nil, r.write(m)
		}
		return nil, nil
	}))
	for range 2 {
		_, err := handler(msg("rare"))
		require.ErrorContains(t, err, "Retry runs inside")
		_, err = handler(msg("healthy"))
		require.NoError(t, err)
	}
	assert.Empty(t, r.effects())
}
