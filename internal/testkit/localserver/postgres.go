package localserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
)

// PostgresBin returns the directory of PostgreSQL's server programs: PG_BIN if that is
// set, or else the first found on PATH or in Debian's, Red Hat's and Homebrew's places.
func PostgresBin() (string, error) {
	if dir := os.Getenv("PG_BIN"); dir != "" {
		return filepath.Abs(dir)
	}
	if initdb, err := exec.LookPath("initdb"); err == nil {
		initdb, err = filepath.EvalSymlinks(initdb)
		return filepath.Dir(initdb), err
	}
	for _, place := range []string{"/usr/lib/postgresql/*", "/usr/pgsql-*", "/opt/homebrew/opt/postgresql*", "/usr/local/opt/postgresql*"} {
		if found, _ := filepath.Glob(place + "/bin/initdb"); len(found) > 0 {
			return filepath.Dir(slices.Max(found)), nil
		}
	}
	return "", errors.New(`PostgreSQL's initdb was not found: run "make servers", or set PG_BIN to its directory`)
}

// Postgres is a throwaway cluster whose superuser postgres needs no password.
type Postgres struct {
	Bin  string // the directory of its programs
	Dir  string // holds the directory data, and the log
	Port int

	settings []string
	mu       sync.Mutex
	process  *Process
}

// StartPostgres makes a cluster and starts it. Each setting is "name=value".
func StartPostgres(settings ...string) (*Postgres, error) {
	return startPostgres(settings, "initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
}

// StartStandby starts a streaming replica of p.
func (p *Postgres) StartStandby(settings ...string) (*Postgres, error) {
	return startPostgres(settings, "pg_basebackup", "--dbname="+p.URL("postgres"), "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
}

// startPostgres starts a server on the data directory that program makes.
func startPostgres(settings []string, program string, args ...string) (*Postgres, error) {
	bin, err := PostgresBin()
	if err != nil {
		return nil, err
	}
	p := &Postgres{Bin: bin, settings: settings}
	if p.Dir, err = TempDir(); err != nil {
		return nil, err
	}
	if output, err := p.Command(program, append(args, "--pgdata=data")...).CombinedOutput(); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w\n%s", program, err, output), p.Close())
	}
	if p.Port, err = FreePort(); err == nil {
		err = p.Start()
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// Command prepares one of PostgreSQL's programs to run in p.Dir, as the server's user.
func (p *Postgres) Command(program string, args ...string) *exec.Cmd {
	return Command(p.Dir, filepath.Join(p.Bin, program), args...)
}

// URL leads to a database of the cluster.
func (p *Postgres) URL(database string) string {
	return fmt.Sprintf("postgres://postgres@127.0.0.1:%d/%s?sslmode=disable", p.Port, database)
}

// Start starts the server, on the same port as before, unless it is running.
func (p *Postgres) Start() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.process != nil {
		return nil
	}
	args := []string{"-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(p.Port), "-c", "unix_socket_directories="}
	for _, setting := range p.settings {
		args = append(args, "-c", setting)
	}
	var err error
	p.process, err = StartProcess(p.Command("postgres", args...), filepath.Join(p.Dir, "log"), func(ctx context.Context) error {
		conn, err := pgconn.Connect(ctx, p.URL("postgres"))
		if err != nil {
			return err
		}
		return conn.Close(ctx)
	})
	return err
}

// Restart is Stop and Start, with these settings in place of the earlier ones.
func (p *Postgres) Restart(settings ...string) error {
	p.Stop()
	p.mu.Lock()
	p.settings = settings
	p.mu.Unlock()
	return p.Start()
}

// Stop is a fast shutdown: it ends every session and writes a checkpoint.
func (p *Postgres) Stop() { p.stop(os.Interrupt) }

// Crash is an immediate shutdown, after which the server must recover from its WAL.
func (p *Postgres) Crash() { p.stop(syscall.SIGQUIT) }

func (p *Postgres) stop(signal os.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.process.Stop(signal)
	p.process = nil
}

// Close stops the server and deletes its files.
func (p *Postgres) Close() error {
	p.Crash()
	return os.RemoveAll(p.Dir)
}
