// Package hub holds what the subscriptions on one pool share: a few connections of their
// own, one that listens for wake-ups, and retention. All of it ends when the last one leaves.
package hub

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/store"
)

const (
	connections = 4
	// closeWait bounds Leave. Closing a connection that has gone silent takes longer, and
	// finishes in the background.
	closeWait = time.Second
)

// registry finds the hub of a user's pool.
var registry = struct {
	sync.Mutex
	hubs map[*pgxpool.Pool]*hub
}{hubs: map[*pgxpool.Pool]*hub{}}

type hub struct {
	origin   *pgxpool.Pool
	pool     *pgxpool.Pool
	listener *listener
	janitors *janitors
	users    int // guarded by the registry
}

func acquire(origin *pgxpool.Pool, logger watermill.LoggerAdapter) (*hub, error) {
	registry.Lock()
	defer registry.Unlock()
	h := registry.hubs[origin]
	if h == nil {
		config := origin.Config() // a copy, with the user's hooks
		config.MaxConns, config.MinConns, config.MinIdleConns = connections, 0, 0
		config.ConnConfig.OnNotification = nil // would swallow the wake-ups
		pool, err := pgxpool.NewWithConfig(context.Background(), config)
		if err != nil {
			return nil, fmt.Errorf("copy the pool: %w", err)
		}
		h = &hub{origin: origin, pool: pool, listener: newListener(pool, logger), janitors: &janitors{bySchema: map[string]*shift{}}}
		registry.hubs[origin] = h
	}
	h.users++
	return h, nil
}

func (h *hub) release() {
	registry.Lock()
	h.users--
	last := h.users == 0
	if last {
		delete(registry.hubs, h.origin)
	}
	registry.Unlock()
	if !last {
		return
	}
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		h.listener.stop()
		h.janitors.done.Wait()
		h.pool.Close()
	}()
	select {
	case <-closed:
	case <-time.After(closeWait):
	}
}

// Interest is what a subscription wants from its hub.
type Interest struct {
	Store   *store.Store
	Pattern string
	Listen  bool
	// ListenPool, if set, is the pool whose hub listens.
	ListenPool *pgxpool.Pool
	// Logger takes the hub's own errors, if this member is its first.
	Logger watermill.LoggerAdapter
}

// Member is one subscription's place in a hub.
type Member struct {
	hub       *hub
	listening *hub // nil if it only polls
	channel   string
	pattern   string
	wake      chan struct{}
	dismiss   func() // ends its share in the janitor
}

// Join adds a subscription to the hub of a pool. It must Leave.
func Join(pool *pgxpool.Pool, interest Interest) (*Member, error) {
	h, err := acquire(pool, interest.Logger)
	if err != nil {
		return nil, err
	}
	m := &Member{hub: h, channel: interest.Store.Channel(), pattern: interest.Pattern, wake: make(chan struct{}, 1)}
	m.dismiss = h.janitors.add(h.pool, interest.Store, interest.Logger)
	if !interest.Listen {
		return m, nil
	}
	if interest.ListenPool != nil {
		pool = interest.ListenPool
	}
	if m.listening, err = acquire(pool, interest.Logger); err != nil {
		m.Leave()
		return nil, err
	}
	m.listening.listener.add(m)
	return m, nil
}

// Pool gives connections that no handler competes for.
func (m *Member) Pool() *pgxpool.Pool { return m.hub.pool }

// Wake signals that there may be new messages.
func (m *Member) Wake() <-chan struct{} { return m.wake }

func (m *Member) signal() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

// Leave ends the membership.
func (m *Member) Leave() {
	m.dismiss()
	if m.listening != nil {
		m.listening.listener.remove(m)
		m.listening.release()
	}
	m.hub.release()
}
