package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

var errRefused = errors.New("refused")

type batchHandler = func(context.Context, []*message.Message) error

func (r *rig) consumeBatches(config subscriber.Config, h batchHandler, middleware ...message.HandlerMiddleware) {
	r.t.Helper()
	config.Backoff, config.PollInterval = retrymw.Fixed(time.Hour), 50*time.Millisecond
	sub := must(subscriber.New(r.Pool, config, nil))
	testdb.RunRouter(r.t, func(router *message.Router) {
		must(sub.AddBatchHandler(router, "handler", "in", outbox.Batch{Size: 30}, h)).AddMiddleware(middleware...)
	})
}

func (r *rig) writeAll(_ context.Context, messages []*message.Message) error {
	for _, msg := range messages {
		if err := r.write(msg); err != nil {
			return err
		}
	}
	return nil
}

func indexOf(messages []*message.Message, id string) int {
	return slices.IndexFunc(messages, func(m *message.Message) bool { return m.UUID == id })
}

func TestABatchCommitsItsWritesRecordsAndAcksTogether(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		r.Exec(`insert into outbox.inbox (consumer, message_id) values ('handler', 'seen "before", {x}')`)
		r.publish(keyed("k", "a"), keyed("k", `seen "before", {x}`), keyed("k", "b"), msg("a"), msg("c"))
		stamps := make(chan []string, 1)
		r.consumeBatches(subscriber.Config{}, r.writeAll, func(h message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				_, err := h(msg) // the worker has yet to hear of it
				stamps <- testdb.Column[string](r.DB, `
					select xmin::text from effects union all select xmin::text from outbox.deliveries where committed
					union all select xmin::text from outbox.inbox where message_id not like 'seen%'`)
				return nil, err
			}
		}, r.middleware(inboxmw.Config{}))
		all := testdb.Receive(t, stamps)
		assert.Len(t, all, 3+5+3)
		assert.Len(t, slices.Compact(all), 1)
		r.AwaitDrained()
		assert.Equal(t, []string{"a", "b", "c"}, r.effects())
	})
}

func TestABatchOfDuplicatesCallsNoHandler(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		r.Exec(`insert into outbox.inbox (consumer, message_id) values ('handler', 'a'), ('handler', 'b')`)
		r.publish(msg("a"), msg("b"), msg(""))
		r.consumeBatches(subscriber.Config{}, func(context.Context, []*message.Message) error {
			t.Error("the handler was called")
			return nil
		}, r.middleware(inboxmw.Config{}))
		r.Await(`select count(*) = 1 and bool_and(state = 'dead' and last_error like '%id is empty%') from outbox.deliveries`)
	})
}

func TestWhatABatchWroteForAFailedMessageAndItsKeyIsRolledBack(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		r.publish(keyed("k", "k1"), keyed("k", "k2"), keyed("k", "k3"), msg("x"))
		r.consumeBatches(subscriber.Config{}, func(ctx context.Context, messages []*message.Message) error {
			err := r.writeAll(ctx, messages)
			if i := indexOf(messages, "k2"); i >= 0 {
				return outbox.BatchErrors{i: errRefused}
			}
			return err
		}, r.middleware(inboxmw.Config{}))
		r.Await(`select array_agg(attempts order by message_id) = '{1,0}' and bool_and(state <> 'leased') from outbox.deliveries`)
		assert.ElementsMatch(t, []string{"k1", "x"}, r.effects())
		assert.Equal(t, 2, r.count("outbox.inbox"))
	})
}

func TestABatchThatRollsBackIsNotAckedWhateverMiddlewareSays(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx")
	r.publish(msg("a"), msg("b"))
	hide := func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			_, _ = middleware.Recoverer(h)(msg)
			return nil, nil
		}
	}
	panicAfter := func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			_, _ = h(msg)
			panic("after the handler")
		}
	}
	r.consumeBatches(subscriber.Config{}, r.writeAll, hide, r.middleware(inboxmw.Config{}), panicAfter)
	r.Await(`select count(*) = 2 from outbox.deliveries where attempts = 1 and last_error like '%rolled back%'`)
	assert.Empty(t, r.effects())
}

func TestABatchThatHasLostOneMessageCommitsNothing(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		r.publish(msg("a"), msg("b"))
		ended, results := results()
		var once sync.Once
		r.consumeBatches(subscriber.Config{}, func(ctx context.Context, messages []*message.Message) error {
			err := errRefused
			once.Do(func() {
				r.Exec(`update outbox.deliveries set claim = claim + 1 where message_id = 2`)
				err = r.writeAll(ctx, messages)
			})
			return err
		}, ended, r.middleware(inboxmw.Config{NoDedup: true}))
		require.ErrorIs(t, testdb.Receive(t, results), outbox.ErrLeaseLost)
		assert.Empty(t, r.effects())
	})
}

func TestBatchesWriteOnceAndInOrderWhateverFails(t *testing.T) {
	t.Parallel()
	for seed, config := range []inboxmw.Config{{}, {NoDedup: true}} {
		t.Run(fmt.Sprint("NoDedup ", config.NoDedup), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "pgx")
			const keys, each = 8, 80
			for i := range each {
				var messages []*message.Message
				for key := range keys {
					messages = append(messages, keyed(fmt.Sprint(key), fmt.Sprint(key, "-", i)))
				}
				r.publish(messages...)
			}
			var mu sync.Mutex
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			roll := func(n int) int {
				mu.Lock()
				defer mu.Unlock()
				return random.IntN(n)
			}
			for range 2 {
				r.consumeBatches(subscriber.Config{Concurrency: 3, MaxAttempts: -1, Lease: time.Second},
					func(ctx context.Context, messages []*message.Message) error {
						err := r.writeAll(ctx, messages)
						switch roll(30) {
						case 0, 1, 2:
							return errRefused
						case 3, 4, 5:
							return outbox.BatchErrors{roll(len(messages)): errRefused}
						case 6:
							return outbox.Snooze(time.Millisecond)
						case 7:
							// Without the subscription's lock, this could deadlock with an exchange.
							r.Exec(`select from outbox.subscriptions for no key update; update outbox.leases set expires_at = now()`)
						case 8:
							panic(errRefused)
						}
						return err
					}, must(retrymw.New(retrymw.Config{Backoff: retrymw.Fixed(0)})), r.middleware(config))
			}
			r.AwaitDrained()
			effects, next := r.effects(), map[string]int{}
			require.Len(t, effects, keys*each)
			for _, effect := range effects {
				key, n, _ := strings.Cut(effect, "-")
				require.Equal(t, fmt.Sprint(next[key]), n, "key %s", key)
				next[key]++
			}
		})
	}
}

func TestAMessageThatLeavesABatchAfterItsRecordIsNoDuplicate(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]int{"some leave": 5, "all leave": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "pgx")
			r.publish(msg("a"), msg("b"), msg("c"))
			leaveB := func(h message.HandlerFunc) message.HandlerFunc {
				return func(msg *message.Message) ([]*message.Message, error) {
					handling.BatchOf(msg).LeaveOut(func(d *handling.Delivery) bool { return d.Row.UUID == "b" })
					return h(msg)
				}
			}
			r.consumeBatches(subscriber.Config{}, r.writeAll,
				must(retrymw.New(retrymw.Config{})), r.middleware(inboxmw.Config{}), must(retrymw.New(retrymw.Config{MaxAttempts: limit})), leaveB)
			r.Await(`select last_position = 3 and not exists (select from outbox.deliveries where last_error is null) from outbox.subscriptions`)
			assert.Empty(t, testdb.Column[string](r.DB, `select last_error from outbox.deliveries`))
			assert.ElementsMatch(t, []string{"a", "b", "c"}, r.effects())
		})
	}
}

func TestOthersAreAckedOnlyIfTheirWritesStand(t *testing.T) {
	t.Parallel()
	for name, chain := range map[string]func(*rig) []message.HandlerMiddleware{
		"the user's own transaction": func(r *rig) []message.HandlerMiddleware {
			return []message.HandlerMiddleware{func(h message.HandlerFunc) message.HandlerFunc {
				return func(msg *message.Message) ([]*message.Message, error) {
					return nil, pgx.BeginFunc(msg.Context(), r.Pool, func(tx pgx.Tx) error {
						own := msg.Copy()
						own.SetContext(outbox.WithTx(msg.Context(), tx))
						_, err := h(own)
						return err
					})
				}
			}}
		},
		"middleware inside the transaction hides the error": func(r *rig) []message.HandlerMiddleware {
			return []message.HandlerMiddleware{r.middleware(inboxmw.Config{}), func(h message.HandlerFunc) message.HandlerFunc {
				return func(msg *message.Message) ([]*message.Message, error) {
					_, _ = h(msg)
					return nil, nil
				}
			}}
		},
		"a copy of the batch's message": func(r *rig) []message.HandlerMiddleware {
			return []message.HandlerMiddleware{func(h message.HandlerFunc) message.HandlerFunc {
				return func(msg *message.Message) ([]*message.Message, error) { return h(msg.CopyWithContext()) }
			}, r.middleware(inboxmw.Config{})}
		},
		// It also keeps its inbox records locked, for longer than the others' runs may take.
		"a run that hangs in its transaction": func(r *rig) []message.HandlerMiddleware {
			return []message.HandlerMiddleware{r.middleware(inboxmw.Config{}), func(h message.HandlerFunc) message.HandlerFunc {
				return func(msg *message.Message) ([]*message.Message, error) {
					_, err := h(msg)
					if len(outbox.BatchOf(msg)) == 3 {
						<-r.t.Context().Done()
					}
					return nil, err
				}
			}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "pgx")
			r.publish(msg("a"), msg("bad"), msg("c"))
			r.consumeBatches(subscriber.Config{HandlerTimeout: 3 * time.Second}, func(ctx context.Context, messages []*message.Message) error {
				err := r.writeAll(ctx, messages)
				if i := indexOf(messages, "bad"); i >= 0 {
					return outbox.BatchErrors{i: errRefused}
				}
				return err
			}, chain(r)...)
			r.Await(`select array_agg(message_id) = '{2}' and bool_and(attempts = 1) from outbox.deliveries`)
			assert.ElementsMatch(t, []string{"a", "c"}, r.effects())
		})
	}
}
