// Package worker consumes one subscription. One goroutine exchanges with the database
// (loop.go, exchange.go) at the moments that timing.go picks, and up to Concurrency others each hand out
// a message or a batch and wait for its ack (slots.go, deliver.go, batch.go). Package scheduler keeps what they share.
package worker

import (
	"context"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/problem"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/worker/hub"
	"github.com/watermill-outbox/outbox/internal/worker/scheduler"
)

// flushTime is how long a worker that is shutting down tries to store its results,
// after its handlers have had their time.
const flushTime = 3 * time.Second

// Worker serves one call of Subscribe.
type Worker struct {
	config Config
	store  *store.Store
	sub    *store.Subscription
	queue  bool // whether sub runs jobs
	source *handling.Source
	logger watermill.LoggerAdapter
	member *hub.Member

	ctx context.Context // ends when shutdown begins
	// Statements outlive ctx, since one that is cut short may commit all the same.
	alive   context.Context
	abandon context.CancelFunc
	out     chan *message.Message
	kick    chan struct{} // a message was settled
	leased  chan struct{} // an exchange has left it holding messages
	timing  timing        // used by the exchange loop alone
	link    link          // likewise
	slots   sync.WaitGroup

	database problem.Latest // of the last exchange or look
	refusal  problem.Latest

	mu       sync.Mutex
	lease    *lease
	runs     map[*run]struct{}
	busy     int // slot goroutines
	starting int // those of them that have yet to take a message
	ripen    *time.Timer
	ripensAt time.Time // what it is set for
}

// New returns a worker that shuts down when ctx ends. The caller must Run it.
func New(
	ctx context.Context, pool *pgxpool.Pool, st *store.Store, sub *store.Subscription, config Config, logger watermill.LoggerAdapter,
) (*Worker, error) {
	member, err := hub.Join(pool, hub.Interest{
		Store: st, Subscription: sub, Listen: !config.NoNotify, ListenPool: config.ListenPool, Logger: logger,
	})
	if err != nil {
		return nil, err
	}
	logger = logger.With(LogFields(sub))
	w := &Worker{
		config: config, store: st, sub: sub, queue: sub.IsQueue(), logger: logger, member: member,
		source: &handling.Source{
			Store: st, Group: sub.Group, Pattern: sub.Pattern, Home: handling.PgxHome(member.Pool()),
			MaxAttempts: config.MaxAttempts, Backoff: config.Backoff, Stopping: ctx.Done(), Logger: logger, Use: member.Use,
		},
		ctx:    ctx,
		out:    make(chan *message.Message),
		kick:   make(chan struct{}, 1),
		leased: make(chan struct{}, 1),
		runs:   map[*run]struct{}{},
		timing: newTiming(config.PollInterval),
		link:   link{budget: firstBudget},
	}
	if !w.temporary() {
		w.source.Mark = member.Mark
	}
	w.alive, w.abandon = context.WithCancel(context.WithoutCancel(ctx))
	w.lease = w.newLease()
	w.ripen = time.AfterFunc(time.Hour, w.ripened)
	w.ripen.Stop()
	return w, nil
}

// LogFields name a subscription in the log.
func LogFields(sub *store.Subscription) watermill.LogFields {
	return watermill.LogFields{"consumer_group": sub.Group, "pattern": sub.Pattern}
}

// Messages is where the worker hands out its messages.
func (w *Worker) Messages() <-chan *message.Message { return w.out }

// Run returns when the worker has shut down. The channel closes last, because a Router
// takes that as leave to close the handler's publisher and let the process exit.
func (w *Worker) Run() {
	defer close(w.out)
	defer w.member.Leave()

	var watcher sync.WaitGroup
	watcher.Go(w.watchShutdown)
	if w.queue {
		watcher.Go(w.watchCancels)
	}

	w.exchangeLoop()
	w.abandon()
	watcher.Wait()

	w.mu.Lock()
	w.lease.end(handling.ErrShutdown)
	w.ripen.Stop()
	unstored := w.lease.held.Settled()
	w.mu.Unlock()
	w.slots.Wait()
	if w.temporary() {
		w.unsubscribe()
	} else if unstored > 0 {
		w.logger.Error("Shut down without storing some results; those messages run again when the lease expires",
			w.alive.Err(), watermill.LogFields{"messages": unstored})
	}
}

// watchShutdown keeps the deadlines of a shutdown, even if the exchange loop is stuck
// in a statement.
func (w *Worker) watchShutdown() {
	<-w.ctx.Done()
	w.update(func(l *lease) { l.held.GiveBackAll() })
	if sleep(w.alive, w.config.ShutdownGrace) {
		w.update(func(l *lease) { l.cancel(handling.ErrShutdown) })
		sleep(w.alive, unwindTime+flushTime)
		w.abandon()
	}
}

// update changes the lease from outside the exchange loop, and tells the loop.
func (w *Worker) update(change func(*lease)) {
	w.mu.Lock()
	change(w.lease)
	w.mu.Unlock()
	signal(w.kick)
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// Stopping reports whether the worker has begun to shut down.
func (w *Worker) Stopping() bool { return w.ctx.Err() != nil }

func (w *Worker) newLease() *lease {
	return newLease(context.WithoutCancel(w.ctx), scheduler.New(w.config.Config), w.expire, w.renew)
}

// replaceLease gives up all that the worker holds. The caller holds w.mu.
func (w *Worker) replaceLease() {
	w.lease.end(handling.ErrLeaseLost)
	w.lease = w.newLease()
	w.timing.woken()
}

// renew keeps the lease while its exchange waits for a turn, or reads payloads.
func (w *Worker) renew() {
	w.mu.Lock()
	defer w.mu.Unlock()
	l := w.lease
	if l.failing || (l.held.Empty() && !l.fetching) {
		return
	}
	renewal := store.Renewal{Subscription: w.sub.ID, Lease: l.id, Known: l.known, Time: w.config.Lease}
	sent := time.Now()
	w.mu.Unlock()
	renewed := w.member.Renew(w.alive, renewal)
	w.mu.Lock()
	switch {
	case w.lease.id != renewal.Lease || w.alive.Err() != nil:
	case renewed:
		l.extend(sent, w.config.Lease)
	case l.valid(time.Now()):
		l.late.Reset(w.config.Lease / renewalTries)
	}
}

// expire runs when a lease's deadline may have passed without a renewal.
func (w *Worker) expire() {
	w.update(func(l *lease) {
		if !l.valid(time.Now()) && !l.held.Empty() && l.ctx.Err() == nil {
			w.logger.Error("The lease could not be renewed in time; cancelling its messages", handling.ErrLeaseLost, nil)
			l.lapse()
		}
	})
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
