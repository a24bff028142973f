package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
)

// Durability is PostgreSQL's default: fsync, synchronous commit and full page writes.
var settings = []string{
	"shared_buffers=2GB", "max_wal_size=8GB", "checkpoint_timeout=1h", "max_connections=200",
	"shared_preload_libraries=pg_stat_statements",
}

const (
	poolSize = 40
	// patience turns a hang into an error.
	patience = 15 * time.Minute
)

// lab is the server that all cases share.
type lab struct {
	server      *localserver.Postgres
	admin       *pgxpool.Pool
	profile     string
	description string
	release     release
	// stocked has the names of the stockpiles that are loaded.
	stocked map[string]bool
	// settings are those that the server has without a rig.
	settings []string
	rig      *rig
	// broker runs while the rig has Kafka.
	broker *broker
}

func openLab(ctx context.Context, profile string) (*lab, error) {
	track := "pg_stat_statements.track=none"
	if profile != "" {
		track = "pg_stat_statements.track=all"
	}
	usual := append(slices.Clone(settings), track)
	server, err := localserver.StartPostgres(usual...)
	if err != nil {
		return nil, err
	}
	l := &lab{server: server, profile: profile, stocked: map[string]bool{}, settings: usual}
	if l.admin, err = connect(ctx, server.URL("postgres")); err != nil {
		return nil, errors.Join(err, server.Close())
	}
	version, err := value[string](ctx, l.admin, "select split_part(current_setting('server_version'), ' ', 1)")
	if err == nil {
		_, err = l.admin.Exec(ctx, "create extension pg_stat_statements")
	}
	if err == nil && profile != "" {
		err = os.MkdirAll(profile, 0o755)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	l.description = fmt.Sprintf("PostgreSQL %s, %s, %d cores of %s shared by the server and the clients.",
		version, runtime.Version(), runtime.NumCPU(), processorName())
	return l, nil
}

func (l *lab) close() {
	l.admin.Close()
	if err := errors.Join(l.broker.close(), l.server.Close()); err != nil {
		log.Print(err)
	}
}

// trial is one run of one case, in a database of its own.
type trial struct {
	lab  *lab
	name string
	url  string
	pool *pgxpool.Pool
	// program is what its workers run.
	program string
}

func (l *lab) measure(ctx context.Context, c benchCase) (sample, error) {
	ctx, cancel := context.WithTimeout(ctx, c.lasts+patience)
	defer cancel()
	database := "bench"
	if c.aside {
		database = "aside"
	}
	template, err := l.template(ctx, c.stockpile)
	if err != nil {
		return nil, err
	}
	// Dropping a database also writes a checkpoint, so no run pays for the one before.
	for _, statement := range []string{"drop database if exists " + database + " with (force)", "create database " + database + template} {
		if _, err := l.admin.Exec(ctx, statement); err != nil {
			return nil, err
		}
	}
	t := &trial{lab: l, name: c.id(), url: l.server.URL(database), program: "/proc/self/exe"}
	if t.pool, err = connect(ctx, t.url); err != nil {
		return nil, err
	}
	defer t.pool.Close()
	if _, err := t.pool.Exec(ctx, "create table business (id bigint primary key, amount bigint not null)"); err != nil {
		return nil, err
	}
	s, err := c.run(ctx, t)
	if err == nil && l.profile != "" {
		err = l.printStatements(ctx)
	}
	return s, err
}

// settle ends the loading of a trial.
func (t *trial) settle(ctx context.Context) error {
	_, err := t.pool.Exec(ctx, "vacuum analyze")
	if err == nil && t.lab.profile != "" {
		_, err = t.lab.admin.Exec(ctx, "select pg_stat_statements_reset()")
	}
	return err
}

func (t *trial) profilePath() string {
	if t.lab.profile == "" {
		return ""
	}
	return filepath.Join(t.lab.profile, strings.NewReplacer("/", "-", " ", "-", ",", "").Replace(t.name)+".prof")
}

func (l *lab) printStatements(ctx context.Context) error {
	rows, _ := l.admin.Query(ctx, `
		select format('%7s ms %7s calls %8s rows %9s buffers  %s', round(total_exec_time), calls, rows,
		              shared_blks_hit + shared_blks_read, left(regexp_replace(query, '\s+', ' ', 'g'), 110))
		from pg_stat_statements order by total_exec_time desc limit 18`)
	lines, err := pgx.CollectRows(rows, pgx.RowTo[string])
	log.Print(strings.Join(lines, "\n"))
	return err
}

// walPosition is the number of WAL bytes written so far.
func (t *trial) walPosition(ctx context.Context) (float64, error) {
	return value[float64](ctx, t.pool, "select (pg_current_wal_insert_lsn() - '0/0')::float8")
}

func connect(ctx context.Context, url string) (*pgxpool.Pool, error) {
	return pgxpool.New(ctx, fmt.Sprintf("%s&pool_max_conns=%d", url, poolSize))
}

func value[T any](ctx context.Context, pool *pgxpool.Pool, query string, args ...any) (T, error) {
	var v T
	err := pool.QueryRow(ctx, query, args...).Scan(&v)
	return v, err
}

// await polls until done is true or fails.
func await(ctx context.Context, every time.Duration, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := sleep(ctx, every); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
