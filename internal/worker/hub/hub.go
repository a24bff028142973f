// Package hub holds what the subscriptions on one pool share: a few connections of their
// own, one that listens for wake-ups, and for each schema an idle poll, errands and
// retention. All of it ends when the last one leaves.
package hub

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/store"
)

const (
	// All connections but one are handed out by the gate. That one is for renewals and cancels.
	connections = 4
	// pingTimeout is the wait for an idle connection that may have gone silent.
	pingTimeout = time.Second
	// statementTimeout bounds the hub's own statements, which are all short.
	statementTimeout = 5 * time.Second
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
	gate     gate
	guests   gate
	listener *listener
	chores   sync.WaitGroup // the installations' goroutines

	users         int
	installations map[string]*installation // by schema
}

// installation is what a hub's members in one schema share.
type installation struct {
	hub     *hub
	store   *store.Store
	members atomic.Int64
	// bySubscription is guarded by the registry's lock.
	bySubscription map[int32][]*Member
	looks          *queue[int32, Sighting]
	stop           context.CancelFunc
	errands
}

func acquire(origin *pgxpool.Pool, logger watermill.LoggerAdapter) (*hub, error) {
	registry.Lock()
	defer registry.Unlock()
	h := registry.hubs[origin]
	if h == nil {
		config := origin.Config() // a copy, with the user's hooks
		config.MaxConns, config.MinConns, config.MinIdleConns = connections, 0, 0
		config.ConnConfig.OnNotification = nil // would swallow the wake-ups
		config.PingTimeout = cmp.Or(config.PingTimeout, pingTimeout)
		if config.ConnConfig.ValidateConnect == nil { // of several hosts, pass over the standbys
			config.ConnConfig.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
		}
		pool, err := pgxpool.NewWithConfig(context.Background(), config)
		if err != nil {
			return nil, fmt.Errorf("copy the pool: %w", err)
		}
		h = &hub{origin: origin, pool: pool, listener: newListener(pool, logger), installations: map[string]*installation{}}
		h.gate.turns, h.guests.turns = make(chan struct{}, connections-1), make(chan struct{}, 1)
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
		h.chores.Wait()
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
		in = &installation{hub: h, store: interest.Store, looks: newQueue[int32, Sighting](), stop: stop}
		in.bySubscription = map[int32][]*Member{}
		h.installations[interest.Store.Name()] = in
		h.chores.Go(func() { in.runLookout(ctx) })
		in.startErrands(ctx)
		h.chores.Go(func() { in.runJanitor(ctx, interest.Logger) })
	}
	in.members.Add(1)
	in.bySubscription[m.subscription.ID] = append(in.bySubscription[m.subscription.ID], m)
	m.installation = in
}

func (h *hub) remove(m *Member) {
	registry.Lock()
	defer registry.Unlock()
	in, id := m.installation, m.subscription.ID
	if in.bySubscription[id] = slices.DeleteFunc(in.bySubscription[id], func(other *Member) bool { return other == m }); len(in.bySubscription[id]) == 0 {
		delete(in.bySubscription, id)
	}
	if in.members.Add(-1) == 0 {
		in.stop()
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
	wake, missed chan struct{}
}

// Join adds a subscription to the hub of a pool. It must Leave.
func Join(pool *pgxpool.Pool, interest Interest) (*Member, error) {
	h, err := acquire(pool, interest.Logger)
	if err != nil {
		return nil, err
	}
	m := &Member{hub: h, channel: interest.Store.Channel(), subscription: interest.Subscription}
	m.wake, m.missed = make(chan struct{}, 1), make(chan struct{}, 1)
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

// Missed signals that wake-ups may have been lost, while nobody listened.
func (m *Member) Missed() <-chan struct{} { return m.missed }

// Leave ends the membership.
func (m *Member) Leave() {
	m.hub.remove(m)
	if m.listening != nil {
		m.listening.listener.remove(m)
		m.listening.release()
	}
	m.hub.release()
}
