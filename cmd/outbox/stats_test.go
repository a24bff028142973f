package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
)

func TestCheckFailsForACriticalProblemOnly(t *testing.T) {
	o := newStuckOutbox(t)
	o.Exec(`update outbox.deliveries set state = 'due', due_at = now() + '1 hour', failed_at = now(), last_error = e'503\x1b[2J',
		waits_for = 'parked until destination "partner" recovers (lasting)' where state = 'dead'`)
	out := o.exits(exitAttention, "stats --check").stdout
	assert.Regexp(t, `destination down\n(?s:.*)CRITICAL: .* cannot deliver to destination "partner", with 1 message held .*\n  Error: 503\\x1b\[2J\n`, out)

	o.prints("subscription pause shop")
	problems := decoded[admin.Stats](t, o.prints("stats --check --json")).Problems
	require.NotEmpty(t, problems)
	assert.Equal(t, []string{"paused", "warning", "shop"}, []string{string(problems[0].Kind), string(problems[0].Severity), problems[0].Group})
}

func TestHangAfterSetsWhatCountsAsHanging(t *testing.T) {
	o := newStuckOutbox(t)
	o.prints("discard --key k")
	o.Exec(`insert into outbox.leases (subscription_id, id, claim, expires_at, lanes, slow_count, slow_ids, slow_since)
		values (1, 1, 1, now() + '1 hour', '{}', 1, '{3}', array[now() - interval '13 minutes'])`)
	assert.Contains(t, o.exits(exitAttention, "stats --check").stderr, "has 1 hanging handler")
	o.prints("stats --check --hang-after 1h")
	assert.Contains(t, o.exits(exitUsage, "stats --hang-after 1s").stderr, "below the minimum of 5s")
}
