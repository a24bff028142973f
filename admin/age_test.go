package admin_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
)

// oldLog returns a log with random keys, on a server that writes whole pages after a
// checkpoint, as any real one does.
func oldLog(t testing.TB, messages int) *testdb.DB {
	db := testdb.Dedicated(t, "full_page_writes=on", "max_wal_size=20GB", "checkpoint_timeout=1h", "shared_buffers=128MB").Migrate().Fill(messages)
	db.Exec(`vacuum analyze`)
	return db
}

// walPerPublish publishes n messages of 256 bytes with random keys after a checkpoint, each
// in a transaction of its own.
func walPerPublish(t testing.TB, db *testdb.DB, n int) float64 {
	pub, err := publisher.New(testdb.Connect(t, db.URL+"&synchronous_commit=off"), publisher.Config{}, nil)
	require.NoError(t, err)
	db.Exec(`checkpoint`)
	start := testdb.Value[string](db, `select pg_current_wal_insert_lsn()::text`)
	for range n {
		msg := message.NewMessage(watermill.NewUUID(), make([]byte, 256))
		outbox.SetKey(msg, watermill.NewUUID())
		require.NoError(t, pub.Publish("order.created", msg))
	}
	return testdb.Value[float64](db, `select (pg_current_wal_insert_lsn() - $1::text::pg_lsn)::float8`, start) / float64(n)
}

// filled returns filters that each find message i of DB.Fill.
func filled(db *testdb.DB, i int) map[string]admin.Filter {
	name := func(kind string) string {
		return testdb.Value[string](db, `select md5($1)::uuid::text`, fmt.Sprint(kind, i))
	}
	return map[string]admin.Filter{"key": {Key: name("k")}, "uuid": {UUID: name("u")}}
}

func TestAnOldLogIsCheapToPublishToAndToSearch(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	const messages = 300_000
	db := oldLog(t, messages)
	assert.Less(t, walPerPublish(t, db, 5000), 1500.0)

	// A backend reports what it has read when it ends.
	const rowsRead = `select seq_tup_read + idx_tup_fetch from pg_stat_user_tables where relname = 'messages'`
	before := testdb.Value[int](db, rowsRead)
	pool := testdb.Connect(t, db.URL)
	a, err := admin.New(pool, admin.Config{}, nil)
	require.NoError(t, err)
	for name, filter := range filled(db, messages/2) {
		for _, state := range []admin.State{"", admin.Unsubscribed} {
			filter.State = state
			list, err := a.List(t.Context(), filter, admin.Page{})
			require.NoError(t, err)
			require.Len(t, list.Messages, 1, name)
			assert.EqualValues(t, messages/2, list.Messages[0].ID)
		}
	}
	pool.Close()
	db.Await(`select (`+rowsRead+`) > $1`, before)
	assert.Less(t, testdb.Value[int](db, rowsRead)-before, messages/100)
}

func TestAKeyIsPagedAcrossFarApartIDs(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	var want []int64
	for _, last := range []int64{1, 1<<15 - 2, 1 << 20, 1 << 50} {
		db.Exec(`select setval('outbox.messages_id_seq', $1)`, last)
		db.Exec(`select outbox.publish('t', '', key => k, uuid => k) from unnest('{k,k,other}'::text[]) k`)
		want = append(want, last+1, last+2)
	}
	slices.Reverse(want)
	a, err := admin.New(db.Pool, admin.Config{}, nil)
	require.NoError(t, err)
	for _, filter := range []admin.Filter{{Key: "k"}, {UUID: "k"}} {
		var got []int64
		for page := (admin.Page{Limit: 3}); len(got) < len(want); page.Cursor = got[len(got)-1] {
			list, err := a.List(t.Context(), filter, page)
			require.NoError(t, err)
			require.NotEmpty(t, list.Messages)
			for _, m := range list.Messages {
				got = append(got, m.ID)
			}
		}
		assert.Equal(t, want, got)
	}
}

// BenchmarkOldLog measures a publish's WAL and a look-up's time. The larger log takes 9 GB of
// disk, and as much again of WAL.
func BenchmarkOldLog(b *testing.B) {
	for _, messages := range []int{1000, 3_000_000, 30_000_000} {
		b.Run(strconv.Itoa(messages), func(b *testing.B) {
			db := oldLog(b, messages)
			for _, n := range []int{30_000, 3000} {
				b.Run(fmt.Sprint("publishes-", n), func(b *testing.B) {
					var total float64
					for b.Loop() {
						total += walPerPublish(b, db, n)
					}
					b.ReportMetric(total/float64(b.N), "WAL-B/msg")
				})
			}
			a, err := admin.New(db.Pool, admin.Config{}, nil)
			require.NoError(b, err)
			for _, kind := range []string{"key", "uuid"} {
				b.Run(kind, func(b *testing.B) {
					for b.Loop() {
						list, err := a.List(b.Context(), filled(db, 1+rand.N(messages))[kind], admin.Page{})
						require.NoError(b, err)
						require.Len(b, list.Messages, 1)
					}
				})
			}
		})
	}
}

func TestTheSearchForLateMessagesSkipsABulkLoad(t *testing.T) {
	t.Parallel()
	const messages = 50_000
	db := testdb.New(t).Fill(messages)
	db.Exec(`
		insert into outbox.subscriptions (consumer_group, pattern, serial, dead_blocks, last_id, last_position, seen, epoch, floor_id)
		values ('g', 'old', false, true, $1, $1, pg_current_snapshot(), 0, 0)`, messages)
	db.Exec(`analyze`)
	db.Exec(`select pg_current_xact_id()`)

	tx, err := db.Pool.Begin(t.Context())
	require.NoError(t, err)
	defer func() { assert.NoError(t, tx.Rollback(t.Context())) }()
	const rowsRead = `select seq_tup_read + idx_tup_fetch from pg_stat_xact_user_tables where relname = 'messages'`
	var before, late, after int
	require.NoError(t, tx.QueryRow(t.Context(), rowsRead).Scan(&before))
	require.NoError(t, tx.QueryRow(t.Context(), `
		select count(*) from outbox.late_rows(array(select id from outbox.subscriptions), pg_current_snapshot())`).Scan(&late))
	require.NoError(t, tx.QueryRow(t.Context(), rowsRead).Scan(&after))
	assert.Zero(t, late)
	assert.Less(t, after-before, messages/100)
}
