package main

import (
	"bytes"
	"context"
	"io"
	"log"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/examples/internal/demo"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// screen is what the demo has printed.
type screen struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// await returns the first text that matches a pattern, once there is one.
func (s *screen) await(t *testing.T, pattern string) string {
	t.Helper()
	re := regexp.MustCompile(pattern)
	require.Eventually(t, func() bool { return re.MatchString(s.String()) }, testdb.Patience, 5*time.Millisecond, "no %s in:\n%s", pattern, s)
	return re.FindString(s.String())
}

// start runs the demo. The channel yields its result.
func start(ctx context.Context, url string, play demo.Scene) (*screen, <-chan error) {
	out, done := &screen{}, make(chan error, 1)
	go func() { done <- demo.Run(ctx, "shop", url, log.New(out, "", 0), play) }()
	return out, done
}

func schemas(db *testdb.DB) []string {
	return testdb.Column[string](db, `select nspname::text from pg_namespace where nspname !~ '^pg_|^information_schema$' order by 1`)
}

func TestTheDemoRunsOnAThrowawayServer(t *testing.T) {
	t.Parallel()
	var dir string
	out, done := start(t.Context(), "", func(ctx context.Context, db *demo.Database, out *log.Logger) error {
		dir = db.Server.Dir
		return checkedRun(ctx, db, out)
	})
	require.NoError(t, testdb.Receive(t, done), out)
	for _, line := range []string{
		"order-4  ROLLED BACK", "order-1  order.packed   FAILED with 500", "receipt  order-2  FAILED", "order-1  order.placed   seen before",
		"ok  the partner has every event of the 6 committed orders, in order, despite 3 failures",
	} {
		assert.Contains(t, out.String(), line)
	}
	assert.NoDirExists(t, dir)
}

func TestTheDemoLeavesAUsersDatabaseAsItWas(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec(`create table orders as select 1 as id, outbox.publish('order.placed', 'mine') as event`)

	_, first := start(t.Context(), db.URL, checkedRun)
	_, second := start(t.Context(), db.URL+"&search_path=public", checkedRun)
	require.NoError(t, testdb.Receive(t, first))
	require.NoError(t, testdb.Receive(t, second))

	assert.Equal(t, []string{"outbox", "public"}, schemas(db))
	assert.Equal(t, []string{"orders"}, testdb.Column[string](db, `select tablename::text from pg_tables where schemaname = 'public'`))
	assert.Equal(t, []int{1, 1, 0}, testdb.Value[[]int](db,
		`select array[(select count(*) from orders), (select count(*) from outbox.messages), (select count(*) from outbox.subscriptions)]`))
}

func TestAnInterruptedDemoCleansUpAndFails(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	err := demo.Run(ctx, "shop", db.URL, log.New(writerFunc(func(line string) {
		if strings.Contains(line, "order-3  committed") {
			interrupt()
		}
	}), "", 0), checkedRun)
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, []string{"public"}, schemas(db))
}

type writerFunc func(string)

func (f writerFunc) Write(p []byte) (int, error) {
	f(string(p))
	return len(p), nil
}

func TestAnUnusableURLSaysWhatToDo(t *testing.T) {
	t.Parallel()
	_, done := start(t.Context(), testdb.Empty(t).Server.URL("missing"), checkedRun)
	err := testdb.Receive(t, done)
	require.ErrorContains(t, err, `"missing" does not exist`)
	require.ErrorContains(t, err, "unset it for a throwaway one")
}

func TestAURLInQuotesIsRefused(t *testing.T) {
	db := testdb.Empty(t)
	t.Setenv("PGHOST", "127.0.0.1")
	t.Setenv("PGPORT", strconv.Itoa(db.Server.Port))
	t.Setenv("PGUSER", "postgres")
	_, done := start(t.Context(), strconv.Quote(strings.Replace(db.URL, "@", ":hunter2@", 1)), checkedRun)
	err := testdb.Receive(t, done)
	require.ErrorContains(t, err, "DATABASE_URL: it is in quotes")
	require.NotContains(t, err.Error(), "hunter2")
}

func TestTheChecksCatchEachWrongOutcome(t *testing.T) {
	t.Parallel()
	committed := []order{{ID: 1, Customer: "a", Total: 10}, {ID: 2, Customer: "a", Total: 5}}
	require.NoError(t, expect(committed).compare(expect(committed)))
	for name, spoil := range map[string]func(*outcome){
		"lost event":        func(o *outcome) { o.events["order-1"] = o.events["order-1"][:2] },
		"out of order":      func(o *outcome) { o.events["order-1"] = []string{"order.placed", "order.shipped", "order.packed"} },
		"rolled-back event": func(o *outcome) { o.events["order-4"] = []string{"order.placed"} },
		"second receipt":    func(o *outcome) { o.receipts = []int{1, 2, 2} },
		"double points":     func(o *outcome) { o.points["a"] += 10 },
	} {
		got := expect(committed)
		spoil(&got)
		assert.Error(t, got.compare(expect(committed)), name)
	}
}

func TestTheLiveDemoHasDeadLettersThatSucceedWhenRequeued(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	out, done := start(ctx, db.URL, liveRun)
	url, schema := out.await(t, `http://127\.0\.0\.1:\d+/`), out.await(t, `shop_demo_\w+`)
	db.Await(`select count(*) = 3 from ` + schema + `.deliveries where state = 'dead'`)

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"messages?state=dead", nil)
	require.NoError(t, err)
	reply, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	page, err := io.ReadAll(reply.Body)
	require.NoError(t, err)
	require.NoError(t, reply.Body.Close())
	assert.Contains(t, string(page), "order-14")

	adm, err := admin.New(db.Pool, admin.Config{Schema: schema}, nil)
	require.NoError(t, err)
	brands, err := adm.Tenants(ctx, admin.Ref{Group: "jobs", Pattern: "$job/mail/*"}, admin.TenantFilter{}, admin.Page{})
	require.NoError(t, err)
	require.NotEmpty(t, brands.Tenants)
	assert.Equal(t, admin.Limit{Count: 5, PerSeconds: 1}, brands.Tenants[0].Limits.TenantRate)

	_, err = adm.Requeue(ctx, admin.Filter{State: admin.Dead}, admin.Options{})
	require.NoError(t, err)
	db.Await(`select not exists (select from ` + schema + `.deliveries d join ` + schema + `.messages m on m.id = d.message_id
		where m.key in ('order-3', 'order-9', 'order-14'))`)

	interrupt()
	require.NoError(t, testdb.Receive(t, done))
	assert.Equal(t, []string{"public"}, schemas(db))
}

func TestTheLiveDemoHasAnOutageAndRecovers(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	clock := make(chan time.Time, 1)
	out, done := start(ctx, db.URL, func(ctx context.Context, db *demo.Database, out *log.Logger) error {
		return liveRunBy(ctx, db, out, func(time.Duration) <-chan time.Time { return clock })
	})
	out.await(t, `http://127\.0\.0\.1:\d+/`)
	parked := `(select count(*) from ` + out.await(t, `shop_demo_\w+`) + `.deliveries where waits_for <> '' and last_error like '%503%')`

	clock <- time.Now()
	out.await(t, "The partner is down")
	db.Await(`select ` + parked + ` > 0`)
	clock <- time.Now()
	out.await(t, "The partner is back")
	db.Await(`select ` + parked + ` = 0`)

	interrupt()
	require.NoError(t, testdb.Receive(t, done))
}
