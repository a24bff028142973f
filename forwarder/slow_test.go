package forwarder_test

import (
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

// slowSink takes 50 ms over each message, until it is mended.
func slowSink() *sink {
	return &sink{rule: func(string, *message.Message) error { time.Sleep(50 * time.Millisecond); return nil }}
}

func beside(slow, fast *sink) []forwarder.Route {
	return []forwarder.Route{{Match: "slow", To: to("slow", slow)}, {Match: "*", To: to("fast", fast)}}
}

func TestASlowDestinationHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	const backlog = 3000
	db, slow, fast := testdb.New(t), slowSink(), &sink{}
	db.Exec(`select outbox.publish('slow', i::text) from generate_series(1, $1::integer) i`, backlog)
	publishMany(db, "fast", 200)
	forwardtest.Run(t, db, beside(slow, fast), forwarder.Config{
		Subscriber: subscriber.Config{Concurrency: 2, NoNotify: true}, Retry: retrymw.Config{MaxAttempts: 1},
	})
	fast.await(t, 200)
	sent := slow.called()
	require.Less(t, sent, backlog/2)

	for _, payload := range slow.await(t, sent+30)[sent+10:] {
		n, _ := strconv.Atoi(payload)
		assert.Less(t, n, sent+backlog/3, "the backlog resumes from its oldest")
	}
	slow.mend()
	db.AwaitDrained()
	assert.Len(t, slow.payloads(), backlog)
	assert.Empty(t, forwardtest.DeadLetters(db))
}

func TestNewMessagesDoNotStarveASlowDestinationsBacklog(t *testing.T) {
	t.Parallel()
	db, slow := testdb.New(t), slowSink()
	db.Exec(`select outbox.publish('slow', 'old') from generate_series(1, 200)`)
	forwardtest.Run(t, db, beside(slow, &sink{}), forwarder.Config{Subscriber: subscriber.Config{Concurrency: 2}})
	eventually(t, func() bool {
		db.Exec(`select outbox.publish('slow', 'new') from generate_series(1, 3)`)
		return len(slices.DeleteFunc(slow.payloads(), func(p string) bool { return p != "old" })) >= 60
	})
}

func TestASlowDestinationKeepsKeyOrder(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	var mu sync.Mutex
	byKey := map[string]string{}
	note := func(pause time.Duration) *sink {
		return &sink{rule: func(_ string, msg *message.Message) error {
			time.Sleep(pause)
			mu.Lock()
			defer mu.Unlock()
			byKey[string(msg.Payload[1:])] += string(msg.Payload[:1])
			return nil
		}}
	}
	db.Exec(`select outbox.publish(case when n % 3 = 0 then 'fast' else 'slow' end, n::text || k, key => k::text)
		from (select n, k from generate_series(1, 9) n, generate_series(1, 40) k order by n, k) m`)
	f := forwardtest.New(t, db, beside(note(20*time.Millisecond), note(0)), forwarder.Config{Subscriber: subscriber.Config{Concurrency: 4}})
	require.NoError(t, f.Burst(t.Context()))
	require.Len(t, byKey, 40)
	for key, order := range byKey {
		assert.Equal(t, "123456789", order, key)
	}
}
