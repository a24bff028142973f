package deploy

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/schema"
	"github.com/watermill-outbox/outbox/subscriber"
)

// unusual settings change how a server writes values, or reads statements.
var unusual = []string{
	"bytea_output = escape", "timezone = 'Asia/Kathmandu'", "intervalstyle = sql_standard", "extra_float_digits = -15",
	"array_nulls = off", "transform_null_equals = on", "quote_all_identifiers = on", "backslash_quote = off", "search_path = ''",
	"default_transaction_isolation = 'repeatable read'", "client_min_messages = error",
}

const unusualDates = "datestyle = 'SQL, DMY'"

// configure gives settings to the sessions of a database that begin from now on.
func configure(db *testdb.DB, settings ...string) *testdb.DB {
	for _, setting := range settings {
		db.Exec("alter database " + db.Name + " set " + setting)
	}
	return db
}

func inMode(t *testing.T, db *testdb.DB, mode string) *pgxpool.Pool {
	return testdb.Connect(t, db.URL+"&default_query_exec_mode="+mode)
}

func TestUnusualSettings(t *testing.T) {
	t.Parallel()
	for mode, more := range map[string][]string{
		"exec":            {"standard_conforming_strings = off"},
		"simple_protocol": nil, // pgx itself refuses that setting in this mode
	} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			db := configure(configure(testdb.Empty(t), unusual...), append(more, unusualDates)...)
			install(t, inMode(t, db, mode), "outbox").exercise(t)
		})
	}
}

func TestBytesAndTimesAreTheSameUnderUnusualSettings(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol", "exec through PgBouncer"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			connect := inMode
			mode, isPooled := strings.CutSuffix(name, " through PgBouncer")
			if isPooled {
				connect = pooled
			}
			db := configure(configure(testdb.New(t), unusual...), unusualDates)
			pool := connect(t, db, mode)
			before := formats(t, pool)

			// In the escape format, this payload looks like one in hex.
			sent := message.NewMessage("NULL", []byte("\\x41\x00\xff"))
			outbox.SetKey(sent, "NULL")
			require.NoError(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
				err := newPublisher(t, pool, publisher.Config{}).InTx(tx).Publish(topic, sent, sent)
				assert.Equal(t, before, formats(t, tx))
				return err
			}))
			const at = "2026-03-04T05:06:07.000008Z"
			db.Exec(`update outbox.messages set published_at = '` + at + `'`)
			utc := func(when time.Time) string { return when.UTC().Format(time.RFC3339Nano) }

			t.Run("an operator", func(t *testing.T) {
				operator, err := admin.New(pool, admin.Config{}, nil)
				require.NoError(t, err)
				shown, err := operator.Message(t.Context(), 1)
				require.NoError(t, err)
				assert.EqualValues(t, sent.Payload, shown.Payload)
				assert.Equal(t, at, utc(shown.PublishedAt))

				// More than a batch, so that the cleanup resumes at a time.
				db.Exec(`insert into outbox.inbox select '` + at + `', 'billing', i from generate_series(1, 5001) i`)
				cleaned, err := operator.Cleanup(t.Context(), admin.Cleanup{Inbox: true, OlderThan: new(time.Hour)}, admin.Options{})
				require.NoError(t, err)
				assert.EqualValues(t, 5001, cleaned.InboxRecords)
			})
			t.Run("a forwarder", func(t *testing.T) {
				st, err := store.New("")
				require.NoError(t, err)
				_, last, err := st.FindSnoozed(t.Context(), pool, store.Snoozed{}, 1)
				require.NoError(t, err)
				assert.True(t, last.After(testdb.Value[time.Time](db, `select max(applied_at) from outbox.outbox_migrations`)))
			})
			t.Run("a worker", func(t *testing.T) {
				failures := failureLog{failed: make(chan error, 1)}
				messages, err := newSubscriber(t, pool, subscriber.Config{NoNotify: true}, failures).Subscribe(context.Background(), topic)
				require.NoError(t, err)
				for range 2 {
					select {
					case err := <-failures.failed:
						require.NoError(t, err)
					case got := <-messages:
						delivery, _ := outbox.DeliveryFrom(got.Context())
						assert.Equal(t, sent.Payload, got.Payload)
						assert.Equal(t, []string{"NULL", "NULL", at}, []string{got.UUID, outbox.Key(got), utc(delivery.PublishedAt)})
						got.Ack()
					}
				}
			})
			for range 4 { // each of the pooler's sessions
				assert.Equal(t, before, formats(t, pool))
			}
		})
	}
}

func TestDatabaseSQLIsTheSameUnderUnusualSettings(t *testing.T) {
	t.Parallel()
	for driver, options := range map[string]string{"postgres": "", "pgx": "&default_query_exec_mode=exec"} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			db := configure(configure(testdb.New(t), unusual...), unusualDates, "standard_conforming_strings = off")
			conn, err := sql.Open(driver, db.URL+options)
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, conn.Close()) })
			pub, err := publisher.NewSQL(conn, publisher.Config{}, nil)
			require.NoError(t, err)

			sent := message.NewMessage("NULL", []byte("\\x41\x00\xff"))
			outbox.SetKey(sent, `a\n`)
			outbox.SetRunAt(sent, time.Date(2100, 3, 4, 5, 6, 7, 0, time.UTC))
			require.NoError(t, pub.Publish(topic, sent))
			require.NoError(t, pub.Publish(topic, sent, sent))
			assert.Equal(t, 3, testdb.Value[int](db, `select count(*) from outbox.messages
				where (uuid, key, payload, due_at) = ('NULL', $1, $2, '2100-03-04T05:06:07Z')`, `a\n`, []byte(sent.Payload)))

			job := jobs.Define("note", func(context.Context, string) error { return nil }, jobs.Config{})
			item := jobs.Item[string]{Options: jobs.Options{UniqueKey: "NULL"}}
			enqueued, err := job.EnqueueBatch(t.Context(), pub, []jobs.Item[string]{item, item})
			require.NoError(t, err)
			assert.Equal(t, jobs.Enqueued{UUID: enqueued[0].UUID, Duplicate: true}, enqueued[1])
		})
	}
}

func formats(t *testing.T, conn store.PgxQuerier) (settings string) {
	t.Helper()
	const query = `select concat_ws(' ', current_setting('bytea_output'), current_setting('datestyle'), current_setting('timezone'))`
	require.NoError(t, conn.QueryRow(t.Context(), query).Scan(&settings))
	return settings
}

// failureLog is a logger that passes on its first error.
type failureLog struct {
	watermill.NopLogger
	failed chan error
}

func (l failureLog) Error(_ string, err error, _ watermill.LogFields) {
	select {
	case l.failed <- err:
	default:
	}
}

func (l failureLog) With(watermill.LogFields) watermill.LoggerAdapter { return l }

// To PostgreSQL, a day is shorter where the clocks have been put forward.
func TestACleanupCountsDaysAsRetentionDoes(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	day := func(fromNow int) int { return min(time.Now().AddDate(0, 0, fromNow).YearDay(), 365) }
	configure(db, fmt.Sprintf("timezone = 'AAA0BBB-6,J%d,J%d'", day(-10), day(60)))
	db.Exec(`insert into outbox.inbox values (now() - 717 * interval '1 hour', 'billing', 'young'), (now() - 723 * interval '1 hour', 'billing', 'old')`)
	operator, err := admin.New(testdb.Connect(t, db.URL), admin.Config{}, nil)
	require.NoError(t, err)
	_, err = operator.Cleanup(t.Context(), admin.Cleanup{Inbox: true}, admin.Options{})
	require.NoError(t, err)
	assert.Equal(t, []string{"young"}, testdb.Column[string](db, `select message_id from outbox.inbox`))
}

func TestAnUpgradeIsTheSameUnderUnusualSettings(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t).MigrateTo(1)
	configure(db, append([]string{unusualDates, "standard_conforming_strings = off", "client_encoding = LATIN1"}, unusual...)...)
	pool := inMode(t, db, "exec")
	require.NoError(t, schema.Migrate(t.Context(), pool, schema.Config{}))
	// An index that is left to change, without the cost of a large log.
	db.Exec(`drop index outbox.messages_by_bucket_key`)
	require.NoError(t, schema.Migrate(t.Context(), pool, schema.Config{}))

	db.Exec("alter database " + db.Name + " reset all")
	assert.Equal(t, testdb.New(t).Catalog(), db.Catalog())
}

func TestAClientEncodingThatCannotCarryAMessageIsNamed(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	publish(t, newPublisher(t, db.Pool, publisher.Config{}), "€:1")
	configure(db, "client_encoding = LATIN1")
	consume(t, testdb.Connect(t, db.URL), subscriber.Config{}).log.await(t, "add client_encoding=UTF8 to the database URL")
	consume(t, testdb.Connect(t, db.URL+"&client_encoding=UTF8"), subscriber.Config{ConsumerGroup: "mended"}).received.await(t, "€:1")
}
