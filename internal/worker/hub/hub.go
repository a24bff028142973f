// Package hub holds what the subscriptions on one pool share: a few connections of their
// own, one that listens for wake-ups, and for each schema an idle poll and retention. All
// of it ends when the last one leaves.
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

// registry finds the hub of a user's pool. Its lock also guards who belongs to each.
var registry = struct {
	sync.Mutex
	hubs map[*pgxpool.Pool]*hub
}{hubs: map[*pgxpool.Pool]*hub{}}

type hub struct {
	origin   *pgxpool.Pool
	pool     *pgxpool.Pool
	listener *listener
	janitors sync.WaitGroup

	users         int
	installations map[string]*installation // by schema
}

// installation is what a hub's members in one schema share.
type installation struct {
	store       *store.Store
	members     map[*Member]struct{}
	lookout     lookout
	stopJanitor context.CancelFunc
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
		h = &hub{origin: origin, pool: pool, listener: newListener(pool, logger), installations: map[string]*installation{}}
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
		h.janitors.Wait()
		h.pool.Close()
	}()
	select {
	case <-closed:
	case <-time.After(closeWait):
	}
}

func (h *hub) add(m *Member, interest Interest) {
	registry.Lock()
	defer registry.Unlock()
	in := h.installations[interest.Store.Name()]
	if in == nil {
		ctx, stop := context.WithCancel(context.Background())
		in = &installation{
			store: interest.Store, members: map[*Member]struct{}{}, lookout: lookout{turn: make(chan struct{}, 1)}, stopJanitor: stop,
		}
		h.installations[interest.Store.Name()] = in
		h.janitors.Go(func() { runJanitor(ctx, h.pool, interest.Store, interest.Logger) })
	}
	in.members[m], m.installation = struct{}{}, in
}

func (h *hub) remove(m *Member) {
	registry.Lock()
	defer registry.Unlock()
	in := m.installation
	delete(in.members, m)
	if len(in.members) == 0 {
		in.stopJanitor()
		delete(h.installations, in.store.Name())
	}
}

// Interest is what a subscription wants from its hub.
type Interest struct {
	Store        *store.Store
	Subscription *store.Subscription
	Listen       bool
	// ListenPool, if set, is the pool whose hub listens.
	ListenPool *pgxpool.Pool
	// Logger takes the hub's own errors, if this member is its first.
	Logger watermill.LoggerAdapter
}

// Member is one subscription's place in a hub.
type Member struct {
	hub          *hub
	listening    *hub // nil if it only polls
	channel      string
	installation *installation
	subscription *store.Subscription
	wake         chan struct{}
}

// Join adds a subscription to the hub of a pool. It must Leave.
func Join(pool *pgxpool.Pool, interest Interest) (*Member, error) {
	h, err := acquire(pool, interest.Logger)
	if err != nil {
		return nil, err
	}
	m := &Member{hub: h, channel: interest.Store.Channel(), subscription: interest.Subscription, wake: make(chan struct{}, 1)}
	h.add(m, interest)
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
	m.hub.remove(m)
	if m.listening != nil {
		m.listening.listener.remove(m)
		m.listening.release()
	}
	m.hub.release()
}
