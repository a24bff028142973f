// Shop is the service of the getting-started guide.
package main

import (
	"context"
	"log"
	"net"
	"net/http"
	"os"
	"strings"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/dashboard"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/jobs"
	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/schema"
	"github.com/watermill-outbox/outbox/subscriber"
)

func main() {
	ctx, stop := jobs.SignalContext(context.Background()) // ends at Ctrl-C
	defer stop()
	serve(ctx, connect(ctx), must(new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:8080")))
}

func connect(ctx context.Context) *pgxpool.Pool {
	url := os.Getenv("DATABASE_URL")
	if !strings.HasPrefix(url, "postgres") {
		log.Fatal("set DATABASE_URL to postgres://user:password@host/database")
	}
	pool := must(pgxpool.New(ctx, url))
	must(pool.Exec(ctx, tables))
	return pool
}

func serve(ctx context.Context, pool *pgxpool.Pool, listener net.Listener) {
	logger := watermill.NewSlogLogger(nil)
	check(schema.Migrate(ctx, pool, schema.Config{}))

	// Take orders, and show the dashboard.
	pub := must(publisher.New(pool, publisher.Config{}, logger))
	mux := http.NewServeMux()
	mux.HandleFunc("POST /orders", func(w http.ResponseWriter, r *http.Request) {
		if err := placeOrder(r.Context(), pool, pub, order{ID: r.FormValue("id"), Email: r.FormValue("email")}); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	mux.Handle("/outbox/", must(dashboard.New(must(admin.New(pool, admin.Config{}, logger)), dashboard.Config{}, logger)))
	server := &http.Server{Handler: mux}
	go func() { log.Print(server.Serve(listener)) }()

	// Handle the event and run the job, until ctx ends.
	router := message.NewDefaultRouter(logger)
	sub := must(subscriber.New(pool, subscriber.Config{ConsumerGroup: "points"}, logger))
	router.AddConsumerHandler("points", "order.placed", sub, awardPoints).AddMiddleware(
		must(retrymw.New(retrymw.Config{})),       // stores errors, and retries with backoff
		must(inboxmw.New(pool, inboxmw.Config{})), // gives the handler its transaction
	)
	worker := must(jobs.NewWorker(pool, []jobs.Definition{sendReceipt}, jobs.WorkerConfig{}, logger))
	check(worker.AddTo(router))
	check(router.Run(ctx))
	check(server.Shutdown(context.Background()))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
