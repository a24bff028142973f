package redis_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/forwarder/redis"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// These streams are on the first and the last master, of two or of three.
const (
	onFirst = "b" // slot 3300
	onLast  = "a" // slot 15495
)

func startCluster(t *testing.T, masters, replicas int, args ...string) *localserver.RedisCluster {
	t.Helper()
	cluster, err := localserver.StartRedisCluster(masters, replicas, args...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cluster.Close()) })
	return cluster
}

func clusterURL(seeds ...string) string {
	return "redis+cluster://" + seeds[0] + "?addr=" + strings.Join(seeds[1:], "&addr=")
}

// These tests spend their time waiting for Redis's timers, so they run all at once, and
// not as few as t.Parallel would allow.
func TestCluster(t *testing.T) {
	t.Parallel()
	var tests sync.WaitGroup
	for name, test := range map[string]func(*testing.T){
		"FailoverLosesNothing":              testFailoverLosesNothing,
		"ASickShardHoldsBackOnlyItsStreams": testASickShardHoldsBackOnlyItsStreams,
		"AStreamIsFollowedToAnotherShard":   testAStreamIsFollowedToAnotherShard,
		"ABatchFollowsItsStream":            testABatchFollowsItsStream,
		"ABacklogOutlastsAFailover":         testABacklogOutlastsAFailover,
		"ABacklogOutlastsAMigration":        testABacklogOutlastsAMigration,
		"ASilentMasterIsReplaced":           testASilentMasterIsReplaced,
		"WithTLSAndPasswords":               testWithTLSAndPasswords,
	} {
		tests.Go(func() { t.Run(name, test) })
	}
	tests.Wait()
}

func testFailoverLosesNothing(t *testing.T) {
	db, cluster := testdb.New(t), startCluster(t, 3, 1)
	master, replica := cluster.Masters[0], cluster.Replicas[0]
	// The only live seed is the master that dies.
	forwardOnce(t, db, newPublisher(t, clusterURL(stoppedAddr(t), master.Addr()), redis.Config{WaitReplicas: 1, Timeout: 2 * time.Second}))
	publishNumbers(db, onFirst, 1, 50)
	db.AwaitDrained()

	// The master dies with entries that only it has.
	cutReplicas(t, master)
	publishNumbers(db, onFirst, 51, 150)
	awaitLength(t, master, onFirst, 50+keys)
	master.Crash()
	require.NoError(t, replica.Await("INFO replication", "role:master"))
	awaitLength(t, replica, onFirst, 51) // found while the old master is still dead
	forwardtest.Retry(t, master.Start)   // as the replica that sends wait for

	db.AwaitDrained()
	assert.Empty(t, forwardtest.DeadLetters(db))
	assertNumbers(t, replica, onFirst, 150)
}

func testASickShardHoldsBackOnlyItsStreams(t *testing.T) {
	// No node counts as failed, so the cluster stays up.
	db, cluster := testdb.New(t), startCluster(t, 2, 0, "--cluster-node-timeout", "600000")
	sick, well := cluster.Masters[0], cluster.Masters[1]
	url, config := clusterURL(sick.Addr(), well.Addr()), redis.Config{Timeout: 800 * time.Millisecond}
	p := newPublisher(t, url, config)
	awaitSend(t, p, "{"+onFirst+"}")

	silence(t, sick)
	forwardOnce(t, db, p)
	publishNumbers(db, onFirst, 1, 20)
	forwardtest.AwaitError(db, keys, `accepts topic "`+onFirst+`"`)
	publishNumbers(db, onLast, 1, 20)
	db.Await(`select count(*) = 20 and (select count(*) from outbox.messages m, outbox.subscriptions s where outbox.admitted(s, m.id, m.xid)) = 40
		from outbox.deliveries`)
	assertNumbers(t, well, onLast, 20)

	sick.Crash()
	forwardtest.Retry(t, func() error {
		if outage := requireOutage(t, send(p, "{"+onFirst+"}")); !outage.TopicOnly {
			return outage // a busy machine can make the other node seem silent
		}
		return nil
	})
	well.Crash()
	assert.False(t, requireOutage(t, send(p, onFirst)).TopicOnly, "the whole cluster is down")
	assert.False(t, requireOutage(t, send(newPublisher(t, url, config), onFirst)).TopicOnly, "no seed answers")

	forwardtest.Retry(t, sick.Start)
	forwardtest.Retry(t, well.Start)
	db.AwaitDrained()
	assert.Empty(t, forwardtest.DeadLetters(db))
	assertNumbers(t, sick, onFirst, 20)
}

func testAStreamIsFollowedToAnotherShard(t *testing.T) {
	cluster := startCluster(t, 2, 2, "--proto-max-bulk-len", "1mb")
	to, from := cluster.Masters[0], cluster.Masters[1]
	id := func(node *localserver.Redis) string { return newClient(t, node).ClusterMyID(t.Context()).Val() }
	url := clusterURL(to.Addr(), from.Addr())
	plain, waiting := newPublisher(t, url, redis.Config{}), newPublisher(t, url, redis.Config{WaitReplicas: 1})
	hasty := newPublisher(t, url, redis.Config{WaitReplicas: 1, Timeout: 400 * time.Millisecond})
	require.NoError(t, send(plain, onLast))
	require.NoError(t, send(waiting, onFirst))
	assertOversizedIsNoOutage(t, plain, onLast)

	require.NoError(t, to.Await("CLUSTER SETSLOT 15495 IMPORTING "+id(from), "OK"))
	require.NoError(t, from.Await("CLUSTER SETSLOT 15495 MIGRATING "+id(to), "OK"))
	require.NoError(t, from.Await(fmt.Sprintf("MIGRATE 127.0.0.1 %d %s 0 60000", to.Port, onLast), "OK"))
	require.NoError(t, send(plain, onLast), "ASK")
	require.NoError(t, send(waiting, onLast), "ASK")

	// A new stream in the slot gets ASK too. The replica that counts is that of its new master.
	cutReplicas(t, to)
	assert.ErrorAs(t, awaitUnreplicated(t, hasty, "other{"+onLast+"}", "0 of 1"), new(*forwarding.OutageError))

	require.NoError(t, to.Await("CLUSTER SETSLOT 15495 NODE "+id(to), "OK"))
	require.NoError(t, from.Await("CLUSTER SETSLOT 15495 NODE "+id(to), "OK"))
	require.NoError(t, send(plain, onLast), "MOVED")
	assert.ErrorAs(t, awaitUnreplicated(t, hasty, "other{"+onLast+"}", "0 of 1"), new(*forwarding.OutageError))
	assert.EqualValues(t, 4, newClient(t, to).XLen(t.Context(), onLast).Val())
}

// freeze stops a node altogether. One that is only silenced still answers MOVED.
func freeze(t *testing.T, node *localserver.Redis) {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", node.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, conn.Close()) })
	_, err = io.WriteString(conn, "DEBUG SLEEP 3600\r\n")
	require.NoError(t, err)
}

func testASilentMasterIsReplaced(t *testing.T) {
	cluster := startCluster(t, 1, 1, "--enable-debug-command", "yes")
	master, replica := cluster.Masters[0], cluster.Replicas[0]
	url, config := clusterURL(master.Addr(), replica.Addr()), redis.Config{Timeout: 600 * time.Millisecond}
	p := newPublisher(t, url, config)
	awaitSend(t, p, "t")

	freeze(t, master)
	require.NoError(t, replica.Await("CLUSTER FAILOVER TAKEOVER", "OK"))
	// go-redis alone would keep its slot map for a minute, which is a hundred timeouts.
	failures := 0
	for failures < 30 && send(p, "t") != nil {
		failures++
	}
	assert.Less(t, failures, 30)

	// Each tries the seeds in an order of its own.
	var senders sync.WaitGroup
	for range 8 {
		p := newPublisher(t, url, redis.Config{Timeout: 5 * time.Second})
		senders.Go(func() { assert.NoError(t, send(p, "t"), "a first send passes over a silent seed") })
	}
	senders.Wait()
}

func testWithTLSAndPasswords(t *testing.T) {
	cert := forwardtest.NewCertificate(t)
	pem, port := writePEM(t, cert), freePort(t)
	// The user has only the rights that docs/redis.md asks for.
	cluster := startCluster(t, 1, 0, append(tlsArgs(pem, port), "--tls-ca-cert-file", pem, "--tls-cluster", "yes",
		"--user", "app", "on", ">hunter/2", "~*", "+xadd", "+wait", "+ping", "+asking", "+cluster|shards", "+cluster|slots", "+cluster|info")...)
	require.NoError(t, cluster.Masters[0].Await("ACL SETUSER default off", "OK"))

	publish := func(credentials string, config redis.Config) error {
		return send(newPublisher(t, "rediss+cluster://"+credentials+"127.0.0.1:"+strconv.Itoa(port)+"/0", config), "t")
	}
	assert.NoError(t, publish("app:hunter%2F2@", redis.Config{TLS: cert.Client}))
	assert.NoError(t, publish("wrong:wrong@", redis.Config{TLS: cert.Client, Username: "app", Password: "hunter/2"}))
	assert.ErrorContains(t, publish("app:hunter%2F2@", redis.Config{}), "certificate")
	outage := requireOutage(t, publish("app:hunter3@", redis.Config{TLS: cert.Client}))
	assert.ErrorContains(t, outage, "WRONGPASS")
	assert.NotContains(t, outage.Error(), "hunter")
	assert.False(t, outage.TopicOnly)

	faulty := cert.Client.Clone()
	faulty.VerifyConnection = func(tls.ConnectionState) error { panic("boom") }
	assert.ErrorContains(t, publish("", redis.Config{TLS: faulty}), "TLS.VerifyConnection panicked: boom")
}
