//go:build faults && unix

package faults

import (
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
	"github.com/watermill-outbox/outbox/internal/testkit/testproxy"
	"github.com/watermill-outbox/outbox/schema"
)

const (
	publishers = 2
	workers    = 3
	// patience is how long the suite waits for any progress before it calls that a hang.
	patience = time.Minute
)

var settings = []string{
	// The machine never crashes, so a write that has reached it is as good as flushed.
	"fsync=off", "full_page_writes=off",
	// The server seldom stays up for the default minute, and so would never vacuum.
	"autovacuum_naptime=1s",
	"max_connections=200", "wal_keep_size=256MB", "wal_retrieve_retry_interval=100ms",
}

// workload is what the processes do.
type workload struct {
	Rate    int     // messages a second, from all publishers
	Hot     float64 // the share of messages on a few keys
	Effects float64 // the share of messages whose handlers write in their transaction
	Slow    float64 // the share of runs that take some milliseconds
	Watched float64 // the share of refunds and jobs, which often fail, and whose outcomes are checked
	Ruled   bool    // events have tenants and priorities, and the group shipping has limits
}

// rig is the system under test: a database, and the processes that use it. The first
// publisher and the first worker reach it through the proxy.
type rig struct {
	t        *testing.T
	seed     uint64
	load     workload
	random   *rand.Rand
	dir      string
	log      *os.File
	recorder *Recorder
	children atomic.Int64
	program  string // that processes run at first

	server *localserver.Postgres
	pool   *pgxpool.Pool
	proxy  *testproxy.Proxy

	publishers, workers []*supervisor
	operator            *supervisor
	lasting             sync.WaitGroup // faults that have yet to end
	round               []int          // the faults that this round has left
	injected            int
}

// newRig installs the schema, applies the mutations, and starts everything.
func newRig(t *testing.T, seed uint64, load workload, mutations ...mutation) *rig {
	r := emptyRig(t, seed, load)
	for _, m := range get(schema.Migrations(schema.Config{})) {
		r.exec(m.SQL)
	}
	r.install("tables.sql")
	r.install("outcomes.sql")
	for _, m := range mutations {
		r.mutate(m)
	}
	r.start(get(os.Executable()), len(patterns))
	return r
}

// emptyRig has a server, and no schema or process.
func emptyRig(t *testing.T, seed uint64, load workload) *rig {
	r := &rig{t: t, seed: seed, load: load, random: rand.New(rand.NewPCG(seed, 0))}
	var err error
	r.dir, err = os.MkdirTemp("", "outbox-faults-")
	require.NoError(t, err)
	r.log, err = os.OpenFile(r.path("log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	require.NoError(t, err)
	r.recorder, err = NewRecorder(r.path("history"))
	require.NoError(t, err)
	t.Cleanup(r.removeFiles)

	server, err := localserver.StartPostgres(settings...)
	require.NoError(t, err)
	r.own(server)
	r.use(server)
	return r
}

// start runs the processes of a program whose workers have so many groups.
func (r *rig) start(program string, groups int) {
	r.program = program
	for i := range workers {
		r.workers = append(r.workers, r.supervise(working, r.addressFile(i == 0)))
	}
	r.awaitGroups(groups)
	for i := range publishers {
		r.publishers = append(r.publishers, r.supervise(publishing, r.addressFile(i == 0)))
	}
	r.operator = r.supervise(operating, r.addressFile(false))
	r.t.Cleanup(r.lasting.Wait)
}

// awaitGroups comes before publishing, since cleanup would take messages from a group that came late.
func (r *rig) awaitGroups(n int) {
	r.await(r.pool, `select count(*) = $1 from outbox.subscriptions`, n)
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) removeFiles() {
	require.NoError(r.t, r.log.Close())
	require.NoError(r.t, r.recorder.Close())
	if r.t.Failed() || *keep {
		r.t.Logf("the history and the logs are in %s", r.dir)
		return
	}
	require.NoError(r.t, os.RemoveAll(r.dir))
}

// own closes a server with the test, and keeps its log.
func (r *rig) own(server *localserver.Postgres) {
	name := r.path("postgres-" + filepath.Base(server.Dir) + ".log")
	require.NoError(r.t, os.Link(filepath.Join(server.Dir, "log"), name))
	r.t.Cleanup(func() { require.NoError(r.t, server.Close()) })
}

// use sends every new connection to a server.
func (r *rig) use(server *localserver.Postgres) {
	r.server, r.pool, r.proxy = server, r.connect(server), testproxy.New(r.t, server.URL("postgres"))
	for proxied, address := range map[bool]string{false: server.URL("postgres"), true: r.proxy.URL} {
		require.NoError(r.t, os.WriteFile(r.path("address"), []byte(get(url.Parse(address)).Host), 0o600))
		require.NoError(r.t, os.Rename(r.path("address"), r.addressFile(proxied)))
	}
}

func (r *rig) addressFile(proxied bool) string {
	if proxied {
		return r.path("proxied")
	}
	return r.path("direct")
}

func (r *rig) connect(server *localserver.Postgres) *pgxpool.Pool {
	pool, err := pgxpool.New(r.t.Context(), server.URL("postgres")+"&application_name=harness&default_transaction_read_only=off")
	require.NoError(r.t, err)
	r.t.Cleanup(pool.Close)
	return pool
}

// install runs each paragraph of a script by itself, so that it never waits for one table while it has locked another.
func (r *rig) install(name string) {
	script, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(r.t, err)
	for paragraph := range strings.SplitSeq(string(script), "\n\n") {
		r.exec(paragraph)
	}
}

func (r *rig) exec(query string, args ...any) {
	r.t.Helper()
	_, err := r.pool.Exec(r.t.Context(), query, args...)
	require.NoError(r.t, err)
}

func (r *rig) await(pool *pgxpool.Pool, query string, args ...any) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		var ok bool
		err := pool.QueryRow(r.t.Context(), query, args...).Scan(&ok)
		if ok {
			return
		}
		require.True(r.t, time.Now().Before(deadline), "still not true: %s (error: %v)", query, err)
	}
}

func collect[T any](r *rig, scan pgx.RowToFunc[T], query string, args ...any) []T {
	r.t.Helper()
	rows, _ := r.pool.Query(r.t.Context(), query, args...)
	values, err := pgx.CollectRows(rows, scan)
	require.NoError(r.t, err, query)
	return values
}

func (r *rig) count(query string) int {
	r.t.Helper()
	return collect(r, pgx.RowTo[int], query)[0]
}

// countDown polls a query until it yields 0 or less, or has been no lower for the given time.
func (r *rig) countDown(query string, limit time.Duration) (reached bool) {
	lowest, deadline := r.count(query), time.Now().Add(limit)
	for lowest > 0 && time.Now().Before(deadline) {
		time.Sleep(250 * time.Millisecond)
		if n := r.count(query); n < lowest {
			lowest, deadline = n, time.Now().Add(limit)
		}
	}
	return lowest <= 0
}

// unfinished lists what any group has yet to finish.
const unfinished = `
	select s.consumer_group, d.message_id, d::text as detail
	from outbox.deliveries d join outbox.subscriptions s on s.id = d.subscription_id
	union all
	select s.consumer_group, m.id, 'not admitted'
	from outbox.subscriptions s, outbox.messages m where not outbox.admitted(s, m.id, m.xid)`

// finish stops publishing, lets the same workers drain the outbox while they make
// progress, and gathers the history.
func (r *rig) finish(limit time.Duration) *History {
	r.lasting.Wait()
	for _, s := range r.publishers {
		s.retire(syscall.SIGTERM)
	}
	r.await(r.pool, `select count(*) = 0 from pg_stat_activity where application_name = $1`, publishing)
	r.countDown(`select count(*) from (`+unfinished+`) u`, limit)

	h := &History{Groups: r.load.groups()}
	h.Unfinished = collect(r, pgx.RowTo[string], `
		select format('group %s, log id %s: %s', consumer_group, message_id, detail) from (`+unfinished+`) u order by message_id`)
	for _, s := range append(slices.Clone(r.workers), r.operator) {
		s.retire(syscall.SIGTERM)
	}
	h.Unfinished = append(h.Unfinished, collect(r, pgx.RowTo[string], `
		select 'a tenant keeps a place: ' || t from outbox.tenants t where running <> 0 or opens_at > now() + interval '1 s'`)...)
	r.gather(h)
	return h
}

// explained matches the errors that faults cause in PostgreSQL. The server has no statement_timeout
// of its own, so such a timeout is a client's deadline, as a user's request to cancel is.
var explained = regexp.MustCompile(`the lease on message \d+ was lost|read-only transaction|connection is read-only|during recovery|` +
	`canceling (statement due to (user request|lock timeout|statement timeout)|autovacuum)|current transaction is aborted|conflict with recovery|canceling the wait|` +
	`job \d+ was cancelled|No space left on device|File too large`)

// unexplainedErrors returns the other errors in the servers' logs. Workers retry after any
// error, so a deadlock or a broken constraint might leave no mark on the history.
func (r *rig) unexplainedErrors() (lines []string) {
	for _, name := range get(filepath.Glob(r.path("postgres-*.log"))) {
		for line := range strings.Lines(string(get(os.ReadFile(name)))) {
			if (strings.Contains(line, "] ERROR: ") || strings.Contains(line, "] PANIC: ")) && !explained.MatchString(line) {
				lines = append(lines, line)
			}
		}
	}
	return lines[:min(len(lines), 30)]
}
