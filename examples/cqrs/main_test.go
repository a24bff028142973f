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
	// rolled back: the card was declined
	// front desk: room 101 is booked
	// front desk: the booking is cancelled
	// rolled back: the card was declined
	// front desk: room 101 is booked
	// front desk: the booking is cancelled
}
