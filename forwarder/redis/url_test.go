package redis_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/forwarder/redis"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
)

func TestMistakesAreNamedAndNotQuoted(t *testing.T) {
	t.Parallel()
	const (
		sentinel = "redis+sentinel://:hunter2@127.0.0.1:1?master_name=m"
		cluster  = "redis+cluster://:hunter2@127.0.0.1:1"
	)
	refused := func(url string, config redis.Config, want string) {
		_, err := redis.New(url, config, nil)
		if assert.ErrorContains(t, err, want, url) {
			assert.NotContains(t, err.Error(), "hunter")
		}
	}
	for url, want := range map[string]string{
		"redis+sentinel://:hunter2@127.0.0.1:1":         "lacks master_name",
		"redis+sentinel://127.0.0.1?master_name=m":      "lacks the sentinel's port",
		"redis+sentinel://?master_name=m":               "not of the form redis+sentinel",
		"redis+sentinel://u:1/hunter@127.0.0.1:1":       "percent-encoded",
		"http+sentinel://127.0.0.1:1?master_name=m":     "not of the form redis+sentinel",
		sentinel + "&password=a&hunter":                 "unknown option",
		sentinel + "&password=a#hunter":                 "percent-encoded",
		sentinel + "&password=%hunter":                  "percent-encoded",
		sentinel + "&password=$REDIS_PASSWORD":          "variable",
		sentinel + "&addr=127.0.0.1":                    "addr that is not host:port",
		sentinel + "&addr=127.0.0.1:2,127.0.0.1:3":      "commas",
		sentinel + "&route_randomly=true":               "route_randomly is for reading",
		sentinel + "&route_by_latency=true":             "route_by_latency is for reading",
		sentinel + "&replica_only=true":                 "replica_only is for reading",
		cluster + ",127.0.0.1:2":                        "redis+cluster://user:password@host:port?addr=",
		cluster + "/1":                                  "only database 0",
		cluster + "?db=1":                               "only database 0",
		cluster + "?master_name=m":                      "choose one",
		cluster + "?hunter=1":                           "unknown option",
		"redis+cluster://u:1/hunter@127.0.0.1":          "percent-encoded",
		"redis+cluster+sentinel://:hunter2@127.0.0.1":   "scheme is not",
		"redis://:hunter2@127.0.0.1:1?master_name=m":    "master_name needs a URL of the form redis+sentinel",
		"redis://:hunter2@127.0.0.1:1?addr=127.0.0.1:2": "addr needs a URL",
	} {
		refused(url, redis.Config{}, want)
	}
	refused(cluster, redis.Config{SentinelPassword: "hunter2"}, "needs a URL of the form redis+sentinel")
	refused("redis://127.0.0.1:1", redis.Config{SentinelUsername: "hunter2"}, "needs a URL of the form redis+sentinel")
	refused(sentinel, redis.Config{SentinelPassword: "hunter2\n"}, "the sentinel password ends in a line break")
	refused(sentinel, redis.Config{SentinelUsername: "hunter2\n"}, "the sentinel username ends in a line break")
	refused(sentinel, redis.Config{WaitReplicas: -1}, "WaitReplicas (-1) may not be negative")
}

func TestNewContactsNothing(t *testing.T) {
	t.Parallel()
	server := forwardtest.StartRedis(t)
	client := newClient(t, server)
	connections := func() string { return client.InfoMap(t.Context(), "stats").Item("Stats", "total_connections_received") }
	before := connections()
	require.NotEmpty(t, before)
	for _, url := range []string{sentinelURL(server.Addr(), server.Addr()), clusterURL(server.Addr(), server.Addr())} {
		p := newPublisher(t, url+"&min_idle_conns=5", redis.Config{})
		require.NoError(t, p.Close())
		assert.ErrorContains(t, requireOutage(t, send(p, "t")), "closed")
	}
	assert.Equal(t, before, connections())
}
