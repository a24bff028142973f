package redis_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/forwarder/redis"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
)

// awaitUnreplicated requires every send to fail, until one says why. On a busy machine
// the first may time out.
func awaitUnreplicated(t *testing.T, p *redis.Publisher, stream, count string) (err error) {
	t.Helper()
	forwardtest.Retry(t, func() error {
		err = send(p, stream)
		require.Error(t, err)
		if strings.Contains(err.Error(), "too few replicas have the entry: "+count) {
			return nil
		}
		return err
	})
	return err
}

func TestTooFewReplicasAreAnOutage(t *testing.T) {
	t.Parallel()
	master := forwardtest.StartRedis(t)
	replica := startReplica(t, master)
	one := newPublisher(t, master.URL(), redis.Config{WaitReplicas: 1})
	require.NoError(t, send(one, "t"))
	assert.EqualValues(t, 1, newClient(t, replica).XLen(t.Context(), "t").Val())

	two := newPublisher(t, master.URL(), redis.Config{WaitReplicas: 2, Timeout: 400 * time.Millisecond})
	assert.False(t, requireOutage(t, awaitUnreplicated(t, two, "t", "1 of 2")).TopicOnly)

	require.NoError(t, master.Await("SET taken x", "OK"))
	assert.True(t, requireOutage(t, send(one, "taken")).TopicOnly, "WAIT's success hides no error of XADD")
	require.NoError(t, master.Await("ACL SETUSER default -wait", "OK"))
	assert.ErrorContains(t, send(one, "t"), "NOPERM")

	replica.Crash()
	assert.NoError(t, send(newPublisher(t, master.URL(), redis.Config{}), "t"), "nothing waits by default")
}
