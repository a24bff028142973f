package subscriber_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// preload stores 200,000 messages as if the subscription had admitted them. The columns
// are expressions of their number n.
func preload(db *testdb.DB, lane, state, dueAt string) {
	db.Exec(`select from outbox.subscriptions for update;
		with logged as (
			insert into outbox.messages (xid, topic, key, uuid, payload)
			select '3', 't', ` + lane + `, '', '' from generate_series(1, 200000) n
			returning id, key
		), admitted as (
			insert into outbox.deliveries (message_id, subscription_id, position, due_at, size, lane, state)
			select id, 1, id, ` + dueAt + `, 0, key, '` + state + `' from logged
		)
		update outbox.subscriptions set (last_id, last_position) = (select max(id), max(id) from logged)`)
}

// On a tiny table all indexes cost the same, and the plan is kept while the table grows.
func TestOnlyThePrimaryKeyCanFindAnID(t *testing.T) {
	t.Parallel()
	for table, column := range map[string]string{"messages": "id", "deliveries": "message_id"} {
		db := testdb.New(t)
		db.Exec("alter table outbox." + table + " drop constraint " + table + "_pkey")
		var plan string
		require.NoError(t, testdb.Connect(t, db.URL+"&enable_seqscan=off").
			QueryRow(t.Context(), "explain select * from outbox."+table+" where "+column+" = 1").Scan(&plan))
		require.Contains(t, plan, "Seq Scan")
	}
}

func TestNoPlanOfAWorkerIsParallel(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	db := testdb.New(t)
	require.NoError(t, newSubscriber(t, db.Pool, subscriber.Config{}).SubscribeInitialize("t"))
	preload(db, "''", "due", "now() + '1 day'")
	db.Exec("analyze outbox.messages, outbox.deliveries")

	const tempting = "&parallel_setup_cost=0&parallel_tuple_cost=0&min_parallel_index_scan_size=0&min_parallel_table_scan_size=0"
	const explained = "&session_preload_libraries=auto_explain&auto_explain.log_min_duration=0" +
		"&auto_explain.log_nested_statements=on&auto_explain.log_level=notice"
	var probes atomic.Int64
	pool := testdb.Connect(t, db.URL+tempting+explained, func(c *pgxpool.Config) {
		c.ConnConfig.OnNotice = func(_ *pgconn.PgConn, plan *pgconn.Notice) {
			if strings.Contains(plan.Message, "deliveries_due") {
				assert.NotContains(t, plan.Message, "Gather")
				probes.Add(1)
			}
		}
	})
	messages := subscribe(t, pool, "t", subscriber.Config{PollInterval: time.Millisecond})
	publish(t, db, "t", keyed("k", "due"))
	expect(t, messages, "due").Ack()
	idle := probes.Load() + 20
	require.Eventually(t, func() bool { return probes.Load() > idle }, testdb.Patience, time.Millisecond)
}

func TestExchangeCostDoesNotGrowWithTheBacklog(t *testing.T) {
	t.Parallel()
	for name, load := range map[string][3]string{
		"behind one busy key": {"'busy'", "waiting", "now()"},
		"distinct keys":       {"n", "due", "now()"},
		"in the future":       {"n", "due", "now() + '1 day'"},
		"dead letters":        {"n", "dead", "now()"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testdb.New(t)
			pool, trace := traced(t, db.URL)
			messages := subscribe(t, pool, "t", subscriber.Config{Concurrency: 6, Prefetch: 6, Lease: time.Hour, Backoff: noWait})
			publish(t, db, "t", keyed("busy", "busy"))
			expect(t, messages, "busy")
			staleStatistics(db)

			// Admission, queueing behind a key, a retry and acks, with whichever messages come.
			work := func() {
				publish(t, db, "t", slices.Concat(run("a", 4), run("b", 4), []*message.Message{keyed("", "c"), keyed("", "d")})...)
				testdb.Receive(t, messages).Nack()
				ackNext(t, messages, 10)
			}
			work()
			small := trace.mostBuffers(work)
			preload(db, load[0], load[1], load[2])
			large := trace.mostBuffers(work)
			t.Logf("buffers: %d with no backlog, %d with it", small, large)
			// The indexes are two levels deeper. To scan the smallest would take over 700 more.
			require.Less(t, large, 2*small+300)
		})
	}
}
