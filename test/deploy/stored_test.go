package deploy

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/schema"
)

var update = flag.Bool("update", false, "rewrite the stored dump of the current schema version, which must not have been released")

func storedDump(version int) string { return fmt.Sprintf("testdata/version%d.sql", version) }

// TestStoredDumps holds every release to the data that earlier ones wrote.
func TestStoredDumps(t *testing.T) {
	t.Parallel()
	if *update {
		writeStoredDump(t)
	}
	for version := 1; version <= store.Version; version++ {
		t.Run(fmt.Sprint("version ", version), func(t *testing.T) {
			script, err := os.ReadFile(storedDump(version))
			require.NoError(t, err, "a new schema version needs a dump: run this test with -update")
			db := testdb.Empty(t)
			restore(t, db, script)
			installed, err := schema.Version(t.Context(), db.Pool, schema.Config{})
			require.NoError(t, err)
			require.Equal(t, version, installed)

			if version == store.Version {
				assert.Empty(t, unusedColumns(db), "no row of the dump sets these: add their state to fill")
				assert.Subset(t, testdb.Column[string](db, `select kind from outbox.history`), historyKinds)
				assert.Equal(t, testdb.New(t).Catalog(), db.Catalog(), "the schema has changed: run this test with -update")
			}

			drainVersion(t, db.Migrate(), version)
		})
	}
}

var historyKinds = []string{"failed", "crashed", "requeued", "replayed", "succeeded", "discarded", "cancelled", "superseded"}

// mayBeUnused are the columns that a dump need not set.
var mayBeUnused = []string{
	"settings.singleton",
	// Every restore sets these.
	"settings.epoch", "settings.floor_id", "subscriptions.floor_id",
	// These only save work, and it takes a large table or a slow machine to set them.
	"subscriptions.due_from", "subscriptions.due_from_id", "subscriptions.due_until", "leases.strained",
}

// unusedColumns lists those that are NULL or have their default in every row.
func unusedColumns(db *testdb.DB) (unused []string) {
	for _, query := range testdb.Column[string](db, `
		select format('select %L where not exists (select from outbox.%I where %3$I is not null and %3$I::text is distinct from (%4$s)::text)',
		              table_name || '.' || column_name, table_name, column_name, coalesce(column_default, 'null'))
		from information_schema.columns
		where table_schema = 'outbox' and table_name || '.' || column_name <> all ($1)`, mayBeUnused) {
		unused = append(unused, testdb.Column[string](db, query)...)
	}
	return unused
}

// unportable matches what only some versions of psql and PostgreSQL accept in a dump.
var unportable = regexp.MustCompile(`(?m)^(\\restrict|\\unrestrict|SET transaction_timeout|-- Dumped) .*\n`)

func writeStoredDump(t *testing.T) {
	db := testdb.New(t)
	fill(t, db)
	age(db)
	script := dump(t, db, "--schema=outbox", "--no-owner", "--no-privileges", "--column-inserts")
	require.NoError(t, os.WriteFile(storedDump(store.Version), unportable.ReplaceAll(script, nil), 0o644))
}
