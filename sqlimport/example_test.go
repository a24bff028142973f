package sqlimport_test

import (
	"context"
	"fmt"
	"log"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/sqlimport"
)

func ExampleImport() {
	ctx := context.Background()
	pool := testdb.ExamplePool()
	defer pool.Close()
	leaveBacklog(pool, "orders", "billing")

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
	// Output: 3 imported, 3 with a key, 0 remaining
}

// leaveBacklog has watermill-sql publish three messages that a group has not consumed.
func leaveBacklog(pool *pgxpool.Pool, topic, group string) {
	db := stdlib.OpenDBFromPool(pool)
	defer func() { _ = db.Close() }()
	schema, offsets := wmsql.DefaultPostgreSQLSchema{}, wmsql.DefaultPostgreSQLOffsetsAdapter{}
	messages := numbered(1, 3)
	for _, msg := range messages {
		msg.Metadata.Set("order_id", "42")
	}
	insert, err := schema.InsertQuery(topic, messages)
	if err != nil {
		log.Panic(err)
	}
	queries := append(schema.SchemaInitializingQueries(topic), offsets.SchemaInitializingQueries(topic)...)
	for _, q := range append(append(queries, offsets.BeforeSubscribingQueries(topic, group)...), insert) {
		if _, err := db.ExecContext(context.Background(), q.Query, q.Args...); err != nil {
			log.Panic(err)
		}
	}
}
