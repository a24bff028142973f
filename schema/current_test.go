package schema_test

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/schema"
)

var update = flag.Bool("update", false, "generate the function changes of the last migration from the files in current")

// frozen holds the SHA-256 of each released migration, as rendered for the default schema.
var frozen = []string{
	"c8e961cd85e6722f2c565a58209d1d7b1f39fb08598c5ed87bb63a3203e05787",
}

// placeholder is a schema name that needs quotes, and occurs in no definition otherwise.
const placeholder = "schema-placeholder"

func TestReleasedMigrationsAreUnchanged(t *testing.T) {
	t.Parallel()
	migrations, err := schema.Migrations(schema.Config{})
	require.NoError(t, err)
	for i, want := range frozen {
		assert.Equal(t, want, fmt.Sprintf("%x", sha256.Sum256([]byte(migrations[i].SQL))), "migration %d", i+1)
	}
}

func TestMigrationsGiveTheCurrentSchema(t *testing.T) {
	t.Parallel()
	if *update {
		generate(t)
		return // this binary holds the old migration
	}
	require.Equal(t, fromCurrent(t, "outbox").Catalog(), testdb.New(t).Catalog(), `after a change in schema/current, run "make schema"`)
}

// Released programs send these calls, some by position and with "select *". Only publish has
// gained parameters, at the end and with defaults.
func TestReleasedEntryPointsKeepTheirShape(t *testing.T) {
	t.Parallel()
	const shapes = `
		select format('%s(%s) %s', proname, pg_get_function_arguments(oid), pg_get_function_result(oid)) from pg_proc
		where pronamespace = 'outbox'::regnamespace and proname = any ('{
			publish, cutover, wake, append_unique, prune_unique_jobs, subscribe, adopt_cluster, adopt_cursor,
			exchange, read_messages, caught_up, commit_delivery, matches, admitted, stragglers, parked_head,
			admit_towards, requeue, discard, run_now, set_paused, unsubscribe, rewind, change_subscription,
			sweep_messages, sweep_inbox}')
		union all
		select attrelid::regclass || string_agg(format(' %s %s', attname, atttypid::regtype), ',' order by attnum) from pg_attribute
		where attrelid in ('outbox.demand'::regclass, 'outbox.sweep'::regclass) group by attrelid`
	now := testdb.Column[string](testdb.New(t), shapes)
	for i, shape := range now {
		if strings.HasPrefix(shape, "publish(") {
			now[i] = strings.Replace(shape, ", tenant text DEFAULT NULL::text, priority integer DEFAULT NULL::integer)", ")", 1)
		}
	}
	assert.Subset(t, now, testdb.Column[string](testdb.Empty(t).MigrateTo(1), shapes))
}

// A statement that has waited for the migration's locks runs the new body with the old language.
func TestReleasedFunctionsKeepTheirLanguage(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t).MigrateTo(1)
	db.Exec(`create table released as select oid as function, prolang as language from pg_proc where pronamespace = 'outbox'::regnamespace`)
	assert.Empty(t, testdb.Column[string](db.Migrate(), `select oid::regprocedure::text from pg_proc, released where oid = function and prolang <> language`))
}

// generate writes the statements that turn the released functions into the current ones.
func generate(t *testing.T) {
	require.Less(t, len(frozen), store.Version, "the last migration is released: raise store.Version, and add a directory for it")
	before := functions(t, lastReleased(t))
	after := functions(t, fromCurrent(t, placeholder))

	var script strings.Builder
	script.WriteString("-- Generated from schema/current by \"make schema\". DO NOT EDIT.\n\n" +
		"-- The bodies may name columns that are added later in this migration.\nset local check_function_bodies = off;\n\n")
	for _, old := range before {
		// CREATE OR REPLACE cannot change arguments or a result.
		keptAs := func(name string) bool {
			identity := strings.Replace(old.Identity, "."+old.Name+"(", "."+name+"(", 1)
			return slices.ContainsFunc(after, func(f function) bool { return f.Identity == identity && f.Shape == old.Shape })
		}
		switch retired := fmt.Sprintf("%s_v%d", old.Name, store.Version-1); {
		case keptAs(old.Name):
		case keptAs(retired): // which keeps what depends on it
			fmt.Fprintf(&script, "alter function %s rename to %s;\n", old.Identity, retired)
		default:
			fmt.Fprintf(&script, "drop function %s;\n", old.Identity)
		}
	}
	for _, f := range after {
		if !slices.Contains(before, f) {
			fmt.Fprintf(&script, "\n%s;\n", strings.TrimSpace(f.Definition))
		}
	}
	script.WriteString("\nset local check_function_bodies to default;\n")
	text := strings.NewReplacer(`"`+placeholder+`"`, "@schema@", placeholder, "@name@", "$function$", "$$").Replace(script.String())
	require.NoError(t, os.WriteFile(fmt.Sprintf("migrations/%04d/50_functions.sql", store.Version), []byte(text), 0o644))
}

type function struct{ Name, Identity, Shape, Definition string }

func functions(t *testing.T, db *testdb.DB) []function {
	t.Helper()
	rows, _ := db.Pool.Query(t.Context(), `
		select proname::text, oid::regprocedure::text, pg_get_function_arguments(oid) || pg_get_function_result(oid), pg_get_functiondef(oid)
		from pg_proc where pronamespace = quote_ident($1)::regnamespace order by oid::regprocedure::text collate "C"`, placeholder)
	found, err := pgx.CollectRows(rows, pgx.RowToStructByPos[function])
	require.NoError(t, err)
	return found
}

func lastReleased(t *testing.T) *testdb.DB {
	t.Helper()
	migrations, err := schema.Migrations(schema.Config{Schema: placeholder})
	require.NoError(t, err)
	db := testdb.Empty(t)
	for _, m := range migrations[:store.Version-1] {
		db.Exec(m.SQL)
	}
	return db
}

// fromCurrent builds a schema from its definition, with no migration.
func fromCurrent(t *testing.T, name string) *testdb.DB {
	t.Helper()
	st, err := store.New(name)
	require.NoError(t, err)
	files, err := filepath.Glob("current/*.sql")
	require.NoError(t, err)
	first := []string{filepath.Join("current", "tables.sql"), filepath.Join("current", "types.sql")}
	script := "create schema @schema@; set local check_function_bodies = off;\n"
	for _, file := range append(first, slices.DeleteFunc(files, func(f string) bool { return slices.Contains(first, f) })...) {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		script += string(text)
	}
	db := testdb.Empty(t)
	db.Exec(st.Render(script))
	return db
}
