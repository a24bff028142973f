package schema_test

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/schema"
)

func TestWhatCallsTheReleasedPublishOutlastsTheUpgrade(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t).MigrateTo(1)
	calls := []string{`select * from a_view`, `select atomic()`, `select late_bound()`, `execute prepared`}
	for _, payload := range []string{`'1'`, `'1'::text`, `'1'::varchar`, `'1'::bytea`, `'1'::json`, `'1'::jsonb`} {
		for _, form := range []string{
			`'t', %s`, `'t', %s, 'key'`, `'t', %s, notify => false`, `payload => %s, topic => 't'`, `'t', %s, null, null, null, null, null, null, true`,
		} {
			calls = append(calls, fmt.Sprintf(`select outbox.publish(`+form+`)`, payload))
		}
	}
	db.Exec(fmt.Sprintf(`
		create view a_view as select outbox.publish('t', '1'::bytea);
		create function atomic() returns text language sql begin atomic select outbox.publish('t', '1'::jsonb); end;
		create function late_bound() returns text language plpgsql as $$ begin return outbox.publish('t', '1'); end $$;
		create role %s login; grant select on a_view to %[1]s;
		grant usage on schema outbox to %[1]s; grant insert on outbox.messages to %[1]s`, db.Name))
	// One session keeps its plans across the upgrade.
	session := testdb.Connect(t, db.URL, func(c *pgxpool.Config) { c.ConnConfig.User, c.MaxConns = db.Name, 1 })
	run := func(statements ...string) {
		for _, statement := range statements {
			_, err := session.Exec(t.Context(), statement)
			require.NoError(t, err, statement)
		}
	}
	run(`prepare prepared as select outbox.publish('t', '1'::json)`)
	run(calls...)
	db.MigrateTo(store.Version)
	run(calls...)
	run(`select outbox.publish('t', '1', tenant => 'acme', priority => 1)`, `select outbox.enqueue('$job/q/j', '1', tenant => 'acme')`)
	assert.Equal(t, 2*len(calls)+2, testdb.Value[int](db, `select count(*) from outbox.messages where payload = '1'`))
}

func TestAPublishThatWaitsForTheScriptGoesOnAfterIt(t *testing.T) {
	t.Parallel()
	db := testdb.Empty(t).MigrateTo(1)
	migrations, err := schema.Migrations(schema.Config{})
	require.NoError(t, err)
	script := holding(t, db, migrations[1].SQL+`; lock table outbox.messages`)

	published := make(chan error, 1)
	go func() {
		_, err := db.Pool.Exec(t.Context(), `select outbox.publish('t', p), outbox.publish('t', to_jsonb(p)) from unnest('{a,b}'::text[]) p`)
		published <- err
	}()
	db.Await(`select exists (select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock')`)
	require.NoError(t, script.Commit(t.Context()))
	require.NoError(t, testdb.Receive(t, published))
	assert.Equal(t, 4, testdb.Value[int](db, `select count(*) from outbox.messages`))
}
