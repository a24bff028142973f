package deploy

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/schema"
	"github.com/watermill-outbox/outbox/subscriber"
)

const allTables = `select format('outbox.%I', tablename) from pg_tables where schemaname = 'outbox' order by 1`

// truncate empties the tables, as a test cleaner does.
func truncate(db *testdb.DB, except string) *testdb.DB {
	tables := testdb.Column[string](db, `select name from (`+allTables+`) t (name) where name <> $1`, except)
	db.Exec(`truncate ` + strings.Join(tables, ", ") + ` restart identity`)
	return db
}

func structureOf(t *testing.T, source *testdb.DB, args ...string) *testdb.DB {
	t.Helper()
	db := testdb.Empty(t)
	restore(t, db, dump(t, source, append(args, "--schema-only")...))
	return db
}

// rowsOf returns the rows of every table, without the times of the migrations.
func rowsOf(db *testdb.DB) map[string][]string {
	rows := map[string][]string{}
	for _, table := range testdb.Column[string](db, allTables) {
		rows[table] = testdb.Column[string](db, `select (to_jsonb(t) - 'applied_at')::text from `+table+` t order by 1`)
	}
	return rows
}

func TestMigrateRepairsAStructureWithoutRows(t *testing.T) {
	t.Parallel()
	fresh := testdb.New(t)
	catalog, rows := fresh.Catalog(), rowsOf(fresh)
	for version := 1; version <= store.Version; version++ {
		for name, empty := range map[string]func(*testing.T, *testdb.DB) *testdb.DB{
			"dumped":                     func(t *testing.T, db *testdb.DB) *testdb.DB { return structureOf(t, db) },
			"truncated":                  func(_ *testing.T, db *testdb.DB) *testdb.DB { return truncate(db, "") },
			"truncated but for versions": func(_ *testing.T, db *testdb.DB) *testdb.DB { return truncate(db, "outbox.outbox_migrations") },
		} {
			t.Run(fmt.Sprintf("version %d %s", version, name), func(t *testing.T) {
				t.Parallel()
				db := empty(t, testdb.Empty(t).MigrateTo(version))
				err := newSubscriber(t, db.Pool, subscriber.Config{}, nil).SubscribeInitialize(pattern)
				assert.ErrorContains(t, err, "lacks the rows that its migrations wrote")
				assert.ErrorContains(t, err, `"outbox migrate"`)

				var all sync.WaitGroup
				for range 3 {
					all.Go(func() { assert.NoError(t, schema.Migrate(t.Context(), db.Pool, schema.Config{})) })
				}
				all.Wait()
				require.Equal(t, rows, rowsOf(db))
				assert.Equal(t, catalog, db.Catalog())

				publish(t, newPublisher(t, db.Pool, publisher.Config{}), finished...)
				expect(t, db, "billing", finished)
			})
		}
	}
}

// The periods are lost with the settings, and so is the fact that the log is another cluster's.
func TestARepairLosesNoData(t *testing.T) {
	t.Parallel()
	for version := 1; version <= store.Version; version++ {
		t.Run(fmt.Sprint("version ", version), func(t *testing.T) {
			t.Parallel()
			script, err := os.ReadFile(storedDump(version))
			require.NoError(t, err)
			db := testdb.Empty(t)
			restore(t, db, script)
			db.Exec(`truncate outbox.settings, outbox.outbox_migrations`)

			log := watermill.NewCaptureLogger()
			require.NoError(t, schema.Migrate(t.Context(), db.Pool, schema.Config{Logger: log}))
			assert.Contains(t, fmt.Sprint(log.Captured()), "retention is off")
			assert.True(t, testdb.Value[bool](db, `select retention is null and inbox_retention is null from outbox.settings`))
			drainVersion(t, db, version)
			assert.Positive(t, testdb.Value[int64](db, `select floor_id from outbox.settings`), "the old transaction ids are set aside")
		})
	}
}

func TestARepairKeepsTheSettingsThatAreThere(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	publish(t, newPublisher(t, db.Pool, publisher.Config{}), finished...)
	db.Exec(`update outbox.settings set retention = '1 year', epoch = 3`)
	before := rowsOf(db)
	db.Exec(`truncate outbox.outbox_migrations`)
	assert.Equal(t, before, rowsOf(db.Migrate()))
}

func TestAStructureThatIsNotWholeIsNotRepaired(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*testing.T, *testdb.DB) *testdb.DB{
		"lacks function publish": func(_ *testing.T, db *testdb.DB) *testdb.DB {
			db.Exec(`do $$ declare f regprocedure; begin
				for f in select oid from pg_proc where proname = 'publish' loop execute 'drop function ' || f; end loop; end $$`)
			return truncate(db, "")
		},
		"lacks table inbox": func(_ *testing.T, db *testdb.DB) *testdb.DB {
			db.Exec(`drop table outbox.inbox`)
			return truncate(db, "")
		},
		"lacks its primary keys": func(t *testing.T, source *testdb.DB) *testdb.DB {
			db := testdb.Empty(t)
			restore(t, db, dump(t, source, "--section=pre-data"))
			return db
		},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			db := spoil(t, testdb.New(t))
			before := rowsOf(db)
			err := schema.Migrate(t.Context(), db.Pool, schema.Config{})
			assert.ErrorContains(t, err, want)
			assert.ErrorContains(t, err, "drop the outbox's tables, types and functions")
			assert.Equal(t, before, rowsOf(db))

			db.Exec(`drop schema outbox cascade`)
			expect(t, db.Migrate(), "billing", nil)
		})
	}
}

func TestATargetOfLogicalReplicationIsNotRepaired(t *testing.T) {
	t.Parallel()
	source := testdb.New(t)
	target := structureOf(t, source)
	source.Exec(`create publication move for all tables`)
	target.Exec(fmt.Sprintf(`create subscription move connection '%s' publication move with (enabled = false, create_slot = false, slot_name = none)`, source.URL))
	before := rowsOf(target)
	require.ErrorContains(t, schema.Migrate(t.Context(), target.Pool, schema.Config{}), "logical replication")
	assert.Equal(t, before, rowsOf(target))
}

func TestANewerSchemaIsLeftToItsReleaseToRepair(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec(`truncate outbox.settings; insert into outbox.outbox_migrations (version) values (99)`)
	require.ErrorContains(t, schema.Migrate(t.Context(), db.Pool, schema.Config{}), "a release that knows version 99")
	assert.Empty(t, rowsOf(db)["outbox.settings"])
}

func TestTheVersionNeedsNoRightToTheSettings(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec(fmt.Sprintf(`create role %s login; grant usage on schema outbox to %[1]s; grant select on outbox.outbox_migrations to %[1]s`, db.Name))
	pool := testdb.Connect(t, db.URL, func(config *pgxpool.Config) { config.ConnConfig.User = db.Name })
	require.NoError(t, schema.Migrate(t.Context(), pool, schema.Config{}))
}
