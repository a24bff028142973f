package outboxtest_test

import (
	"context"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/outboxtest"
	"github.com/watermill-outbox/outbox/publisher"
)

var AskForReview = jobs.Define("ask-for-review", func(_ context.Context, order string) error {
	fmt.Println("how was", order+"?")
	return nil
}, jobs.Config{})

// placeOrder is the code under test.
func placeOrder(ctx context.Context, pub *publisher.Publisher, order string) error {
	if err := pub.Publish("order.created", message.NewMessageWithContext(ctx, watermill.NewUUID(), []byte(order))); err != nil {
		return err
	}
	_, err := AskForReview.Enqueue(ctx, pub, order, jobs.Options{Delay: 7 * 24 * time.Hour})
	return err
}

func Example() {
	ctx, pool := context.Background(), testdb.ExamplePool()
	defer pool.Close()
	t := exampleT{}

	box := outboxtest.New(t, pool)
	if err := placeOrder(ctx, box.Publisher, "order-42"); err != nil {
		t.Fatal(err)
	}
	created := box.RequirePublished("order.created")
	box.RequireNotPublished("payment.*")
	order := outboxtest.RequireEnqueued(box, AskForReview)

	box.RunHandler("points", "order.*", awardPoints)
	box.FastForward() // the job is delayed by a week
	box.RunJobs(AskForReview)

	fmt.Println(string(created.Payload), order)
	// Output:
	// points for order-42
	// how was order-42?
	// order-42 order-42
}

func awardPoints(msg *message.Message) error {
	fmt.Println("points for", string(msg.Payload))
	return nil
}

func ExampleOutbox_InTx() {
	ctx, pool := context.Background(), testdb.ExamplePool()
	defer pool.Close()
	t := exampleT{}
	box := outboxtest.New(t, pool)

	err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		err := placeOrder(outbox.WithTx(ctx, tx), box.Publisher, "order-42")
		box.InTx(tx).RequirePublished("order.created")
		box.RequireNotPublished("order.created") // so it did use the transaction
		return err
	})
	fmt.Println(len(box.Published("order.created")), err)
	// Output: 1 <nil>
}

func ExampleWithDelivery() {
	charge := jobs.Define("charge", func(ctx context.Context, order string) error {
		delivery, _ := outbox.DeliveryFrom(ctx)
		fmt.Println(order, "with key", jobs.UUID(ctx), "at attempt", delivery.Attempt)
		return jobs.SetResult(ctx, "paid")
	}, jobs.Config{})

	ctx := outboxtest.WithDelivery(context.Background(), "job-1", outbox.Delivery{Attempt: 3})
	err := charge.Call(ctx, "order-42")

	fmt.Println(err)
	// Output:
	// order-42 with key job-1 at attempt 3
	// <nil>
}

// exampleT stands in for a test's *testing.T.
type exampleT struct{ testing.TB }

func (exampleT) Helper()                           {}
func (exampleT) Cleanup(func())                    {}
func (exampleT) Fatal(args ...any)                 { log.Fatal(args...) }
func (exampleT) Fatalf(format string, args ...any) { log.Fatalf(format, args...) }
