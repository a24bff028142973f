// Shards moves money between accounts on two PostgreSQL servers, through an outbox on each,
// Kafka and the inbox. It kills a forwarder and a broker on the way, and then checks every
// balance. The application is in shard.go, transfer.go, credit.go and outbox.yaml: read
// those first.
//
// Run it with "make demo-shards". All its servers are throwaway ones, on loopback.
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

func main() {
	command := flag.String("outbox", "outbox", "the outbox command")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}

	// However the demo is ended, a closed pipe included, it gets to clean up.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, *command, log.New(os.Stdout, "", 0))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "shards:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, command string, out *log.Logger) error {
	out.Printf("Starting %d PostgreSQL servers and a Kafka cluster of three brokers.", shardCount)
	st := &stage{out: out}
	err := st.start(ctx, command)
	if err == nil {
		err = st.play(ctx)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	} else if err != nil {
		st.showLogs()
	}
	out.Print("Removing the servers.")
	return errors.Join(err, st.close())
}
