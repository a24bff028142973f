package redis

import (
	"context"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// backend is where entries go: one server, a Sentinel set or a Cluster.
type backend interface {
	client() goredis.UniversalClient
	// judge tells the forwarder whose fault a failed send to the stream was.
	judge(ctx context.Context, stream string, err error) error
}

// opener makes a backend. It runs on first use, since the URL can make a client connect at once.
type opener func() backend

// lookupTimeout is how long one sentinel or node has to say where a master is. It leaves
// a send the time to pass over a silent one: go-redis waits three times for a sentinel.
func lookupTimeout(config Config) time.Duration { return config.Timeout / 4 }
