//go:build languages

package languages

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestMain(m *testing.M) { testdb.Main(m) }

type Order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	Cents    int64  `json:"cents"`
}

func TestExamples(t *testing.T) {
	// The text has what a driver might take for a placeholder, a quote or an escape.
	committed := Order{ID: "Bestellung-ü-注文", Customer: "Zoë O'Neil 🛒 \"%s\" 100% $1 \\x41\n", Cents: 1250}
	undone := Order{ID: "undone", Customer: "Zoë", Cents: 100_001}
	for _, example := range examples {
		t.Run(path.Base(example), func(t *testing.T) {
			t.Parallel()
			db := testdb.New(t)
			output, err := place(t, db, example, undone)
			require.Error(t, err)
			require.Contains(t, output, "over the credit limit")
			output, err = place(t, db, example, committed)
			require.NoError(t, err, output)

			assert.Equal(t, []string{committed.ID}, testdb.Column[string](db, `select id from orders`))
			assert.Equal(t, []int64{3, 4}, testdb.Column[int64](db, `select id from outbox.messages order by id`),
				"the first run wrote two messages, and its rollback took them back")

			event, key := receiveEvent(t, db)
			assert.Equal(t, committed, event)
			assert.Equal(t, committed.ID, key)
			assert.Equal(t, []Order{committed}, runJobs(t, db))
			db.AwaitDrained()
		})
	}
}

// place runs an example with the packages that scripts/languages.sh has installed.
func place(t *testing.T, db *testdb.DB, example string, order Order) (output string, err error) {
	t.Helper()
	cache, err := filepath.Abs(root + ".cache/languages")
	require.NoError(t, err)
	require.DirExists(t, cache, "run scripts/languages.sh")
	argument, err := json.Marshal(order)
	require.NoError(t, err)

	program, script := filepath.Join(cache, "python", "bin", "python"), root+example
	if path.Ext(example) == ".mjs" {
		// Node looks for packages beside the script.
		dir := t.TempDir()
		program, script = "node", filepath.Join(dir, path.Base(example))
		require.NoError(t, os.WriteFile(script, []byte(read(t, example)), 0o600))
		require.NoError(t, os.Symlink(filepath.Join(cache, "node", "node_modules"), filepath.Join(dir, "node_modules")))
	}
	cmd := exec.CommandContext(t.Context(), program, script, string(argument))
	cmd.Env = append(os.Environ(), "DATABASE_URL="+db.URL, "PYTHONUTF8=1")
	printed, err := cmd.CombinedOutput()
	return string(printed), err
}

func receiveEvent(t *testing.T, db *testdb.DB) (order Order, key string) {
	t.Helper()
	sub, err := subscriber.New(db.Pool, subscriber.Config{ConsumerGroup: "billing"}, nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, sub.Close()) })
	messages, err := sub.Subscribe(t.Context(), "order.placed")
	require.NoError(t, err)
	msg := testdb.Receive(t, messages)
	defer msg.Ack()
	require.NoError(t, json.Unmarshal(msg.Payload, &order))
	return order, outbox.Key(msg)
}

func runJobs(t *testing.T, db *testdb.DB) (sent []Order) {
	t.Helper()
	send := func(_ context.Context, order Order) error {
		sent = append(sent, order)
		return nil
	}
	sendReceipt := jobs.Define("send-receipt", send, jobs.Config{Queue: "mail"})
	worker, err := jobs.NewWorker(db.Pool, []jobs.Definition{sendReceipt}, jobs.WorkerConfig{}, nil)
	require.NoError(t, err)
	require.NoError(t, worker.Burst(t.Context()))
	return sent
}
