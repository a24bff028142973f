package jobs_test

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/publisher"
)

func ExampleJob_Cancel() {
	ctx, pool := context.Background(), testdb.ExamplePool()
	defer pool.Close()
	pub := must(publisher.New(pool, publisher.Config{}, nil))
	remind := jobs.Define[Receipt]("remind", nil, jobs.Config{})
	must(remind.Enqueue(ctx, pub, Receipt{Order: 42}, jobs.Options{UniqueKey: "order-42", Delay: 24 * time.Hour}))

	err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		// ... mark the order as paid ...
		found, err := remind.Cancel(ctx, pub.InTx(tx), jobs.Ref{UniqueKey: "order-42"})
		fmt.Println(found)
		return err
	})
	check(err)
	fmt.Println(must(remind.Status(ctx, pub, jobs.Ref{UniqueKey: "order-42"})).State)
	// Output:
	// true
	// cancelled
}

func ExampleJob_Wait() {
	ctx, pool := context.Background(), testdb.ExamplePool()
	defer pool.Close()
	pub := must(publisher.New(pool, publisher.Config{}, nil))

	export := jobs.Define("export", func(ctx context.Context, pages int) error {
		for page := range pages {
			// ... write a page ...
			if err := jobs.SetProgress(ctx, map[string]int{"done": page + 1, "of": pages}); err != nil {
				return err
			}
		}
		return jobs.SetResult(ctx, "exports/42.csv")
	}, jobs.Config{})
	enqueued := must(export.Enqueue(ctx, pub, 3, jobs.Options{}))
	check(must(jobs.NewWorker(pool, []jobs.Definition{export}, jobs.WorkerConfig{}, nil)).Burst(ctx))

	status, err := export.Wait(ctx, pub, jobs.Ref{UUID: enqueued.UUID}) // Status returns at once
	check(err)
	fmt.Printf("%s %s %s\n", status.State, status.Progress, status.Result)
	// Output: succeeded {"done":3,"of":3} "exports/42.csv"
}

func ExampleOptions_debounce() {
	ctx, pool := context.Background(), testdb.ExamplePool()
	defer pool.Close()
	pub := must(publisher.New(pool, publisher.Config{}, nil))
	reindex := jobs.Define[string]("reindex", nil, jobs.Config{})

	options := jobs.Options{UniqueKey: "doc-7", Debounce: 5 * time.Second, MaxWait: time.Minute}
	draft := must(reindex.Enqueue(ctx, pub, "draft", options))
	must(reindex.Enqueue(ctx, pub, "final", options))
	fmt.Println(must(reindex.Status(ctx, pub, jobs.Ref{UUID: draft.UUID})).State)
	// Output: superseded
}
