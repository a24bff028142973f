package subscriber_test

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

func recordViews(ctx context.Context, messages []*message.Message) error {
	pages, failed := make([]string, len(messages)), outbox.BatchErrors{}
	for i, msg := range messages {
		if err := json.Unmarshal(msg.Payload, &pages[i]); err != nil {
			failed[i] = outbox.Permanent(err)
		}
	}
	if len(failed) > 0 {
		return failed // the transaction rolls back, and the others run again at once
	}
	tx, err := outbox.Tx(ctx)
	if err == nil {
		_, err = tx.Exec(ctx, `insert into views (page) select unnest($1::text[])`, pages)
	}
	return err
}

func ExampleSubscriber_AddBatchHandler() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	pool := testdb.ExamplePool()
	defer pool.Close()
	_, err := pool.Exec(ctx, `create table views (page text);
		select outbox.publish('page.viewed', page) from unnest(array['"/home"', 'no JSON', '"/pricing"']) page`)
	must(err)

	sub, err := subscriber.New(pool, subscriber.Config{}, nil)
	must(err)
	retries, err := retrymw.New(retrymw.Config{Hooks: retrymw.Hooks{Delivered: func(retrymw.Event) { stop() }}})
	must(err)
	inbox, err := inboxmw.New(pool, inboxmw.Config{})
	must(err)
	router := message.NewDefaultRouter(nil)

	handler, err := sub.AddBatchHandler(router, "views", "page.viewed", outbox.Batch{Size: 500}, recordViews)
	must(err)
	handler.AddMiddleware(retries, inbox)
	must(router.Run(ctx))

	var pages []string
	must(pool.QueryRow(context.Background(), `select array_agg(page) from views`).Scan(&pages))
	fmt.Println(pages)
	// Output: [/home /pricing]
}
