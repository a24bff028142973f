//go:build model

package model

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/store/operator"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// The functions of the schema call the clock by its bare names, so the search path can give them one
// that moves only when a step moves it. Its time is the one row of a sequence, which open transactions
// see at once. Column defaults were bound when they were made, and so are set again.
const installClock = `
	create schema clock;
	create sequence clock.microseconds minvalue 0;
	create function clock.clock_timestamp() returns timestamptz language sql volatile
		as $$ select timestamptz '2030-01-01Z' + pg_sequence_last_value('clock.microseconds') * interval '1 microsecond' $$;
	create function clock.now() returns timestamptz language plpgsql stable as $$ begin return clock.clock_timestamp(); end $$;
	create function clock.statement_timestamp() returns timestamptz language plpgsql stable as $$ begin return clock.clock_timestamp(); end $$;
	do $$
	declare
		statement text;
	begin
		for statement in
			select format('alter table outbox.%I alter %I set default clock.clock_timestamp()', table_name, column_name)
			from information_schema.columns where table_schema = 'outbox' and column_default ~ '(now|timestamp)\(\)$'
			union all
			select format('alter table outbox.%I set (autovacuum_enabled = false)', tablename) from pg_tables where schemaname = 'outbox'
		loop
			execute statement;
		end loop;
	end $$`

const emptyTables = `
	do $$ begin
		execute (select 'truncate ' || string_agg('outbox.' || tablename, ', ') || ' restart identity'
		         from pg_tables where schemaname = 'outbox' and tablename not in ('settings', 'outbox_migrations'));
	end $$`

// rig is a database that plays one sequence of steps after another.
type rig struct {
	ctx context.Context
	// Transactions take their connections from open. All else then keeps to one, and is planned once.
	pool, open *pgxpool.Pool
	store      operator.Store
}

func newRig(t *testing.T) *rig {
	db := testdb.New(t)
	db.Exec(installClock)
	db.Exec(`update outbox.settings set retention = $1`, retention)
	st, err := store.New("")
	require.NoError(t, err)
	adjust := func(config *pgxpool.Config) {
		config.ConnConfig.RuntimeParams["search_path"] = "clock, pg_catalog"
		// One goroutine drives all the connections, so a wait for a lock would never end.
		config.ConnConfig.RuntimeParams["lock_timeout"] = "3s"
	}
	return &rig{ctx: t.Context(), pool: testdb.Connect(t, db.URL, adjust), open: testdb.Connect(t, db.URL, adjust), store: operator.Store{Store: st}}
}

func (g *rig) exec(query string, args ...any) { must(g.pool.Exec(g.ctx, query, args...)) }

func (g *rig) setClock(now time.Duration) {
	g.exec(`select setval('clock.microseconds', $1)`, now.Microseconds())
}

func column[T any](g *rig, query string, args ...any) []T {
	return must(pgx.CollectRows(must(g.pool.Query(g.ctx, query, args...)), pgx.RowTo[T]))
}

// mutate rewrites the installed function that has the mutation's text.
func (g *rig) mutate(t *testing.T, m mutation) {
	var definition string
	m.text, m.broken = g.store.Render(m.text), g.store.Render(m.broken)
	require.NoError(t, g.pool.QueryRow(g.ctx, `
		select coalesce(string_agg(pg_get_functiondef(oid), ';'), '')
		from pg_proc where pronamespace = 'outbox'::regnamespace and strpos(prosrc, $1) > 0`, m.text).Scan(&definition))
	require.Equal(t, 1, strings.Count(definition, m.text), "the SQL must have %q once: find the safeguard, and update the mutation", m.text)
	_, err := g.pool.Exec(g.ctx, strings.Replace(definition, m.text, m.broken, 1))
	require.NoError(t, err)
}
