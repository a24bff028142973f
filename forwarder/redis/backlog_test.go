package redis_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/forwarder/redis"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// backlog is how many messages wait, on a few hot keys, when the forwarder starts.
const backlog = 700

// assertBatchedInOrder waits for the backlog to go, and checks the stream and that batches carried some of it.
func assertBatchedInOrder(t *testing.T, db *testdb.DB, server *localserver.Redis, stream string, n int) {
	t.Helper()
	db.AwaitDrained()
	assert.Empty(t, forwardtest.DeadLetters(db))
	assertNumbers(t, server, stream, n)
	assert.Greater(t, evals(t, server, "calls"), evals(t, server, "failed_calls"))
}

func TestABacklogKeepsItsOrderOverABrokenConnection(t *testing.T) {
	t.Parallel()
	for name, loseReply := range map[string]bool{"CutInTheMiddle": false, "LostReply": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, server := testdb.New(t), forwardtest.StartRedis(t)
			url, cut := startRelay(t, server, "\r\n333\r\n", loseReply)
			publishNumbers(db, "t", 1, backlog)
			forwardInBatches(t, db, newPublisher(t, url, redis.Config{}))
			testdb.AwaitClosed(t, cut)
			assertBatchedInOrder(t, db, server, "t", backlog)
			if repeats := length(t, server, "t") - backlog; loseReply {
				assert.Greater(t, repeats, 1, "the reply was a batch's")
			} else {
				assert.Zero(t, repeats)
			}
		})
	}
}

func TestABacklogKeepsItsOrderWhenRedisFillsUp(t *testing.T) {
	t.Parallel()
	db, server := testdb.New(t), forwardtest.StartRedis(t)
	db.Exec(`select outbox.publish('t', i::text, key => (i % $2)::text, metadata => jsonb_build_object('pad', repeat('x', 4000)))
		from generate_series(1, $1::integer) i`, backlog, keys)
	used, err := strconv.Atoi(newClient(t, server).InfoMap(t.Context(), "memory").Item("Memory", "used_memory"))
	require.NoError(t, err)
	require.NoError(t, server.Await(fmt.Sprint("CONFIG SET maxmemory ", used+2<<20), "OK"))
	forwardInBatches(t, db, newPublisher(t, server.URL(), redis.Config{}))
	forwardtest.AwaitError(db, 1, "OOM")
	assert.Positive(t, length(t, server, "t"))

	require.NoError(t, server.Await("CONFIG SET maxmemory 0", "OK"))
	assertBatchedInOrder(t, db, server, "t", backlog)
	assert.Equal(t, backlog, length(t, server, "t"), "a refused batch repeats nothing")
}

func TestABadMessageInABacklogHoldsOnlyItsKey(t *testing.T) {
	t.Parallel()
	db, server := testdb.New(t), forwardtest.StartRedis(t)
	publishNumbers(db, "t", 1, backlog)
	// A dead letter holds its key, so nothing may arrive of what follows the bad message.
	db.Exec(`select outbox.publish('t', 'bad', key => 't1', metadata => '{"_watermill_message_uuid": "x"}')`)
	db.Exec(`select outbox.publish('t', 'held', key => 't1') from generate_series(1, 100)`)
	forwardInBatches(t, db, newPublisher(t, server.URL(), redis.Config{}))
	db.AwaitDrained()

	dead := forwardtest.DeadLetters(db)
	require.Len(t, dead, 1)
	assert.Contains(t, dead[0], "is reserved")
	assertNumbers(t, server, "t", backlog)
	assert.Equal(t, backlog, length(t, server, "t"))
	assert.Positive(t, evals(t, server, "calls"))
}

func TestABacklogArrivesOnceForAUserWithOnlyXADD(t *testing.T) {
	t.Parallel()
	db, server := testdb.New(t), forwardtest.StartRedis(t, "--user", "app", "on", ">secret", "~*", "+xadd")
	publishNumbers(db, "t", 1, backlog)
	forwardInBatches(t, db, newPublisher(t, server.URL(), redis.Config{Username: "app", Password: "secret"}))
	db.AwaitDrained()
	assert.Empty(t, forwardtest.DeadLetters(db))
	assertNumbers(t, server, "t", backlog)
	assert.Equal(t, backlog, length(t, server, "t"))
	assert.Positive(t, evals(t, server, "rejected_calls"))
	assert.LessOrEqual(t, evals(t, server, "rejected_calls"), keys, "only batches that began before the first refusal")
}

// failOverMidBacklog crashes a master that has batches which its replica lacks. The callback
// gives the new master a replica, for which sends wait.
func failOverMidBacklog(t *testing.T, url string, master, replica *localserver.Redis, addReplica func()) {
	t.Helper()
	db := testdb.New(t)
	publishNumbers(db, onFirst, 1, 50)
	forwardInBatches(t, db, newPublisher(t, url, redis.Config{WaitReplicas: 1, Timeout: 2 * time.Second}))
	db.AwaitDrained()

	cutReplicas(t, master)
	before, batches := length(t, master, onFirst), evals(t, master, "calls")
	publishNumbers(db, onFirst, 51, 200)
	awaitLength(t, master, onFirst, int64(before+2*keys))
	assert.Greater(t, evals(t, master, "calls"), batches)
	master.Crash()
	require.NoError(t, replica.Await("INFO replication", "role:master"))
	addReplica()
	db.AwaitDrained()
	publishNumbers(db, onFirst, 201, 300) // batches find the new master too
	assertBatchedInOrder(t, db, replica, onFirst, 300)
}

func TestABacklogOutlastsASentinelFailover(t *testing.T) {
	t.Parallel()
	master, replica, sentinel := startSentinelSet(t)
	failOverMidBacklog(t, sentinelURL(sentinel.Addr(), sentinel.Addr()), master, replica, func() { startReplica(t, replica) })
}

func testABacklogOutlastsAFailover(t *testing.T) {
	cluster := startCluster(t, 3, 1)
	master, replica := cluster.Masters[0], cluster.Replicas[0]
	failOverMidBacklog(t, clusterURL(master.Addr(), replica.Addr()), master, replica, func() { forwardtest.Retry(t, master.Start) })
}

func testABacklogOutlastsAMigration(t *testing.T) {
	db, cluster := testdb.New(t), startCluster(t, 2, 0, "--cluster-node-timeout", "600000")
	to, from := cluster.Masters[0], cluster.Masters[1]
	publishNumbers(db, onLast, 1, backlog)
	forwardInBatches(t, db, newPublisher(t, clusterURL(to.Addr(), from.Addr()), redis.Config{}))
	awaitLength(t, from, onLast, 1)

	finish := startMigration(t, from, to)
	publishNumbers(db, onLast, backlog+1, 2*backlog)
	require.NoError(t, from.Await("INFO errorstats", "errorstat_ASK"))
	finish()
	publishNumbers(db, onLast, 2*backlog+1, 2*backlog+100)
	assertBatchedInOrder(t, db, to, onLast, 2*backlog+100)
}
