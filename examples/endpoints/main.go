// Endpoints is a billing service that sends webhooks to its own customers. One customer's server is
// healthy, and the others fail in the usual ways. The demo checks what each of them gets, and verifies every
// request with the Standard Webhooks library. The application is in billing.go: read that first.
//
// With DATABASE_URL set, it works in a schema of its own in that database, and drops it at
// the end. Otherwise it starts a throwaway PostgreSQL. All requests stay on loopback.
package main

import (
	"flag"

	"github.com/watermill-outbox/outbox/examples/internal/demo"
)

func main() {
	flag.Parse()
	demo.Main("endpoints", play)
}
