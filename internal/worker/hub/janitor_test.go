package hub

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// aged returns an outbox with messages and inbox records of 6, 8 and 31 days, and a
// function that makes a pass. Nobody subscribes to the first 6,000 messages.
func aged(t *testing.T) (*testdb.DB, func() int64) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec(`
		insert into outbox.messages (topic, uuid, payload, published_at) select 'kept', '', '', now() - interval '1 year' from generate_series(1, 6000);
		insert into outbox.messages (topic, uuid, payload, published_at) select 't', d, '', now() - d * interval '1 day' from unnest('{31,8,6}'::int[]) d;
		insert into outbox.inbox select now() - d * interval '1 day', 'c', d from unnest('{31,8,6}'::int[]) d`)
	db.Exec(`select outbox.subscribe('g', 't', false, true, true)`)
	st, err := store.New("")
	require.NoError(t, err)
	in := &installation{store: st, hub: &hub{pool: db.Pool, gate: gate{turns: make(chan struct{}, 1)}}}
	return db, func() int64 {
		deleted, err := in.tidy(t.Context())
		require.NoError(t, err)
		return deleted
	}
}

func TestEachPeriodIsEnforced(t *testing.T) {
	db, sweep := aged(t)
	assert.EqualValues(t, 3, sweep())
	assert.Equal(t, []string{"6"}, testdb.Column[string](db, `select uuid from outbox.messages where topic = 't'`))
	assert.Equal(t, []string{"6", "8"}, testdb.Column[string](db, `select message_id from outbox.inbox order by 1`))
}

func TestSwitchedOff(t *testing.T) {
	db, sweep := aged(t)
	db.Exec(`update outbox.settings set retention = null, inbox_retention = null`)
	assert.Zero(t, sweep())
}

func TestNothingToDeleteLocksNoRow(t *testing.T) {
	db, sweep := aged(t)
	sweep()
	const lastLocker = `select xmax::text from outbox.settings`
	before := testdb.Value[string](db, lastLocker)
	assert.Zero(t, sweep())
	assert.Equal(t, before, testdb.Value[string](db, lastLocker))
}

func TestYieldsToAnotherCleanup(t *testing.T) {
	db, sweep := aged(t)
	other := db.Begin()
	_, err := other.Exec(t.Context(), `select outbox.sweep_messages(row(null, false, false, false, false), 0)`)
	require.NoError(t, err)
	assert.Zero(t, sweep())
	require.NoError(t, other.Rollback(t.Context()))
	assert.EqualValues(t, 3, sweep())
}
