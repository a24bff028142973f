package publisher_test

import (
	"strings"
	"testing"

	wmforwarder "github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
)

const (
	tenantEntry   = "_outbox_tenant"
	priorityEntry = "_outbox_priority"
)

// lastMetadata is that of the newest message, or nil.
func lastMetadata(db *testdb.DB) map[string]string {
	return testdb.Value[map[string]string](db, `select metadata from outbox.messages order by id desc limit 1`)
}

func TestEveryWayToPublishStoresATenantAndAPriorityAlike(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	pub := newPublisher(t, db.Pool, publisher.Config{})
	ways := map[string]func(*message.Message) error{
		"one":   func(m *message.Message) error { return pub.Publish("t", m) },
		"batch": func(m *message.Message) error { return pub.Publish("t", newMessage("first"), m) },
		"envelope": func(m *message.Message) error {
			return wmforwarder.NewPublisher(pub, wmforwarder.PublisherConfig{}).Publish("t", m)
		},
		"SQL": func(m *message.Message) error {
			_, err := db.Pool.Exec(t.Context(), `select outbox.publish('t', '', metadata => $1)`, m.Metadata)
			return err
		},
	}
	longest := strings.Repeat("é", 127) + "'"
	for _, c := range []struct {
		tenant, priority string
		stored           map[string]string
		refusal          string
	}{
		{},
		{priority: "0"},
		{priority: "-00"},
		{tenant: "acme", priority: "0", stored: map[string]string{tenantEntry: "acme"}},
		{priority: "+0007", stored: map[string]string{priorityEntry: "7"}},
		{priority: "1000", stored: map[string]string{priorityEntry: "1000"}},
		{tenant: longest, priority: "-1000", stored: map[string]string{tenantEntry: longest, priorityEntry: "-1000"}},
		{tenant: longest + "x", refusal: "the tenant has 256 bytes, over the limit of 255"},
		{priority: "1001", refusal: "is not a whole number from -1000 to 1000"},
		{priority: "-1001", refusal: "is not a whole number"},
		{priority: "99999999999999999999", refusal: "is not a whole number"},
		{priority: "1.5", refusal: "is not a whole number"},
		{priority: " 1", refusal: "is not a whole number"},
		{priority: "1\n", refusal: "is not a whole number"},
		{priority: "high", refusal: "is not a whole number"},
	} {
		for way, publish := range ways {
			msg := newMessage("m", withMetadata(tenantEntry, c.tenant), withMetadata(priorityEntry, c.priority))
			if err := publish(msg); c.refusal != "" {
				require.ErrorContains(t, err, c.refusal, "%s %+v", way, c)
			} else {
				require.NoError(t, err, "%s %+v", way, c)
				assert.Equal(t, c.stored, lastMetadata(db), "%s %+v", way, c)
			}
			assert.Equal(t, message.Metadata{tenantEntry: c.tenant, priorityEntry: c.priority}, msg.Metadata, "the caller's message")
		}
	}
}

func TestATenantAndAPriorityLeaveTheMetadataItsWholeLimit(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	msg := newMessage("m", withMetadata("n", strings.Repeat("v", 64<<10-1)))
	outbox.SetTenant(msg, "acme")
	outbox.SetPriority(msg, -3)
	require.NoError(t, newPublisher(t, db.Pool, publisher.Config{}).Publish("t", msg))
	stored := &message.Message{Metadata: lastMetadata(db)}
	assert.Equal(t, "acme", outbox.Tenant(stored))
	assert.Equal(t, -3, outbox.Priority(stored))
}

func TestSQLFunctionsTakeATenantAndAPriority(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	for _, call := range []string{
		`publish('t', '{}'`, `publish('t', '{}'::bytea`, `publish('t', '{}'::json`, `publish('t', '{}'::jsonb`,
		`enqueue('$job/q/j', '{}'`, `enqueue('$job/q/j', '{}', gen_random_uuid()::text`, `enqueue('$job/q/j', '{}', 'k', debounce => '1 s'`,
	} {
		for arguments, want := range map[string]map[string]string{
			`tenant => 'a"b', priority => 1`:   {tenantEntry: `a"b`, priorityEntry: "1"},
			`tenant => 'acme'`:                 {tenantEntry: "acme"},
			`priority => -1000`:                {priorityEntry: "-1000"},
			`tenant => '', priority => 0`:      nil,
			`tenant => null, priority => null`: nil,
		} {
			db.Exec(`select outbox.` + call + `, ` + arguments + `)`)
			assert.Equal(t, want, lastMetadata(db), "%s, %s)", call, arguments)
		}
		for arguments, want := range map[string]string{
			`tenant => repeat('é', 128)`: "the tenant has 256 bytes, over the limit of 255 (SQLSTATE 22023)",
			`priority => 1001`:           "the priority '1001' is not a whole number from -1000 to 1000 (SQLSTATE 22023)",
		} {
			_, err := db.Pool.Exec(t.Context(), `select outbox.`+call+`, `+arguments+`)`)
			require.ErrorContains(t, err, want, call)
		}
	}

	db.Exec(`select outbox.publish('t', '', metadata => '{"_outbox_tenant": "copied", "_outbox_priority": "5", "a": "b"}', tenant => 'given', priority => 0)`)
	assert.Equal(t, map[string]string{tenantEntry: "given", "a": "b"}, lastMetadata(db))
}
