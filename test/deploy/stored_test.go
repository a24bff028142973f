package deploy

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"testing"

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

			drainVersion(t, db.Migrate(), version)
		})
	}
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
