// Package signals gives a long-running process its two ways to stop.
package signals

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// Context returns a context that ends at the first SIGINT or SIGTERM, so that the work
// in hand can finish. A second signal exits the process at once, with the status that a
// shell would report for it: 130 or 143. stop ends the context and the watch.
func Context(parent context.Context) (ctx context.Context, stop context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	received := make(chan os.Signal, 2)
	signal.Notify(received, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-received
		cancel()
		if second, ok := (<-received).(syscall.Signal); ok {
			os.Exit(128 + int(second))
		}
	}()
	return ctx, sync.OnceFunc(func() {
		signal.Stop(received)
		close(received)
		cancel()
	})
}
