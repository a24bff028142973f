package subscriber

import (
	"context"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/hub"
	"github.com/watermill-outbox/outbox/internal/lookout"
	"github.com/watermill-outbox/outbox/internal/scheduler"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/txctx"
)

// flushTime is how long a worker that is shutting down tries to store its results,
// after its handlers have had their time.
const flushTime = 3 * time.Second

// worker serves one call of Subscribe. One goroutine exchanges with the database
// (exchange.go), and up to Concurrency others each hand out a message and wait for its
// ack (deliver.go).
type worker struct {
	config  *Config
	store   *store.Store
	sub     *store.Subscription
	source  *handling.Source
	logger  watermill.LoggerAdapter
	member  *hub.Member
	lookout *lookout.Post

	ctx    context.Context // ends when shutdown begins
	out    chan *message.Message
	kick   chan struct{} // a message was settled
	timing timing        // used by the exchange loop alone
	slots  sync.WaitGroup

	mu       sync.Mutex
	lease    *lease
	busy     int // slot goroutines
	starting int // those of them that have yet to take a message
}

func newWorker(ctx context.Context, s *Subscriber, sub *store.Subscription) (*worker, error) {
	logger := s.logger.With(logFields(sub))
	member, err := hub.Join(s.pool, hub.Interest{
		Store: s.store, Pattern: sub.Pattern, Listen: !s.config.NoNotify, ListenPool: s.config.ListenPool, Logger: s.logger,
	})
	if err != nil {
		return nil, err
	}
	w := &worker{
		config: &s.config, store: s.store, sub: sub, logger: logger, member: member,
		lookout: lookout.Join(member.Pool(), s.store, sub.ID),
		source: &handling.Source{
			Store: s.store, Group: sub.Group, Pattern: sub.Pattern, Home: txctx.PgxHome(member.Pool()),
			MaxAttempts: s.config.MaxAttempts, Backoff: s.config.Backoff, Stopping: ctx.Done(),
		},
		ctx:    ctx,
		out:    make(chan *message.Message),
		kick:   make(chan struct{}, 1),
		timing: newTiming(s.config.PollInterval),
	}
	w.lease = w.newLease()
	return w, nil
}

// run returns when the worker has shut down. The channel closes last, because a Router
// takes that as leave to close the handler's publisher and let the process exit.
func (w *worker) run() {
	defer close(w.out)
	defer w.member.Leave()
	defer w.lookout.Leave()

	// Statements outlive w.ctx: one cut short may commit all the same.
	alive, abandon := context.WithCancel(context.WithoutCancel(w.ctx))
	var watcher sync.WaitGroup
	watcher.Go(func() { w.watchShutdown(alive, abandon) })

	w.exchangeLoop(alive)
	abandon()
	watcher.Wait()

	w.mu.Lock()
	w.lease.end(handling.ErrShutdown)
	unstored := w.lease.held.Settled()
	w.mu.Unlock()
	w.slots.Wait()
	if unstored > 0 {
		w.logger.Error("Shut down without storing some results; those messages run again when the lease expires",
			alive.Err(), watermill.LogFields{"messages": unstored})
	}
}

// watchShutdown keeps the deadlines of a shutdown, even if the exchange loop is stuck
// in a statement.
func (w *worker) watchShutdown(alive context.Context, abandon func()) {
	<-w.ctx.Done()
	w.update(func(l *lease) { l.held.GiveBackAll() })
	if sleep(alive, w.config.ShutdownGrace) {
		w.update(func(l *lease) { l.cancel(handling.ErrShutdown) })
		sleep(alive, unwindTime+flushTime)
		abandon()
	}
}

// update changes the lease from outside the exchange loop, and tells the loop.
func (w *worker) update(change func(*lease)) {
	w.mu.Lock()
	change(w.lease)
	w.mu.Unlock()
	w.signal()
}

func (w *worker) signal() {
	select {
	case w.kick <- struct{}{}:
	default:
	}
}

func (w *worker) stopping() bool { return w.ctx.Err() != nil }

func (w *worker) newLease() *lease {
	return newLease(context.WithoutCancel(w.ctx), scheduler.New(scheduler.Config{
		Serial: w.config.Serial, Concurrency: w.config.Concurrency, MaxRepeats: w.config.MaxRepeats,
		Prefetch: w.config.Prefetch, PrefetchBytes: w.config.PrefetchBytes,
	}), w.expire)
}

// expire runs when a lease's deadline may have passed without a renewal.
func (w *worker) expire() {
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
