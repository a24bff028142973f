package subscriber_test

import (
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

func Example() {
	ctx := context.Background()
	pool := testdb.ExamplePool()
	defer pool.Close()
	_, err := pool.Exec(ctx, `select outbox.publish(topic, '', key => 'order-42') from unnest('{order.created,order.paid}'::text[]) topic`)
	must(err)

	sub, err := subscriber.New(pool, subscriber.Config{ConsumerGroup: "points", Concurrency: 8}, nil)
	must(err)
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	must(err)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	router.AddConsumerHandler("points", "order.*", sub, func(msg *message.Message) error {
		delivery, _ := outbox.DeliveryFrom(msg.Context())
		fmt.Println(delivery.Key, delivery.Topic)
		if delivery.Topic == "order.paid" {
			stop()
		}
		return nil
	})
	must(router.Run(ctx))
	// Output:
	// order-42 order.created
	// order-42 order.paid
}
