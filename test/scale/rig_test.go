//go:build scale

package scale

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// rig is an outbox on a server of its own, which counts what statements cost.
type rig struct {
	*testdb.DB
	tb       testing.TB
	admin    *admin.Admin
	connects atomic.Int64 // of the workers
}

func newRig(tb testing.TB) *rig {
	tb.Helper()
	db := testdb.Dedicated(tb, "shared_preload_libraries=pg_stat_statements", "shared_buffers=1GB", "max_wal_size=4GB", "autovacuum=off").Migrate()
	db.Exec("create extension pg_stat_statements")
	a, err := admin.New(db.Pool, admin.Config{}, nil)
	require.NoError(tb, err)
	return &rig{DB: db, tb: tb, admin: a}
}

// runner is a test or a benchmark.
type runner[T any] interface {
	testing.TB
	Run(name string, run func(T)) bool
}

// atSizes runs at each size, on a new rig.
func atSizes[T runner[T]](t T, sizes []int, run func(t T, r *rig, size int)) {
	t.Helper()
	for _, size := range sizes {
		t.Run(strconv.Itoa(size), func(t T) { run(t, newRig(t), size) })
	}
}

// process is a subscriber on a pool of its own. Any error that it logs fails the test.
func (r *rig) process(url string, config subscriber.Config) *subscriber.Subscriber {
	return r.processWith(url, config, strict{tb: r.tb})
}

func (r *rig) processWith(url string, config subscriber.Config, logger watermill.LoggerAdapter) *subscriber.Subscriber {
	pool := testdb.Connect(r.tb, url, func(c *pgxpool.Config) {
		c.AfterConnect = func(context.Context, *pgx.Conn) error {
			r.connects.Add(1)
			return nil
		}
	})
	config.ShutdownGrace = time.Millisecond
	sub, err := subscriber.New(pool, config, logger)
	require.NoError(r.tb, err)
	r.tb.Cleanup(func() { require.NoError(r.tb, sub.Close()) })
	return sub
}

type strict struct {
	watermill.NopLogger
	tb testing.TB
}

func (s strict) With(watermill.LogFields) watermill.LoggerAdapter { return s }
func (s strict) Error(text string, err error, _ watermill.LogFields) {
	s.tb.Errorf("a worker logged: %s: %v", text, err)
}

func (r *rig) subscribe(sub *subscriber.Subscriber, topic string) <-chan *message.Message {
	messages, err := sub.Subscribe(context.Background(), topic)
	require.NoError(r.tb, err)
	return messages
}

// handle acks each message for which handler returns true, and counts those.
func handle(messages <-chan *message.Message, handler func(*message.Message) bool) *atomic.Int64 {
	var acked atomic.Int64
	go func() {
		for msg := range messages {
			go func() {
				if handler(msg) {
					acked.Add(1)
					msg.Ack()
				}
				msg.Nack()
			}()
		}
	}()
	return &acked
}

func taking(d time.Duration) func(*message.Message) bool {
	return func(*message.Message) bool {
		time.Sleep(d)
		return true
	}
}

// awaitCount fails only if the count stands still.
func (r *rig) awaitCount(count *atomic.Int64, want int) {
	r.tb.Helper()
	for last, since := int64(0), time.Now(); last < int64(want); time.Sleep(time.Millisecond) {
		if n := count.Load(); n > last {
			last, since = n, time.Now()
		}
		require.Less(r.tb, time.Since(since), testdb.Patience, "stuck at %d of %d", last, want)
	}
}

// fill appends n messages and commits. key and dueAt are expressions of their number n.
func (r *rig) fill(topic string, n int, key, dueAt string) {
	r.Exec(`
		with added as (
			insert into outbox.messages (topic, key, uuid, payload, due_at) select $1, `+key+`, '', '', `+dueAt+` from generate_series(1, $2) n)
		select outbox.wake($1)`, topic, n)
}

// cost is what some statements have cost since the last reset.
type cost struct{ calls, buffers int }

func (r *rig) reset() { r.Exec("select pg_stat_statements_reset()") }

// cost adds up the statements that match a regular expression.
func (r *rig) cost(pattern string) (c cost) {
	require.NoError(r.tb, r.Pool.QueryRow(r.tb.Context(), `
		select coalesce(sum(calls), 0), coalesce(sum(shared_blks_hit + shared_blks_read), 0) from pg_stat_statements where query ~ $1`,
		pattern).Scan(&c.calls, &c.buffers))
	return c
}

// The statements of workers.
const (
	exchanges = `"outbox"\.exchange\(`
	polls     = `"outbox"\.survey\(`
	chores    = `"outbox"\.tidy\(`
)

func (r *rig) awaitCalls(pattern string, n int) {
	r.tb.Helper()
	r.Await(`select sum(calls) >= $2 from pg_stat_statements where query ~ $1`, pattern, r.cost(pattern).calls+n)
}

func (r *rig) wal() int {
	return testdb.Value[int](r.DB, "select (pg_current_wal_insert_lsn() - '0/0')::bigint")
}

func (r *rig) writeTransactions() int {
	return testdb.Value[int](r.DB, "select pg_snapshot_xmax(pg_current_snapshot())::text::bigint")
}

// report gives a benchmark's one figure. Its own time is mostly that of loading.
func report(b *testing.B, value float64, unit string) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(value, unit)
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
