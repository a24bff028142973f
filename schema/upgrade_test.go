package schema_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/store/migrate"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/schema"
)

// progress is a logger that hands on each line.
type progress struct {
	watermill.NopLogger
	lines chan string
}

func (p progress) Info(line string, _ watermill.LogFields) { p.lines <- line }

// upgrade is a call of Migrate in the background.
type upgrade struct {
	t         *testing.T
	lines     chan string
	done      chan error
	interrupt context.CancelFunc
}

func startUpgrade(t *testing.T, pool *pgxpool.Pool) *upgrade {
	ctx, cancel := context.WithCancel(t.Context())
	u := &upgrade{t: t, lines: make(chan string, 1000), done: make(chan error, 1), interrupt: cancel}
	go func() { u.done <- schema.Migrate(ctx, pool, schema.Config{Logger: progress{lines: u.lines}}) }()
	return u
}

// awaitWaitFor waits until the upgrade says that a transaction is in its way.
func (u *upgrade) awaitWaitFor(tx pgx.Tx) {
	u.t.Helper()
	named := regexp.MustCompile(fmt.Sprintf(`(?i)waiting for the transaction.*\b%d\b`, tx.Conn().PgConn().PID()))
	for line := ""; !named.MatchString(line); {
		line = testdb.Receive(u.t, u.lines)
	}
}

func holding(t *testing.T, db *testdb.DB, statement string) pgx.Tx {
	t.Helper()
	tx := db.Begin()
	_, err := tx.Exec(t.Context(), statement)
	require.NoError(t, err)
	return tx
}

// keepPublishing publishes, with and without reading deliveries, until stop is called. The
// server fails a publish that waits for a second.
func keepPublishing(t *testing.T, db *testdb.DB) (stop func()) {
	pool := testdb.Connect(t, db.URL+"&lock_timeout=1s")
	pub, err := publisher.New(pool, publisher.Config{}, nil)
	require.NoError(t, err)
	var (
		stopped atomic.Bool
		running sync.WaitGroup
	)
	running.Go(func() {
		job := jobs.Define[int]("job", nil, jobs.Config{})
		for pace := time.Tick(5 * time.Millisecond); !stopped.Load(); <-pace {
			_, err := job.Enqueue(context.Background(), pub, 0, jobs.Options{UniqueKey: "k"})
			assert.NoError(t, errors.Join(err, pub.Publish("t", message.NewMessage("id", nil))))
		}
	})
	stop = func() { stopped.Store(true); running.Wait() }
	t.Cleanup(stop)
	db.Await(`select exists (select from outbox.messages where topic = 't')`)
	return stop
}

func installed(db *testdb.DB) int {
	return testdb.Value[int](db, `select max(version) from outbox.outbox_migrations`)
}

func TestAnUpgradeWaitsOutADumpWithoutStallingPublishers(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	db := testdb.Empty(t).MigrateTo(1)
	before := db.Catalog()
	stop := keepPublishing(t, db)
	dump := holding(t, db, `lock table outbox.deliveries in access share mode`)

	u := startUpgrade(t, db.Pool)
	u.awaitWaitFor(dump)
	u.interrupt()
	require.Error(t, testdb.Receive(t, u.done))
	require.Equal(t, before, db.Catalog())

	// The limits that a role has for its everyday work do not apply.
	u = startUpgrade(t, testdb.Connect(t, db.URL+"&lock_timeout=1ms"))
	u.awaitWaitFor(dump)
	u.awaitWaitFor(dump)
	require.NoError(t, dump.Rollback(t.Context()))
	require.NoError(t, testdb.Receive(t, u.done))
	stop()
	assert.Equal(t, testdb.New(t).Catalog(), db.Catalog())
}

func TestAUniqueEnqueueThatWaitsForTheScriptGoesOnAfterIt(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t).MigrateTo(1)
	pub, err := publisher.New(db.Pool, publisher.Config{}, nil)
	require.NoError(t, err)
	enqueue := func() (jobs.Enqueued, error) {
		return jobs.Define[int]("job", nil, jobs.Config{}).Enqueue(t.Context(), pub, 0, jobs.Options{UniqueKey: "k"})
	}
	_, err = enqueue()
	require.NoError(t, err)
	migrations, err := schema.Migrations(schema.Config{})
	require.NoError(t, err)
	script := holding(t, db, migrations[1].SQL)

	duplicate := make(chan bool)
	go func() {
		enqueued, err := enqueue()
		assert.NoError(t, err)
		duplicate <- enqueued.Duplicate
	}()
	db.Await(`select exists (select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock')`)
	require.NoError(t, script.Commit(t.Context()))
	assert.True(t, testdb.Receive(t, duplicate))
}

func TestAnInterruptedChangeOfIndexesGoesOn(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	db := testdb.Empty(t).MigrateTo(1)
	stop := keepPublishing(t, db)
	long := holding(t, db, `select outbox.publish('t', '', uuid => 'late')`)

	u := startUpgrade(t, db.Pool)
	u.awaitWaitFor(long)
	for !testdb.Value[bool](db, `select exists (select from pg_index where not indisvalid)`) {
		u.awaitWaitFor(long)
	}
	require.Equal(t, store.Version, installed(db), "the release can run meanwhile")
	u.interrupt()
	require.ErrorContains(t, testdb.Receive(t, u.done), `run "outbox migrate" to go on`)

	u = startUpgrade(t, db.Pool)
	u.awaitWaitFor(long)
	require.NoError(t, long.Commit(t.Context()))
	require.NoError(t, testdb.Receive(t, u.done))
	stop()
	assert.Equal(t, testdb.New(t).Catalog(), db.Catalog())
}

func TestManySessionsUpgradeALargeLogAtOnce(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	db := testdb.Empty(t).MigrateTo(1).Fill(testdb.LargeLog)
	var all sync.WaitGroup
	for i := range 6 {
		pool := testdb.Connect(t, db.URL+[]string{"", "&default_transaction_isolation=serializable"}[i%2])
		all.Go(func() { assert.NoError(t, schema.Migrate(t.Context(), pool, schema.Config{})) })
	}
	all.Wait()
	assert.Equal(t, testdb.New(t).Catalog(), db.Catalog())
}

func TestStartUpGoesOnWithoutTheChangeOfIndexes(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	db := testdb.Empty(t).MigrateTo(1).Fill(testdb.LargeLog).MigrateTo(store.Version)
	db.Exec(fmt.Sprintf(`create role %s login; grant usage on schema outbox to %[1]s; grant select on all tables in schema outbox to %[1]s`, db.Name))
	for _, pool := range []*pgxpool.Pool{
		testdb.Connect(t, db.URL, func(c *pgxpool.Config) { c.ConnConfig.User = db.Name }),
		testdb.Connect(t, db.URL+"&default_transaction_read_only=on"),
	} {
		u := startUpgrade(t, pool)
		require.NoError(t, testdb.Receive(t, u.done))
		assert.Contains(t, testdb.Receive(t, u.lines), "only the owner")
	}

	holding(t, db, `select outbox.publish('t', '')`)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	require.NoError(t, schema.Migrate(ctx, db.Pool, schema.Config{}), "a deadline for start-up")

	st, err := store.New("")
	require.NoError(t, err)
	var last string
	require.NoError(t, migrate.Upgrade{Store: st, Patience: time.Nanosecond, Report: func(line string) { last = line }}.Run(t.Context(), db.Pool))
	assert.Contains(t, last, "gave up after 1ns of waiting for the transaction")
}

// The script indexes the deliveries while it has their lock.
func BenchmarkTheScriptBesideAMillionScheduled(b *testing.B) {
	migrations, err := schema.Migrations(schema.Config{})
	require.NoError(b, err)
	db := testdb.Dedicated(b, "fsync=on", "max_wal_size=4GB").MigrateTo(1).Fill(1_000_000)
	db.Exec(`
		insert into outbox.deliveries (message_id, subscription_id, position, due_at, size, lane, state)
		select id, 1, id, now() + random() * interval '30 days', 0, '', 'due' from outbox.messages`)
	db.Exec(`vacuum analyze`)
	for b.Loop() {
		tx := db.Begin()
		_, err := tx.Exec(b.Context(), migrations[1].SQL)
		require.NoError(b, errors.Join(err, tx.Rollback(b.Context())))
	}
}
