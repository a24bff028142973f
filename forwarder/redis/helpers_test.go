package redis_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/retrymw"
)

// keys is how many ordering keys the messages of publishNumbers have.
const keys = 5

func send(p message.Publisher, stream string) error {
	return p.Publish(stream, message.NewMessage("id", nil))
}

// awaitSend sends until that succeeds.
func awaitSend(t *testing.T, p message.Publisher, stream string) {
	t.Helper()
	forwardtest.Retry(t, func() error { return send(p, stream) })
}

func requireOutage(t *testing.T, err error) *forwarding.OutageError {
	t.Helper()
	outage, ok := errors.AsType[*forwarding.OutageError](err)
	require.True(t, ok, "not an outage: %v", err)
	return outage
}

// forwardInBatches fails the test if a message spends an attempt and is retried.
func forwardInBatches(t *testing.T, db *testdb.DB, p message.Publisher) {
	t.Helper()
	hooks := retrymw.Hooks{Failed: func(e retrymw.Event) {
		assert.True(t, e.Snoozed || errors.Is(e.Err, outbox.ErrLeaseLost), "an attempt was spent: %v", e.Err)
	}}
	forwardtest.Run(t, db, forwardtest.AllTo(forwarder.Destination{Publisher: p}), forwarder.Config{Retry: retrymw.Config{Hooks: hooks}})
}

// forwardOnce makes a dead letter of any message that spends an attempt. It sends no batches,
// since a last attempt runs alone.
func forwardOnce(t *testing.T, db *testdb.DB, p message.Publisher) {
	t.Helper()
	forwardtest.Run(t, db, forwardtest.AllTo(forwarder.Destination{Publisher: p}), forwarder.Config{Retry: retrymw.Config{MaxAttempts: 1}})
}

func publishNumbers(db *testdb.DB, topic string, from, to int) {
	db.Exec(`select outbox.publish($1, i::text, key => $1 || i % $4) from generate_series($2::integer, $3::integer) i`, topic, from, to, keys)
}

// assertNumbers checks that a stream has 1 to n, and that each key's first arrivals are in order.
func assertNumbers(t *testing.T, server *localserver.Redis, stream string, n int) {
	t.Helper()
	entries, err := newClient(t, server).XRange(t.Context(), stream, "-", "+").Result()
	require.NoError(t, err)
	var want, got [keys][]int
	for i := 1; i <= n; i++ {
		want[i%keys] = append(want[i%keys], i)
	}
	seen := map[int]bool{}
	for _, entry := range entries {
		i, err := strconv.Atoi(fmt.Sprint(entry.Values["payload"]))
		require.NoError(t, err)
		if !seen[i] {
			seen[i], got[i%keys] = true, append(got[i%keys], i)
		}
	}
	assert.Equal(t, want, got)
}

func awaitLength(t *testing.T, server *localserver.Redis, stream string, atLeast int64) {
	t.Helper()
	client := newClient(t, server)
	forwardtest.Retry(t, func() error {
		if n, err := client.XLen(t.Context(), stream).Result(); n < atLeast {
			return errors.Join(fmt.Errorf("%s has %d entries", stream, n), err)
		}
		return nil
	})
}

func startReplica(t *testing.T, master *localserver.Redis) *localserver.Redis {
	t.Helper()
	replica := forwardtest.StartRedis(t, "--replicaof", "127.0.0.1", strconv.Itoa(master.Port))
	require.NoError(t, replica.Await("INFO replication", "master_link_status:up"))
	return replica
}

// cutReplicas disconnects a master's replicas until it restarts. It goes on taking writes.
func cutReplicas(t *testing.T, master *localserver.Redis) {
	t.Helper()
	require.NoError(t, master.Await("ACL SETUSER default -psync -sync", "OK"))
	require.NoError(t, master.Await("CLIENT KILL TYPE replica", ""))
}

// silence makes a server accept connections and answer nothing, until it restarts.
func silence(t *testing.T, server *localserver.Redis) {
	t.Helper()
	require.NoError(t, server.Await("CLIENT PAUSE 3600000 ALL", "OK"))
}

// stoppedAddr returns the address of a server of the test's own that is down.
func stoppedAddr(t *testing.T) string {
	t.Helper()
	server := forwardtest.StartRedis(t)
	server.Crash()
	return server.Addr()
}

// writePEM returns the path of a file with the certificate and its key, which a server can read.
func writePEM(t *testing.T, cert forwardtest.Certificate) string {
	t.Helper()
	dir, err := localserver.TempDir()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	path := filepath.Join(dir, "server.pem")
	require.NoError(t, os.WriteFile(path, append(cert.CertPEM, cert.KeyPEM...), 0o644))
	return path
}

func freePort(t *testing.T) int {
	t.Helper()
	port, err := localserver.FreePort()
	require.NoError(t, err)
	return port
}

func tlsArgs(pem string, port int) []string {
	return []string{"--tls-port", strconv.Itoa(port), "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"}
}

// assertOversizedIsNoOutage needs servers that take up to 1 MB. The entry is too large for
// a socket's buffers, so Redis hangs up before its reply is read.
func assertOversizedIsNoOutage(t *testing.T, p message.Publisher, stream string) {
	t.Helper()
	err := p.Publish(stream, message.NewMessage("id", make([]byte, 16<<20)))
	require.Error(t, err)
	assert.NotErrorAs(t, err, new(*forwarding.OutageError))
}
