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
	// attempt 1: inserted a credit of 500
	// rolled back: something broke afterwards
	// attempt 2: inserted a credit of 500
	// the user's balance is 500
	// attempt 1: inserted a credit of 500
	// rolled back: something broke afterwards
	// attempt 2: inserted a credit of 500
	// the user's balance is 500
}
