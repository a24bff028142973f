package forwarder_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/retrymw"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	pool := testdb.ExamplePool()
	defer pool.Close()
	_, err := pool.Exec(ctx, `select outbox.publish('debug.trace', ''), outbox.publish('order.created', '{"id": 42}')`)
	check(err)

	broker := gochannel.NewGoChannel(gochannel.Config{}, watermill.NopLogger{})
	events, err := broker.Subscribe(context.Background(), "events:order.created")
	check(err)
	go func() {
		fmt.Println(string((<-events).Payload))
		stop()
	}()

	bus := &forwarder.Destination{Name: "bus", Publisher: broker, Topic: "events:{topic}"}
	fwd, err := forwarder.New(pool, []forwarder.Route{
		{Match: "debug.*", Ignore: true},
		{Match: "*", To: bus},
	}, forwarder.Config{}, nil)
	check(err)
	check(fwd.Run(ctx)) // until ctx ends
	check(broker.Close())
	// Output: {"id": 42}
}

// One key's messages stay in order across different handlers.
func ExampleDestination_handler() {
	ctx := context.Background()
	pool := testdb.ExamplePool()
	defer pool.Close()
	_, err := pool.Exec(ctx, `select outbox.publish(topic, '', key => 'order-42') from unnest(array['order.created', 'order.paid']) topic`)
	check(err)

	reserveStock := func(msg *message.Message) error { fmt.Println("reserve", outbox.Key(msg)); return nil }
	sendReceipt := func(msg *message.Message) error { fmt.Println("receipt", outbox.Key(msg)); return nil }

	fwd, err := forwarder.New(pool, []forwarder.Route{
		{Match: "order.created", To: &forwarder.Destination{Name: "stock", Handler: reserveStock}},
		{Match: "order.paid", To: &forwarder.Destination{Name: "receipts", Handler: sendReceipt}},
		{Match: "*", Ignore: true},
	}, forwarder.Config{}, nil)
	check(err)
	check(fwd.Burst(ctx))
	// Output:
	// reserve order-42
	// receipt order-42
}

// A message with a single attempt outlasts two failures that are not its fault.
func ExampleUnavailable() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	pool := testdb.ExamplePool()
	defer pool.Close()
	_, err := pool.Exec(ctx, `select outbox.publish('order.created', '')`)
	check(err)

	calls := 0
	index := &forwarder.Destination{Name: "search", Handler: func(msg *message.Message) error {
		if calls++; calls <= 2 {
			return forwarder.Unavailable(errors.New("the index is being rebuilt"))
		}
		delivery, _ := outbox.DeliveryFrom(msg.Context())
		fmt.Printf("call %d is attempt %d\n", calls, delivery.Attempt)
		stop()
		return nil
	}}
	fwd, err := forwarder.New(pool, []forwarder.Route{{Match: "*", To: index}},
		forwarder.Config{Retry: retrymw.Config{MaxAttempts: 1}}, nil)
	check(err)
	check(fwd.Run(ctx))
	// Output: call 3 is attempt 1
}
