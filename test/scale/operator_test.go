//go:build scale

package scale

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
)

// subscribeMany makes subscriptions to topic.1.*, topic.2.* and so on, at the end of the log.
func (r *rig) subscribeMany(n int) {
	r.Exec("select outbox.subscribe('g', 'topic.' || n || '.*', false, true, true) from generate_series(1, $1) n", n)
}

func BenchmarkManyPatterns(b *testing.B) {
	const messages = 10_000
	atSizes(b, []int{200, 2000}, func(b *testing.B, r *rig, size int) {
		r.fillOld(fmt.Sprintf("'topic.' || n %% %d + 1 || '.created'", size), messages)
		r.subscribeMany(size)
		began := time.Now()
		_, err := r.admin.Stats(b.Context())
		require.NoError(b, err)
		report(b, milliseconds(time.Since(began)), "ms/stats")

		began = time.Now()
		cleaned, err := r.admin.Cleanup(b.Context(), admin.Cleanup{}, admin.Options{})
		require.NoError(b, err)
		require.EqualValues(b, messages, cleaned.Messages)
		report(b, milliseconds(time.Since(began)), "ms/cleanup")
	})
}

// assertLinear checks that ten times the size costs little more than ten times the buffers.
func assertLinear(t *testing.T, size int, prepare func(r *rig, size int) (change func() (int64, error), want int)) {
	var buffers []int
	atSizes(t, []int{size / 10, size}, func(t *testing.T, r *rig, size int) {
		change, want := prepare(r, size)
		r.reset()
		began := time.Now()
		changed, err := change()
		require.NoError(t, err)
		require.EqualValues(t, want, changed)
		t.Logf("%+v in %v", r.cost(`"outbox"`), time.Since(began))
		buffers = append(buffers, r.cost(`"outbox"`).buffers)
	})
	require.Len(t, buffers, 2)
	assert.Less(t, buffers[1], 15*buffers[0], "the indexes are a level deeper")
}

// park gives each message a delivery. The arguments are expressions of the message.
func (r *rig) park(subscription, state, dueAt, failedAt string) {
	r.Exec(`
		insert into outbox.deliveries (message_id, subscription_id, position, size, lane, state, due_at, failed_at)
		select id, ` + subscription + `, id, 0, key, (` + state + `)::outbox.delivery_state, ` + dueAt + `, ` + failedAt + ` from outbox.messages`)
}

func TestDiscardingBlockedMessagesIsLinear(t *testing.T) {
	t.Parallel()
	assertLinear(t, 100_000, func(r *rig, keys int) (func() (int64, error), int) {
		r.fill("topic.1.a", 2*keys, fmt.Sprint("n % ", keys), "null")
		r.subscribeMany(1)
		r.park("1", fmt.Sprintf("case when id <= %d then 'dead' else 'waiting' end", keys), "now()", "null")
		return func() (int64, error) {
			return r.admin.Discard(t.Context(), admin.Filter{State: admin.Blocked}, admin.Options{})
		}, keys
	})
}

func TestRunningRetriesInAllSubscriptionsIsLinear(t *testing.T) {
	t.Parallel()
	const each = 200 // of which one has failed
	assertLinear(t, 1000, func(r *rig, subscriptions int) (func() (int64, error), int) {
		r.fill("t", each*subscriptions, "''", "null")
		r.subscribeMany(subscriptions)
		r.park(fmt.Sprintf("id %% %d + 1", subscriptions), "'due'", "now() + '1 day'", fmt.Sprintf("case when id <= %d then now() end", subscriptions))
		return func() (int64, error) {
			return r.admin.RunNow(t.Context(), admin.Filter{State: admin.Retrying}, admin.Options{})
		}, subscriptions
	})
}
