package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"

	goredis "github.com/redis/go-redis/v9"

	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
)

type sinkKind string

const (
	redisSink   sinkKind = "Redis"
	kafkaSink   sinkKind = "Kafka"
	webhookSink sinkKind = "a webhook"
)

// sink is a running destination.
type sink struct {
	address  string
	received func(context.Context) (arrivals, error)
	close    func()
}

// forwarding is drain through a forwarder, and also checks what the destination got.
func forwarding(system forwarderSystem, w workload) measurement {
	start := map[sinkKind]func() (sink, error){redisSink: startRedis, webhookSink: startWebhook}[system.Sink]
	return func(ctx context.Context, t *trial) (sample, error) {
		destination, err := start()
		if err != nil {
			return nil, err
		}
		defer destination.close()
		system.Address, system.Tallied = destination.address, true
		result, err := drain(setup{Forwarder: &system}, w, 1)(ctx, t)
		if err != nil {
			return nil, err
		}
		received, err := destination.received(ctx)
		if err != nil {
			return nil, err
		}
		return sample{rate: result[rate]}, received.check(w, system.keyed())
	}
}

func startRedis() (sink, error) {
	server, err := localserver.StartRedis("--appendonly", "no")
	if err != nil {
		return sink{}, err
	}
	return sink{
		address: server.URL(),
		received: func(ctx context.Context) (arrivals, error) {
			client := goredis.NewClient(&goredis.Options{Addr: server.Addr()})
			list, err := readStream(ctx, client)
			return list, errors.Join(err, client.Close())
		},
		close: func() { _ = server.Close() },
	}, nil
}

func readStream(ctx context.Context, client *goredis.Client) (list arrivals, _ error) {
	for from := "-"; ; {
		entries, err := client.XRangeN(ctx, topic, from, "+", 5000).Result()
		if err != nil || len(entries) == 0 {
			return list, err
		}
		for _, entry := range entries {
			key, _ := entry.Values["key"].(string)
			payload, _ := entry.Values["payload"].(string)
			a, err := arrivalOf(key, []byte(payload))
			if err != nil {
				return nil, err
			}
			list, from = append(list, a), "("+entry.ID
		}
	}
}

// The bodies are parsed afterwards, so that the forwarder does not share the cores with that.
func startWebhook() (sink, error) {
	var (
		mu     sync.Mutex
		bodies [][]byte
	)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil {
			mu.Lock()
			defer mu.Unlock()
			bodies = append(bodies, body)
		}
	}))
	return sink{
		address: server.URL,
		received: func(context.Context) (arrivals, error) {
			mu.Lock()
			defer mu.Unlock()
			return readEnvelopes(bodies)
		},
		close: server.Close,
	}, nil
}

func readEnvelopes(bodies [][]byte) (arrivals, error) {
	list := make(arrivals, len(bodies))
	for i, body := range bodies {
		var envelope struct {
			Key     string
			Payload json.RawMessage
		}
		err := json.Unmarshal(body, &envelope)
		if err == nil {
			list[i], err = arrivalOf(envelope.Key, envelope.Payload)
		}
		if err != nil {
			return nil, err
		}
	}
	return list, nil
}
