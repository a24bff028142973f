package main

import (
	"testing"

	"github.com/watermill-outbox/outbox/examples/internal/exampletest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// The second run would greet twice if the first had not stored its ack.
func Example() {
	exampletest.UseEmptyDatabase()
	main()
	main()
	// Output:
	// hello, user-42
	// hello, user-42
}
