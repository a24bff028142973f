package dashboard_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/dashboard"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/testkit/testproxy"
)

func (s *shop) serveFrom(pool *pgxpool.Pool) {
	adm, err := admin.New(pool, admin.Config{}, nil)
	require.NoError(s.t, err)
	s.Handler, err = dashboard.New(adm, dashboard.Config{}, nil)
	require.NoError(s.t, err)
}

func (s *shop) assertEveryPageNamesTheDatabase() {
	want := fmt.Sprintf(`The database "%s" at 127\.0\.0\.1:\d+ did not answer within 2s\.`, s.Name)
	var all sync.WaitGroup
	for _, address := range []string{"", "messages", "blocked", "jobs", "subscription?group=billing", "message?id=1", "payload?id=1", "find?q=k", "requeue?state=dead"} {
		all.Go(func() {
			got := s.get(address)
			assert.Equal(s.t, http.StatusServiceUnavailable, got.Code, address)
			assert.Regexp(s.t, want, got.text(), address)
		})
	}
	assert.Regexp(s.t, want+" The change may still take effect", s.request(http.MethodPost, "pause?group=billing").text())
	all.Wait()
}

func TestEveryPageNamesAFrozenDatabase(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	proxy := testproxy.New(t, s.URL)
	s.serveFrom(testdb.Connect(t, proxy.URL, func(config *pgxpool.Config) { config.MaxConns = 4 }))
	require.Equal(t, http.StatusOK, s.get("messages").Code)
	proxy.Drop()
	s.assertEveryPageNamesTheDatabase()
	proxy.Resume()
	proxy.Cut()
	assert.Equal(t, http.StatusOK, s.get("messages").Code)
}

func TestEveryPageNamesALockedDatabase(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	_, err := s.Begin().Exec(t.Context(), `lock table outbox.messages, outbox.subscriptions`)
	require.NoError(t, err)
	s.serveFrom(testdb.Connect(t, s.URL))
	s.assertEveryPageNamesTheDatabase()
}

func TestASlowActionOnAFullPoolIsNotCutOff(t *testing.T) {
	t.Parallel()
	s := newShop(t, dashboard.Config{})
	s.subscribe("billing", "*")
	s.serveFrom(testdb.Connect(t, s.URL, func(config *pgxpool.Config) { config.MaxConns = 1 }))
	holder := s.Begin()
	_, err := holder.Exec(t.Context(), `select from outbox.subscriptions for update`)
	require.NoError(t, err)

	status := make(chan int, 1)
	go func() { status <- s.request(http.MethodPost, "pause?group=billing").Code }()
	s.Await(`select exists (select from pg_stat_activity
		where datname = current_database() and wait_event_type = 'Lock' and query_start < now() - interval '4 s')`)
	require.NoError(t, holder.Rollback(t.Context()))
	assert.Equal(t, http.StatusSeeOther, testdb.Receive(t, status))
}
