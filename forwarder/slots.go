package forwarder

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/watermill-outbox/outbox/internal/handling"
)

// stallTime is how long a destination may have all its slots taken, and free none, before
// it counts as hanging.
const stallTime = time.Second

var errStalled = errors.New("stalled")

// slots bounds the sends in progress to one destination.
type slots struct {
	taken   chan struct{}
	movedAt atomic.Pointer[time.Time] // when a slot was last taken
}

func newSlots(n int) *slots {
	s := &slots{taken: make(chan struct{}, n)}
	s.moved()
	return s
}

// acquire waits for a slot while the destination makes progress. A waiting message holds
// one of the subscriber's handlers, which other destinations need.
func (s *slots) acquire(ctx context.Context, stopping <-chan struct{}) error {
	select {
	case s.taken <- struct{}{}:
		s.moved()
		return nil
	default:
	}
	for {
		patience := stallTime - time.Since(*s.movedAt.Load())
		if patience <= 0 {
			return errStalled
		}
		select {
		case s.taken <- struct{}{}:
			s.moved()
			return nil
		case <-time.After(patience):
		case <-stopping:
			return handling.ErrShutdown
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (s *slots) release() { <-s.taken }

func (s *slots) moved() { s.movedAt.Store(new(time.Now())) }

// full reports whether a message that came now would have to wait.
func (s *slots) full() bool { return len(s.taken) == cap(s.taken) }
