//go:build upgrade && unix

package upgrade

import (
	"flag"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

var (
	released = flag.String("released", "", "the `commit` to upgrade from")
	messages = flag.Int("messages", 300_000, "the size of the log")
)

// patience is enough to build an index on a large log.
const patience = 10 * testdb.Patience

func TestMain(m *testing.M) { testdb.Main(m) }

// shop is an installation of the old release, with the roles that its manual describes.
type shop struct {
	*testdb.DB
	t *testing.T
}

func (s shop) as(role string) string {
	address, err := url.Parse(s.URL)
	require.NoError(s.t, err)
	address.User = url.User("outbox_" + role)
	return address.String()
}

func openShop(t *testing.T, old release) shop {
	s := shop{testdb.Dedicated(t, "fsync=on", "full_page_writes=on", "max_wal_size=4GB"), t}
	s.Exec(`create role outbox_owner login; create role outbox_publisher login; create role outbox_worker login; create role outbox_operator login;
		grant create on database postgres to outbox_owner;
		alter role outbox_publisher set lock_timeout = '1s';
		create table sent (key text, n integer);
		create table handled (place bigint generated always as identity, key text, n integer, worker text);
		grant insert on sent, handled to public`)
	start(t, s.as("owner"), old.command, "migrate").succeeds()
	manual, err := os.ReadFile(filepath.Join(old.tree, "docs/deployment.md"))
	require.NoError(t, err)
	s.Exec(strings.Join(regexp.MustCompile(`(?m)^grant .*;$`).FindAllString(string(manual), -1), "\n"))
	s.Fill(*messages).Exec(`vacuum analyze`)
	return s
}

// awaitWork waits until each of the workers has handled some more.
func (s shop) awaitWork(workers ...string) {
	since := testdb.Value[int64](s.DB, `select coalesce(max(place), 0) from handled`)
	for _, worker := range workers {
		s.Await(`select count(*) >= 50 from handled where place > $1 and worker = $2`, since, worker)
	}
}

// limitOldWorkers holds them to a rate, and then lets them at the backlog that has built up with two places.
func (s shop) limitOldWorkers() {
	override := func(set string) {
		s.Exec(`select outbox.override_limits(id, null, $1, '{rate,concurrency}') from outbox.subscriptions where consumer_group = 'shop'`, set)
	}
	const shop = `(select id from outbox.subscriptions where consumer_group = 'shop')`
	override(`{"rate": {"count": 1, "per_us": 3600000000}}`)
	s.Await(`select opens_at is not null and not exists (select from outbox.leases where subscription_id = s.id) from outbox.subscriptions s where id = ` + shop)
	handled := testdb.Value[int](s.DB, `select count(*) from handled`)
	s.Await(`select count(*) > 100 from outbox.deliveries where subscription_id = ` + shop)
	assert.Equal(s.t, handled, testdb.Value[int](s.DB, `select count(*) from handled`))

	s.Exec(`alter table handled add beside bigint;
		create function note_beside() returns trigger language plpgsql security definer as $$ begin
			new.beside := (select count(*) from outbox.deliveries where state = 'leased' and subscription_id = ` + shop + `);
			return new;
		end $$;
		create trigger note_beside before insert on handled for each row execute function note_beside()`)
	override(`{"concurrency": 2}`)
	s.awaitWork("old")
	assert.Equal(s.t, 2, testdb.Value[int](s.DB, `select max(beside) from handled`))
	s.Exec(`drop trigger note_beside on handled`)
	override(`{}`)
}

func TestRollingUpgrade(t *testing.T) {
	old, current := buildCommit(t, *released), build(t, "../..", "app")
	s := openShop(t, old)
	owner, operator := s.as("owner"), s.as("operator")
	workers := []*process{start(t, s.as("worker"), old.app, "work", "old"), start(t, s.as("worker"), old.app, "work", "old")}
	publishers := []*process{start(t, s.as("publisher"), old.app, "publish", "old")}
	s.Exec(`select outbox.publish('order.created', 'not a number', key => 'jammed'), outbox.publish('order.created', '1', key => 'jammed');
		insert into sent values ('jammed', 1)`)
	s.awaitWork("old")
	long := s.Begin()
	_, err := long.Exec(t.Context(), `select outbox.publish('order.created', '1', key => 'late'); insert into sent values ('late', 1)`)
	require.NoError(t, err)

	// The new release runs as soon as the script has, while the indexes wait for the long transaction.
	began := time.Now()
	waiting := fmt.Sprint("waiting for the transaction of server process ", long.Conn().PgConn().PID())
	migration := start(t, owner, current.command, "migrate")
	migration.await(waiting)
	t.Logf("interrupted after %s:\n%s", time.Since(began).Round(time.Millisecond), migration.signal(syscall.SIGINT).output())
	assert.Contains(t, start(t, operator, current.command, "migrate", "status").succeeds(), "can be used")
	s.Exec(`select outbox.cancel('$job/default/job', outbox.enqueue('$job/default/job', '"cannot be decoded"'))`)
	s.Await(`select count(distinct kind) = 2 from outbox.history where kind in ('cancelled', 'failed')`) // by old workers
	s.limitOldWorkers()
	workers = append(workers, start(t, s.as("worker"), current.app, "work", "new"))
	publishers = append(publishers, start(t, s.as("publisher"), current.app, "publish", "new"))
	s.awaitWork("old", "new")

	migration = start(t, owner, current.command, "migrate")
	migration.await(waiting)
	migration.signal(syscall.SIGKILL)
	migration = start(t, owner, current.command, "migrate")
	migration.await("Another session is at work on the log's indexes: " + waiting)
	s.awaitWork("old", "new")
	require.NoError(t, long.Commit(t.Context()))
	began = time.Now()
	output := migration.succeeds()
	t.Logf("finished %s after the long transaction:\n%s", time.Since(began).Round(time.Millisecond), output)
	assert.Equal(t, testdb.New(t).Catalog(), s.Catalog())

	// The old release can still start, and operate.
	workers[0].signal(syscall.SIGTERM).succeeds()
	workers[0] = start(t, s.as("worker"), old.app, "work", "restarted")
	s.awaitWork("old", "new", "restarted")
	operate := func(args ...string) string { return start(t, operator, old.command, args...).succeeds() }
	assert.Contains(t, operate("migrate", "status"), "newer than")
	assert.Contains(t, operate("stats"), "shop")
	assert.Contains(t, operate("list", "--key", "jammed"), "not a number")
	operate("requeue", "--key", "jammed")
	s.Await(`select exists (select from outbox.deliveries where state = 'dead')`)
	operate("discard", "--key", "jammed", "--state", "dead")
	assert.Contains(t, start(t, operator, current.command, "list", "--outcome", "discarded").succeeds(), "jammed")
	operate("cleanup")

	for _, p := range publishers {
		t.Log(p.signal(syscall.SIGTERM).succeeds())
	}
	s.AwaitDrained()
	for _, p := range workers {
		t.Log(regexp.MustCompile(`(?m)^.*ERROR.*$`).FindAllString(p.signal(syscall.SIGTERM).succeeds(), -1))
	}
	assert.Empty(t, testdb.Column[string](s.DB, `
		select key from (select key, array_agg(n order by n) as sent from sent group by key) s
		full join (select key, array_agg(n order by place) as handled from handled group by key) h using (key)
		where sent is distinct from handled`), "keys with a message that was lost, repeated or overtaken")
	t.Log("handled by worker:", testdb.Column[string](s.DB, `select worker || ' ' || count(*) from handled group by worker`))
}
