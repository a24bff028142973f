// Package exampletest lets an example's test run its main function.
package exampletest

import (
	"context"
	"os"

	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

// UseEmptyDatabase points DATABASE_URL at a new database with nothing in it.
func UseEmptyDatabase() {
	pool := testdb.ExamplePool()
	defer pool.Close()
	if _, err := pool.Exec(context.Background(), `drop schema outbox cascade`); err != nil {
		panic(err)
	}
	if err := os.Setenv("DATABASE_URL", pool.Config().ConnString()); err != nil {
		panic(err)
	}
}
