package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/subscriber"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A message is delivered if its transaction commits, and never otherwise.
func Example() {
	ctx := context.Background()
	pool := testdb.ExamplePool()
	defer pool.Close()
	pub, err := publisher.New(pool, publisher.Config{}, nil)
	check(err)
	sub, err := subscriber.New(pool, subscriber.Config{ConsumerGroup: "points"}, nil)
	check(err)

	place := func(order string, outcome error) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			msg := message.NewMessage(watermill.NewUUID(), []byte(order))
			outbox.SetKey(msg, "customer-7")
			return errors.Join(pub.InTx(tx).Publish("order.created", msg), outcome)
		})
	}
	fmt.Println(place("order 41", errors.New("order 41 is out of stock")))
	check(place("order 42", nil))

	messages, err := sub.Subscribe(ctx, "order.*")
	check(err)
	msg := <-messages
	delivery, _ := outbox.DeliveryFrom(msg.Context())
	fmt.Printf("%s: %s of %s, attempt %d\n", delivery.Topic, msg.Payload, delivery.Key, delivery.Attempt)
	msg.Ack()
	check(sub.Close())
	// Output:
	// order 41 is out of stock
	// order.created: order 42 of customer-7, attempt 1
}

// One long-lived bus publishes in whichever transaction the context carries.
func ExampleWithTx() {
	ctx := context.Background()
	pool := testdb.ExamplePool()
	defer pool.Close()
	pub, err := publisher.New(pool, publisher.Config{RequireTransaction: true}, nil)
	check(err)
	bus, err := cqrs.NewEventBusWithConfig(pub, cqrs.EventBusConfig{
		GeneratePublishTopic: func(cqrs.GenerateEventPublishTopicParams) (string, error) { return "events", nil },
		Marshaler:            cqrs.JSONMarshaler{},
	})
	check(err)

	type OrderCreated struct{ ID int }
	fmt.Println(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		return bus.Publish(outbox.WithTx(ctx, tx), OrderCreated{ID: 42})
	}))
	fmt.Println(errors.Is(bus.Publish(ctx, OrderCreated{ID: 43}), outbox.ErrNoTx))
	// Output:
	// <nil>
	// true
}

// A delayed message holds back the later messages of its key.
func ExampleSetDelay() {
	pool := testdb.ExamplePool()
	defer pool.Close()
	pub, err := publisher.New(pool, publisher.Config{}, nil)
	check(err)
	sub, err := subscriber.New(pool, subscriber.Config{}, nil)
	check(err)

	reminder, receipt := message.NewMessage("reminder", nil), message.NewMessage("receipt", nil)
	outbox.SetDelay(reminder, 100*time.Millisecond)
	outbox.SetKey(reminder, "customer-7")
	outbox.SetKey(receipt, "customer-7")
	check(pub.Publish("mail", reminder, receipt))

	messages, err := sub.Subscribe(context.Background(), "mail")
	check(err)
	for range 2 {
		msg := <-messages
		fmt.Println(msg.UUID)
		msg.Ack()
	}
	check(sub.Close())
	// Output:
	// reminder
	// receipt
}

func ExamplePermanent() {
	err := fmt.Errorf("charge: %w", outbox.Permanent(errors.New("the card is unknown")))
	fmt.Println(err, outbox.IsPermanent(err))
	// Output: charge: the card is unknown true
}
