package jobs

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// SignalContext returns a context for [Worker.Run], or for a Router, in a main function. It
// ends at the first SIGINT or SIGTERM, so that the work in hand finishes. A second signal
// exits the process at once with status 130 or 143, and its jobs run again when their lease
// expires. stop ends the context and gives the signals back.
func SignalContext(parent context.Context) (ctx context.Context, stop context.CancelFunc) {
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
