package main

import (
	"testing"

	"github.com/watermill-outbox/outbox/examples/internal/exampletest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// It can be run again on the same database.
func Example() {
	exampletest.UseEmptyDatabase()
	main()
	main()
	// Output:
	// a payment: accepted
	// the same again: accepted
	// another secret: webhook: status 401 Unauthorized: "webhook: invalid signature: it matches no secret"
	// recorded in all: 1200
	// a payment: accepted
	// the same again: accepted
	// another secret: webhook: status 401 Unauthorized: "webhook: invalid signature: it matches no secret"
	// recorded in all: 1200
}
