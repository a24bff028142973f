package forwarder_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

// batchSink takes a batch up to the first message that its rule refuses.
type batchSink struct {
	sink
	batches atomic.Int64
}

func init() {
	forwarding.RegisterBatcher(func(s *batchSink) forwarding.SendBatch {
		return func(ctx context.Context, topic string, entries []forwarding.Entry) (sent []bool, _ error) {
			s.batches.Add(1)
			sent = make([]bool, len(entries))
			for i, e := range entries {
				msg := message.NewMessageWithContext(ctx, e.UUID, e.Payload)
				msg.Metadata = e.Metadata
				if err := s.Publish(topic, msg); err != nil {
					return sent, err
				}
				sent[i] = true
			}
			return sent, nil
		}
	})
}

// publishRun returns the payloads of n messages of one key.
func publishRun(db *testdb.DB, topic string, n int) []string {
	return testdb.Column[string](db, `select outbox.publish($1, i::text, key => 'k', uuid => i::text) from generate_series(1, $2::integer) i`, topic, n)
}

func TestAKeysRunGoesInBatchesOfOneTopic(t *testing.T) {
	t.Parallel()
	db, s := testdb.New(t), new(batchSink)
	want := slices.Concat(publishRun(db, "a", 600), publishRun(db, "b", 600))
	var delivered atomic.Int64
	forwardtest.Run(t, db, allTo(&forwarder.Destination{Name: "d", Publisher: s, KeyMetadata: "key"}),
		forwarder.Config{Retry: retrymw.Config{Hooks: retrymw.Hooks{Delivered: func(retrymw.Event) { delivered.Add(1) }}}})
	db.AwaitDrained()
	require.Equal(t, want, s.payloads())
	assert.Equal(t, slices.Concat(slices.Repeat([]string{"a"}, 600), slices.Repeat([]string{"b"}, 600)), s.topics)
	assert.Equal(t, message.Metadata{"key": "k"}, s.messages[999].Metadata)
	assert.EqualValues(t, 1200, delivered.Load())
	assert.InDelta(t, 20, s.batches.Load(), 16)
}

func TestWhatABatchDidNotSendIsJudgedAlone(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		err  error
		dead bool
	}{"a bad message": {outbox.Permanent(errors.New("refused")), true}, "an outage": {forwarder.Unavailable(errors.New("refused")), false}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, s := testdb.New(t), new(batchSink)
			s.rule = func(_ string, msg *message.Message) error { return map[string]error{"20": c.err}[msg.UUID] }
			want := publishRun(db, "a", 100)
			forwardtest.Run(t, db, allTo(&forwarder.Destination{Name: "d", Publisher: s}), forwarder.Config{})
			forwardtest.AwaitError(db, 1, "refused")
			assert.Equal(t, want[:19], s.payloads())
			assert.Positive(t, s.batches.Load())
			if c.dead {
				assert.Len(t, forwardtest.DeadLetters(db), 1)
				return
			}
			s.mend()
			db.AwaitDrained()
			assert.Equal(t, want, s.payloads())
			assert.Zero(t, testdb.Value[int](db, `select count(*) from outbox.history where kind = 'failed'`))
		})
	}
}

func TestWhoeverExpectsSingleMessagesGetsNoBatch(t *testing.T) {
	t.Parallel()
	type decorator struct{ *batchSink }
	pass := []message.HandlerMiddleware{func(h message.HandlerFunc) message.HandlerFunc { return h }}
	for name, run := range map[string]func(*testing.T, *testdb.DB, *batchSink){
		"a decorator": func(t *testing.T, db *testdb.DB, s *batchSink) {
			forwardtest.Run(t, db, allTo(&forwarder.Destination{Name: "d", Publisher: decorator{s}}), forwarder.Config{})
		},
		"the destination's middleware": func(t *testing.T, db *testdb.DB, s *batchSink) {
			forwardtest.Run(t, db, allTo(&forwarder.Destination{Name: "d", Publisher: s, Middleware: pass}), forwarder.Config{})
		},
		"the forwarder's middleware": func(t *testing.T, db *testdb.DB, s *batchSink) {
			forwardtest.Run(t, db, allTo(&forwarder.Destination{Name: "d", Publisher: s}), forwarder.Config{Middleware: pass})
		},
		"serial mode": func(t *testing.T, db *testdb.DB, s *batchSink) {
			forwardtest.Run(t, db, allTo(&forwarder.Destination{Name: "d", Publisher: s}), forwarder.Config{Subscriber: subscriber.Config{Serial: true}})
		},
		"a Router": func(t *testing.T, db *testdb.DB, s *batchSink) {
			f := forwardtest.New(t, db, allTo(&forwarder.Destination{Name: "d", Publisher: s}), forwarder.Config{})
			testdb.RunRouter(t, func(router *message.Router) { require.NoError(t, f.AddTo(router)) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, s := testdb.New(t), new(batchSink)
			want := publishRun(db, "a", 50)
			run(t, db, s)
			assert.Equal(t, want, s.await(t, 50))
			assert.Zero(t, s.batches.Load())
		})
	}
}

func TestBatchesThatHangLeaveRoomForAnotherDestination(t *testing.T) {
	t.Parallel()
	db, hanging, healthy := testdb.New(t), new(batchSink), new(batchSink)
	answer := make(chan struct{})
	hanging.rule = func(string, *message.Message) error {
		<-answer
		return nil
	}
	publishMany(db, "slow", 6000)
	publishMany(db, "quick", 100)
	forwardtest.Run(t, db, []forwarder.Route{
		{Match: "slow", To: &forwarder.Destination{Name: "slow", Publisher: hanging}},
		{Match: "*", To: &forwarder.Destination{Name: "quick", Publisher: healthy}},
	}, forwarder.Config{})
	healthy.await(t, 100)
	close(answer)
	db.AwaitDrained()
	assert.Contains(t, hanging.payloads(), strconv.Itoa(6000))
	assert.Len(t, hanging.payloads(), 6000)
}
