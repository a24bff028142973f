// Package schema installs and upgrades the outbox's tables and functions.
//
// They live in one PostgreSQL schema, and need neither a superuser nor an extension.
// Call [Migrate] at start-up, or give [Migrations] to a migration tool of your own.
package schema

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/store"
)

// Each migration is a numbered directory, whose files run in name order.
//
//go:embed migrations
var files embed.FS

// Config says where the outbox lives. The zero value is valid.
type Config struct {
	// Schema is the PostgreSQL schema: up to 48 ASCII letters, digits, underscores and
	// hyphens, with case kept. It is created if need be. The default is "outbox".
	Schema string
}

// Migration is one step of the schema, as plain SQL.
type Migration struct {
	// Version counts from 1.
	Version int
	// SQL is a script of several statements, to be run in one transaction. It records
	// its own version, so Migrate and another tool can take over from each other.
	SQL string
}

// Migrations returns every migration of this release, oldest first.
func Migrations(config Config) ([]Migration, error) {
	st, err := store.New(config.Schema)
	if err != nil {
		return nil, fmt.Errorf("schema: %w", err)
	}
	migrations := make([]Migration, store.Version)
	for i := range migrations {
		script, err := read(i + 1)
		if err != nil {
			return nil, fmt.Errorf("schema: read migration %d: %w", i+1, err)
		}
		migrations[i] = Migration{Version: i + 1, SQL: st.Render(script)}
	}
	return migrations, nil
}

func read(version int) (string, error) {
	names, err := fs.Glob(files, fmt.Sprintf("migrations/%04d/*.sql", version))
	if err != nil {
		return "", err
	}
	var script strings.Builder
	for _, name := range names {
		text, err := files.ReadFile(name)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(&script, "%s\n", text)
	}
	fmt.Fprintf(&script, "insert into @schema@.outbox_migrations (version) values (%d);\n", version)
	return script.String(), nil
}

// Migrate applies the migrations that the database lacks, each in a transaction. Any
// number of processes may call it at once. With nothing to do it only reads, and
// blocks nobody. A schema newer than this release is left as it is.
func Migrate(ctx context.Context, pool *pgxpool.Pool, config Config) error {
	installed, err := Version(ctx, pool, config)
	if err != nil || installed >= store.Version {
		return err
	}
	st, err := store.New(config.Schema)
	if err != nil {
		return fmt.Errorf("schema: %w", err)
	}
	migrations, err := Migrations(config)
	if err != nil {
		return err
	}
	for _, m := range migrations[installed:] {
		if err := st.ApplyMigration(ctx, pool, m.Version, m.SQL); err != nil {
			return fmt.Errorf("schema: apply migration %d to %q: %w", m.Version, st.Name(), err)
		}
	}
	return nil
}

// Version returns the number of the last migration applied, or 0 if none is.
func Version(ctx context.Context, pool *pgxpool.Pool, config Config) (int, error) {
	if pool == nil {
		return 0, errors.New("schema: the pool is nil")
	}
	st, err := store.New(config.Schema)
	if err != nil {
		return 0, fmt.Errorf("schema: %w", err)
	}
	version, err := st.InstalledVersion(ctx, store.Pgx(pool))
	if err != nil {
		return 0, fmt.Errorf("schema: read the version of %q: %w", st.Name(), err)
	}
	return version, nil
}
