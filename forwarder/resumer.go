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
	"github.com/watermill-outbox/outbox/internal/wire"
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
	// eager is set for a burst, which also waits for what other processes park meanwhile.
	eager  atomic.Bool
	status problem.Latest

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
			after, err = r.resumeEarlier(ctx, began, after)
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

// serve fetches a destination's probes, and then what else it can take.
func (r *resumer) serve(ctx context.Context, s *sender) error {
	h, v := s.health, s.slots.vacancy()
	for _, c := range h.toProbe(time.Now(), v.probes()) {
		err := r.resume(ctx, store.Snoozed{WaitsFor: c.label, Within: parkTime}, 1, !v.slow, func(ids []int64, _ time.Time) {
			s.slots.keep(ids)
			h.foundProbe(time.Now(), c, ids)
		})
		if err != nil {
			return err
		}
	}

	v = s.slots.vacancy()
	want := h.wanted(time.Now(), v, r.eager.Load())
	if want.limit == 0 {
		return nil
	}
	var (
		n    int
		last time.Time
	)
	// What is fetched for a line here is not offered to other processes.
	which := store.Snoozed{WaitsFor: h.prefix, Except: want.except, After: want.after, Within: parkTime}
	err := r.resume(ctx, which, want.limit, !v.slow, func(ids []int64, due time.Time) {
		n, last = len(ids), due
		s.slots.keep(ids)
	})
	if err == nil {
		h.swept(time.Now(), want, n, last)
	}
	return err
}

// resumeEarlier resumes a batch of what earlier runs parked, and returns where to go on. The end
// of the search stays put, or it would chase what this run parks again.
func (r *resumer) resumeEarlier(ctx context.Context, began, after time.Time) (time.Time, error) {
	n, last := 0, after
	which := store.Snoozed{WaitsFor: wire.ParkedLabel, After: after, Within: parkTime - time.Since(began)}
	if err := r.resume(ctx, which, resumeBatch, true, func(ids []int64, due time.Time) { n, last = len(ids), due }); err != nil {
		return after, err
	}
	r.started.Store(n < resumeBatch)
	return last, nil
}

// resume makes messages due. Before they can arrive, it tells found their ids and latest due time.
func (r *resumer) resume(ctx context.Context, which store.Snoozed, limit int, notify bool, found func([]int64, time.Time)) error {
	which.Subscription = r.subscription
	err := r.guest.Use(ctx, queryTimeout, func(ctx context.Context, pool *pgxpool.Pool) error {
		ids, last, err := r.store.FindSnoozed(ctx, pool, which, limit)
		if err != nil {
			return err
		}
		if found(ids, last); len(ids) == 0 {
			return nil
		}
		defer r.guest.Wake(r.store, r.subscription)
		return r.store.RunSnoozed(ctx, pool, which, ids, notify && !r.config.NoNotify)
	})
	if err != nil {
		return fmt.Errorf("resume parked messages: %w", err)
	}
	return nil
}

// resuming says which parked messages are being resumed, once those of earlier runs have been.
func (r *resumer) resuming() (which store.Resuming, known bool) {
	for _, s := range r.senders {
		if whole, labels := s.health.down(); !whole {
			which.Prefixes, which.Except = append(which.Prefixes, s.health.prefix), append(which.Except, labels...)
		}
	}
	slices.Sort(which.Except)
	return which, r.started.Load()
}
