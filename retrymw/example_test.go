package retrymw_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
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
	_, err := pool.Exec(ctx, "select outbox.publish('charge', '')")
	check(err)
	sub, err := subscriber.New(pool, subscriber.Config{}, nil)
	check(err)
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	check(err)

	retry, err := retrymw.New(retrymw.Config{
		MaxAttempts: 5,
		Backoff:     retrymw.Exponential(10*time.Millisecond, time.Minute),
		Hooks: retrymw.Hooks{
			Failed: func(e retrymw.Event) { fmt.Println("attempt", e.Delivery.Attempt, "failed:", e.Err) },
			Dead:   func(e retrymw.Event) { fmt.Println("attempt", e.Delivery.Attempt, "was the last:", e.Err); stop() },
		},
	})
	check(err)
	outcomes := make(chan error, 4)
	outcomes <- errors.New("the bank is down")
	outcomes <- outbox.Snooze(10 * time.Millisecond)
	outcomes <- outbox.RetryAfter(errors.New("too many requests"), 10*time.Millisecond)
	outcomes <- outbox.Permanent(errors.New("the card is unknown"))
	router.AddConsumerHandler("charge", "charge", sub, func(*message.Message) error { return <-outcomes }).AddMiddleware(retry)
	check(router.Run(ctx))
	// Output:
	// attempt 1 failed: the bank is down
	// attempt 2 failed: snoozed for 10ms
	// attempt 2 failed: too many requests
	// attempt 3 was the last: the card is unknown
}
