package store

import (
	"context"
	"fmt"
)

// InstalledVersion is the number of the last migration applied, or 0. It takes no
// lock that anything but DDL would wait for.
func (s *Store) InstalledVersion(ctx context.Context, conn Conn) (int, error) {
	// Reading the catalog itself, unlike to_regclass, sees a table created a moment ago.
	const existsQuery = `select exists (
		select from pg_catalog.pg_tables where schemaname = '@name@' and tablename = 'outbox_migrations')`
	var exists bool
	if err := conn.QueryRow(ctx, s.sql(existsQuery)).Scan(&exists); err != nil || !exists {
		return 0, err
	}
	var version int
	err := conn.QueryRow(ctx, s.sql(`select coalesce(max(version), 0) from @schema@.outbox_migrations`)).Scan(&version)
	return version, err
}

// CheckVersion fails, with the remedy, unless the schema is new enough for this code.
func (s *Store) CheckVersion(ctx context.Context, conn Conn) error {
	version, err := s.InstalledVersion(ctx, conn)
	switch {
	case err != nil:
		return fmt.Errorf("read the version of schema %q: %w", s.name, err)
	case version == 0:
		return fmt.Errorf("schema %q is not installed: %s", s.name, remedy)
	case version < Version:
		return fmt.Errorf("schema %q is at version %d, and this release needs %d: %s", s.name, version, Version, remedy)
	}
	return nil
}
