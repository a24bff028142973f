package admin_test

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
)

var loaded = flag.String("loaded", "", "`URL` of a database that testdata/scale.sql has filled, to spare BenchmarkScale the load")

func scalePool(b *testing.B) *pgxpool.Pool {
	if *loaded != "" {
		return testdb.Connect(b, *loaded)
	}
	db := testdb.Dedicated(b, "shared_buffers=128MB", "wal_level=minimal", "max_wal_senders=0").Migrate()
	script, err := os.ReadFile("testdata/scale.sql")
	require.NoError(b, err)
	db.Exec(string(script))
	db.Exec(`vacuum analyze`)
	return db.Pool
}

// BenchmarkScale times an operator's reads of the outbox in testdata/scale.sql, which
// takes 4 GB of disk.
func BenchmarkScale(b *testing.B) {
	a, err := admin.New(scalePool(b), admin.Config{SearchTimeout: testdb.Patience}, nil)
	require.NoError(b, err)

	b.Run("stats", func(b *testing.B) {
		for b.Loop() {
			stats, err := a.Stats(b.Context())
			require.NoError(b, err)
			require.Equal(b, []int64{500_099, 500_000, 100_000, 4999}, []int64{stats.Ready, stats.Blocked, stats.Dead, stats.Unsubscribed})
		}
	})
	b.Run("blocked-keys", func(b *testing.B) {
		for b.Loop() {
			list, err := a.BlockedKeys(b.Context(), admin.Filter{}, admin.Page{})
			require.NoError(b, err)
			require.EqualValues(b, 100_000, list.Total)
		}
	})
	for _, c := range []struct {
		name   string
		filter admin.Filter
		found  int
	}{
		{"all", admin.Filter{}, 50},
		{"ready", admin.Filter{State: admin.Ready}, 50},
		{"in-flight", admin.Filter{State: admin.InFlight}, 0},
		{"scheduled", admin.Filter{State: admin.Scheduled}, 0},
		{"retrying", admin.Filter{State: admin.Retrying}, 0},
		{"blocked", admin.Filter{State: admin.Blocked}, 50},
		{"dead", admin.Filter{State: admin.Dead}, 50},
		{"done", admin.Filter{State: admin.Done}, 50},
		{"unsubscribed", admin.Filter{State: admin.Unsubscribed}, 50},
		{"rare-topic", admin.Filter{Topic: "refund"}, 50},
		{"dead-of-topic", admin.Filter{State: admin.Dead, Topic: "order.3"}, 50},
		{"group", admin.Filter{Group: "refunds"}, 50},
		{"key", admin.Filter{Key: "customer-4242"}, 5},
		{"uuid", admin.Filter{UUID: "c4ca4238-a0b9-2382-0dcc-509a6f75849b"}, 1},
		{"absent-error", admin.Filter{Error: "timeout"}, 0},
	} {
		b.Run("list-"+c.name, func(b *testing.B) {
			for b.Loop() {
				list, err := a.List(b.Context(), c.filter, admin.Page{})
				require.NoError(b, err)
				require.Len(b, list.Messages, c.found)
			}
		})
	}
}

// BenchmarkIndexCost publishes keyed messages with and without the operators' indexes.
// The server does not flush, which would hide the difference.
func BenchmarkIndexCost(b *testing.B) {
	for _, batch := range []int{1, 1000} {
		for _, indexes := range []string{"with", "without"} {
			b.Run(fmt.Sprintf("batch-%d/%s", batch, indexes), func(b *testing.B) {
				db := testdb.New(b)
				if indexes == "without" {
					db.Exec(`drop index outbox.messages_by_topic, outbox.messages_by_bucket_key, outbox.messages_by_bucket_uuid`)
				}
				pub, err := publisher.New(db.Pool, publisher.Config{}, nil)
				require.NoError(b, err)
				start := testdb.Value[string](db, `select pg_current_wal_insert_lsn()::text`)
				messages, published := make([]*message.Message, batch), 0
				for b.Loop() {
					for i := range messages {
						published++
						messages[i] = message.NewMessage(watermill.NewUUID(), make([]byte, 256))
						outbox.SetKey(messages[i], fmt.Sprint("customer-", published%10_000))
					}
					require.NoError(b, pub.Publish("order.created", messages...))
				}
				wal := testdb.Value[float64](db, `select (pg_current_wal_insert_lsn() - $1::text::pg_lsn)::float8`, start)
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(published), "µs/msg")
				b.ReportMetric(wal/float64(published), "WAL-B/msg")
			})
		}
	}
}

// BenchmarkTenants times an operator's queries with a million jobs waiting, first unread and then
// admitted. With tenants, half of the jobs are one's, which is paused, and the rest are spread evenly.
func BenchmarkTenants(b *testing.B) {
	for _, tenants := range []int{0, 100, 100_000} {
		b.Run(fmt.Sprint(tenants), func(b *testing.B) {
			db := testdb.Dedicated(b, "shared_buffers=128MB", "wal_level=minimal", "max_wal_senders=0").Migrate()
			a, err := admin.New(db.Pool, admin.Config{SearchTimeout: testdb.Patience}, nil)
			require.NoError(b, err)
			ctx, queue := b.Context(), admin.Ref{Group: "jobs"}
			db.Exec(`select outbox.subscribe('jobs', $1, false, true, true)`, mailQueue)
			db.Exec(`insert into outbox.messages (topic, uuid, metadata, payload)
				select $1, '', case when $2 > 0 then jsonb_build_object('_outbox_tenant', case when i % 2 = 0 then 'big' else 't' || i / 2 % $2 end) end, ''
				from generate_series(1, 1000000) i`, mail, tenants)
			if tenants > 0 {
				require.NoError(b, errOf(a.PauseTenant(ctx, queue, "big")))
			}
			for _, stage := range []string{"unread", "admitted"} {
				for stage == "admitted" && testdb.Value[bool](db, `select outbox.admit_towards(1, array(select max(id) from outbox.messages))`) {
					continue
				}
				db.Exec(`vacuum analyze`)
				run := func(name string, query func() error) {
					b.Run(stage+"/"+name, func(b *testing.B) {
						for b.Loop() {
							require.NoError(b, query())
						}
					})
				}
				run("stats", func() error { return errOf(a.Stats(ctx)) })
				if tenants == 0 {
					continue
				}
				absent := admin.Filter{Tenant: "absent"}
				run("tenants", func() error { return errOf(a.Tenants(ctx, queue, admin.TenantFilter{}, admin.Page{})) })
				run("list-big", func() error { return errOf(a.List(ctx, admin.Filter{Tenant: "big", State: admin.Ready}, admin.Page{})) })
				run("list-absent", func() error { return errOf(a.List(ctx, absent, admin.Page{})) })
				run("cancel-absent", func() error { return errOf(a.Cancel(ctx, absent, now)) })
			}
		})
	}
}
