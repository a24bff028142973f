//go:build scale

package scale

import (
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/testkit/testproxy"
	"github.com/watermill-outbox/outbox/subscriber"
)

const (
	mebibyte = 1 << 20
	linkRate = 2 * mebibyte
)

// fillLarge appends messages that do not compress.
func (r *rig) fillLarge(n, size int) {
	payload := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	r.Exec("select outbox.publish('t', $1::bytea) from generate_series(1, $2)", payload, n)
}

// overASlowLink delivers messages of 1 MiB, and returns the share of the link's rate that it got.
func overASlowLink(r *rig, messages int) float64 {
	r.fillLarge(messages, mebibyte)
	proxy := testproxy.New(r.tb, r.URL+"&statement_timeout=200")
	proxy.Throttle(linkRate)
	began := time.Now()
	r.awaitCount(handle(r.subscribe(r.process(proxy.URL, subscriber.Config{}), "t"), taking(0)), messages)
	return float64(messages*mebibyte) / time.Since(began).Seconds() / linkRate
}

func TestLargeMessagesCrossASlowLink(t *testing.T) {
	t.Parallel()
	atSizes(t, []int{4, 40}, func(t *testing.T, r *rig, size int) {
		overASlowLink(r, size)
		read := testdb.Value[int](r.DB, `select sum(rows) from pg_stat_statements where query ~ '^select id, topic, key, uuid, metadata, payload'`)
		assert.Equal(t, size, read, "each is read once")
	})
}

func BenchmarkSlowLink(b *testing.B) {
	atSizes(b, []int{4, 40}, func(b *testing.B, r *rig, size int) { report(b, overASlowLink(r, size), "of-the-link") })
}

func TestAFrozenReaderDoesNotKeepItsSnapshot(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.fillLarge(64, mebibyte)
	proxy := testproxy.New(t, r.URL)
	messages := r.subscribe(r.processWith(proxy.URL, subscriber.Config{}, nil), "t")
	// These show the worker a quick link, so that it asks for more than the sockets' buffers hold.
	acked := handle(messages, taking(0))
	r.awaitCount(acked, 64)
	proxy.Throttle(linkRate)
	// Each is larger than those buffers, so the backend stops within a row, where it cannot be cancelled.
	r.fillLarge(4, 8*mebibyte)

	r.Await("select exists (select from pg_stat_activity where wait_event = 'ClientWrite' and backend_xmin is not null)")
	thaw := sync.OnceFunc(proxy.Freeze())
	defer thaw()
	r.Await("select not exists (select from pg_stat_activity where backend_xmin is not null and pid <> pg_backend_pid())")

	proxy.Throttle(0)
	thaw()
	r.AwaitDrained()
}
