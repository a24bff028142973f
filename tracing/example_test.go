package tracing_test

import (
	"context"
	"log"
	"os"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/publisher"
	"github.com/watermill-outbox/outbox/tracing"
)

// With no TracerProvider in its config, a Tracer uses the global one.
func Example() {
	pool, err := pgxpool.New(context.Background(), os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Panic(err)
	}
	defer pool.Close()
	tracer, err := tracing.New(tracing.Config{})
	if err != nil {
		log.Panic(err)
	}
	pub, err := publisher.New(pool, publisher.Config{Intercept: tracer.Intercept}, nil)
	if err != nil {
		log.Panic(err)
	}
	message.NewDefaultRouter(nil).AddMiddleware(tracer.Middleware)
	log.Print(pub.Publish("order.created", message.NewMessage("id", nil)))
}
