package hub

import (
	"context"
	"time"
)

// A look that takes longer fails, and leaves each worker to find out why.
const lookTimeout = 2 * time.Second

// lookout is the poll that the idle members of an installation share, so that what they
// cost the database hardly grows with their number.
type lookout struct {
	turn     chan struct{} // a lock, which guards the rest
	lookedAt time.Time
	nextDue  map[int32]time.Duration // counted from lookedAt
}

// Look reports whether the subscription had nothing to admit at some moment from since on,
// and if so, the wait until something is due. After any error it reports false.
func (m *Member) Look(ctx context.Context, since time.Time) (nextDue time.Duration, caughtUp bool) {
	in := m.installation
	l := &in.lookout
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return 0, false
	}
	if l.lookedAt.Before(since) {
		ctx, cancel := context.WithTimeout(ctx, lookTimeout)
		defer cancel()
		l.lookedAt = time.Now()
		l.nextDue, _ = in.store.Look(ctx, m.Pool(), in.subscriptions()) // the exchange that follows reports an error
	}
	nextDue, caughtUp = l.nextDue[m.subscription.ID]
	return nextDue - time.Since(l.lookedAt), caughtUp
}

func (in *installation) subscriptions() []int32 {
	registry.Lock()
	defer registry.Unlock()
	ids := make([]int32, 0, len(in.members))
	for m := range in.members {
		ids = append(ids, m.subscription.ID)
	}
	return ids
}
