package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
)

type sinkKind string

const (
	redisSink   sinkKind = "Redis"
	kafkaSink   sinkKind = "kfake"
	webhookSink sinkKind = "a webhook"
)

// sink is a running destination.
type sink struct {
	address  string
	received func(context.Context) (int64, error)
	close    func()
}

// forwarding is drain through a forwarder, and also counts what the destination got.
func forwarding(system forwarderSystem, w workload) measurement {
	start := map[sinkKind]func() (sink, error){redisSink: startRedis, kafkaSink: startKafka, webhookSink: startWebhook}[system.Sink]
	return func(ctx context.Context, t *trial) (sample, error) {
		destination, err := start()
		if err != nil {
			return nil, err
		}
		defer destination.close()
		system.Address = destination.address
		result, err := drain(setup{Forwarder: &system}, w, 1)(ctx, t)
		if err != nil {
			return nil, err
		}
		received, err := destination.received(ctx)
		if err == nil && received != int64(w.Messages) {
			err = fmt.Errorf("the destination has %d messages, not %d", received, w.Messages)
		}
		return sample{rate: result[rate]}, err
	}
}

func startRedis() (sink, error) {
	server, err := localserver.StartRedis("--appendonly", "no")
	if err != nil {
		return sink{}, err
	}
	return sink{
		address: server.URL(),
		received: func(ctx context.Context) (int64, error) {
			client := goredis.NewClient(&goredis.Options{Addr: server.Addr()})
			n, err := client.XLen(ctx, topic).Result()
			return n, errors.Join(err, client.Close())
		},
		close: func() { _ = server.Close() },
	}, nil
}

func startKafka() (sink, error) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(8, topic))
	if err != nil {
		return sink{}, err
	}
	return sink{
		address: cluster.ListenAddrs()[0],
		received: func(context.Context) (n int64, _ error) {
			for _, partition := range cluster.PartitionInfos(topic) {
				n += partition.HighWatermark
			}
			return n, nil
		},
		close: cluster.Close,
	}, nil
}

func startWebhook() (sink, error) {
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err == nil {
			requests.Add(1)
		}
	}))
	return sink{
		address:  server.URL,
		received: func(context.Context) (int64, error) { return requests.Load(), nil },
		close:    server.Close,
	}, nil
}
