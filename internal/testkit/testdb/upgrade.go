package testdb

import (
	"context"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/schema"
)

// LargeLog is a number of messages whose indexes a migration's script leaves alone.
const LargeLog = 50_001

// MigrateTo applies the scripts of the migrations up to a version, and returns db.
func (db *DB) MigrateTo(version int) *DB {
	db.t.Helper()
	installed, err := schema.Version(context.Background(), db.Pool, schema.Config{})
	require.NoError(db.t, err)
	migrations, err := schema.Migrations(schema.Config{})
	require.NoError(db.t, err)
	for _, m := range migrations[installed:version] {
		db.Exec(m.SQL)
	}
	return db
}

// Fill appends n messages on topic "old", and returns db. Their keys and UUIDs look random:
// those of number i are md5('k' || i) and md5('u' || i), as UUIDs.
func (db *DB) Fill(n int) *DB {
	db.t.Helper()
	db.Exec(`insert into outbox.messages (topic, key, uuid, payload)
		select 'old', md5('k' || i)::uuid, md5('u' || i)::uuid, '' from generate_series(1, $1::integer) i`, n)
	return db
}

// Catalog describes everything in schema "outbox", as pg_dump does, and the invalid indexes,
// which pg_dump leaves out.
func (db *DB) Catalog() string {
	db.t.Helper()
	dump, err := db.Server.Command("pg_dump", "--schema-only", "--schema=outbox", "--no-owner", "--no-privileges", "--dbname="+db.URL).CombinedOutput()
	require.NoError(db.t, err, "%s", dump)
	// Those lines hold a random key.
	lines := slices.DeleteFunc(strings.Split(string(dump), "\n"), func(line string) bool { return strings.HasPrefix(line, `\`) })
	return strings.Join(append(lines, Column[string](db, `select 'invalid: ' || indexrelid::regclass from pg_index where not indisvalid`)...), "\n")
}
