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

type Doc struct{ ID int }

var Index = jobs.DefineBatch("index", func(_ context.Context, docs []Doc) error {
	fmt.Println("indexing", docs)
	return nil
}, jobs.Config{}, outbox.Batch{Size: 500, Wait: 50 * time.Millisecond})

func ExampleDefineBatch() {
	ctx, pool := context.Background(), testdb.ExamplePool()
	defer pool.Close()
	pub := must(publisher.New(pool, publisher.Config{}, nil))
	for id := range 3 {
		must(Index.Enqueue(ctx, pub, Doc{ID: id}, jobs.Options{}))
	}
	check(must(jobs.NewWorker(pool, []jobs.Definition{Index}, jobs.WorkerConfig{}, nil)).Burst(ctx))
	// Output: indexing [{0} {1} {2}]
}
