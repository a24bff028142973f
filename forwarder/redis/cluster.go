package redis

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
)

// cluster is the backend of a Redis Cluster.
//
// Its client follows MOVED and ASK, and spends the same few tries on passing errors. All of
// them fall within one send, while the key is held, so at worst they repeat an entry.
type cluster struct {
	redis  *goredis.ClusterClient
	lookup time.Duration

	mu sync.Mutex
	// nodes are the client's own, by address. Its ForEachShard would first wait for a new slot map.
	nodes map[string]*goredis.Client
}

func parseCluster(url string, config Config) (opener, error) {
	u, err := parseSeeds(url, clusterForm)
	switch {
	case err != nil:
		return nil, err
	case !databasePath.MatchString(u.Path):
		return nil, malformed(clusterForm)
	case strings.Trim(u.Path, "/0") != "", u.Query().Has("db"):
		return nil, errors.New("the URL has a database number, and a Cluster has only database 0: remove it")
	case u.Query().Has("master_name"):
		return nil, errors.New("the URL is a Cluster's, and master_name is for Sentinel: choose one")
	}
	options, err := goredis.ParseClusterURL(url)
	if err != nil {
		return nil, errOptions
	}
	options.Username, options.Password = cmp.Or(config.Username, options.Username), cmp.Or(config.Password, options.Password)
	options.TLSConfig = cmp.Or(config.TLS, options.TLSConfig)
	options.ContextTimeoutEnabled = true
	options.DialTimeout, options.ReadTimeout = cmp.Or(options.DialTimeout, config.Timeout), cmp.Or(options.ReadTimeout, config.Timeout)
	options.DialerRetries = cmp.Or(options.DialerRetries, 1)
	options.PipelinePoolSize = cmp.Or(options.PipelinePoolSize, noPipelinePool)

	return func() backend {
		c := &cluster{redis: goredis.NewClusterClient(options), lookup: lookupTimeout(config), nodes: map[string]*goredis.Client{}}
		c.redis.OnNewNode(func(node *goredis.Client) {
			node.AddHook(lookupLimit(c.lookup))
			awaitReplicas(node, config.WaitReplicas)
			c.mu.Lock()
			defer c.mu.Unlock()
			c.nodes[node.Options().Addr] = node
		})
		return c
	}, nil
}

func (c *cluster) client() goredis.UniversalClient { return c.redis }

// judge must not leave a shard's failure without a verdict: the other shards' messages
// would overtake the failed ones, which would then spend their attempts.
func (c *cluster) judge(ctx context.Context, stream string, err error) error {
	if verdict := judgeRefusal(err); verdict != nil {
		return verdict
	}
	c.redis.ReloadState(ctx) // a master that has gone silent sends no MOVED
	ctx, cancel := context.WithTimeout(ctx, c.lookup)
	defer cancel()
	up := make(chan bool, 1)
	go func() { up <- c.isUp(ctx) }()
	if hungUp(err) && c.masterAnswers(ctx, stream) {
		return err
	}
	return &forwarding.OutageError{Err: err, TopicOnly: <-up}
}

func (c *cluster) masterAnswers(ctx context.Context, stream string) bool {
	master, err := c.redis.MasterForKey(ctx, stream)
	if err == nil {
		err = master.Ping(ctx).Err()
	}
	return err == nil || goredis.IsPermissionError(err)
}

// isUp reports whether any node says that the cluster takes writes.
func (c *cluster) isUp(ctx context.Context) bool {
	c.mu.Lock()
	nodes := slices.Collect(maps.Values(c.nodes))
	c.mu.Unlock()

	answers := make(chan bool, len(nodes))
	for _, node := range nodes {
		go func() {
			info, err := node.ClusterInfo(ctx).Result()
			if errors.Is(err, goredis.ErrClosed) {
				c.forget(node)
			}
			answers <- strings.Contains(info, "cluster_state:ok") || goredis.IsPermissionError(err)
		}()
	}
	for range nodes {
		if <-answers {
			return true
		}
	}
	return false
}

// forget drops a node that has left the cluster.
func (c *cluster) forget(node *goredis.Client) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if addr := node.Options().Addr; c.nodes[addr] == node {
		delete(c.nodes, addr)
	}
}

// lookupLimit is a hook that limits a node's time to answer CLUSTER commands. The client asks
// one node after another for the slot map, so a silent one would take a send's whole time.
type lookupLimit time.Duration

func (l lookupLimit) ProcessHook(next goredis.ProcessHook) goredis.ProcessHook {
	return func(ctx context.Context, cmd goredis.Cmder) error {
		if cmd.Name() != "cluster" {
			return next(ctx, cmd)
		}
		ctx, cancel := context.WithTimeout(ctx, time.Duration(l))
		defer cancel()
		return next(ctx, cmd)
	}
}

func (lookupLimit) DialHook(next goredis.DialHook) goredis.DialHook { return next }

func (lookupLimit) ProcessPipelineHook(next goredis.ProcessPipelineHook) goredis.ProcessPipelineHook {
	return next
}
