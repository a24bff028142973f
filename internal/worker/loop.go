package worker

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/worker/scheduler"
)

// An exchange gets a third of the lease, so that a silent connection leaves time for
// another try, but no less than this.
const minExchangeTimeout = 5 * time.Second

// exchangeLoop runs until the worker has shut down cleanly, or ctx ends.
func (w *Worker) exchangeLoop(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		w.stayIdle()
		x, next, done := w.plan(time.Now())
		if done {
			return
		}
		if x != nil {
			w.exchange(ctx, x)
			continue
		}
		timer.Reset(time.Until(next))
		select {
		case <-w.member.Wake():
			w.timing.woken()
		case <-w.kick:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
}

// stayIdle puts off the exchange of an idle worker whose poll is due, if a look that it
// shares with the other idle workers finds nothing for it.
func (w *Worker) stayIdle() {
	if t := &w.timing; t.idle && !time.Now().Before(t.pollAt) {
		nextDue, caughtUp := w.member.Look(w.ctx, t.pollAt)
		t.idle = caughtUp && t.rest(time.Now(), nextDue)
	}
}

// plan returns the exchange to make now, or else when to plan again.
func (w *Worker) plan(now time.Time) (x *store.Exchange, next time.Time, done bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	l, t := w.lease, &w.timing

	if !now.Before(t.shedAt) {
		l.held.Shed(now)
		t.shedAt = now.Add(scheduler.Patience / 2)
	}
	demand := l.held.Demand()
	if w.stopping() {
		// With nothing known to be held, one try is enough to release a doubtful claim.
		if l.held.Empty() && (!l.unconfirmed() || t.errors > 1) {
			return nil, now, true
		}
		demand.Room = 0
	}

	next = w.nextExchange(now, demand.Room > 0)
	if next.After(now) {
		if l.held.Waiting() > 0 {
			next = earlier(next, t.shedAt)
		}
		return nil, next, false
	}
	// This exchange sees whatever a wake-up that has already come would announce.
	select {
	case <-w.member.Wake():
		t.woken()
	default:
	}
	l.claim++
	return &store.Exchange{
		Lease: l.id, Claim: l.claim, Known: l.known, LeaseTime: w.config.Lease, Notify: !w.config.NoNotify,
		Admit: t.admit(now, demand.Room), Results: l.held.Report(now), Demand: demand,
	}, now, false
}

func (w *Worker) nextExchange(now time.Time, room bool) time.Time {
	l, t := w.lease, &w.timing
	next := now.Add(time.Hour)
	if !l.held.Empty() {
		next = t.renewAt
	}
	urgent := l.held.Urgent()
	if room && (urgent || l.held.Settled() == 0) {
		next = earlier(next, t.pollAt)
	}
	if l.held.Settled() > 0 {
		next = earlier(next, t.flushAt)
	}
	if l.unconfirmed() || (urgent && l.held.Settled() > 0) {
		next = now
	}
	if next.Before(t.retryAt) {
		return t.retryAt
	}
	return next
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

func (w *Worker) exchange(ctx context.Context, x *store.Exchange) {
	sent := time.Now()
	bounded, cancel := context.WithTimeout(ctx, max(w.config.Lease/renewals, minExchangeTimeout))
	reply, err := w.store.Exchange(bounded, w.member.Pool(), w.sub, x)
	cancel()

	if store.IsMoved(err) {
		w.logger.Info("The outbox has moved to another PostgreSQL cluster; adopting the cursor", nil)
		if err = w.store.Adopt(w.ctx, w.member.Pool(), w.sub.ID); err == nil {
			return
		}
	}
	if err != nil {
		w.failed(err)
		return
	}
	if w.timing.errors > 0 {
		w.logger.Info("Exchanges with the database succeed again", nil)
	}
	now := time.Now()
	w.timing.succeeded(sent, now, x, &reply)
	w.apply(sent, now, &reply)
}

func (w *Worker) failed(err error) {
	if errors.Is(err, context.DeadlineExceeded) {
		// If one connection has gone silent, the others may have too.
		w.member.Pool().Reset()
	}
	now := time.Now()
	w.timing.failed(now)
	if w.stopping() {
		w.timing.retryAt = now.Add(firstErrorPause)
	}
	w.logger.Error("Exchange with the database failed", err, watermill.LogFields{"retry_in": w.timing.retryAt.Sub(now)})
}

func (w *Worker) apply(sent, now time.Time, reply *store.Reply) {
	w.mu.Lock()
	defer w.mu.Unlock()
	l := w.lease
	if reply.Lost {
		w.logger.Error("The lease was taken over; its messages will run again", handling.ErrLeaseLost, nil)
		l.end(handling.ErrLeaseLost)
		w.lease = w.newLease()
		w.timing.woken()
		return
	}

	l.renewed(sent.Add(w.config.Lease))
	l.held.Confirm(now, reply.Stalled)
	l.held.Add(now, l.claim, reply.Claimed)
	switch {
	case l.held.Empty():
		l.restart()
	case reply.Paused || w.stopping():
		l.held.GiveBackAll()
	default:
		l.resume()
		w.startSlots()
	}
}
