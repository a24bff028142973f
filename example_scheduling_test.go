package outbox_test

import (
	"context"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/subscriber"
)

// However many processes run this subscriber, they start 100 messages a second at most.
func ExampleLimits() {
	pool := testdb.ExamplePool()
	defer pool.Close()
	pub, err := publisher.New(pool, publisher.Config{}, nil)
	check(err)

	msg := message.NewMessage(watermill.NewUUID(), nil)
	outbox.SetTenant(msg, "acme")
	outbox.SetPriority(msg, 1)
	check(pub.Publish("report.requested", msg))

	sub, err := subscriber.New(pool, subscriber.Config{
		ConsumerGroup: "reports",
		Limits:        outbox.Limits{Rate: outbox.Rate{Count: 100, Per: time.Second}},
	}, nil)
	check(err)
	messages, err := sub.Subscribe(context.Background(), "report.requested")
	check(err)
	received := <-messages
	fmt.Println(outbox.Tenant(received), outbox.Priority(received))
	received.Ack()
	check(sub.Close())
	// Output: acme 1
}
