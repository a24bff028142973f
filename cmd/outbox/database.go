package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/pflag"

	"github.com/watermill-outbox/outbox/internal/store"
)

const connectTimeout = 10 * time.Second

// database holds the flags that say where the outbox is.
type database struct {
	url    string
	schema string
}

func newDatabase(flags *pflag.FlagSet) *database {
	db := &database{}
	// The variable is not the flag's default, which help would print with its password.
	flags.StringVar(&db.url, "database-url", "", "PostgreSQL URL or key=value settings (default $DATABASE_URL)")
	flags.StringVar(&db.schema, "schema", store.DefaultSchema, "PostgreSQL schema of the outbox")
	return db
}

// connect returns a pool that has reached the database. The caller closes it.
func (db *database) connect(ctx context.Context) (*pgxpool.Pool, error) {
	url := cmp.Or(db.url, os.Getenv("DATABASE_URL"))
	if url == "" {
		return nil, usageErrorf("no database: set DATABASE_URL or pass --database-url")
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// The driver's error repeats the text, and cannot mask a password that it failed to parse.
		return nil, usageErrorf("the database URL cannot be parsed: expected postgres://user:password@host:port/database, with special characters percent-encoded and valid options")
	}
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, connectTimeout)
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("connect to the database: %w", err)
	}
	if err := pool.Ping(ctx); err != nil {
		pool.Close()
		return nil, fmt.Errorf("connect to the database: %w", err)
	}
	return pool, nil
}
