package admin_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/subscriber"
)

// stuckShop returns an outbox in which group "billing" has a dead letter on key
// "order-42", and two messages behind it.
func stuckShop(ctx context.Context) (ops *admin.Admin, done func()) {
	pool := testdb.ExamplePool()
	must(pool.Exec(ctx, `select outbox.publish('order.' || t, '{}', key => 'order-42') from unnest('{created,paid,shipped}'::text[]) t`))
	sub := must(subscriber.New(pool, subscriber.Config{ConsumerGroup: "billing", MaxAttempts: 1}, nil))
	(<-must(sub.Subscribe(ctx, "order.*"))).Nack()
	ops = must(admin.New(pool, admin.Config{}, nil))
	for must(ops.Stats(ctx)).Blocked < 2 {
		time.Sleep(10 * time.Millisecond)
	}
	if err := sub.Close(); err != nil {
		log.Fatal(err)
	}
	return ops, pool.Close
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func Example() {
	ctx := context.Background()
	ops, done := stuckShop(ctx)
	defer done()

	for _, key := range must(ops.BlockedKeys(ctx, admin.Filter{}, admin.Page{})).Keys {
		fmt.Println(key.Key, "has", key.Waiting, "waiting behind", key.Blocker.Topic)
	}
	requeued := must(ops.Requeue(ctx, admin.Filter{Group: "billing", Key: "order-42"}, admin.Options{}))
	fmt.Println(requeued, "requeued,", must(ops.Stats(ctx)).Ready, "ready")
	// Output:
	// order-42 has 2 waiting behind order.created
	// 1 requeued, 3 ready
}

func ExampleAdmin_OverrideLimits() {
	ctx := context.Background()
	ops, done := stuckShop(ctx)
	defer done()

	billing := admin.Ref{Group: "billing"}
	must(ops.OverrideLimits(ctx, billing, admin.LimitChange{Concurrency: new(5), TenantConcurrency: new(1)}))
	must(ops.OverrideTenantLimits(ctx, billing, "acme", admin.LimitChange{TenantConcurrency: new(3)}))
	must(ops.PauseTenant(ctx, billing, "globex"))
	for _, tenant := range must(ops.Tenants(ctx, billing, admin.TenantFilter{}, admin.Page{})).Tenants {
		fmt.Println(tenant.Name, tenant.Limits.TenantConcurrency.Count, tenant.Paused)
	}
	// Output:
	// acme 3 false
	// globex 1 true
}

func ExampleAdmin_List() {
	ctx := context.Background()
	ops, done := stuckShop(ctx)
	defer done()

	for _, msg := range must(ops.List(ctx, admin.Filter{Key: "order-42"}, admin.Page{})).Messages {
		fmt.Println(msg.Topic, msg.Deliveries[0].State)
	}
	// Output:
	// order.shipped blocked
	// order.paid blocked
	// order.created dead
}

func ExampleAdmin_Replay() {
	ctx := context.Background()
	ops, done := stuckShop(ctx)
	defer done()

	lastHour := admin.Replay{From: time.Now().Add(-time.Hour)}
	replayed := must(ops.Replay(ctx, admin.Ref{Group: "billing"}, lastHour, admin.Options{}))
	fmt.Println(replayed.Messages, "to run again")
	// Output: 3 to run again
}

func ExampleAdmin_Cleanup() {
	ctx := context.Background()
	ops, done := stuckShop(ctx)
	defer done()

	must(ops.Discard(ctx, admin.Filter{Group: "billing", State: admin.Dead}, admin.Options{}))
	cleaned := must(ops.Cleanup(ctx, admin.Cleanup{OlderThan: new(time.Duration(0))}, admin.Options{}))
	fmt.Println(cleaned.Messages, "deleted,", must(ops.Stats(ctx)).Ready, "kept")
	// Output: 1 deleted, 2 kept
}
