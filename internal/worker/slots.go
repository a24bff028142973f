package worker

import (
	"time"

	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/worker/scheduler"
)

// startSlots starts a goroutine for each run that could begin and has none. The
// caller holds w.mu.
func (w *Worker) startSlots(now time.Time) {
	if next := w.lease.held.Ripen(now); !next.IsZero() && !next.Equal(w.ripensAt) {
		w.ripensAt = next
		w.ripen.Reset(next.Sub(now))
	}
	for w.starting < w.lease.held.Ready() && w.busy < w.config.Concurrency {
		w.starting++
		w.busy++
		w.slots.Go(w.slot)
	}
}

// ripened runs when a batch has waited for long enough.
func (w *Worker) ripened() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ripensAt = (time.Time{}); w.lease.ctx.Err() == nil && !w.Stopping() {
		w.startSlots(time.Now())
	}
}

// slot makes one run after another while any is ready.
func (w *Worker) slot() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.starting--
	r := new(run)
	w.runs[r] = struct{}{}
	defer delete(w.runs, r)
	var (
		items    []*scheduler.Item
		outcomes []scheduler.Outcome
	)
	for now := time.Now(); ; {
		l := w.lease
		// A process that was frozen can get here before the lease's timer fires.
		if !l.valid(now) || l.ctx.Err() != nil || w.Stopping() {
			break
		}
		items = l.held.Next(now, items[:0])
		if w.config.Batching.RuleOf != nil {
			w.startSlots(now) // one run can leave several to begin
		}
		if len(items) == 0 {
			break
		}
		ctx, d := l.ctx, w.deliveryOf(now, items)
		r.delivery, r.items, r.since = d, items, now
		outcomes = append(outcomes[:0], make([]scheduler.Outcome, len(items))...)

		w.mu.Unlock()
		if d.Batch != nil {
			w.deliverBatch(ctx, d, outcomes)
		} else {
			outcomes[0] = w.deliver(ctx, d)
			outcomes[0].Remark = d.Remark()
		}
		w.mu.Lock()

		now = time.Now()
		quiet := l.held.Settled() == 0
		l.held.Settle(now, items, outcomes)
		if l.ctx.Err() != nil || w.Stopping() {
			l.held.GiveBackAll() // what was to run again
		}
		if quiet || l.held.Urgent() {
			signal(w.kick)
		}
	}
	w.busy--
}

func (w *Worker) deliveryOf(now time.Time, items []*scheduler.Item) *handling.Delivery {
	deliveries := make([]handling.Delivery, len(items))
	for i, item := range items {
		d := &deliveries[i]
		d.Source, d.Row, d.Queued = w.source, &item.Claimed, item.Queued(now)
		d.Fence = store.Fence{Subscription: w.sub.ID, Message: item.ID, Lease: w.lease.id, Claim: item.Claim}
	}
	if items[0].Rule == nil {
		return &deliveries[0]
	}
	members := make([]*handling.Delivery, len(items))
	for i := range members {
		members[i] = &deliveries[i]
	}
	return w.carrierOf(members)
}
