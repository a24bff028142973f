package main

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// stuckOutbox has, in group "shop", dead letter 1 with message 2 behind it, and message 3
// scheduled. Nobody subscribes to message 4.
type stuckOutbox struct {
	*testdb.DB
	t *testing.T
}

func newStuckOutbox(t *testing.T) stuckOutbox {
	t.Parallel()
	db := testdb.New(t)
	db.Exec(`
		select outbox.publish('order.new', '{"id": 42}', key => 'k', uuid => 'first', metadata => '{"by": "web"}');
		select outbox.publish('order.paid', '', key => 'k', uuid => 'second');
		select outbox.publish('order.new', '', uuid => 'later', delay => '1 hour');
		select outbox.publish('$job/default/mail', '', uuid => 'job')`)
	sub, err := subscriber.New(db.Pool, subscriber.Config{ConsumerGroup: "shop", MaxAttempts: 1}, nil)
	require.NoError(t, err)
	messages, err := sub.Subscribe(t.Context(), "order.*")
	require.NoError(t, err)
	testdb.Receive(t, messages).Nack()
	db.Await(`select exists (select from outbox.deliveries where state = 'dead')`)
	require.NoError(t, sub.Close())
	return stuckOutbox{db, t}
}

// exits runs a command line, which is split at spaces, and checks its exit code.
func (o stuckOutbox) exits(code int, line string) invocation {
	o.t.Helper()
	got := invoke(o.t, append(strings.Split(line, " "), "--database-url", o.URL)...)
	require.Equal(o.t, code, got.code, "%s\n%s", line, got.stderr)
	return got
}

func (o stuckOutbox) prints(line string) string {
	o.t.Helper()
	return o.exits(0, line).stdout
}

func decoded[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

func TestStats(t *testing.T) {
	o := newStuckOutbox(t)
	assert.Equal(t, `GROUP  PATTERN  READY  IN FLIGHT  SCHEDULED  RETRYING  BLOCKED  DEAD  LAG  STATUS
shop   order.*  0      0          1          0         1        1     0s   dead
TOTAL           0      0          1          0         1        1     0s

CRITICAL: the subscription of "shop" to "order.*" has 1 dead letter and 1 blocked message.
  Error: nacked; add retrymw to record the handler's error
  See "outbox list --state dead".

NOTICE: No subscription matches 1 message.
  See "outbox list --state unsubscribed".
`, o.prints("stats"))

	stats := decoded[map[string]json.RawMessage](t, o.exits(exitAttention, "stats --json --check").stdout)
	for name, want := range map[string]string{
		"ready": "0", "in_flight": "0", "scheduled": "1", "retrying": "0", "blocked": "1", "dead": "1", "oldest_ready_seconds": "0", "unsubscribed": "1",
	} {
		assert.Equal(t, want, string(stats[name]), name)
	}
	assert.Contains(t, string(stats["subscriptions"]), `"group": "shop"`)

	o.Exec(`select outbox.subscribe('old', '*', false, true, false);
		update outbox.subscriptions set moved_at = '2020-01-01Z'; update outbox.messages set published_at = '2020-01-01Z'`)
	assert.Regexp(t, `the subscription of "old" to "\*" has no consumer, is .* behind, and keeps 3 messages from cleanup`, o.exits(exitAttention, "stats --check").stderr)
}

func TestListAndShow(t *testing.T) {
	o := newStuckOutbox(t)
	assert.Regexp(t, `^ID .*\n1 +\S+ +order.new +k +first +shop +dead +- +1 +\S.*\n$`, o.prints("list --state dead"))
	assert.Regexp(t, `\n4 .* job +- +unsubscribed\n$`, o.prints("list --job mail"))
	assert.Regexp(t, `\nshop +order.\* +k +1 +1 +dead`, o.prints("list --blocked-keys"))
	assert.Equal(t, "There are more: add --cursor 3.\n", o.exits(0, "list --limit 2").stderr)
	assert.Regexp(t, `^ID .*\n2 .*\n1 .*\n$`, o.prints("list --cursor 3"))
	assert.JSONEq(t, `{"messages": []}`, o.prints("list --key absent --json"))

	assert.Regexp(t, `(?s)Metadata: +by=web\n.*Payload: +\{"id": 42\}\n\nGroup: +shop\n.*State: +dead\nAttempts: +1\n.*Last error: `, o.prints("show 1"))
	assert.Equal(t, `{"id": 42}`, o.prints("show --uuid first --payload"))
	assert.Contains(t, o.prints("show 1 --json"), `"payload": "{\"id\": 42}"`)
	assert.Contains(t, o.exits(0, "show --key k").stderr, "Several messages match")
	o.exits(exitNotFound, "show 99")
	o.exits(exitNotFound, "list --group typo")

	_, err := o.Begin().Exec(t.Context(), `lock table outbox.deliveries`)
	require.NoError(t, err)
	assert.Contains(t, o.exits(exitCutOff, "list --error x --timeout 20ms").stderr, "cut off after 20ms")
}

func TestRequeueDiscardAndRunNow(t *testing.T) {
	o := newStuckOutbox(t)
	assert.Equal(t, "Would requeue 1 dead letter.\n", o.prints("requeue --all --dry-run"))
	assert.Equal(t, "Requeued 0 dead letters.\n", o.prints("requeue --topic other"))
	assert.JSONEq(t, `{"changed": 1, "dry_run": false}`, o.prints("requeue 1 --json"))
	o.exits(exitNotFound, "requeue 1")
	assert.Equal(t, "Ended the wait of 1 message.\n", o.prints("run-now --uuid later"))
	assert.Equal(t, "Discarded 2 messages.\n", o.prints("discard --key k"))
	assert.Equal(t, []int64{3}, testdb.Column[int64](o.DB, `select message_id from outbox.deliveries where due_at <= now()`))
	o.prints("stats --check")
}

func TestSubscriptionCommands(t *testing.T) {
	o := newStuckOutbox(t)
	assert.Equal(t, "Paused the subscription of \"shop\" to \"order.*\".\n", o.prints("subscription pause shop"))
	assert.Regexp(t, `\nshop +order.\* +false +false +true`, o.prints("subscription list"))
	assert.Contains(t, o.prints("subscription resume shop order.* --json"), `"paused": false`)
	assert.Contains(t, o.exits(exitConflict, "subscription change shop --serial").stderr, "requeue or discard them first")
	o.prints("subscription change shop --new-group store --skip-dead")
	assert.Regexp(t, `\nstore +order.\* +false +true +false`, o.prints("subscription list"))

	o.Exec(`insert into outbox.inbox (consumer, message_id) values ('points', 'first')`)
	got := o.exits(0, "subscription replay store --from 1d --dry-run")
	assert.Contains(t, got.stdout, "Would replay 3 messages")
	assert.Contains(t, got.stderr, `add --clear-inbox with its consumer, one of ["points"]`)
	assert.JSONEq(t, `{"messages": 3, "inbox_records": 1, "inbox_consumers": ["points"], "dry_run": false}`,
		o.prints("subscription replay store --from 2020-01-01T00:00:00+02:00 --clear-inbox points --json"))

	o.Exec(`insert into outbox.leases (subscription_id, id, claim, expires_at, lanes) values (1, 7, 1, now() + interval '1 hour', '{}')`)
	assert.Contains(t, o.exits(exitCutOff, "subscription delete store --timeout 200ms").stderr, "--timeout 200ms ran out")
	o.Exec(`delete from outbox.leases`)
	assert.JSONEq(t, `{"unfinished": 3, "dry_run": false}`, o.prints("subscription delete store --json"))
	o.exits(exitNotFound, "subscription delete store")
}

func TestCleanupRetentionAndCutover(t *testing.T) {
	o := newStuckOutbox(t)
	assert.Equal(t, "Deleted 0 messages, 0 dead letters and 0 inbox records.\n", o.prints("cleanup --older-than 0s"))
	assert.JSONEq(t, `{"messages": 2, "dead_letters": 1, "inbox_records": 0, "dry_run": false}`,
		o.prints("cleanup --older-than 0s --dead --unsubscribed --inbox --json"))

	assert.Equal(t, "Finished messages are kept for 7d, and inbox records for 30d.\n", o.prints("retention"))
	assert.JSONEq(t, `{"messages_seconds": null, "inbox_seconds": 5400}`, o.prints("retention --messages off --inbox 90m --json"))
	assert.Contains(t, o.exits(exitUsage, "cleanup").stderr, "retention is off")

	o.Exec(`select setval('outbox.messages_id_seq', 1)`)
	assert.JSONEq(t, `{"last_id": 4}`, o.prints("cutover --json"))
}

func TestOperatorsMistakes(t *testing.T) {
	o := newStuckOutbox(t)
	for line, want := range map[string]string{
		"requeue":                          "nothing is selected",
		"requeue first":                    "for a UUID, use --uuid",
		"discard --group shop --key=":      "it is empty",
		"discard --key a --key b":          "only once",
		"list --state stuck":               "is not one of",
		"show":                             "give a message id",
		"cleanup --older-than 7":           "such as 90m, 24h or 7d",
		"retention --messages 0":           "write off to keep for ever",
		"subscription paus shop":           "unknown command",
		"subscription replay shop":         "from",
		"subscription replay a --from 9am": "a time with its zone",
	} {
		assert.Contains(t, o.exits(exitUsage, line).stderr, want)
	}
}

func TestHostileTextStaysText(t *testing.T) {
	o := newStuckOutbox(t)
	const hostile = "\x1b]0;owned\a\x1b[2J\u009b31m\r\u202e\x7f\U000E0041\nID: 7"
	o.Exec(`update outbox.messages set key = $1::text, uuid = $1::text, topic = topic || $1::text,
		metadata = jsonb_build_object($1::text, $1::text), payload = $2::bytea`, hostile, []byte(hostile+"\x00\xff\x9b"))
	o.Exec(`update outbox.deliveries set last_error = $1::text, lane = case when lane <> '' then $1::text else '' end`, hostile)
	o.Exec(`update outbox.subscriptions set consumer_group = $1::text, paused = true`, hostile)

	for _, line := range []string{"stats", "list", "list --blocked-keys", "show 1", "subscription list"} {
		for _, text := range []string{o.prints(line), o.prints(line + " --json")} {
			assert.Contains(t, text, "owned", line)
			assert.True(t, utf8.ValidString(text), line)
			assert.False(t, strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }), "%s: %q", line, text)
			assert.NotContains(t, text, "\nID: 7", line)
		}
	}
	assert.Equal(t, hostile, decoded[struct{ Key string }](t, o.prints("show 1 --json")).Key)
	assert.Equal(t, hostile+"\x00\xff\x9b", o.prints("show 1 --payload"))
}

func TestMeterLeavesACleanLine(t *testing.T) {
	var screen strings.Builder
	m := &meter{terminal: &screen}
	m.show(1000)
	m.clear()
	m.clear()
	assert.Regexp(t, "^\r1000 so far\r {11,}\r$", screen.String())
}

func TestPeriodsRoundTrip(t *testing.T) {
	for _, d := range []time.Duration{0, 90 * time.Minute, 36 * time.Hour, 7 * day} {
		parsed, err := parsePeriod(formatPeriod(d))
		require.NoError(t, err)
		assert.Equal(t, d, parsed)
	}
}
