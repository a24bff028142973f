package redis_test

import (
	"context"
	"fmt"
	"log"

	goredis "github.com/redis/go-redis/v9"

	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/forwarder/redis"
	"github.com/watermill-outbox/outbox/internal/testkit/localserver"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	pool := testdb.ExamplePool()
	defer pool.Close()
	server, err := localserver.StartRedis()
	check(err)
	defer func() { check(server.Close()) }()
	url := server.URL()
	_, err = pool.Exec(ctx, `select outbox.publish('order.created', '{"id": 42}', key => 'order-42')`)
	check(err)

	streams, err := redis.New(url, redis.Config{MaxLen: 100_000}, nil)
	check(err)
	fwd, err := forwarder.New(pool, []forwarder.Route{
		{Match: "*", To: &forwarder.Destination{Name: "stream", Publisher: streams, Topic: "events:{topic}"}},
	}, forwarder.Config{}, nil)
	check(err)
	check(fwd.Burst(ctx))
	check(streams.Close())

	client := goredis.NewClient(&goredis.Options{Addr: server.Addr()})
	entry := client.XRange(ctx, "events:order.created", "-", "+").Val()[0]
	fmt.Println(entry.Values["key"], entry.Values["payload"])
	check(client.Close())
	// Output: order-42 {"id": 42}
}
