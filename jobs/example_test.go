package jobs_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"
	_ "time/tzdata"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/retrymw"
)

type Receipt struct {
	Order int `json:"order"`
}

var SendReceipt = jobs.Define("send-receipt", func(_ context.Context, r Receipt) error {
	fmt.Println("receipt for order", r.Order)
	return nil
}, jobs.Config{Queue: "mail", Retries: 5, Timeout: time.Minute})

func Example() {
	ctx, pool := context.Background(), testdb.ExamplePool()
	defer pool.Close()
	pub := must(publisher.New(pool, publisher.Config{}, nil))

	err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		// ... insert the order ...
		_, err := SendReceipt.Enqueue(ctx, pub.InTx(tx), Receipt{Order: 42}, jobs.Options{})
		return err
	})
	check(err)

	worker := must(jobs.NewWorker(pool, []jobs.Definition{SendReceipt}, jobs.WorkerConfig{}, nil))
	check(worker.Burst(ctx))
	// Output: receipt for order 42
}

func ExampleJob_Call() {
	check(SendReceipt.Call(context.Background(), Receipt{Order: 42}))
	// Output: receipt for order 42
}

func ExampleJob_Enqueue_unique() {
	ctx, pool := context.Background(), testdb.ExamplePool()
	defer pool.Close()
	pub := must(publisher.New(pool, publisher.Config{}, nil))

	options := jobs.Options{UniqueKey: "order-42", Delay: time.Minute}
	first := must(SendReceipt.Enqueue(ctx, pub, Receipt{Order: 42}, options))
	second := must(SendReceipt.Enqueue(ctx, pub, Receipt{Order: 42}, options))
	fmt.Println(first.Duplicate, second.Duplicate, second.UUID == first.UUID)
	// Output: false true true
}

func ExampleJob_EnqueueBatch() {
	ctx, pool := context.Background(), testdb.ExamplePool()
	defer pool.Close()
	pub := must(publisher.New(pool, publisher.Config{}, nil))

	inOrder := jobs.Options{Key: "customer-7"}
	must(SendReceipt.EnqueueBatch(ctx, pub, []jobs.Item[Receipt]{
		{Args: Receipt{Order: 1}, Options: inOrder},
		{Args: Receipt{Order: 2}, Options: inOrder},
	}))
	check(must(jobs.NewWorker(pool, []jobs.Definition{SendReceipt}, jobs.WorkerConfig{}, nil)).Burst(ctx))
	// Output:
	// receipt for order 1
	// receipt for order 2
}

// A job's writes commit with its ack, so those of a failed run are undone.
func ExampleDefine_transaction() {
	ctx, pool := context.Background(), testdb.ExamplePool()
	defer pool.Close()
	pub := must(publisher.New(pool, publisher.Config{}, nil))
	must(pool.Exec(ctx, `create table invoices (order_id integer)`))

	invoice := jobs.Define("invoice", func(ctx context.Context, order int) error {
		tx, err := outbox.Tx(ctx)
		if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, `insert into invoices values ($1)`, order); err != nil {
			return err
		}
		if delivery, _ := outbox.DeliveryFrom(ctx); delivery.Attempt == 1 {
			return errors.New("the printer is jammed")
		}
		return nil
	}, jobs.Config{Backoff: retrymw.Fixed(0)})

	must(invoice.Enqueue(ctx, pub, 42, jobs.Options{}))
	check(must(jobs.NewWorker(pool, []jobs.Definition{invoice}, jobs.WorkerConfig{}, nil)).Burst(ctx))

	var invoices int
	check(pool.QueryRow(ctx, `select count(*) from invoices`).Scan(&invoices))
	fmt.Println("invoices:", invoices)
	// Output: invoices: 1
}

func ExampleJob_Periodic() {
	ctx, pool := context.Background(), testdb.ExamplePool()
	defer pool.Close()
	berlin := must(time.LoadLocation("Europe/Berlin"))
	report := jobs.Define("report", func(_ context.Context, day time.Time) error {
		fmt.Println("the report of", day.Format("15:04"))
		return nil
	}, jobs.Config{})

	daily := report.Periodic(jobs.Schedule{Cron: "30 6 * * *", Location: berlin},
		func(tick time.Time) time.Time { return tick })
	worker, err := jobs.NewWorker(pool, []jobs.Definition{daily}, jobs.WorkerConfig{}, nil)
	check(err)

	// As if no worker had run for a week: only the latest tick is made up for.
	must(pool.Exec(ctx, `insert into outbox.periodic_jobs values ('report', now() - interval '7 days')`))
	check(worker.Burst(ctx))
	// Output: the report of 06:30
}

func ExampleWorker_Run() {
	pool := testdb.ExamplePool()
	defer pool.Close()
	pub := must(publisher.New(pool, publisher.Config{}, nil))
	must(SendReceipt.Enqueue(context.Background(), pub, Receipt{Order: 42}, jobs.Options{}))

	worker, err := jobs.NewWorker(pool, []jobs.Definition{SendReceipt}, jobs.WorkerConfig{
		Queues: map[string]jobs.QueueConfig{"mail": {Concurrency: 4}},
	}, nil)
	check(err)
	parent, interrupt := context.WithCancel(context.Background())
	go whenDone(pool, interrupt) // in place of Ctrl-C

	ctx, stop := jobs.SignalContext(parent)
	defer stop()
	err = worker.Run(ctx)
	fmt.Println("stopped:", err)
	// Output:
	// receipt for order 42
	// stopped: <nil>
}

func ExampleWorker_AddTo() {
	ctx, stop := context.WithCancel(context.Background())
	pool := testdb.ExamplePool()
	defer pool.Close()
	pub := must(publisher.New(pool, publisher.Config{}, nil))
	must(SendReceipt.Enqueue(ctx, pub, Receipt{Order: 42}, jobs.Options{}))

	router := must(message.NewRouter(message.RouterConfig{}, nil))
	worker := must(jobs.NewWorker(pool, []jobs.Definition{SendReceipt}, jobs.WorkerConfig{}, nil))
	check(worker.AddTo(router))

	go whenDone(pool, stop)
	check(router.Run(ctx))
	// Output: receipt for order 42
}

// whenDone calls stop once the one job has run.
func whenDone(pool *pgxpool.Pool, stop func()) {
	const query = `select exists (select from outbox.subscriptions where last_id > 0) and not exists (select from outbox.deliveries)`
	for done := false; !done; time.Sleep(10 * time.Millisecond) {
		check(pool.QueryRow(context.Background(), query).Scan(&done))
	}
	stop()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
