package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	goredis "github.com/redis/go-redis/v9"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
)

// sentinelSet is the backend of a master that sentinels watch. Its client asks them where
// the master is for each new connection, and drops a connection when they announce another
// master or the server answers READONLY.
type sentinelSet struct{ master *goredis.Client }

func parseSentinel(url string, config Config) (opener, error) {
	u, err := parseSeeds(url, sentinelForm)
	if err != nil {
		return nil, err
	}
	options, err := goredis.ParseFailoverURL(url)
	switch {
	case err != nil && !databasePath.MatchString(u.Path):
		return nil, malformed(sentinelForm)
	case err != nil:
		return nil, errOptions
	case options.MasterName == "":
		return nil, errors.New("the URL lacks master_name, the name under which the sentinels watch the master")
	case u.Port() == "":
		return nil, errors.New("the URL lacks the sentinel's port, which is usually 26379") // go-redis would take 6379
	}
	options.Username, options.Password = cmp.Or(config.Username, options.Username), cmp.Or(config.Password, options.Password)
	options.SentinelUsername = cmp.Or(config.SentinelUsername, options.SentinelUsername)
	options.SentinelPassword = cmp.Or(config.SentinelPassword, options.SentinelPassword)
	options.TLSConfig = cmp.Or(config.TLS, options.TLSConfig)
	options.ContextTimeoutEnabled = true
	options.MaxRetries, options.DialerRetries = cmp.Or(options.MaxRetries, -1), cmp.Or(options.DialerRetries, 1)
	options.PipelinePoolSize = cmp.Or(options.PipelinePoolSize, noPipelinePool)
	options.PoolTimeout = cmp.Or(options.PoolTimeout, config.Timeout)

	// DialTimeout covers asking the sentinels as well as dialling the master. The sentinels
	// get shorter limits, or a silent one would use up the whole send.
	lookup := lookupTimeout(config)
	dial, read := cmp.Or(max(options.DialTimeout, 0), lookup), cmp.Or(options.ReadTimeout, config.Timeout)
	options.Dialer = goredis.NewDialer(&goredis.Options{DialTimeout: dial, TLSConfig: options.TLSConfig})
	options.DialTimeout, options.ReadTimeout = 4*max(dial, lookup), lookup

	return func() backend {
		master := goredis.NewFailoverClient(options).WithTimeout(read) // the sentinels keep the short one
		awaitReplicas(master, config.WaitReplicas)
		return sentinelSet{master}
	}, nil
}

func (s sentinelSet) client() goredis.UniversalClient { return s.master }

func (sentinelSet) judge(_ context.Context, _ string, err error) error {
	if errors.Is(err, goredis.Nil) {
		err = fmt.Errorf("%w (a sentinel answered, but watches no master with the URL's master_name)", err)
	}
	if verdict := judgeRefusal(err); verdict != nil {
		return verdict
	}
	if hungUp(err) {
		return err
	}
	return &forwarding.OutageError{Err: err}
}
