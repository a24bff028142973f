package hub

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/store"
)

// Guest uses a hub's connections for a loop that is no subscription, so that handlers which use
// up the user's pool cannot stop it.
type Guest struct{ hub *hub }

// Visit returns a Guest of a pool's hub. It must Leave.
func Visit(pool *pgxpool.Pool, logger watermill.LoggerAdapter) (Guest, error) {
	h, err := acquire(pool, logger)
	return Guest{h}, err
}

// Use waits for a turn, and then gives use the timeout. A hub serves one guest at a time, so
// guests that wait for a lock leave its subscriptions the other connections.
func (g Guest) Use(ctx context.Context, timeout time.Duration, use func(context.Context, *pgxpool.Pool) error) error {
	for _, gate := range []*gate{&g.hub.guests, &g.hub.gate} {
		if !gate.enter(ctx) {
			return ctx.Err()
		}
		defer gate.leave()
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return use(ctx, g.hub.pool)
}

// Use is [Guest.Use] for a short statement of one of the member's handlers.
func (m *Member) Use(ctx context.Context, use func(context.Context, *pgxpool.Pool) error) error {
	return Guest{m.hub}.Use(ctx, statementTimeout, use)
}

// Wake tells a subscription's workers on this hub that the guest has made work due. It
// reaches them sooner than a notification, and also if they do not listen.
func (g Guest) Wake(st *store.Store, subscription int32) {
	registry.Lock()
	defer registry.Unlock()
	if in := g.hub.installations[st.Name()]; in != nil {
		for _, m := range in.bySubscription[subscription] {
			signal(m.wake)
		}
	}
}

// Leave ends the visit.
func (g Guest) Leave() { g.hub.release() }
