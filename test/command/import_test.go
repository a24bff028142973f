package command_test

import (
	"fmt"
	"strings"
	"testing"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestImportWatermillSQL(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	var messages message.Messages
	for i, payload := range []string{`{"order": {"id": "a"}}`, `{"order": {"id": 9007199254740993}}`, `"` + strings.Repeat("x", 200) + `"`, `{}`} {
		messages = append(messages, message.NewMessage(fmt.Sprint("u", i+1), []byte(payload)))
		messages[i].Metadata.Set("tenant", "acme")
	}
	tables, offsets := wmsql.DefaultPostgreSQLSchema{}, wmsql.DefaultPostgreSQLOffsetsAdapter{}
	insert, err := tables.InsertQuery("orders", messages)
	require.NoError(t, err)
	for _, q := range []wmsql.Query{
		tables.SchemaInitializingQueries("orders")[0], offsets.SchemaInitializingQueries("orders")[0], insert,
		offsets.BeforeSubscribingQueries("orders", "billing")[0], offsets.BeforeSubscribingQueries("orders", "email")[0],
	} {
		db.Exec(q.Query, q.Args...)
	}
	db.Exec(`update watermill_offsets_orders set offset_acked = 1, last_processed_transaction_id = (select transaction_id from watermill_orders limit 1)
		where consumer_group = 'email'`)
	run := func(args ...string) invocation {
		return invoke(t, append([]string{"import", "watermill-sql", "--database-url", db.URL, "--topic", "orders"}, args...)...)
	}

	got := run("--group", "biling")
	assert.Equal(t, exitFailure, got.code)
	assert.Contains(t, got.stderr, `groups that have: ["billing" "email"]`)

	assert.Equal(t, invocation{
		stdout: "Would import 4 messages: 2 with a key, 0 out of envelopes.\nTOPIC   MESSAGES\norders  4\n",
		stderr: "The backlog has 4 rows.\n" +
			"No key for 2 messages: only a serial subscription keeps those in order. See --key-metadata and --key-field.\n" +
			"Group \"email\" is 1 row ahead, and will receive those again from the outbox.\n",
	}, run("--group", "billing", "--key-field", "order.id", "--dry-run"))

	got = run("--group", "billing", "--key-field", "order.id", "--max-payload-bytes", "100")
	assert.Equal(t, exitFailure, got.code)
	assert.Contains(t, got.stdout, "Imported 2 messages")
	assert.Contains(t, got.stderr, "leave it behind with --skip 3")

	got = run("--group", "billing", "--key-metadata", "tenant", "--skip", "3", "--json")
	assert.Zero(t, got.code, got.stderr)
	assert.JSONEq(t, `{"imported": 1, "topics": {"orders": 1}, "unwrapped": 0, "keyed": 1, "skipped": 1, "remaining": 0, "other_groups": {}}`, got.stdout)
	assert.Equal(t, []string{"u1 a", "u2 9007199254740993", "u4 acme"}, testdb.Column[string](db, `select uuid || ' ' || key from outbox.messages order by id`))
}
