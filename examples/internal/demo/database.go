package demo

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/dburl"
	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
)

const (
	databaseTimeout = 30 * time.Second
	advice          = "Point DATABASE_URL straight at a database in which you may create a schema, or unset it for a throwaway one"
)

// Database is a schema that exists for one run. It holds the demo's tables and the outbox.
type Database struct {
	Pool   *pgxpool.Pool
	Schema string
	Server *localserver.Postgres // nil if the server is the user's
	out    *log.Logger
}

func openDatabase(ctx context.Context, name, url string, out *log.Logger) (db *Database, err error) {
	db = &Database{Schema: name + "_demo_" + strings.ToLower(rand.Text()[:8]), out: out}
	if url == "" {
		out.Print("Starting a throwaway PostgreSQL. Set DATABASE_URL to use your own.")
		if db.Server, err = localserver.StartPostgres(); err != nil {
			return nil, err
		}
		url = db.Server.URL("postgres")
	} else {
		out.Printf("Using DATABASE_URL, in a temporary schema, %s.", db.Schema)
	}
	if err := db.connect(ctx, url); err != nil {
		return nil, errors.Join(err, db.close())
	}
	if err := db.createSchema(ctx); err != nil {
		return nil, errors.Join(err, db.close())
	}
	return db, nil
}

func (db *Database) connect(ctx context.Context, url string) error {
	config, err := dburl.Parse("DATABASE_URL", url)
	if err != nil {
		return err
	}
	config.ConnConfig.RuntimeParams["search_path"] = db.Schema
	config.ConnConfig.ConnectTimeout = databaseTimeout
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	var path string
	err = pool.QueryRow(ctx, `show search_path`).Scan(&path)
	if err == nil && path != db.Schema {
		// The demo's tables would land among the user's.
		err = errors.New("the connection ignores search_path, as a pooler may")
	}
	if err != nil {
		pool.Close()
		return cmp.Or(context.Cause(ctx), fmt.Errorf("%w\n%s", err, advice))
	}
	db.Pool = pool
	return nil
}

// createSchema is not interrupted, so that close knows whether there is a schema to drop.
func (db *Database) createSchema(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), databaseTimeout)
	defer cancel()
	if _, err := db.Pool.Exec(ctx, "create schema "+db.Schema); err != nil {
		db.Pool.Close()
		db.Pool = nil
		return fmt.Errorf("create the demo's schema: %w\n%s", err, advice)
	}
	return nil
}

func (db *Database) close() error {
	if db.Pool != nil {
		defer db.Pool.Close()
	}
	if db.Server != nil {
		db.out.Print("Removing the throwaway PostgreSQL.")
		return db.Server.Close()
	}
	if db.Pool == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), databaseTimeout)
	defer cancel()
	drop := "drop schema " + db.Schema + " cascade"
	if _, err := db.Pool.Exec(ctx, drop); err != nil {
		return fmt.Errorf("could not clean up, so run %q yourself: %w", drop, err)
	}
	db.out.Printf("Dropped the schema %s.", db.Schema)
	return nil
}
