package command_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/test/internal/kafkatest"
)

func writeForwardConfig(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "outbox.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestForwardBurst(t *testing.T) {
	t.Parallel()
	db, cluster := testdb.New(t), kafkatest.Start(t, kfake.SeedTopics(1, "t"))
	db.Exec(`select outbox.publish('t', '', key => (i % 7)::text) from generate_series(1, 100) i`)
	db.Exec(`select outbox.publish('t', '', delay => '1 hour'), outbox.publish('stray', '')`)
	config := writeForwardConfig(t, `
destinations: {bus: {type: kafka, brokers: "`+cluster.Brokers[0]+`"}}
routes: [{match: t, to: bus}]`)

	for _, want := range []string{`"delivered":100,"put_off":0,"dead":1`, `"delivered":0,"put_off":0,"dead":0`} {
		got := invoke(t, "forward", "--database-url", db.URL, "--config", config, "--burst", "--no-notify", "--log-format", "json")
		assert.Zero(t, got.code, got.stderr)
		assert.Contains(t, got.stderr, want)
		assert.EqualValues(t, 100, cluster.PartitionInfo("t", 0).HighWatermark)
	}
}
