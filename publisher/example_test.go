package publisher_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/publisher"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExamplePublisher_InTx() {
	ctx := context.Background()
	pool := testdb.ExamplePool()
	defer pool.Close()

	pub, err := publisher.New(pool, publisher.Config{
		RequireTransaction: true,
		Key:                func(_ string, msg *message.Message) string { return msg.Metadata.Get("order") },
	}, nil)
	check(err)
	msg := message.NewMessage(watermill.NewUUID(), []byte(`{"id": 42}`))
	msg.Metadata.Set("order", "order-42")
	check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		return pub.InTx(tx).Publish("order.created", msg)
	}))

	var key string
	check(pool.QueryRow(ctx, "select key from outbox.messages").Scan(&key))
	fmt.Println(key)
	// Output: order-42
}

func ExampleNewSQL() {
	ctx := context.Background()
	pool := testdb.ExamplePool()
	defer pool.Close()
	db, err := sql.Open("pgx", pool.Config().ConnString())
	check(err)

	pub, err := publisher.NewSQL(db, publisher.Config{}, nil)
	check(err)
	tx, err := db.BeginTx(ctx, nil)
	check(err)
	// Bad input is refused before any SQL, so the transaction goes on.
	fmt.Println(pub.InSQLTx(tx).Publish("", message.NewMessage("1", nil)))
	fmt.Println(pub.InSQLTx(tx).Publish("order.created", message.NewMessage("1", nil)))
	check(tx.Commit())
	check(db.Close())
	// Output:
	// publisher: the topic is empty
	// <nil>
}

// The package's other tests run on lib/pq too, and so are in the module test.
func TestMain(m *testing.M) { testdb.Main(m) }
