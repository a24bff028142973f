package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func writeForwardConfig(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "outbox.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestForwardCheck(t *testing.T) {
	const sample = "../../internal/forwardconfig/testdata/outbox.yaml"
	t.Setenv("DATABASE_URL", "")
	t.Setenv("HOOK_SECRET", "hunter2")
	got := invoke(t, "forward", "--check", "--config", sample)
	assert.Zero(t, got.code, got.stderr)
	assert.Contains(t, got.stdout, `"analytics.*" goes to "stream"`)

	for _, flags := range [][]string{{"--concurrency", "0"}, {"--poll-interval", "0s"}, {"--log-format", "xml"}, {"--burst"}} {
		assert.Equal(t, exitUsage, invoke(t, append([]string{"forward", "--check", "--config", sample}, flags...)...).code, flags)
	}
	t.Setenv("HOOK_SECRET", "")
	assert.Equal(t, invocation{code: exitFailure, stderr: "outbox: " + sample + ":5:13: variable HOOK_SECRET is empty\n"},
		invoke(t, "forward", "--check", "--config", sample))
}

func TestForwardBurst(t *testing.T) {
	t.Parallel()
	db, cluster := testdb.New(t), forwardtest.StartKafka(t, kfake.SeedTopics(1, "t"))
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
