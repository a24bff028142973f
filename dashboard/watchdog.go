package dashboard

import (
	"context"
	"errors"
	"strings"
	"time"
)

const (
	// pingEvery is how long a request waits before the database is asked whether it is there.
	pingEvery = time.Second
	// pingTimeout is how long the database has to say so.
	pingTimeout = 2 * time.Second
)

// silence is the cause of a request's end when the database has stopped answering.
type silence struct{ ping error }

func (s silence) Error() string {
	return strings.TrimSuffix(s.ping.Error(), ": "+context.DeadlineExceeded.Error()) + " within " + pingTimeout.String()
}

// watch returns a context that ends with a silence if the database freezes. A deadline could not
// tell that from a long search or a large action, which may take their time.
func (h *Handler) watch(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pingEvery):
			}
			// Any other error is an answer, and the request will get its own.
			if err := h.ping(ctx); errors.Is(err, context.DeadlineExceeded) {
				cancel(silence{err})
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}

// ping outlives its request, since a query that is interrupted costs the pool a connection.
func (h *Handler) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pingTimeout)
	defer cancel()
	return h.admin.Ping(ctx)
}
