package schema_test

import (
	"context"
	"fmt"
	"log"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/schema"
)

func ExampleMigrate() {
	ctx := context.Background()
	pool := testdb.ExamplePool()
	defer pool.Close()

	config := schema.Config{Schema: "billing"}
	fmt.Println(schema.Migrate(ctx, pool, config))
	fmt.Println(schema.Version(ctx, pool, config))
	// Output:
	// <nil>
	// 2 <nil>
}

// The migrations are plain SQL, for a migration tool of your own.
func ExampleMigrations() {
	migrations, err := schema.Migrations(schema.Config{})
	if err != nil {
		log.Fatal(err)
	}
	for _, m := range migrations {
		fmt.Printf("%04d_outbox.sql\n", m.Version) // write m.SQL to this file
	}
	// Output:
	// 0001_outbox.sql
	// 0002_outbox.sql
}
