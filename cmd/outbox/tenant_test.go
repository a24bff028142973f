package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// oddTenant would clear a terminal, and has no space, at which a test's command line is split.
const oddTenant = "a/\"b\"\x1b[2J\u202e"

// newTenantOutbox has, in group "shop", messages 1 to 3 of tenant acme, of which the last has a
// priority, and 4 of oddTenant. Jobs 5 and 6 are of acme and globex.
func newTenantOutbox(t *testing.T) stuckOutbox {
	t.Parallel()
	db := testdb.New(t)
	db.Exec(`select outbox.subscribe('shop', 'order.*', false, true, false);
		select outbox.publish('order.new', '', uuid => 'u' || n, tenant => 'acme', priority => n / 3 * 7) from generate_series(1, 3) n`)
	db.Exec(`select outbox.publish('order.new', '', uuid => 'odd', tenant => $1)`, oddTenant)
	db.Exec(`select outbox.publish('$job/default/mail', '', tenant => name) from unnest('{acme,globex}'::text[]) name`)
	return stuckOutbox{db, t}
}

func TestLimitsAreShownOverriddenAndCleared(t *testing.T) {
	o := newTenantOutbox(t)
	o.Exec(`select outbox.declare_limits(1, '{"concurrency": 20, "tenant_rate": {"count": 60, "per_us": 60000000}}')`)
	declared := o.prints("subscription limits shop")

	overridden := o.prints("subscription limits shop --concurrency 5 --rate 5/10s --tenant-rate 0")
	assert.Equal(t, `LIMIT               IN FORCE  DECLARED  OVERRIDE
concurrency         5         20        5
rate                5/10s     none      5/10s
tenant-concurrency  none      none
tenant-rate         none      60/m      none
`, overridden)
	assert.Equal(t, overridden, o.prints("subscription limits shop order.*"))
	assert.Contains(t, o.prints("subscription list"), "concurrency 5 (override), rate 5/10s (override), tenant-rate none (override)\n")

	sub := decoded[admin.Subscription](t, o.prints("subscription limits shop --clear rate,tenant-rate --json"))
	assert.Equal(t, admin.Limits{Concurrency: admin.Limit{Count: 5, Overridden: true}, TenantRate: admin.Limit{Count: 60, PerSeconds: 60}}, sub.Limits)
	assert.Equal(t, declared, o.prints("subscription limits shop --clear all"))

	own := o.prints("tenant limits acme shop --concurrency 3")
	assert.Equal(t, `LIMIT        IN FORCE  EACH TENANT  OWN
concurrency  3         none         3
rate         60/m      60/m
`, own)
	assert.Equal(t, own, o.prints("tenant limits acme shop"))
	assert.Regexp(t, `^TENANT .*\nacme +3 .* concurrency 3 \(own\), rate 60/m\n$`, o.prints("tenant list shop --adjusted"))
	tenant := decoded[admin.Tenant](t, o.prints("tenant limits acme shop --clear all --rate 1/s --json"))
	assert.Equal(t, admin.Limits{TenantRate: admin.Limit{Count: 1, PerSeconds: 1, Overridden: true}}, tenant.Limits)

	for _, line := range []string{"subscription limits typo", "tenant limits acme typo", "tenant pause acme typo", "tenant list typo"} {
		o.exits(exitNotFound, line)
	}
	o.Exec(`select outbox.subscribe('shop', 'user.*', false, true, false)`)
	assert.Contains(t, o.exits(exitUsage, "subscription limits shop").stderr, "name one by its pattern")
}

func TestAPausedTenantIsHeldUntilItIsResumed(t *testing.T) {
	o := newTenantOutbox(t)
	assert.Equal(t, invocation{stdout: `Paused tenant "acme" in the subscription of "shop".` + "\n"}, o.exits(0, "tenant pause acme shop"))
	assert.Contains(t, o.exits(0, "tenant pause acne shop").stderr, `no message of tenant "acne"`)
	o.prints("tenant resume acne shop")
	assert.Contains(t, o.exits(0, "tenant resume acne shop").stderr, `"acne" was not paused`)

	assert.Regexp(t, `^ID .* TENANT +PRIORITY +GROUP +STATE +HELD BY .*\n3 .* acme +7 +shop +ready +tenant_paused .*\n2 .* acme +- +shop .*\n1 .*\n$`,
		o.prints("list --tenant acme --group shop"))
	assert.Regexp(t, `(?s)Tenant: +acme\nPriority: +7\n.*State: +ready\nHeld by: +a tenant's pause\n`, o.prints("show --tenant acme --group shop"))
	assert.Regexp(t, `^GROUP .* HELD +LAG .*\nshop +order.\* +4 +(0 +){5}3 .*\nTOTAL .*\n\nGROUP +PATTERN +TENANT .*\nshop +order.\* +acme +3 .* tenant_paused\n`,
		o.prints("stats --check"))
	assert.Equal(t, "There are more: add --cursor 1.\n", o.exits(0, "tenant list shop --limit 1").stderr)

	sub, err := subscriber.New(o.Pool, subscriber.Config{ConsumerGroup: "shop"}, nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, sub.Close()) })
	messages, err := sub.Subscribe(t.Context(), "order.*")
	require.NoError(t, err)
	next := func() string {
		msg := testdb.Receive(t, messages)
		msg.Ack()
		return outbox.Tenant(msg)
	}
	assert.Equal(t, oddTenant, next())
	assert.False(t, decoded[admin.Tenant](t, o.prints("tenant resume acme shop --json")).Paused)
	assert.Equal(t, []string{"acme", "acme", "acme"}, []string{next(), next(), next()})
}

func TestOneTenantsWorkIsEnded(t *testing.T) {
	o := newTenantOutbox(t)
	assert.Equal(t, "Cancelled 1 job.\n", o.prints("cancel --tenant acme"))
	assert.Equal(t, "Discarded 3 messages.\n", o.prints("discard --group shop --tenant acme"))
	assert.Regexp(t, `^ID .*\n4 .*\n$`, o.prints("list --state ready"))
	assert.Regexp(t, `^ID .*\n6 .* globex .*\n$`, o.prints("list --state unsubscribed"))
}

func TestATenantsNameCannotSteerTheTerminal(t *testing.T) {
	o := newTenantOutbox(t)
	for _, line := range []string{"tenant pause " + oddTenant + " shop", "tenant list shop", "stats", "list", "show 4"} {
		for _, format := range []string{"", " --json"} {
			out := o.prints(line + format)
			assert.Contains(t, out, `[2J\u202e`, line)
			assert.False(t, strings.ContainsAny(out, "\x1b\u202e"), line)
		}
	}
}

// No database is named, so a line that got as far as connecting would fail in other words.
func TestBadLimitsAndTenantsAreRefusedAtOnce(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"subscription limits g --concurrency many":      `"many" is not a number of runs`,
		"subscription limits g --concurrency=-1":        "outside the range",
		"subscription limits g --rate 100":              "not a count and a period",
		"subscription limits g --tenant-rate=":          "it is empty",
		"subscription limits g --rate 1/s --rate 2/s":   "only once",
		"subscription limits g --rate 1/s --clear rate": "rate is both set and cleared",
		"subscription limits g --clear=":                `"" is not one of concurrency, rate,`,
		"tenant limits t g --clear tenant-rate":         "is not one of concurrency, rate, all",
		"tenant pause  g":                               "the tenant is empty",
		"tenant pause g":                                "between 2 and 3 arg",
		"tenant resume \xff g":                          "UTF-8",
		"tenant paws t g":                               "unknown command",
		"cancel --tenant=":                              "it is empty",
		"list --tenant " + strings.Repeat("x", 256):     "255",
	} {
		got := invoke(t, strings.Split(line, " ")...)
		assert.Equal(t, exitUsage, got.code, line)
		assert.Contains(t, got.stderr, want, line)
	}
}
