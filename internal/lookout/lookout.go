// Package lookout lets the idle subscriptions of a process share one poll, so that what
// they cost the database hardly grows with their number.
package lookout

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/store"
)

// A look that takes longer fails, and leaves each worker to find out why.
const lookTimeout = 2 * time.Second

type place struct {
	pool   *pgxpool.Pool
	schema string
}

var registry = struct {
	sync.Mutex
	lookouts map[place]*lookout
}{lookouts: map[place]*lookout{}}

type lookout struct {
	place place
	store *store.Store
	posts map[*Post]struct{} // guarded by the registry

	turn     chan struct{} // a lock, which guards the rest
	lookedAt time.Time
	nextDue  map[int32]time.Duration // counted from lookedAt
}

// Post is one subscription's share in a lookout.
type Post struct {
	lookout      *lookout
	subscription int32
}

// Join adds a subscription to the lookout of its pool and schema. It must Leave.
func Join(pool *pgxpool.Pool, st *store.Store, subscription int32) *Post {
	registry.Lock()
	defer registry.Unlock()
	at := place{pool: pool, schema: st.Name()}
	l := registry.lookouts[at]
	if l == nil {
		l = &lookout{place: at, store: st, posts: map[*Post]struct{}{}, turn: make(chan struct{}, 1)}
		registry.lookouts[at] = l
	}
	p := &Post{lookout: l, subscription: subscription}
	l.posts[p] = struct{}{}
	return p
}

// Leave ends the share.
func (p *Post) Leave() {
	registry.Lock()
	defer registry.Unlock()
	delete(p.lookout.posts, p)
	if len(p.lookout.posts) == 0 {
		delete(registry.lookouts, p.lookout.place)
	}
}

// Look reports whether the subscription had nothing to admit at some moment from since on,
// and if so, the wait until something is due. After any error it reports false.
func (p *Post) Look(ctx context.Context, since time.Time) (nextDue time.Duration, caughtUp bool) {
	l := p.lookout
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
		l.nextDue, _ = l.store.Look(ctx, l.place.pool, l.subscriptions()) // the exchange that follows reports an error
	}
	nextDue, caughtUp = l.nextDue[p.subscription]
	return nextDue - time.Since(l.lookedAt), caughtUp
}

func (l *lookout) subscriptions() []int32 {
	registry.Lock()
	defer registry.Unlock()
	ids := make([]int32, 0, len(l.posts))
	for p := range l.posts {
		ids = append(ids, p.subscription)
	}
	return ids
}
