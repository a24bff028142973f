package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestShowAndListTellHowAMessageEnded(t *testing.T) {
	o := newStuckOutbox(t)
	o.Exec(`update outbox.deliveries set last_error = 'Ошибка' where state = 'dead'; update outbox.history set error = E'first\nsecond', who = 'w1'`)
	o.prints("discard 1 --by ann")

	assert.Regexp(t, `\nState: +done\nOutcome: +discarded\nEnded: +2\S+\nBy: +ann\nLast error: +Ошибка\n`+
		`History: +\S+  failed, attempt 1, by w1: first\\nsecond\n +\S+  discarded, by ann; its last error: Ошибка\n$`, o.prints("show 1"))
	for _, line := range []string{"list --outcome discarded", "list --error ошибка"} {
		assert.Regexp(t, `^ID .* STATE +OUTCOME .*\n1 .* shop +done +discarded +- +Ошибка\n$`, o.prints(line))
	}
	shown := decoded[admin.Message](t, o.prints("show --outcome discarded --json"))
	assert.Len(t, shown.History, 2)
	assert.Equal(t, admin.Discarded, shown.Deliveries[0].Outcome)
	assert.Contains(t, o.exits(exitUsage, "list --outcome lost").stderr, "is not one of")

	o.Exec(`update outbox.history set n = 30 where n = 2`)
	assert.Contains(t, o.prints("show 1"), "(28 more, no longer kept)\n")
}

func TestAChangeIsSignedByTheUserAndHost(t *testing.T) {
	o := newStuckOutbox(t)
	host, err := os.Hostname()
	require.NoError(t, err)
	o.prints("requeue 1")
	assert.Regexp(t, `  requeued, by \S*`+host+`\n$`, o.prints("show 1"))
	o.prints("discard 1 --by=")
	assert.NotContains(t, o.prints("show 1"), "By:")
}

func TestCancel(t *testing.T) {
	o := newStuckOutbox(t)
	o.Exec(`insert into outbox.reports (message_id, kind, value) values (4, 'progress', E'{"rows":"\u202e3"}')`)
	assert.Contains(t, o.exits(exitUsage, "cancel 1").stderr, "message 1 is an event")
	assert.Contains(t, o.prints("discard --topic *mail --dry-run"), "Would discard 0 messages")
	assert.Contains(t, o.exits(0, "discard --topic *mail").stderr, `stricter than "outbox list", which finds 1 message`)

	assert.Equal(t, "Would cancel 1 job.\n", o.prints("cancel --all --dry-run"))
	assert.Equal(t, "Cancelled 1 job.\n", o.prints("cancel --job mail --by ann"))
	assert.Regexp(t, `(?s)Progress: +\{"rows":"\\u202e3"\}\n.*Outcome: +cancelled\n.*By: +ann\n`, o.prints("show 4"))
	assert.Contains(t, o.exits(exitNotFound, "cancel 4").stderr, "no unfinished job")
}

func TestShowFollowsAJobToItsResult(t *testing.T) {
	o := newStuckOutbox(t)
	sub, err := subscriber.New(o.Pool, subscriber.Config{ConsumerGroup: "jobs"}, nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, sub.Close()) })
	messages, err := sub.Subscribe(t.Context(), "$job/default/*")
	require.NoError(t, err)
	running := testdb.Receive(t, messages)
	o.Exec(`insert into outbox.reports (message_id, kind, value) values (4, 'result', '{"sent":true}')`)
	assert.Contains(t, o.prints("show 4"), "Worker:       "+testdb.Value[string](o.DB, `select worker from outbox.leases`))

	running.Ack()
	o.Await(`select not exists (select from outbox.leases)`)
	assert.Regexp(t, `(?s)Result: +\{"sent":true\}\n.*Outcome: +succeeded\n$`, o.prints("show 4"))
}
