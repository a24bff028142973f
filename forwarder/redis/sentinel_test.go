package redis_test

import (
	"crypto/tls"
	"fmt"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/forwarder/redis"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func startSentinel(t *testing.T, masterPort int, config ...string) *localserver.Redis {
	t.Helper()
	sentinel, err := localserver.StartSentinel(masterPort, config...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, sentinel.Close()) })
	return sentinel
}

// startSentinelSet returns once the sentinel knows the replica.
func startSentinelSet(t *testing.T) (master, replica, sentinel *localserver.Redis) {
	t.Helper()
	master = forwardtest.StartRedis(t)
	replica = startReplica(t, master)
	sentinel = startSentinel(t, master.Port)
	require.NoError(t, sentinel.Await("INFO sentinel", "slaves=1"))
	return master, replica, sentinel
}

func sentinelURL(first, second string) string {
	return fmt.Sprintf("redis+sentinel://%s?addr=%s&master_name=%s", first, second, localserver.SentinelMaster)
}

func TestSentinelFailoverLosesNothing(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	master, replica, sentinel := startSentinelSet(t)
	forwardOnce(t, db, newPublisher(t, sentinelURL(stoppedAddr(t), sentinel.Addr()), redis.Config{WaitReplicas: 1, Timeout: 2 * time.Second}))
	publishNumbers(db, "t", 1, 50)
	db.AwaitDrained()

	// The master dies with entries that only it has.
	cutReplicas(t, master)
	publishNumbers(db, "t", 51, 150)
	awaitLength(t, master, "t", 50+keys)
	master.Crash()
	require.NoError(t, replica.Await("INFO replication", "role:master"))
	startReplica(t, replica)

	db.AwaitDrained()
	assert.Empty(t, forwardtest.DeadLetters(db))
	assertNumbers(t, replica, "t", 150)
}

func TestADemotedMasterThatStillTakesWritesLosesNothing(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	_, replica, sentinel := startSentinelSet(t)
	forwardOnce(t, db, newPublisher(t, sentinelURL(sentinel.Addr(), stoppedAddr(t)), redis.Config{WaitReplicas: 1, Timeout: 2 * time.Second}))
	publishNumbers(db, "t", 1, 50)
	db.AwaitDrained()

	require.NoError(t, sentinel.Await("SENTINEL FAILOVER "+localserver.SentinelMaster, "OK"))
	require.NoError(t, replica.Await("INFO replication", "role:master"))
	publishNumbers(db, "t", 51, 150) // the sentinel names the old master for up to a second more
	startReplica(t, replica)

	db.AwaitDrained()
	assert.Empty(t, forwardtest.DeadLetters(db))
	assertNumbers(t, replica, "t", 150)
}

func TestReadOnlyMakesTheSentinelsBeAskedAgain(t *testing.T) {
	t.Parallel()
	old, next := forwardtest.StartRedis(t), forwardtest.StartRedis(t)
	sentinel := startSentinel(t, old.Port)
	p := newPublisher(t, sentinelURL(sentinel.Addr(), sentinel.Addr()), redis.Config{})
	require.NoError(t, send(p, "t"))

	// This announces nothing, and leaves the publisher's connection open.
	require.NoError(t, sentinel.Await("SENTINEL REMOVE "+localserver.SentinelMaster, "OK"))
	require.NoError(t, old.Await(fmt.Sprint("REPLICAOF 127.0.0.1 ", next.Port), "OK"))
	assert.ErrorContains(t, requireOutage(t, send(p, "t")), "READONLY")
	assert.ErrorContains(t, requireOutage(t, send(p, "t")), "watches no master with the URL's master_name")

	require.NoError(t, sentinel.Await(fmt.Sprintf("SENTINEL MONITOR %s 127.0.0.1 %d 1", localserver.SentinelMaster, next.Port), "OK"))
	awaitSend(t, p, "t")
	assert.EqualValues(t, 1, newClient(t, next).XLen(t.Context(), "t").Val())

	require.NoError(t, p.Close())
	assert.NoError(t, sentinel.Await("INFO clients", "connected_clients:1\r"), "Close leaves only this question's connection")
}

func TestASilentSentinelIsPassedOver(t *testing.T) {
	t.Parallel()
	master := forwardtest.StartRedis(t)
	first, second := startSentinel(t, master.Port), startSentinel(t, master.Port)
	second.Crash()
	p := newPublisher(t, sentinelURL(first.Addr(), second.Addr()), redis.Config{Timeout: 600 * time.Millisecond})
	awaitSend(t, p, "t")

	forwardtest.Retry(t, second.Start)
	silence(t, first)
	require.NoError(t, master.Await("CLIENT KILL TYPE normal", ""))
	awaitSend(t, p, "t")
	fresh := newPublisher(t, sentinelURL(first.Addr(), second.Addr()), redis.Config{Timeout: 5 * time.Second})
	require.NoError(t, send(fresh, "t"), "a first send passes over it too")

	silence(t, master)
	assert.False(t, requireOutage(t, send(p, "t")).TopicOnly)
}

func TestSentinelWithTLSAndPasswords(t *testing.T) {
	t.Parallel()
	cert := forwardtest.NewCertificate(t)
	pem, masterPort := writePEM(t, cert), freePort(t)
	master := forwardtest.StartRedis(t, append(tlsArgs(pem, masterPort), "--user", "app", "on", ">hunter&1", "~*", "+@all", "--requirepass", "hunter0")...)
	port := freePort(t)
	startSentinel(t, masterPort, fmt.Sprint("tls-port ", port), "tls-cert-file "+pem, "tls-key-file "+pem, "tls-ca-cert-file "+pem,
		"tls-auth-clients no", "tls-replication yes", "sentinel auth-pass main hunter0",
		"user default off", "user watcher on >hunter/2 &* +@all")

	publish := func(credentials, options string, config redis.Config) error {
		return send(newPublisher(t, fmt.Sprintf("rediss+sentinel://%s127.0.0.1:%d/3?master_name=main%s", credentials, port, options), config), "t")
	}
	config := redis.Config{TLS: cert.Client, Username: "app", Password: "hunter&1", SentinelUsername: "watcher", SentinelPassword: "hunter/2"}
	require.NoError(t, publish("wrong:wrong@", "&username=wrong&password=wrong", config))
	require.NoError(t, publish("watcher:hunter%2F2@", "&username=app&password=hunter%261", redis.Config{TLS: cert.Client}))
	client := goredis.NewClient(&goredis.Options{Addr: master.Addr(), Password: "hunter0", DB: 3})
	assert.EqualValues(t, 2, client.XLen(t.Context(), "t").Val())
	assert.NoError(t, client.Close())

	faulty := cert.Client.Clone()
	faulty.VerifyConnection = func(tls.ConnectionState) error { panic("boom") }
	for want, spoil := range map[string]func(*redis.Config){
		"sentinels specified in configuration are unreachable: WRONGPASS": func(c *redis.Config) { c.SentinelPassword = "hunter3" },
		"WRONGPASS":                           func(c *redis.Config) { c.Password = "hunter3" },
		"certificate":                         func(c *redis.Config) { c.TLS = nil },
		"TLS.VerifyConnection panicked: boom": func(c *redis.Config) { c.TLS = faulty },
	} {
		spoilt := config
		spoil(&spoilt)
		err := requireOutage(t, publish("", "", spoilt))
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter")
	}
}

func TestAnOversizedEntryIsNoOutageOfASentinelSet(t *testing.T) {
	t.Parallel()
	sentinel := startSentinel(t, forwardtest.StartRedis(t, "--proto-max-bulk-len", "1mb").Port)
	assertOversizedIsNoOutage(t, newPublisher(t, sentinelURL(sentinel.Addr(), sentinel.Addr()), redis.Config{}), "t")
}
