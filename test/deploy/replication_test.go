package deploy

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/subscriber"
)

// replicate starts logical replication of the outbox, as docs/deployment.md describes. The
// function that it returns waits for the target to catch up, and ends it.
func replicate(t *testing.T, source, target *testdb.DB) (finish func()) {
	t.Helper()
	restore(t, target, dump(t, source, "--schema-only"))
	source.Exec(`create publication move for all tables`)
	target.Exec(fmt.Sprintf(`create subscription %s connection '%s' publication move`, source.Name, source.URL))
	return func() {
		target.Await(`select bool_and(srsubstate in ('s', 'r')) from pg_subscription_rel`)
		// A change made last arrives last.
		source.Exec(`update outbox.settings set retention = '300 years'`)
		target.Await(`select retention = '300 years' from outbox.settings`)
		target.Exec(`drop subscription ` + source.Name)
	}
}

// quickSync spares logical replication its pauses between tables.
var quickSync = []string{"wal_retrieve_retry_interval=50ms"}

func cutover(db *testdb.DB) { db.Exec(`select outbox.cutover()`) }

func TestMoveByLogicalReplication(t *testing.T) {
	t.Parallel()
	source, target := testdb.New(t), testdb.Dedicated(t, quickSync...)
	useXIDs(source, nextXID(target)+xidLead)
	finish := replicate(t, source, target)
	fill(t, source)
	finish()
	age(target)

	early := consume(t, target.Pool, subscriber.Config{ConsumerGroup: "billing"})
	early.log.await(t, "outbox cutover")
	require.NoError(t, early.sub.Close())
	assert.Empty(t, early.received.all())

	cutover(target)
	drain(t, target)
	cutover(target) // again, by mistake
	expect(t, target, "newcomer", everything)
	expectNoRepeats(t, target, "billing", "audit", "newcomer")
}

// The system identifier is the same, no cursor is ahead, and the newest message is from
// the target itself: nothing but the cut-over says that the data has moved.
func TestMoveByLogicalReplicationToAClone(t *testing.T) {
	t.Parallel()
	source := testdb.Dedicated(t)
	target := clone(t, source)
	sub := newSubscriber(t, source.Migrate().Pool, subscriber.Config{ConsumerGroup: "billing"}, nil)
	require.NoError(t, sub.SubscribeInitialize(pattern))
	useXIDs(target, nextXID(source))
	finish := replicate(t, source, target)
	useXIDs(source, nextXID(target)+xidLead)
	publish(t, newPublisher(t, source.Pool, publisher.Config{}), finished...)
	finish()

	cutover(target)
	publish(t, newPublisher(t, target.Pool, publisher.Config{}), "acked:6")
	expect(t, target, "billing", append(finished[:5:5], "acked:6"))
	expectNoRepeats(t, target, "billing")
}

// Once retention has freed the low ids, a publish succeeds with one of them.
func TestSequenceBehind(t *testing.T) {
	t.Parallel()
	for _, movedBefore := range []bool{false, true} {
		t.Run(fmt.Sprintf("moved before: %t", movedBefore), func(t *testing.T) {
			t.Parallel()
			db := testdb.New(t)
			pub := newPublisher(t, db.Pool, publisher.Config{})
			publish(t, pub, finished...)
			if movedBefore {
				db.Exec(`update outbox.settings set cluster = 1`)
			}
			expect(t, db, "billing", finished)
			db.Exec(`delete from outbox.messages`)
			db.Exec(`alter table outbox.messages alter id restart`)
			publish(t, pub, "low:1", "low:2")

			c := consume(t, db.Pool, subscriber.Config{ConsumerGroup: "billing"})
			c.log.await(t, "outbox cutover")
			cutover(db)
			publish(t, pub, "low:3")
			c.received.await(t, "low:3")
			awaitQuiet(db, "billing")
			assert.Equal(t, []string{"low:1", "low:2", "low:3"}, c.received.all())
		})
	}
}
