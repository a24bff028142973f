// Command app is a user's program, which the rolling upgrade builds against each release.
// As "publish NAME" it publishes numbered messages on keys of its own, and as "work NAME" it
// notes each run and each effect. Both go on until SIGTERM.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/schema"
	"github.com/watermill-outbox/outbox/subscriber"
)

const keys = 20

var job = jobs.Define("job", func(context.Context, int) error { return nil }, jobs.Config{})

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	ctx, stop := jobs.SignalContext(context.Background())
	defer stop()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	check(err)
	defer pool.Close()
	if role, name := os.Args[1], os.Args[2]; role == "publish" {
		publish(ctx, pool, name)
	} else {
		work(ctx, pool, name)
	}
}

func publish(running context.Context, pool *pgxpool.Pool, name string) {
	pub, err := publisher.New(pool, publisher.Config{}, nil)
	check(err)
	ctx := context.WithoutCancel(running)
	var longest time.Duration
	for n, pace := 0, time.Tick(5*time.Millisecond); running.Err() == nil; n++ {
		<-pace
		began := time.Now()
		check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			msg := message.NewMessage(watermill.NewUUID(), []byte(strconv.Itoa(n)))
			outbox.SetKey(msg, fmt.Sprint(name, n%keys))
			_, err := tx.Exec(ctx, `insert into sent values ($1, $2)`, outbox.Key(msg), n)
			if err == nil && n%10 == 0 {
				_, err = job.Enqueue(ctx, pub.InTx(tx), n, jobs.Options{UniqueKey: name})
			}
			return errors.Join(err, pub.InTx(tx).Publish("order.created", msg))
		}))
		longest = max(longest, time.Since(began))
	}
	log.Print("the longest transaction took ", longest.Round(time.Millisecond))
}

func work(ctx context.Context, pool *pgxpool.Pool, name string) {
	check(schema.Migrate(ctx, pool, schema.Config{}))
	logger := watermill.NewSlogLogger(nil)
	sub, err := subscriber.New(pool, subscriber.Config{ConsumerGroup: "shop", Concurrency: 4, PollInterval: 50 * time.Millisecond}, logger)
	check(err)
	retry, err := retrymw.New(retrymw.Config{Backoff: retrymw.Fixed(10 * time.Millisecond)})
	check(err)
	router := message.NewDefaultRouter(nil)
	// The note is in no transaction with the ack, so that any repeat shows.
	router.AddConsumerHandler("shop", "order.*", sub, func(msg *message.Message) error {
		n, err := strconv.Atoi(string(msg.Payload))
		if err != nil {
			return outbox.Permanent(err)
		}
		if d, _ := outbox.DeliveryFrom(msg.Context()); n%7 == 0 && d.Attempt == 1 {
			return errors.New("a first attempt fails")
		}
		_, err = pool.Exec(context.WithoutCancel(ctx), `insert into handled (key, n, worker) values ($1, $2, $3)`, outbox.Key(msg), n, name)
		return err
	}).AddMiddleware(retry)
	worker, err := jobs.NewWorker(pool, []jobs.Definition{job}, jobs.WorkerConfig{}, logger)
	check(err)
	check(worker.AddTo(router))
	check(router.Run(ctx))
}
