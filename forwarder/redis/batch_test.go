package redis_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/forwarder/redis"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// numbers returns entries like the messages of publishNumbers.
func numbers(from, to int) (entries []forwarding.Entry) {
	for i := from; i <= to; i++ {
		entries = append(entries, forwarding.Entry{UUID: fmt.Sprint("id", i), Key: strconv.Itoa(i % keys), Payload: []byte(strconv.Itoa(i))})
	}
	return entries
}

// sendAll sends a batch, and requires that all of it is reported as sent, or none with an error.
func sendAll(t *testing.T, p *redis.Publisher, stream string, entries []forwarding.Entry) error {
	t.Helper()
	sent, err := forwarding.Batcher(p)(t.Context(), stream, entries)
	if err != nil {
		require.NotContains(t, sent, true)
	} else {
		require.Equal(t, slices.Repeat([]bool{true}, len(entries)), sent)
	}
	return err
}

func length(t *testing.T, server *localserver.Redis, stream string) int {
	t.Helper()
	n, err := newClient(t, server).XLen(t.Context(), stream).Result()
	require.NoError(t, err)
	return int(n)
}

// evals returns one of the server's counts of EVAL: calls, rejected_calls or failed_calls.
func evals(t *testing.T, server *localserver.Redis, count string) int {
	t.Helper()
	info, err := newClient(t, server).InfoMap(t.Context(), "commandstats").Result()
	require.NoError(t, err)
	_, rest, _ := strings.Cut(","+info["Commandstats"]["cmdstat_eval"], ","+count+"=")
	var n int
	_, _ = fmt.Sscanf(rest, "%d", &n) // a command that was never sent has no line
	return n
}

func TestABatchWritesWhatPublishWrites(t *testing.T) {
	t.Parallel()
	server := forwardtest.StartRedis(t)
	var entries []forwarding.Entry
	for i, payload := range forwardtest.Payloads() {
		// Several names would be encoded in any order.
		for _, metadata := range []message.Metadata{nil, {}, {"trace": strings.Repeat("é", 20*i)}, {redisstream.UUIDHeaderKey: ""}} {
			entries = append(entries, forwarding.Entry{Metadata: metadata, Payload: payload},
				forwarding.Entry{UUID: "007", Key: "k\x00é", Metadata: metadata, Payload: payload})
		}
	}
	read := func(stream string) (values []map[string]any) {
		for _, entry := range newClient(t, server).XRange(t.Context(), stream, "-", "+").Val() {
			values = append(values, entry.Values)
		}
		require.Len(t, values, len(entries))
		return values
	}
	for _, maxLen := range []int64{0, 1 << 60} {
		p, single, batched := newPublisher(t, server.URL(), redis.Config{MaxLen: maxLen}), fmt.Sprint("single", maxLen), fmt.Sprint("batched", maxLen)
		for _, e := range entries {
			msg := message.NewMessageWithContext(wire.WithOrigin(t.Context(), wire.Origin{Key: e.Key}), e.UUID, e.Payload)
			msg.Metadata = e.Metadata
			require.NoError(t, p.Publish(single, msg))
		}
		require.NoError(t, sendAll(t, p, batched, entries))
		assert.Equal(t, read(single), read(batched))
	}

	require.NoError(t, sendAll(t, newPublisher(t, server.URL(), redis.Config{MaxLen: 10}), "trimmed", numbers(1, 500)))
	assert.InDelta(t, 60, length(t, server, "trimmed"), 50)
}

func TestABadEntryStopsOnlyItsKey(t *testing.T) {
	t.Parallel()
	server, bad := forwardtest.StartRedis(t), message.Metadata{redisstream.UUIDHeaderKey: "x"}
	p := newPublisher(t, server.URL(), redis.Config{})
	sent, err := forwarding.Batcher(p)(t.Context(), "t", []forwarding.Entry{
		{UUID: "a1", Key: "a"}, {UUID: "a2", Key: "a", Metadata: bad}, {UUID: "b1", Key: "b"}, {UUID: "a3", Key: "a"},
		{UUID: "1", Metadata: bad}, {UUID: "2"},
	})
	require.ErrorContains(t, err, "message a2: metadata _watermill_message_uuid is reserved")
	assert.Equal(t, []bool{true, false, true, false, false, true}, sent)
	require.Error(t, sendAll(t, p, "t", []forwarding.Entry{{Metadata: bad}}))

	var arrived []any
	for _, entry := range newClient(t, server).XRange(t.Context(), "t", "-", "+").Val() {
		arrived = append(arrived, entry.Values[redisstream.UUIDHeaderKey])
	}
	assert.Equal(t, []any{"a1", "b1", "2"}, arrived)
}

func TestARefusedBatchLeavesNothingAndTheNextIsTried(t *testing.T) {
	t.Parallel()
	server := forwardtest.StartRedis(t, "--proto-max-bulk-len", "1mb")
	p := newPublisher(t, server.URL(), redis.Config{})
	for _, fault := range []struct{ start, end, reply string }{
		{"CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "OOM"},
		{"CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0", "NOREPLICAS"},
		{"ACL SETUSER default resetkeys", "ACL SETUSER default allkeys", "NOPERM"},
		{"ACL SETUSER default resetkeys %W~*", "ACL SETUSER default allkeys", "NOPERM"},
		{"ACL SETUSER default -xadd", "ACL SETUSER default +xadd", "can't run this command"},
		{"SET eval x", "DEL eval", "WRONGTYPE"},
	} {
		require.NoError(t, server.Await(fault.start, "OK"))
		require.ErrorContains(t, sendAll(t, p, "eval", numbers(1, 10)), fault.reply)
		require.NoError(t, server.Await(fault.end, ""))
		assert.Zero(t, length(t, server, "eval"), fault.reply)
	}
	oversized := numbers(1, 10)
	oversized[4].Payload = make([]byte, 2<<20)
	require.Error(t, sendAll(t, p, "eval", oversized))
	require.NoError(t, sendAll(t, p, "eval", numbers(1, 10)))
	assert.Equal(t, 10, length(t, server, "eval"))

	silence(t, server)
	require.Error(t, sendAll(t, newPublisher(t, server.URL()+"?read_timeout=1h", redis.Config{Timeout: 50 * time.Millisecond}), "t", numbers(1, 10)))
	require.NoError(t, p.Close())
	assert.ErrorContains(t, sendAll(t, p, "t", numbers(1, 10)), "closed")
}

func TestABatchIsWholeOrAbsentWhenItsConnectionBreaks(t *testing.T) {
	t.Parallel()
	for loseReply, want := range map[bool]int{false: 0, true: 500} {
		server := forwardtest.StartRedis(t)
		url, cut := startRelay(t, server, "id250", loseReply)
		require.Error(t, sendAll(t, newPublisher(t, url, redis.Config{}), "t", numbers(1, 500)))
		testdb.AwaitClosed(t, cut)
		assert.Equal(t, want, length(t, server, "t"))
	}
}

func TestARefusalOfScriptsIsRemembered(t *testing.T) {
	t.Parallel()
	for reply, args := range map[string][]string{
		"NOPERM":          {"--user", "default", "on", "nopass", "~*", "+@all", "-@scripting"},
		"unknown command": {"--rename-command", "eval", ""},
	} {
		server := forwardtest.StartRedis(t, args...)
		p := newPublisher(t, server.URL(), redis.Config{})
		require.ErrorContains(t, sendAll(t, p, "t", numbers(1, 10)), reply)
		sent, err := forwarding.Batcher(p)(t.Context(), "t", numbers(1, 10))
		require.NoError(t, err, "Redis is not asked again")
		assert.Empty(t, sent)
		require.NoError(t, send(p, "t"))
		assert.Equal(t, 1, length(t, server, "t"))
	}
}

// awaitUnreplicatedBatch is awaitUnreplicated for batches.
func awaitUnreplicatedBatch(t *testing.T, p *redis.Publisher, stream, count string) {
	t.Helper()
	forwardtest.Retry(t, func() error {
		err := sendAll(t, p, stream, numbers(1, 10))
		require.Error(t, err)
		if strings.Contains(err.Error(), "too few replicas have the entry: "+count) {
			return nil
		}
		return err
	})
}

func TestABatchWaitsForReplicas(t *testing.T) {
	t.Parallel()
	master := forwardtest.StartRedis(t)
	replica := startReplica(t, master)
	require.NoError(t, sendAll(t, newPublisher(t, master.URL(), redis.Config{WaitReplicas: 1}), "t", numbers(1, 500)))
	assertNumbers(t, replica, "t", 500)

	// The replica stays connected, so a WAIT that did not cover the batch would count it.
	require.NoError(t, replica.Await("CLIENT PAUSE 3600000 WRITE", "OK"))
	awaitUnreplicatedBatch(t, newPublisher(t, master.URL(), redis.Config{WaitReplicas: 1, Timeout: 400 * time.Millisecond}), "t", "0 of 1")
}

// startMigration moves the stream onLast, and leaves its slot migrating until finish is called.
func startMigration(t *testing.T, from, to *localserver.Redis) (finish func()) {
	t.Helper()
	id := func(node *localserver.Redis) string { return newClient(t, node).ClusterMyID(t.Context()).Val() }
	require.NoError(t, to.Await("CLUSTER SETSLOT 15495 IMPORTING "+id(from), "OK"))
	require.NoError(t, from.Await("CLUSTER SETSLOT 15495 MIGRATING "+id(to), "OK"))
	require.NoError(t, from.Await(fmt.Sprintf("MIGRATE 127.0.0.1 %d %s 0 60000", to.Port, onLast), "OK"))
	return func() {
		require.NoError(t, to.Await("CLUSTER SETSLOT 15495 NODE "+id(to), "OK"))
		require.NoError(t, from.Await("CLUSTER SETSLOT 15495 NODE "+id(to), "OK"))
	}
}

func testABatchFollowsItsStream(t *testing.T) {
	// The user has only the rights that docs/redis.md asks for.
	cluster := startCluster(t, 2, 2, "--cluster-node-timeout", "600000",
		"--user", "app", "on", ">secret", "~*", "+xadd", "+eval", "+wait", "+ping", "+asking", "+cluster|shards", "+cluster|slots", "+cluster|info")
	to, from := cluster.Masters[0], cluster.Masters[1]
	publisher := func(config redis.Config) *redis.Publisher {
		config.Username, config.Password = "app", "secret"
		return newPublisher(t, clusterURL(to.Addr(), from.Addr()), config)
	}
	plain, waiting := publisher(redis.Config{}), publisher(redis.Config{WaitReplicas: 1})
	require.NoError(t, sendAll(t, plain, onLast, numbers(1, 10)))
	require.NoError(t, sendAll(t, waiting, onLast, numbers(11, 20)))
	assert.Zero(t, evals(t, to, "rejected_calls"), "batches go straight to the stream's shard")

	finish := startMigration(t, from, to)
	require.NoError(t, sendAll(t, plain, onLast, numbers(21, 30)), "ASK")
	require.NoError(t, sendAll(t, waiting, onLast, numbers(31, 40)), "ASK")
	cutReplicas(t, to)
	awaitUnreplicatedBatch(t, publisher(redis.Config{WaitReplicas: 1, Timeout: 400 * time.Millisecond}), "other{"+onLast+"}", "0 of 1")

	finish()
	require.NoError(t, sendAll(t, plain, onLast, numbers(41, 50)), "MOVED")
	assertNumbers(t, to, onLast, 50)
	assert.Equal(t, 50, length(t, to, onLast))
}
