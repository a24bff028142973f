package inbox_test

import (
	"database/sql"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/testkit/testproxy"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestAConnectionThatBreaksAroundTheCommit(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		proxy := testproxy.New(t, r.URL)
		faulty := &rig{DB: &testdb.DB{Pool: testdb.Connect(t, proxy.URL)}, t: t, orm: r.orm}
		if r.sql != nil {
			var err error
			faulty.sql, err = sql.Open(r.driver, proxy.URL)
			require.NoError(t, err)
			t.Cleanup(func() { _ = faulty.sql.Close() })
		}
		cuts := make(chan (<-chan struct{}), 2)
		pending := map[string]func() <-chan struct{}{"before": proxy.CutBeforeCommit, "after": proxy.CutAfterCommit}
		var runs []string
		r.publish(keyed("k", "before"), keyed("k", "after"), keyed("k", "last"))
		r.consume(subscriber.Config{}, func(m *message.Message) error {
			runs = append(runs, m.UUID)
			err := faulty.write(m)
			if cut := pending[m.UUID]; cut != nil {
				delete(pending, m.UUID)
				cuts <- cut()
			}
			if m.UUID == "last" {
				assert.Equal(t, []string{"before", "before", "after", "last"}, runs)
			}
			return err
		}, faulty.middleware(noDedup))
		for range 2 {
			testdb.AwaitClosed(t, testdb.Receive(t, cuts))
		}
		r.AwaitDrained()
		assert.Equal(t, []string{"before", "after", "last"}, r.effects())
	})
}

func TestBehindPgBouncer(t *testing.T) {
	t.Parallel()
	r := newRig(t, "pgx")
	bouncer, err := r.Server.StartPgBouncer()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, bouncer.Close()) })
	r.Pool = testdb.Connect(t, bouncer.URL(r.Name), func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec })

	r.publish(keyed("k", "a"), keyed("k", "a"), keyed("k", "b"))
	r.consume(subscriber.Config{NoNotify: true}, r.write, r.middleware(inboxmw.Config{}))
	r.AwaitDrained()
	assert.Equal(t, []string{"a", "b"}, r.effects())
}
