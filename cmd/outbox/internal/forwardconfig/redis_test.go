package forwardconfig

import (
	"fmt"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
)

func parseRedis(entries string) (*File, error) {
	return parse("destinations: {d: {type: redis, " + entries + "}}\nroutes: [{match: '*', to: d}]")
}

// sendToRedis sends a message to stream t of a destination with these entries.
func sendToRedis(t *testing.T, entries string) error {
	t.Helper()
	f, err := parseRedis(entries)
	require.NoError(t, err)
	defer func() { assert.NoError(t, f.Close()) }()
	return f.Routes[0].To.Publisher.Publish("t", message.NewMessage("id", nil))
}

func TestRedisMistakes(t *testing.T) {
	t.Parallel()
	const sentinel = "url: 'redis+sentinel://127.0.0.1:1?master_name=m', "
	for entries, want := range map[string]string{
		"url: 'redis+sentinel://:hunter2@127.0.0.1:1'":                   `outbox.yaml:1:16: destination "d": redis: the URL lacks master_name`,
		"url: 'redis+cluster://:hunter2@127.0.0.1:1/2'":                  "a Cluster has only database 0",
		"url: 'redis+cluster://127.0.0.1:1?master_name=m'":               "choose one",
		"url: 'redis+cluster://127.0.0.1:1', sentinel_password: hunter2": "needs a URL of the form redis+sentinel",
		sentinel + `sentinel_password: "hunter2\n"`:                      "the sentinel password ends in a line break",
		sentinel + "sentinel_pasword: hunter2":                           `unknown key "sentinel_pasword"`,
		sentinel + "wait_replicas: all":                                  `wait_replicas is "all": expected a whole number`,
	} {
		_, err := parseRedis(entries)
		if assert.ErrorContains(t, err, want) {
			assert.NotContains(t, err.Error(), "hunter")
		}
	}
}

func TestASendThroughSentinel(t *testing.T) {
	t.Parallel()
	master := forwardtest.StartRedis(t)
	sentinel, err := localserver.StartSentinel(master.Port, "user default off", "user watcher on >hunter2 &* +@all")
	require.NoError(t, err)
	defer func() { assert.NoError(t, sentinel.Close()) }()

	entries := fmt.Sprintf("url: 'redis+sentinel://%s?master_name=%s', sentinel_username: watcher, sentinel_password: hunter2", sentinel.Addr(), localserver.SentinelMaster)
	require.NoError(t, sendToRedis(t, entries))
	assert.NoError(t, master.Await("XLEN t", "1"))
	assert.Error(t, sendToRedis(t, entries+", wait_replicas: 1, timeout: 500ms"), "the master has no replica")
}

func TestASendToACluster(t *testing.T) {
	t.Parallel()
	cluster, err := localserver.StartRedisCluster(2, 0)
	require.NoError(t, err)
	defer func() { assert.NoError(t, cluster.Close()) }()

	require.NoError(t, sendToRedis(t, "url: 'redis+cluster://"+cluster.Masters[0].Addr()+"'"))
	assert.NoError(t, cluster.Masters[1].Await("XLEN t", "1"))
}
