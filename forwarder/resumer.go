package forwarder

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/watermill-outbox/outbox/internal/problem"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/worker/hub"
	"github.com/watermill-outbox/outbox/subscriber"
)

const (
	tick         = 50 * time.Millisecond
	resumeBatch  = 1000
	queryTimeout = 30 * time.Second
	errorPause   = 2 * time.Second
)

// resumer brings parked messages back: one for each probe while a circuit is open, and
// all of them, as fast as the destination takes them, once it has closed.
type resumer struct {
	pool    *pgxpool.Pool
	store   *store.Store
	config  *subscriber.Config
	senders []*sender
	hungry  <-chan struct{}
	logger  watermill.LoggerAdapter

	// started is set once all that earlier runs parked has been resumed. Their
	// destinations may have recovered, or be gone from the routes.
	started atomic.Bool
	status  problem.Latest

	guest        hub.Guest
	subscription int32 // by which it is still found after its group is renamed
}

// prepare follows the subscriber's Subscribe. If it succeeds, run must follow.
func (r *resumer) prepare(ctx context.Context) (err error) {
	sub := store.Subscription{Group: r.config.ConsumerGroup, Pattern: everyTopic, Serial: r.config.Serial, DeadBlocks: !r.config.SkipDead}
	if _, err := r.store.Subscribe(ctx, r.pool, &sub, r.config.StartAtNewest); err != nil {
		return err
	}
	r.subscription = sub.ID
	r.guest, err = hub.Visit(r.pool, r.logger)
	return err
}

func (r *resumer) run(ctx context.Context) {
	defer r.guest.Leave()
	var after time.Time
	began := time.Now()
	for wait := time.Duration(0); ; {
		hungry := r.hungry
		if wait == errorPause {
			hungry = nil
		}
		select {
		case <-time.After(wait):
		case <-hungry:
		case <-ctx.Done():
			return
		}
		var err error
		if !r.started.Load() {
			var n int
			// The end of the search stays put, or it would chase what this run parks again.
			n, after, err = r.resume(ctx, store.Snoozed{WaitsFor: parkedLabel, After: after, Within: parkTime - time.Since(began)}, resumeBatch, nil)
			r.started.Store(err == nil && n < resumeBatch)
		}
		for _, s := range r.senders {
			if err == nil {
				err = r.serve(ctx, s)
			}
		}
		r.status.Set(err)
		if wait = tick; err != nil && ctx.Err() == nil {
			r.logger.Error("Parked messages could not be resumed", err, nil)
			wait = errorPause
		}
	}
}

func (r *resumer) serve(ctx context.Context, s *sender) error {
	h := s.health
	circuits, probes := h.circuits(time.Now())
	for _, c := range circuits {
		v := s.slots.vacancy()
		want := h.wanted(time.Now(), c, v, probes > 0 || c == h.whole)
		if want.limit == 0 {
			continue
		}
		if want.probe {
			probes--
		}
		var line *slots
		if v.slow {
			line = s.slots
		}
		n, last, err := r.resume(ctx, store.Snoozed{WaitsFor: c.label, After: want.after, Within: parkTime}, want.limit, line)
		if err != nil {
			return err
		}
		h.resumed(time.Now(), c, want, n, last)
	}
	return nil
}

// resume makes messages due. If they are for a line here, it keeps their places, and wakes no other process.
func (r *resumer) resume(ctx context.Context, which store.Snoozed, limit int, line *slots) (n int, last time.Time, err error) {
	which.Subscription = r.subscription
	err = r.guest.Use(ctx, queryTimeout, func(ctx context.Context, pool *pgxpool.Pool) (err error) {
		var ids []int64
		if ids, last, err = r.store.FindSnoozed(ctx, pool, which, limit); err != nil || len(ids) == 0 {
			return err
		}
		if n = len(ids); line != nil {
			line.keep(n)
		}
		return r.store.RunSnoozed(ctx, pool, which, ids, !r.config.NoNotify && line == nil)
	})
	if err != nil {
		return 0, which.After, fmt.Errorf("resume parked messages: %w", err)
	}
	if n > 0 {
		r.guest.Wake(r.store, r.subscription)
	}
	return n, last, nil
}

// resuming lists the labels of the circuits that are closed, once what earlier runs parked has been resumed.
func (r *resumer) resuming() (labels []string, known bool) {
	for _, s := range r.senders {
		labels = append(labels, s.health.closed()...)
	}
	slices.Sort(labels)
	return labels, r.started.Load()
}
