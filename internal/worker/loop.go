package worker

import (
	"time"

	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/internal/worker/scheduler"
)

// exchangeLoop runs until the worker has shut down cleanly, or has been abandoned.
func (w *Worker) exchangeLoop() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for w.alive.Err() == nil {
		w.stayIdle()
		now := time.Now()
		w.mu.Lock()
		next, due, done := w.plan(now)
		w.mu.Unlock()
		if done {
			return
		}
		if due {
			w.member.Turn(w.alive, w.exchange)
			continue
		}
		timer.Reset(next.Sub(now))
		select {
		case <-w.member.Wake():
			w.timing.woken()
		case <-w.member.Missed():
			w.timing.pollAt = now
		case <-w.kick:
		case <-timer.C:
		case <-w.alive.Done():
		}
	}
}

// stayIdle puts off the exchange of an idle worker whose poll is due, if a look that it
// shares with the other idle workers finds nothing for it.
func (w *Worker) stayIdle() {
	for t := &w.timing; t.idle && !time.Now().Before(t.pollAt) && !w.Stopping(); {
		select {
		case seen := <-w.member.Look():
			t.looked(time.Now(), seen)
			w.database.Set(seen.Err)
		case <-w.member.Wake():
			t.woken()
		case <-w.ctx.Done():
		}
	}
}

// plan says whether an exchange is due, and if not, when to plan again. The caller holds w.mu.
func (w *Worker) plan(now time.Time) (next time.Time, due, done bool) {
	l, t := w.lease, &w.timing
	if !now.Before(t.shedAt) {
		l.held.Shed(now)
		t.shedAt = now.Add(scheduler.Patience / 2)
	}
	// With nothing known to be held, one try is enough to release a doubtful claim.
	if w.Stopping() && l.held.Empty() && (!l.unconfirmed() || t.errors > 1) {
		return now, false, true
	}
	next = w.nextExchange(now, w.demand().Room > 0)
	due = !next.After(now)
	if l.held.Waiting() > 0 {
		next = earlier(next, t.shedAt)
	}
	return next, due, false
}

// demand is the scheduler's, less what the database or the network would not manage in time.
func (w *Worker) demand() wire.Demand {
	d := w.lease.held.Demand()
	d.Room, d.Bytes = min(d.Room, w.timing.portion.Most()), min(d.Bytes, w.link.budget)
	if w.Stopping() {
		d.Room = 0
	}
	return d
}

func (w *Worker) nextExchange(now time.Time, room bool) time.Time {
	l, t := w.lease, &w.timing
	next := now.Add(time.Hour)
	if !l.held.Empty() || w.temporary() {
		next = t.renewAt
	}
	urgent := l.held.Urgent()
	if room && (urgent || l.held.Settled() == 0) {
		next = earlier(next, t.pollAt)
	}
	if l.held.Settled() > 0 {
		next = earlier(next, t.flushAt)
	}
	if l.unconfirmed() || l.prompt || t.behind || (urgent && l.held.Settled() > 0) {
		next = now
	}
	return later(next, later(t.retryAt, t.sentAt.Add(l.held.Spacing())))
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
