//go:build scale

package scale

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestJudgingHealthIsLinear(t *testing.T) {
	t.Parallel()
	assertLinear(t, 20_000, func(r *rig, size int) (func() (int64, error), int) {
		// A dashboard's connections were opened while the tables were empty.
		r.Exec("vacuum analyze")
		_, err := r.admin.Stats(t.Context())
		require.NoError(t, err)

		r.Exec(`insert into outbox.messages (topic, key, uuid, payload) select '$job/q/mail', n::text, '', '' from generate_series(1, $1) n`, size)
		r.Exec(`select outbox.subscribe('jobs', '$job/q/*', false, false, true)`)
		r.park("1", "'due'", "now() + '1 hour'", "now() - interval '1 hour'")
		r.Exec(`update outbox.deliveries set attempts = 2;
			insert into outbox.cancels (message_id, outcome, queue) select id, 'cancelled', '$job/q/*' from outbox.messages where id % 2 = 0`)
		return func() (int64, error) {
			stats, err := r.admin.Stats(t.Context())
			require.Len(t, stats.Problems, 1)
			return stats.Retrying, err
		}, size / 2
	})
}
