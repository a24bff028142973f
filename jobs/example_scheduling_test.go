package jobs_test

import (
	"context"
	"fmt"
	"time"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/publisher"
)

var SendMail = jobs.Define("send-mail", func(_ context.Context, subject string) error {
	fmt.Println(subject)
	return nil
}, jobs.Config{Queue: "mail"})

// oneAtATime makes the order of the output that of the starts.
var oneAtATime = jobs.WorkerConfig{Queues: map[string]jobs.QueueConfig{"mail": {Limits: outbox.Limits{Concurrency: 1}}}}

func ExampleOptions_priority() {
	ctx, pool := context.Background(), testdb.ExamplePool()
	defer pool.Close()
	pub := must(publisher.New(pool, publisher.Config{}, nil))
	worker := must(jobs.NewWorker(pool, []jobs.Definition{SendMail}, oneAtATime, nil))

	must(SendMail.Enqueue(ctx, pub, "newsletter", jobs.Options{Priority: -1}))
	must(SendMail.Enqueue(ctx, pub, "receipt", jobs.Options{}))
	must(SendMail.Enqueue(ctx, pub, "password reset", jobs.Options{Priority: 1}))
	check(worker.Burst(ctx))
	// Output:
	// password reset
	// receipt
	// newsletter
}

func ExampleOptions_tenant() {
	ctx, pool := context.Background(), testdb.ExamplePool()
	defer pool.Close()
	pub := must(publisher.New(pool, publisher.Config{}, nil))
	worker := must(jobs.NewWorker(pool, []jobs.Definition{SendMail}, oneAtATime, nil))

	for i := range 3 {
		must(SendMail.Enqueue(ctx, pub, fmt.Sprint("acme ", i+1), jobs.Options{Tenant: "acme"}))
	}
	must(SendMail.Enqueue(ctx, pub, "globex 1", jobs.Options{Tenant: "globex"}))
	check(worker.Burst(ctx))
	// Output:
	// globex 1
	// acme 1
	// acme 2
	// acme 3
}

func ExampleQueueConfig_concurrencyLimit() {
	pool := testdb.ExamplePool()
	defer pool.Close()

	worker, err := jobs.NewWorker(pool, []jobs.Definition{SendMail}, jobs.WorkerConfig{
		Queues: map[string]jobs.QueueConfig{"mail": {Limits: outbox.Limits{Concurrency: 20}}},
	}, nil)
	check(err)
	check(worker.Run(context.Background()))
}

func ExampleQueueConfig_tenantLimits() {
	pool := testdb.ExamplePool()
	defer pool.Close()

	mail := jobs.QueueConfig{Limits: outbox.Limits{
		TenantConcurrency: 2,
		TenantRate:        outbox.Rate{Count: 60, Per: time.Minute},
	}}
	config := jobs.WorkerConfig{Queues: map[string]jobs.QueueConfig{"mail": mail}}
	check(must(jobs.NewWorker(pool, []jobs.Definition{SendMail}, config, nil)).Run(context.Background()))
}
