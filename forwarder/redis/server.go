package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	goredis "github.com/redis/go-redis/v9"
)

// server is the backend of one Redis server.
type server struct{ redis *goredis.Client }

func parseServer(url string, config Config) (opener, error) {
	options, err := goredis.ParseURL(url)
	switch {
	case err == nil:
	case hasOption(url, "master_name"):
		return nil, errors.New("master_name needs a URL of the form " + sentinelForm)
	case hasOption(url, "addr"):
		return nil, fmt.Errorf("addr needs a URL of the form %s or %s", sentinelForm, clusterForm)
	default:
		return nil, malformed(serverForm)
	}
	options.Username, options.Password = cmp.Or(config.Username, options.Username), cmp.Or(config.Password, options.Password)
	options.TLSConfig = cmp.Or(config.TLS, options.TLSConfig)
	options.ContextTimeoutEnabled = true
	options.DialTimeout, options.ReadTimeout = cmp.Or(options.DialTimeout, config.Timeout), cmp.Or(options.ReadTimeout, config.Timeout)
	// The forwarder retries. The client's own tries would double entries and outlast leases.
	options.MaxRetries, options.DialerRetries = cmp.Or(options.MaxRetries, -1), cmp.Or(options.DialerRetries, 1)
	options.PipelinePoolSize = cmp.Or(options.PipelinePoolSize, noPipelinePool)

	return func() backend {
		client := goredis.NewClient(options)
		awaitReplicas(client, config.WaitReplicas)
		return server{client}
	}, nil
}

func (s server) client() goredis.UniversalClient { return s.redis }

func (server) judge(_ context.Context, _ string, err error) error { return judge(err) }
