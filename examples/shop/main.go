// Shop is the demo. It places orders in transactions, rolls some back, and checks what
// reaches a flaky partner's webhook, a points handler and a receipt job. The application
// is in shop.go: read that first.
//
// With DATABASE_URL set, it works in a schema of its own in that database, and drops it at
// the end. Otherwise it starts a throwaway PostgreSQL.
//
// With -ui it keeps taking orders until Ctrl-C, and serves the dashboard on loopback.
package main

import (
	"flag"

	"github.com/watermill-outbox/outbox/examples/internal/demo"
)

func main() {
	ui := flag.Bool("ui", false, "keep running, with live traffic and the dashboard")
	flag.Parse()
	if *ui {
		demo.Main("shop", liveRun)
	} else {
		demo.Main("shop", checkedRun)
	}
}
