package publishing

import (
	"encoding/json"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// FuzzOptions checks that a message is refused before any SQL, or else gives a row that PostgreSQL can
// store and that has the options as they were written.
func FuzzOptions(f *testing.F) {
	f.Add("order-1", "acme", "3", "2030-01-02T03:04:05.5+01:00", "90s", false)
	f.Add("é\u2028", "", "+1", "9998-12-31T23:59:59Z", "2562047h", true)
	f.Add("\x00", "\xff", "0", "0000-12-31T23:59:59-01:00", "-1s", false)
	f.Add("", `\u0000`, "1000", "", "1ns", true)
	f.Add("", "", "1", "0001-01-01T00:00:00Z", "", false)
	config, err := Config{}.resolve()
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, key, tenant, number, runAt, wait string, asWatermill bool) {
		runAtName, delayName := wire.RunAtEntry, wire.DelayEntry
		if asWatermill {
			runAtName, delayName = delay.DelayedUntilKey, delay.DelayedForKey
		}
		msg := message.NewMessage("id", nil)
		msg.Metadata = message.Metadata{
			wire.KeyEntry: key, wire.TenantEntry: tenant, wire.MaxAttemptsEntry: number, wire.PriorityEntry: number,
			runAtName: runAt, delayName: wait, "own " + key: tenant,
		}
		row, err := config.encodeOne("t", msg)
		if err != nil {
			require.Less(t, len(err.Error()), 1000, "an error quotes only the start of a value")
			return
		}
		require.Equal(t, key, row.Key)
		require.NoError(t, wire.CheckText("the key", row.Key, wire.MaxKey))
		var stored map[string]string
		require.NoError(t, json.Unmarshal([]byte(row.Metadata), &stored))
		for name, value := range stored {
			require.NoError(t, wire.CheckText("an entry", name+value, wire.MaxMetadata))
		}
		require.Equal(t, tenant, stored["own "+key])
		require.NotContains(t, stored, wire.KeyEntry)

		n, err := strconv.Atoi(number)
		require.NoError(t, err)
		require.Equal(t, n, row.MaxAttempts)
		require.Equal(t, wire.Marks{Tenant: tenant, Priority: n}, wire.MarksOf(stored))

		asked, _ := time.ParseDuration(wait)
		require.Equal(t, max(asked, 0), row.Delay)
		if runAt == "" || wait != "" && asked <= 0 {
			require.True(t, row.RunAt.IsZero())
			return
		}
		due, err := time.Parse(time.RFC3339Nano, runAt)
		require.NoError(t, err)
		require.WithinRange(t, row.RunAt, due, due.Add(time.Second))
		require.Regexp(t, `^\d{4}-`, row.RunAt.UTC().Format(time.RFC3339))
		require.Positive(t, row.RunAt.UTC().Year(), "PostgreSQL has no year 0")
	})
}
