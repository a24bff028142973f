package inboxmw_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/inboxmw"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
)

// Any subscriber will do. This one is in memory, and delivers one message twice.
func Example() {
	pool, router, sub := exampleSetup()
	defer pool.Close()

	dedup, err := inboxmw.New(pool, inboxmw.Config{Consumer: "points"})
	if err != nil {
		panic(err)
	}
	router.AddConsumerHandler("points", "order.created", sub, func(msg *message.Message) error {
		tx, err := outbox.Tx(msg.Context())
		if err != nil {
			return err
		}
		_, err = tx.Exec(msg.Context(), `update customers set points = points + 10`)
		return err
	}).AddMiddleware(dedup)

	deliver(router, sub, message.NewMessage("order-42", nil), message.NewMessage("order-42", nil))
	show(pool, `select 'points: ' || points from customers`)
	// Output: points: 10
}

func ExampleNewSQL() {
	pool, router, sub := exampleSetup()
	defer pool.Close()
	db := stdlib.OpenDBFromPool(pool)
	db.SetMaxOpenConns(4)

	dedup := must(inboxmw.NewSQL(db, inboxmw.Config{
		ID: func(msg *message.Message) (string, error) { return string(msg.Payload), nil },
	}))
	router.AddConsumerHandler("points", "order.created", sub, func(msg *message.Message) error {
		tx, err := outbox.SQLTx(msg.Context())
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(msg.Context(), `update customers set points = points + 10`)
		return err
	}).AddMiddleware(dedup)

	deliver(router, sub, message.NewMessage("a", []byte("order-42")), message.NewMessage("b", []byte("order-42")))
	show(pool, `select 'points: ' || points from customers`)
	// Output: points: 10
}

func ExampleConfig_publisher() {
	pool, router, sub := exampleSetup()
	defer pool.Close()
	pub := must(publisher.New(pool, publisher.Config{}, nil))
	invoice := func(msg *message.Message) ([]*message.Message, error) {
		return []*message.Message{message.NewMessage("invoice-for-"+msg.UUID, nil)}, nil
	}

	dedup, err := inboxmw.New(pool, inboxmw.Config{Publisher: pub})
	if err != nil {
		panic(err)
	}
	router.AddHandler("invoices", "order.created", sub, "invoice.created", pub, invoice).AddMiddleware(dedup)

	deliver(router, sub, message.NewMessage("order-42", nil), message.NewMessage("order-42", nil))
	show(pool, `select string_agg(topic || ' ' || uuid, ', ') from outbox.messages`)
	// Output: invoice.created invoice-for-order-42
}

func ExampleClaim() {
	ctx := context.Background()
	pool, _, _ := exampleSetup()
	defer pool.Close()

	for _, eventID := range []string{"evt_1", "evt_1", "evt_2"} {
		err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			first, err := inboxmw.Claim(ctx, tx, inboxmw.Record{Consumer: "payments", ID: eventID})
			if err != nil || !first {
				return err
			}
			_, err = tx.Exec(ctx, `update customers set points = points + 10`)
			return err
		})
		if err != nil {
			panic(err)
		}
	}
	show(pool, `select 'points: ' || points from customers`)
	// Output: points: 20
}

func exampleSetup() (*pgxpool.Pool, *message.Router, *gochannel.GoChannel) {
	pool := testdb.ExamplePool()
	must(pool.Exec(context.Background(), `create table customers as select 0 as points`))
	return pool, must(message.NewRouter(message.RouterConfig{}, nil)),
		gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
}

// deliver runs the router until it has acked the messages.
func deliver(router *message.Router, broker message.Publisher, messages ...*message.Message) {
	go func() {
		<-router.Running()
		must(0, broker.Publish("order.created", messages...))
		must(0, router.Close())
	}()
	must(0, router.Run(context.Background()))
}

func show(pool *pgxpool.Pool, query string) {
	var text string
	must(0, pool.QueryRow(context.Background(), query).Scan(&text))
	fmt.Println(text)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// The package's other tests run on lib/pq too, and so are in the module test.
func TestMain(m *testing.M) { testdb.Main(m) }
