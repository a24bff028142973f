package main

import (
	"context"
	_ "embed"
	"os"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
)

//go:embed outbox.yaml
var forwarderConfig []byte

// forwarderSession is the application_name of a forwarder's connections.
const forwarderSession = "forwarder"

// site is a shard with its two processes: PostgreSQL and "outbox forward".
type site struct {
	*shard
	admin  *admin.Admin
	server *localserver.Postgres

	command   string
	brokers   []string
	forwarder *localserver.Process
}

// start starts PostgreSQL, and opens the shard's accounts.
func (s *site) start(ctx context.Context, id int) (err error) {
	if s.server, err = localserver.StartPostgres(); err != nil {
		return err
	}
	pool, err := pgxpool.New(ctx, s.server.URL("postgres")+"&pool_max_conns=10")
	if err != nil {
		return err
	}
	if s.shard, err = newShard(ctx, id, pool); err != nil {
		pool.Close()
		return err
	}
	for account := range accountCount {
		if shardOf(account) != id {
			continue
		}
		if _, err := pool.Exec(ctx, `insert into accounts values ($1, $2)`, account, openingCents); err != nil {
			return err
		}
	}
	if s.admin, err = admin.New(pool, admin.Config{}, nil); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(s.server.Dir, "outbox.yaml"), forwarderConfig, 0o600)
}

func (s *site) startForwarder() (err error) {
	// With the default lease, what a killed forwarder held would wait for 30 s.
	cmd := localserver.OwnCommand(s.server.Dir, s.command, "forward", "--config", "outbox.yaml", "--lease", "5s")
	cmd.Env = []string{
		"DATABASE_URL=" + s.server.URL("postgres") + "&application_name=" + forwarderSession,
		"KAFKA_BROKERS=" + strings.Join(s.brokers, ","),
	}
	s.forwarder, err = localserver.StartProcess(cmd, s.forwarderLogPath(), func(ctx context.Context) error {
		return s.pool.QueryRow(ctx, `select from pg_stat_activity, outbox.subscriptions where application_name = $1`, forwarderSession).Scan()
	})
	return err
}

func (s *site) killForwarder() {
	s.forwarder.Stop(os.Kill)
	s.forwarder = nil
}

func (s *site) forwarderLogPath() string { return filepath.Join(s.server.Dir, "forwarder.log") }

func (s *site) forwarderLog() string {
	if s.server == nil {
		return ""
	}
	text, _ := os.ReadFile(s.forwarderLogPath()) // there is none before the first start
	return string(text)
}

// awaitForwarded returns once the outbox is empty, or has dead letters.
func (s *site) awaitForwarded(ctx context.Context) (dead int64, err error) {
	err = await(ctx, "an outbox to empty", func() (bool, error) {
		stats, err := s.admin.Stats(ctx)
		if err != nil {
			return false, err
		}
		dead = stats.Dead
		return dead > 0 || stats.Ready+stats.InFlight+stats.Scheduled+stats.Retrying+stats.Blocked == 0, nil
	})
	return dead, err
}

func (s *site) close() error {
	s.killForwarder()
	if s.shard != nil {
		s.pool.Close()
	}
	if s.server == nil {
		return nil
	}
	return s.server.Close()
}
