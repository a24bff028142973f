// Package demo gives a demo a database, and cleans up after it.
//
// With DATABASE_URL set, a demo works in a schema of its own in that database, which is dropped at
// the end. Otherwise it gets a throwaway PostgreSQL.
package demo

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

// Scene is one way to run a demo.
type Scene func(context.Context, *Database, *log.Logger) error

// Main is the rest of a demo's main function, once that has parsed its flags.
func Main(name string, play Scene) {
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	// However the demo is ended, a closed pipe included, it gets to clean up.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := Run(ctx, name, os.Getenv("DATABASE_URL"), log.New(os.Stdout, "", 0), play)
	stop()
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
}

// Run plays a scene in the database at url, or in a throwaway one for "".
func Run(ctx context.Context, name, url string, out *log.Logger, play Scene) error {
	db, err := openDatabase(ctx, name, url, out)
	if err != nil {
		return err
	}
	if err = play(ctx, db, out); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return errors.Join(err, db.close())
}
