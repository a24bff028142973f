package subscriber_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

var errBad = errors.New("bad")

// batchRig runs a batch handler on topic t, and keeps its calls.
type batchRig struct {
	*testdb.DB
	t      *testing.T
	config subscriber.Config
	calls  chan []string
}

func newBatchRig(t *testing.T) *batchRig {
	t.Parallel()
	return &batchRig{DB: testdb.New(t), t: t, config: subscriber.Config{Backoff: longWait}, calls: make(chan []string, 10_000)}
}

func (r *batchRig) handle(batch outbox.Batch, h func(context.Context, []*message.Message) error, middleware ...message.HandlerMiddleware) *message.Router {
	return testdb.RunRouter(r.t, func(router *message.Router) {
		handler, err := newSubscriber(r.t, r.Pool, r.config).AddBatchHandler(router, "h", "t", batch, func(ctx context.Context, messages []*message.Message) error {
			r.calls <- uuids(messages)
			return h(ctx, messages)
		})
		require.NoError(r.t, err)
		handler.AddMiddleware(middleware...)
	})
}

func (r *batchRig) next() []string { return testdb.Receive(r.t, r.calls) }

func (r *batchRig) awaitUnfinished(want ...string) {
	r.t.Helper()
	require.EventuallyWithT(r.t, func(t *assert.CollectT) { assert.Equal(t, want, unfinished(r.DB)) }, testdb.Patience, 10*time.Millisecond)
}

func uuids(messages []*message.Message) (ids []string) {
	for _, msg := range messages {
		ids = append(ids, msg.UUID)
	}
	return ids
}

func keyless(ids ...string) (messages []*message.Message) {
	for _, id := range ids {
		messages = append(messages, keyed("", id))
	}
	return messages
}

func accept(context.Context, []*message.Message) error { return nil }

// failOn fails a whole batch that has this message.
func failOn(id string, err func(context.Context) error) func(context.Context, []*message.Message) error {
	return func(ctx context.Context, messages []*message.Message) error {
		if slices.Contains(uuids(messages), id) {
			return err(ctx)
		}
		return nil
	}
}

func withRetries(t *testing.T, config retrymw.Config) message.HandlerMiddleware {
	retries, err := retrymw.New(config)
	require.NoError(t, err)
	return retries
}

func TestABatchClosesBySize(t *testing.T) {
	r := newBatchRig(t)
	r.handle(outbox.Batch{Size: 3, Wait: time.Hour}, accept)
	for _, id := range []string{"a", "b"} {
		publish(t, r.DB, "t", keyed("", id))
		awaitState(r.DB, id, "leased")
	}
	publish(t, r.DB, "t", keyless("c", "d")...)
	assert.Equal(t, []string{"a", "b", "c"}, r.next())
	r.awaitUnfinished("d leased 0")
}

func TestABatchClosesByBytesAndALargeMessageGoesAlone(t *testing.T) {
	r := newBatchRig(t)
	r.config.Concurrency = 1
	large := strings.Repeat("x", 50)
	publish(t, r.DB, "t", keyless("aaaa", "bbbb", "cccc", large)...)
	r.handle(outbox.Batch{Bytes: 10, Wait: time.Hour}, accept)
	assert.Equal(t, [][]string{{"aaaa", "bbbb"}, {"cccc"}, {large}}, [][]string{r.next(), r.next(), r.next()})
}

func TestABatchClosesByTimeEvenPastTheTimeThatOthersAreGivenBack(t *testing.T) {
	r := newBatchRig(t)
	const wait = 900 * time.Millisecond
	began := time.Now()
	publish(t, r.DB, "t", keyless("a", "b")...)
	r.handle(outbox.Batch{Wait: wait}, accept)
	assert.Equal(t, []string{"a", "b"}, r.next())
	assert.GreaterOrEqual(t, time.Since(began), wait)
}

func TestABatchThatIsStillOpenGoesBackAtShutdown(t *testing.T) {
	r := newBatchRig(t)
	publish(t, r.DB, "t", run("k", 2)...)
	router := r.handle(outbox.Batch{Wait: time.Hour}, accept)
	awaitState(r.DB, "k2", "leased")
	require.NoError(t, router.Close())
	assert.Equal(t, []string{"k1 due 0", "k2 waiting 0"}, unfinished(r.DB))
	assert.Empty(t, r.calls)
}

func TestTwentyKeysFillABatchWithTheirRunsInOrder(t *testing.T) {
	r := newBatchRig(t)
	r.Exec(`select outbox.publish('t', '', key => (i % 20)::text, uuid => (i % 20) || '-' || i / 20 + 1) from generate_series(0, 1999) i`)
	var mu sync.Mutex
	byKey := map[string][]string{}
	r.handle(outbox.Batch{Size: 500, Wait: time.Hour}, func(_ context.Context, messages []*message.Message) error {
		mu.Lock()
		defer mu.Unlock()
		for _, msg := range messages {
			d, _ := outbox.DeliveryFrom(msg.Context())
			byKey[d.Key] = append(byKey[d.Key], msg.UUID)
		}
		return nil
	})
	for range 4 {
		assert.Len(t, r.next(), 500)
	}
	r.AwaitDrained()
	mu.Lock()
	defer mu.Unlock()
	for key, ids := range byKey {
		assert.Equal(t, numbered(key+"-", 100), ids)
	}
}

func TestABatchDoesNotWaitForWhatIsParkedBehindItsKey(t *testing.T) {
	r := newBatchRig(t)
	r.config.Concurrency = 1
	publish(t, r.DB, "t", run("k", 3)...)
	r.handle(outbox.Batch{Size: 10, Wait: time.Hour}, accept)
	awaitState(r.DB, "k3", "leased")
	// Another worker admits the key's next messages.
	tx := r.Begin()
	_, err := tx.Exec(t.Context(), `select from outbox.subscriptions for no key update`)
	require.NoError(t, err)
	publish(t, r.DB, "t", run("k", 13)[3:]...)
	_, err = tx.Exec(t.Context(), `select outbox.admit(s, row(0, 1, 0, 0, 1, 1, false, 100), '{k}', '{k}', false) from outbox.subscriptions s`)
	require.NoError(t, err)
	require.NoError(t, tx.Commit(t.Context()))
	assert.Equal(t, [][]string{numbered("k", 3), numbered("k", 13)[3:]}, [][]string{r.next(), r.next()})
}

func TestSingleMessagesFailAndHoldBackTheirKeys(t *testing.T) {
	r := newBatchRig(t)
	publish(t, r.DB, "t", slices.Concat(run("a", 3), run("b", 2), keyless("dead", "nacked", "snoozed", "fine"))...)
	r.handle(outbox.Batch{}, func(_ context.Context, messages []*message.Message) error {
		at := func(id string) int { return slices.Index(uuids(messages), id) }
		messages[at("nacked")].Nack()
		return outbox.BatchErrors{at("a2"): errBad, at("dead"): outbox.Permanent(errBad), at("snoozed"): outbox.Snooze(time.Hour), at("fine"): nil}
	})
	r.awaitUnfinished("a2 due 1", "a3 waiting 0", "dead dead 1", "nacked due 1", "snoozed due 0")
	assert.Len(t, r.calls, 1)
}

func TestTheCulpritOfAWholeFailureIsSingledOut(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fail    func(context.Context) error
		timeout time.Duration
		state   string
	}{
		"an error":                    {fail: func(context.Context) error { return errBad }, state: "due"},
		"a panic":                     {fail: func(context.Context) error { panic(errBad) }, state: "due"},
		"a wrong index":               {fail: func(context.Context) error { return outbox.BatchErrors{-1: errBad} }, state: "due"},
		"an error beside single ones": {fail: func(context.Context) error { return errors.Join(outbox.BatchErrors{}, errBad) }, state: "due"},
		"RetryAfter":                  {fail: func(context.Context) error { return outbox.RetryAfter(errBad, time.Hour) }, state: "due"},
		"Permanent":                   {fail: func(context.Context) error { return outbox.Permanent(errBad) }, state: "dead"},
		"a timeout":                   {fail: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }, timeout: 700 * time.Millisecond, state: "due"},
	} {
		for _, retries := range []string{"", " under retrymw"} {
			t.Run(name+retries, func(t *testing.T) {
				r := newBatchRig(t)
				r.config.HandlerTimeout = c.timeout
				publish(t, r.DB, "t", slices.Concat(run("a", 5), run("k", 6), keyless(numbered("x", 5)...))...)
				var chain []message.HandlerMiddleware
				if retries != "" {
					chain = append(chain, withRetries(t, retrymw.Config{}))
				}
				r.handle(outbox.Batch{}, failOn("k4", c.fail), chain...)
				r.awaitUnfinished("k4 "+c.state+" 1", "k5 waiting 0", "k6 waiting 0")
				assert.Equal(t, []string{"k4"}, testdb.Column[string](r.DB,
					`select distinct m.uuid from outbox.history h join outbox.messages m on m.id = h.message_id`))
				assert.LessOrEqual(t, len(r.calls), 12)
			})
		}
	}
}

func TestASnoozePutsOffAWholeBatch(t *testing.T) {
	r := newBatchRig(t)
	publish(t, r.DB, "t", append(run("k", 2), keyed("", "x"))...)
	r.handle(outbox.Batch{}, failOn("x", func(context.Context) error { return outbox.Snooze(time.Hour) }), withRetries(t, retrymw.Config{}))
	r.awaitUnfinished("k1 due 0", "k2 waiting 0", "x due 0")
	assert.Len(t, r.calls, 1)
}

func TestHooksSeeEachMessageOfABatchOnce(t *testing.T) {
	r := newBatchRig(t)
	events := make(chan string, 100)
	hook := func(name string) func(retrymw.Event) {
		return func(e retrymw.Event) { events <- name + " " + e.Message.UUID + " " + e.Delivery.Key }
	}
	hooks := retrymw.Hooks{Delivered: hook("delivered"), Failed: hook("failed"), Dead: hook("dead")}
	publish(t, r.DB, "t", append(run("k", 2), keyless("x", "y")...)...)
	// The inner policy decides, and the outer one's hooks are called.
	r.handle(outbox.Batch{}, failOn("x", func(context.Context) error { return errBad }),
		withRetries(t, retrymw.Config{Hooks: hooks}), withRetries(t, retrymw.Config{MaxAttempts: 2, Backoff: noWait}))
	r.awaitUnfinished("x dead 2")
	close(events)
	var got []string
	for e := range events {
		got = append(got, e)
	}
	assert.ElementsMatch(t, []string{"delivered k1 k", "delivered k2 k", "delivered y ", "failed x ", "dead x "}, got)
}

func TestALastAttemptRunsAloneAndOnce(t *testing.T) {
	r := newBatchRig(t)
	r.config.Concurrency = 1
	messages := run("k", 5)
	outbox.SetMaxAttempts(messages[2], 1)
	publish(t, r.DB, "t", messages...)
	r.handle(outbox.Batch{}, accept)
	assert.Equal(t, [][]string{{"k1", "k2"}, {"k3"}, {"k4", "k5"}}, [][]string{r.next(), r.next(), r.next()})
}

func TestMiddlewareThatKnowsNoBatchesCannotDropOne(t *testing.T) {
	t.Parallel()
	for name, hide := range map[string]message.HandlerMiddleware{
		"it hides the error": middleware.NewIgnoreErrors([]error{errBad}).Middleware,
		"it acks first":      middleware.InstantAck,
		"it skips the handler": func(message.HandlerFunc) message.HandlerFunc {
			return func(*message.Message) ([]*message.Message, error) { return nil, nil }
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newBatchRig(t)
			publish(t, r.DB, "t", keyless("a", "b")...)
			r.handle(outbox.Batch{}, func(context.Context, []*message.Message) error { return errBad }, hide)
			r.awaitUnfinished("a due 1", "b due 1")
		})
	}
}

func TestANackDoesNotOutlastTheCallThatRetryRepeats(t *testing.T) {
	r := newBatchRig(t)
	publish(t, r.DB, "t", keyless("a", "b")...)
	r.handle(outbox.Batch{}, func(_ context.Context, messages []*message.Message) error {
		if len(r.calls) == 1 {
			messages[0].Nack()
		}
		return nil
	}, middleware.Retry{MaxRetries: 1}.Middleware)
	r.AwaitDrained()
	assert.Len(t, r.calls, 2)
}

func TestMiddlewareCanReadABatch(t *testing.T) {
	r := newBatchRig(t)
	publish(t, r.DB, "t", keyless("a", "b")...)
	seen := make(chan []string, 1)
	r.handle(outbox.Batch{}, func(ctx context.Context, messages []*message.Message) error {
		assert.Nil(t, outbox.BatchOf(messages[0]))
		assert.Nil(t, outbox.BatchOf(message.NewMessageWithContext(ctx, "other", nil)))
		return nil
	}, func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			seen <- uuids(outbox.BatchOf(msg))
			return h(msg.CopyWithContext())
		}
	})
	assert.Equal(t, []string{"a", "b"}, testdb.Receive(t, seen))
	r.AwaitDrained()
}

func TestASubscriptionMadeInABatchHandlerGetsSingleMessages(t *testing.T) {
	r := newBatchRig(t)
	publish(t, r.DB, "t", keyed("", "a"))
	publish(t, r.DB, "replies", keyed("", "reply"))
	sub, got := newSubscriber(t, r.Pool, subscriber.Config{}), make(chan string, 1)
	r.handle(outbox.Batch{}, func(ctx context.Context, _ []*message.Message) error {
		replies, err := sub.Subscribe(ctx, "replies")
		if err == nil {
			got <- (<-replies).UUID
		}
		return err
	})
	assert.Equal(t, "reply", testdb.Receive(t, got))
}

func TestAConcurrencyLimitCountsTheMessagesOfBatches(t *testing.T) {
	r := newBatchRig(t)
	r.config.Limits.Concurrency = 5
	publish(t, r.DB, "t", keyless(numbered("x", 40)...)...)
	var (
		mu            sync.Mutex
		running, most int
	)
	count := func(n int) {
		mu.Lock()
		defer mu.Unlock()
		running += n
		most = max(most, running)
	}
	for range 2 {
		r.handle(outbox.Batch{Size: 4}, func(_ context.Context, messages []*message.Message) error {
			count(len(messages))
			defer count(-len(messages))
			time.Sleep(20 * time.Millisecond)
			return nil
		})
	}
	r.AwaitDrained()
	count(0)
	assert.LessOrEqual(t, most, 5)
	assert.Less(t, len(r.calls), 40)
}

// The rate allows a batch at once, and its halves must be allowed again.
func TestARateCountsTheRunsThatSingleOutACulprit(t *testing.T) {
	r := newBatchRig(t)
	r.config.Limits.Rate = outbox.Rate{Count: 1000, Per: time.Second}
	publish(t, r.DB, "t", keyless(numbered("x", 60)...)...)
	r.Exec(`create table leased (id bigint);
		create function note() returns trigger language plpgsql as $$ begin insert into public.leased values (new.message_id); return null; end $$;
		create trigger note after insert or update of state on outbox.deliveries for each row when (new.state = 'leased') execute function note()`)
	r.handle(outbox.Batch{Wait: time.Hour}, func(context.Context, []*message.Message) error { return errBad })
	r.Await(`select count(*) = 60 from outbox.deliveries where attempts = 1 and state = 'due'`)
	starts := 0
	for len(r.calls) > 0 {
		starts += len(r.next())
	}
	assert.Greater(t, starts, 60)
	assert.LessOrEqual(t, starts, testdb.Value[int](r.DB, `select count(*) from leased`))
}

func TestABadBatchHandlerIsRefused(t *testing.T) {
	r := newBatchRig(t)
	router, sub := r.handle(outbox.Batch{}, accept), newSubscriber(t, r.Pool, r.config)
	for want, batch := range map[string]outbox.Batch{
		"Size 10001": {Size: 10_001}, "Size -1": {Size: -1}, "Bytes -1": {Bytes: -1}, "Wait 2h": {Wait: 2 * time.Hour}, `named "h"`: {},
	} {
		_, err := sub.AddBatchHandler(router, "h", "t", batch, accept)
		assert.ErrorContains(t, err, want)
	}
	_, err := sub.AddBatchHandler(router, "other", "t", outbox.Batch{}, nil)
	assert.ErrorContains(t, err, "nil")
}
