package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/pflag"

	"github.com/watermill-outbox/outbox/internal/dburl"
	"github.com/watermill-outbox/outbox/internal/store"
)

const connectTimeout = 10 * time.Second

// database holds the flags that say where the outbox is.
type database struct {
	url    string
	schema string
	// hangAfter is set only by the commands that judge its health.
	hangAfter time.Duration
}

func newDatabase(flags *pflag.FlagSet) *database {
	db := &database{}
	// The variable is not the flag's default, which help would print with its password.
	flags.StringVar(&db.url, "database-url", "", "PostgreSQL URL or key=value settings (default $DATABASE_URL, then libpq's PG* variables)")
	flags.StringVar(&db.schema, "schema", store.DefaultSchema, "PostgreSQL schema of the outbox")
	return db
}

// given returns the URL, and where it comes from.
func (db *database) given() (source, url string) {
	if db.url == "" {
		return "DATABASE_URL", os.Getenv("DATABASE_URL")
	}
	return "--database-url", db.url
}

// check refuses a URL that connect would. To have none is no error.
func (db *database) check() error {
	if _, err := dburl.Parse(db.given()); err != nil && !errors.Is(err, dburl.ErrNone) {
		return usageErrorf("%w", err)
	}
	return nil
}

// connect returns a pool that has reached the database. The caller closes it.
func (db *database) connect(ctx context.Context) (*pgxpool.Pool, error) {
	source, url := db.given()
	config, err := dburl.Parse(source, url)
	if errors.Is(err, dburl.ErrNone) {
		return nil, usageErrorf("%w or pass --database-url, or set libpq's variables, such as PGHOST", err)
	} else if err != nil {
		return nil, usageErrorf("%w", err)
	}
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, connectTimeout)
	defaulted := needsTarget(url, &config.ConnConfig.Config)
	if defaulted {
		config.ConnConfig.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("connect to the database: %w", err)
	}
	if err := pool.Ping(ctx); err != nil {
		pool.Close()
		if defaulted && errors.Is(err, pgconn.ErrReadOnlyConnection) {
			err = fmt.Errorf("%w\nOf several hosts, only a writable one is taken. To read from a standby, set target_session_attrs=any", err)
		}
		return nil, fmt.Errorf("connect to the database: %w", err)
	}
	return pool, nil
}

// needsTarget reports whether there are several hosts and no target_session_attrs. pgx would
// then settle on the first that answers, even a standby. Its config does not tell "any" from none.
func needsTarget(url string, config *pgconn.Config) bool {
	given := config.ValidateConnect != nil || strings.Contains(url, "target_session_attrs") || os.Getenv("PGTARGETSESSIONATTRS") != ""
	// A host is also its own fallback, without TLS.
	isAnother := func(f *pgconn.FallbackConfig) bool { return f.Host != config.Host || f.Port != config.Port }
	return !given && slices.ContainsFunc(config.Fallbacks, isAnother)
}

// passwords finds those of a URL or of settings, and what comes before each. An error may have doubled the
// backslashes, so a password in quotes is taken to reach the last quote.
var passwords = regexp.MustCompile(`(?i)(postgres[\w+]*:/+[^:/@\s]*:)\S*(@)|(password\s*=\s*)(?s:'.*'|'.*|(?:\\+.|[^\s"])+)`)

// maskPasswords is for an error that quotes an argument, which may be a URL in the wrong place.
func maskPasswords(text string) string { return passwords.ReplaceAllString(text, "${1}${3}xxxxx${2}") }
