package retrymw_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/backoff"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/retrymw"
)

func TestRetriesUntilDeadAndKeepsTheLastError(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.MaxAttempts = 3
	r.config.Backoff = func(n int) time.Duration { return time.Duration(n) * time.Millisecond }
	r.publish("m")
	r.start(func(msg *message.Message) error { return fmt.Errorf("%w %d", errBoom, attempt(msg)) })

	require.Equal(t, "boom 3", r.awaitStored("m", "dead", 3))
	for n := 1; n <= 2; n++ {
		e := testdb.Receive(t, r.failed)
		require.ErrorIs(t, e.Err, errBoom)
		require.Equal(t, n, e.Delivery.Attempt)
		require.Equal(t, time.Duration(n)*time.Millisecond, e.RetryIn)
	}
	require.EqualError(t, testdb.Receive(t, r.dead).Err, "boom 3")
	require.Zero(t, len(r.failed)+len(r.delivered)+len(r.dead))
}

func TestZeroConfigFollowsTheSubscriber(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config = retrymw.Config{}
	r.subscriber.MaxAttempts = 2
	var waits atomic.Int64
	r.subscriber.Backoff = func(int) time.Duration { waits.Add(1); return 0 }
	r.publish("m")
	r.start(always(errBoom))
	require.Equal(t, "boom", r.awaitStored("m", "dead", 2))
	require.EqualValues(t, 1, waits.Load())
}

func TestUnlimitedAttemptsYieldOnlyToTheMessagesOwnLimit(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.MaxAttempts = retrymw.Unlimited
	r.publish("unlimited")
	r.Exec("select outbox.publish('t', '', uuid => 'limited', max_attempts => 2)")
	r.start(func(msg *message.Message) error {
		if attempt(msg) < 25 {
			return errBoom
		}
		return nil
	})
	require.Equal(t, 25, testdb.Receive(t, r.delivered).Delivery.Attempt)
	r.awaitStored("limited", "dead", 2)
}

func TestVerdicts(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.MaxAttempts = 2
	verdicts := map[string]error{
		"permanent": fmt.Errorf("wrapped: %w", outbox.Permanent(errBoom)),
		"later":     outbox.RetryAfter(errBoom, time.Hour),
		"at once":   outbox.RetryAfter(errBoom, -time.Hour),
		"snoozed":   outbox.Snooze(time.Hour),
		"for ever":  outbox.Snooze(math.MaxInt64),
		"cancelled": context.Canceled, // by the handler's own doing, with no shutdown
	}
	r.publish(slices.Collect(maps.Keys(verdicts))...)
	r.start(func(msg *message.Message) error { return verdicts[msg.UUID] })

	require.Equal(t, "wrapped: boom", r.awaitStored("permanent", "dead", 1))
	r.awaitStored("at once", "dead", 2)
	r.awaitStored("cancelled", "dead", 2)
	r.awaitStored("later", "due", 1)
	r.Await("select count(*) = 3 from outbox.deliveries where state = 'due' and due_at > now() + '50 min'")
	r.awaitStored("snoozed", "due", 0)
	r.awaitStored("for ever", "due", 0)
}

func TestSnoozeSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.MaxAttempts = 1
	r.publish("m")
	var runs atomic.Int64
	r.start(func(*message.Message) error {
		if runs.Add(1) <= 5 {
			return outbox.Snooze(time.Millisecond)
		}
		return nil
	})
	require.Equal(t, 1, testdb.Receive(t, r.delivered).Delivery.Attempt)
	require.Len(t, r.failed, 5)
	e := testdb.Receive(t, r.failed)
	require.True(t, e.Snoozed)
	require.Equal(t, time.Millisecond, e.RetryIn)
}

func TestPanicIsKeptWithItsStack(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.MaxAttempts = 1
	r.publish("m")
	r.start(func(*message.Message) error { panic("kaboom") })
	stored := r.awaitStored("m", "dead", 1)
	require.Contains(t, stored, "panic: kaboom")
	require.Contains(t, stored, "TestPanicIsKeptWithItsStack")
}

func TestAnyErrorTextIsStored(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.MaxAttempts = 2
	texts := map[string]string{"NUL": "a\x00b", "invalid": "a\xffb", "escape": `a\u0000"b`, "empty": "", "long": strings.Repeat("🙂", 1<<18)}
	r.publish("NUL", "invalid", "healthy", "escape", "empty", "long")
	r.start(func(msg *message.Message) error {
		if text, ok := texts[msg.UUID]; ok {
			return errors.New(text)
		}
		return nil
	})
	for id, want := range map[string]string{
		"NUL": "a\uFFFDb", "invalid": "a\uFFFDb", "escape": texts["escape"], "empty": "", "long": strings.Repeat("🙂", 2047) + "…",
	} {
		require.Equal(t, want, r.awaitStored(id, "dead", 2), id)
	}
	require.Equal(t, 1, testdb.Receive(t, r.delivered).Delivery.Attempt)
}

func TestBackoffCountsFromTheFailureAndHoldsNoHandler(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.subscriber.Concurrency = 1
	r.config.Backoff = retrymw.Fixed(30 * time.Minute)
	r.publish("slow", "next")
	failedAt := make(chan time.Time, 1)
	r.start(func(msg *message.Message) error {
		if msg.UUID == "next" {
			return nil
		}
		time.Sleep(300 * time.Millisecond)
		failedAt <- time.Now()
		return errBoom
	})
	next := testdb.Receive(t, r.delivered)
	require.Equal(t, "next", next.Message.UUID)
	require.GreaterOrEqual(t, next.Queued, 300*time.Millisecond)
	require.GreaterOrEqual(t, testdb.Receive(t, r.failed).Duration, 300*time.Millisecond)
	r.awaitStored("slow", "due", 1)
	require.True(t, testdb.Value[bool](r.DB,
		"select due_at - interval '30 min' between $1 and now() from outbox.deliveries where state = 'due'", testdb.Receive(t, failedAt)))
}

func TestTimeoutsAreStoredAndPoisoned(t *testing.T) {
	t.Parallel()
	for want, limit := range map[string]func(*rig){
		"deadline exceeded": func(r *rig) { r.inner = append(r.inner, middleware.Timeout(time.Millisecond)) },
		"HandlerTimeout":    func(r *rig) { r.subscriber.HandlerTimeout = 200 * time.Millisecond },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			limit(r)
			r.config.MaxAttempts, r.config.PoisonPublisher, r.config.PoisonTopic = 2, r.pub, "$job/poison"
			r.publish("m")
			r.start(func(msg *message.Message) error {
				<-msg.Context().Done()
				return msg.Context().Err()
			})
			require.Contains(t, r.awaitStored("m", "dead", 2), want)
			r.Await("select count(*) = 2 from outbox.messages")
		})
	}
}

func TestShutdownCallsNoHookAndSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.MaxAttempts = 1
	r.publish("m")
	started := make(chan struct{})
	router := r.start(func(msg *message.Message) error {
		close(started)
		<-msg.Context().Done()
		return errors.New("an error that hides the cancellation")
	})
	testdb.AwaitClosed(t, started)
	require.NoError(t, router.Close())
	require.Empty(t, r.awaitStored("m", "due", 0))
	require.Zero(t, len(r.failed)+len(r.dead))
}

func TestLostLeaseCountsAsACrashAndNotAsTheHandlersError(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.subscriber.Lease = 2 * time.Second
	r.config.MaxAttempts, r.config.Backoff = 2, retrymw.Fixed(time.Hour)
	r.publish("m")
	started := make(chan struct{})
	var again atomic.Bool
	r.start(func(msg *message.Message) error {
		if again.Swap(true) {
			return nil
		}
		close(started)
		<-msg.Context().Done()
		return errBoom
	})
	testdb.AwaitClosed(t, started)
	blocker := r.Begin()
	_, err := blocker.Exec(t.Context(), "select from outbox.subscriptions for update")
	require.NoError(t, err)
	require.ErrorIs(t, testdb.Receive(t, r.failed).Err, outbox.ErrLeaseLost)
	require.NoError(t, blocker.Rollback(t.Context()))
	require.Equal(t, 2, testdb.Receive(t, r.delivered).Delivery.Attempt)
	require.Equal(t, "crashed", testdb.Value[string](r.DB, "select kind from outbox.history where n = 1"))
}

func TestMessageThatCrashedItsLastAttemptDoesNotRun(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.MaxAttempts = 3
	r.Exec("select outbox.publish('t', '', uuid => 'm', delay => '1 hour')")
	r.start(always(nil))
	r.awaitStored("m", "due", 0)
	r.Exec("update outbox.deliveries set attempts = 3, suspicion = 3, due_at = now()")
	require.Contains(t, r.awaitStored("m", "dead", 3), "crash")
	require.ErrorContains(t, testdb.Receive(t, r.dead).Err, "crash")
	require.Empty(t, r.delivered)
}

func TestFailedPublishOfReturnedMessagesFollowsThePolicy(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.MaxAttempts = 2
	r.publish("m")
	sub, all := r.parts()
	broken := publisherFunc(func(string, ...*message.Message) error { return errBoom })
	testdb.RunRouter(t, func(router *message.Router) {
		router.AddHandler("handler", "t", sub, "out", broken, message.PassthroughHandler).AddMiddleware(all...)
	})
	require.Contains(t, r.awaitStored("m", "dead", 2), "could not publish")
}

func TestMessageOfAnotherSubscriberPassesThrough(t *testing.T) {
	t.Parallel()
	retry, err := retrymw.New(retrymw.Config{})
	require.NoError(t, err)
	msg := message.NewMessage("m", nil)
	produced, err := retry(message.PassthroughHandler)(msg)
	require.NoError(t, err)
	require.Equal(t, []*message.Message{msg}, produced)
	_, err = retry(func(*message.Message) ([]*message.Message, error) { panic("kaboom") })(msg)
	require.ErrorContains(t, err, "kaboom")
}

func TestExponentialStaysWithinItsBounds(t *testing.T) {
	t.Parallel()
	for attempt, bound := range map[int]time.Duration{
		math.MinInt: time.Second, 1: time.Second, 2: 2 * time.Second, 12: 2048 * time.Second,
		13: time.Hour, 35: time.Hour, 64: time.Hour, 310: time.Hour, math.MaxInt: time.Hour,
	} {
		for _, wait := range []retrymw.Backoff{retrymw.Exponential(time.Second, time.Hour), backoff.Default} {
			waits := make([]time.Duration, 1000)
			for i := range waits {
				waits[i] = wait(attempt)
			}
			least, most := slices.Min(waits), slices.Max(waits)
			require.True(t, 0 < least && least < bound/10, "attempt %d waits at least %s", attempt, least)
			require.True(t, bound-bound/10 < most && most <= bound, "attempt %d waits at most %s", attempt, most)
		}
	}
	require.Positive(t, retrymw.Exponential(math.MaxInt64, math.MaxInt64)(2))
	require.Zero(t, retrymw.Exponential(0, time.Hour)(5))
}
