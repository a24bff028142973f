package dashboard

import (
	"context"
	"sync/atomic"
	"time"
)

// readTimeout keeps one hung read from holding up every viewer.
const readTimeout = 30 * time.Second

// shared is a reading that all viewers use for a while. It is made by one of them at a time.
type shared[T any] struct {
	maxAge time.Duration
	stale  atomic.Bool // an action has changed the outbox

	turn   chan struct{} // guards the rest, and whatever load uses
	last   T
	readAt time.Time
}

func newShared[T any](maxAge time.Duration) *shared[T] {
	return &shared[T]{maxAge: maxAge, turn: make(chan struct{}, 1)}
}

// get returns the last reading if that is fresh, and otherwise has load make the next.
func (s *shared[T]) get(ctx context.Context, load func(context.Context) (T, error)) (now T, err error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return now, ctx.Err()
	}
	if !s.stale.Swap(false) && time.Since(s.readAt) < s.maxAge {
		return s.last, nil
	}
	s.readAt = time.Time{}
	if now, err = load(ctx); err == nil {
		s.last, s.readAt = now, time.Now()
	}
	return now, err
}
