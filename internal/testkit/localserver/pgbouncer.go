package localserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

// pgBouncerConfig pools by transaction. Taking turns among the server connections exposes
// any reliance on a session, which the usual reuse of the last one would hide.
const pgBouncerConfig = `[databases]
* = host=127.0.0.1 port=%d user=postgres

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
max_client_conn = 400
`

// PgBouncer is a throwaway pooler in transaction mode, in front of a Postgres.
type PgBouncer struct {
	Port int

	dir     string
	process *Process
}

// StartPgBouncer starts a pooler for all of p's databases.
func (p *Postgres) StartPgBouncer() (*PgBouncer, error) {
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		// Debian puts it where only root's PATH leads.
		if program, err = exec.LookPath("/usr/sbin/pgbouncer"); err != nil {
			return nil, errors.New(`pgbouncer was not found: run "make servers", or put it on PATH`)
		}
	}
	b := &PgBouncer{}
	if b.Port, err = FreePort(); err != nil {
		return nil, err
	}
	if b.dir, err = TempDir(); err != nil {
		return nil, err
	}
	if err = b.start(program, p.Port); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *PgBouncer) start(program string, serverPort int) error {
	config := filepath.Join(b.dir, "pgbouncer.ini")
	err := os.WriteFile(config, fmt.Appendf(nil, pgBouncerConfig, serverPort, b.Port), 0o644)
	if err != nil {
		return err
	}
	b.process, err = StartProcess(Command(b.dir, program, config), filepath.Join(b.dir, "log"), func(ctx context.Context) error {
		conn, err := pgconn.Connect(ctx, b.URL("postgres"))
		if err != nil {
			return err
		}
		return conn.Close(ctx)
	})
	return err
}

// URL leads through the pooler to a database.
func (b *PgBouncer) URL(database string) string {
	return fmt.Sprintf("postgres://postgres@127.0.0.1:%d/%s?sslmode=disable", b.Port, database)
}

// Close stops the pooler and deletes its files.
func (b *PgBouncer) Close() error {
	b.process.Stop(syscall.SIGKILL)
	return os.RemoveAll(b.dir)
}
