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
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
)

// scene is one way to run the demo.
type scene func(context.Context, *database, *log.Logger) error

func main() {
	ui := flag.Bool("ui", false, "keep running, with live traffic and the dashboard")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	play := checkedRun
	if *ui {
		play = liveRun
	}

	// However the demo is ended, a closed pipe included, it gets to clean up.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Getenv("DATABASE_URL"), log.New(os.Stdout, "", 0), play)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "shop:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, url string, out *log.Logger, play scene) error {
	db, err := openDatabase(ctx, url, out)
	if err != nil {
		return err
	}
	if err = play(ctx, db, out); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return errors.Join(err, db.close())
}
