package publisher_test

import (
	"testing"
	"time"

	"github.com/watermill-outbox/outbox"

	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestSQLFunctionStoresEachKindOfPayload(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	for literal, want := range map[string]string{
		`'{"id":  42, "é": "\\x"}'`: `{"id":  42, "é": "\\x"}`,
		`''`:                        "",
		`'\x00ff'::text`:            `\x00ff`,
		`'\x00ff'::bytea`:           "\x00\xff",
		`'{"id":  42}'::json`:       `{"id":  42}`,
		`jsonb_build_object('a',1)`: `{"a": 1}`,
	} {
		id := testdb.Value[string](db, "select outbox.publish('t', "+literal+")")
		require.Regexp(t, "^[0-9a-f-]{36}$", id)
		require.Equal(t, want, string(testdb.Value[[]byte](db, "select payload from outbox.messages where uuid = $1", id)), literal)
	}
}

func TestSQLFunctionOptions(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	wakeUps := listen(t, db)
	for _, payload := range []string{"'{}'", "'{}'::bytea", "'{}'::json", "'{}'::jsonb"} {
		db.Exec("truncate outbox.messages")
		require.Equal(t, "a", testdb.Value[string](db, `select outbox.publish('loud', `+payload+`,
			key => 'k', metadata => '{"n": "v"}', delay => '1 hour', max_attempts => 3, uuid => 'a')`))
		db.Exec(`select outbox.publish('quiet', ` + payload + `, run_at => '2999-01-01Z', notify => false)`)
		require.Equal(t, []bool{true, true}, testdb.Column[bool](db, `select case topic
			when 'loud' then (key, metadata, max_attempts) = ('k', '{"n": "v"}', 3) and due_at - published_at between '59 min' and '61 min'
			else key = '' and due_at = '2999-01-01Z' end from outbox.messages`), payload)
		require.Equal(t, []string{"loud"}, wakeUps())
	}
}

func TestSQLFunctionInATrigger(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec(`create table orders (id int check (id < 3));
		create function announce() returns trigger language plpgsql as $$
		begin perform outbox.publish('order.created', to_jsonb(new), uuid => new.id::text); return new; end $$;
		create trigger announce before insert on orders for each row execute function announce()`)
	db.Exec("insert into orders values (1), (2)")
	_, err := db.Pool.Exec(t.Context(), "insert into orders values (0), (3)")
	require.Error(t, err)
	require.Equal(t, []string{"1", "2"}, logged(db))
}

func TestSQLFunctionRefusesBadInputByName(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	for arguments, want := range map[string]string{
		"null, ''":                           "topic is empty",
		"'', ''":                             "topic is empty",
		"repeat('é', 128), ''":               "topic has 256 bytes",
		"'a.*', ''":                          "contains *",
		"'t', null":                          "payload is NULL",
		"'t', repeat('p', 16777217)":         "payload has 16777217 bytes",
		"'t', '', repeat('k', 1025)":         "key has 1025 bytes",
		"'t', '', uuid => repeat('u', 256)":  "UUID has 256 bytes",
		"'t', '', metadata => '[]'":          "object whose values are strings",
		"'t', '', metadata => 'null'":        "object whose values are strings",
		`'t', '', metadata => '{"n":1}'`:     "object whose values are strings",
		`'t', '', metadata => '{"n":null}'`:  "object whose values are strings",
		`'t', '', metadata => '{"n":["a"]}'`: "object whose values are strings",
		"'t', '', metadata => jsonb_build_object('n', repeat('v', 65536))":          "metadata has",
		"'t', '', metadata => jsonb_build_object('_outbox_key', repeat('k', 1025))": "key has 1025 bytes",
		`'t', '', metadata => '{"_outbox_max_attempts":"0"}'`:                       "max_attempts 0",
		`'t', '', metadata => '"text"'`:                                             "object whose values are strings",
		"'t', '', delay => '1 s', run_at => now()":                                  "not both",
		"'t', '', run_at => 'infinity'":                                             "due time",
		"'t', '', max_attempts => 0":                                                "max_attempts 0",
	} {
		_, err := db.Pool.Exec(t.Context(), "select outbox.publish("+arguments+")")
		require.ErrorContains(t, err, want, arguments)
		require.ErrorContains(t, err, "22023", arguments)
	}
	require.Empty(t, logged(db))
}

func TestSQLFunctionTakesTheKeyFromMetadata(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	db.Exec(`select outbox.publish('t', '', metadata => '{"_outbox_key": "copied", "a": "b"}'),
		outbox.publish('t', '', key => 'given', metadata => '{"_outbox_key": "copied"}')`)
	require.Equal(t, []string{`copied {"a": "b"}`, "given"}, testdb.Column[string](db, `select concat_ws(' ', key, metadata) from outbox.messages order by id`))
}

func TestSQLFunctionTakesTheOtherOptionsFromMetadata(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	for _, delay := range []time.Duration{90*time.Minute + 1500*time.Millisecond, 100 * time.Hour, 20 * time.Millisecond, 5 * time.Microsecond} {
		msg := newMessage(delay.String())
		outbox.SetDelay(msg, delay)
		outbox.SetMaxAttempts(msg, 3)
		db.Exec(`select outbox.publish('t', '', metadata => $1, uuid => $2)`, msg.Metadata, msg.UUID)
		require.True(t, testdb.Value[bool](db, `select metadata is null and max_attempts = 3 and due_at - $2::interval between published_at - interval '10 s' and published_at + interval '10 s'
			from outbox.messages where uuid = $1`, msg.UUID, delay), delay)
	}
	db.Exec(`select outbox.publish('t', '', metadata => '{"_outbox_run_at": "2999-01-01T00:00:00Z"}', uuid => 'timed')`)
	require.True(t, testdb.Value[bool](db, `select due_at = '2999-01-01Z' from outbox.messages where uuid = 'timed'`))
}
