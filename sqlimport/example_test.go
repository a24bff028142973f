package sqlimport_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/sqlimport"
)

func ExampleImport() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Panic(err)
	}
	defer pool.Close()

	result, err := sqlimport.Import(ctx, pool, "orders", sqlimport.Config{
		ConsumerGroup: "billing",
		Key: func(_ string, msg *message.Message) string {
			return msg.Metadata.Get("order_id")
		},
	})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(result.Imported, "imported,", result.Keyed, "with a key,", result.Remaining, "remaining")
}
