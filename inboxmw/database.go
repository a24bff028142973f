package inboxmw

import (
	"context"
	"runtime"
	"sync"
	"weak"

	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
)

// database is a pool of either driver.
type database struct {
	home *handling.Home
	gate *gate
	// begin opens a transaction under ctx, for use until life ends, and reports whether
	// the opening's record is the first.
	begin func(ctx, life context.Context, st *store.Store, o store.Opening) (tx transaction, first bool, err error)
}

// transaction is a handler's transaction as the middleware sees it.
type transaction interface {
	// handle is the transaction as the handler sees it.
	handle() handling.Tx
	// commit commits, with the ack of the delivery unless that is nil.
	commit(ctx context.Context, d *handling.Delivery) error
	// release rolls back what has not committed, and returns the connection to its pool.
	release(ctx context.Context)
}

// gate keeps one connection of a pool from handler transactions. Otherwise handlers that
// each hold one and ask the pool for another would wait for each other for ever.
type gate struct {
	places chan struct{} // nil for a pool without a limit
}

// gates maps a weak pointer to a pool to the gate that all its middleware shares.
var gates sync.Map

func gateOf[Pool any](pool *Pool, connections int) *gate {
	fresh := new(gate)
	if connections > 0 {
		fresh.places = make(chan struct{}, max(connections-1, 1))
	}
	key := weak.Make(pool)
	shared, loaded := gates.LoadOrStore(key, fresh)
	if !loaded {
		runtime.AddCleanup(pool, func(key weak.Pointer[Pool]) { gates.Delete(key) }, key)
	}
	return shared.(*gate)
}

func (g *gate) enter(ctx context.Context) error {
	if g.places == nil {
		return nil
	}
	select {
	case g.places <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (g *gate) leave() {
	if g.places != nil {
		<-g.places
	}
}
