package worker

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/worker/scheduler"
)

// lease is a worker's side of a row of the table leases. The worker's mutex guards it.
type lease struct {
	id    int64
	claim int64 // the number of the last exchange sent
	known int64 // and of the last that succeeded
	held  *scheduler.Scheduler

	// deadline counts from the moment an exchange was sent, so it is never later than
	// the expiry that the database keeps.
	deadline time.Time
	timer    *time.Timer
	// late fires when the exchange that should have renewed the lease is overdue.
	late *time.Timer
	// fetching is true while the worker reads messages that it does not hold yet.
	fetching bool
	// failing is true once exchanges have failed so often that other workers should get the chance.
	failing bool
	// prompt asks for an exchange at once, which makes the cancel of a job that it holds final.
	prompt bool

	// ctx is the parent of the messages' contexts.
	ctx    context.Context
	cancel context.CancelCauseFunc
	values context.Context
}

func newLease(values context.Context, held *scheduler.Scheduler, expire, renew func()) *lease {
	l := &lease{id: rand.Int64(), held: held, values: values, timer: time.AfterFunc(time.Hour, expire), late: time.AfterFunc(time.Hour, renew)}
	l.stopTimers()
	l.ctx, l.cancel = context.WithCancelCause(values)
	return l
}

func (l *lease) valid(now time.Time) bool { return now.Before(l.deadline) }

// unconfirmed reports whether the database may have leased more than the worker knows.
func (l *lease) unconfirmed() bool { return l.claim != l.known }

// extend notes that the database has renewed the lease for d, at some moment after sent.
func (l *lease) extend(sent time.Time, d time.Duration) {
	if deadline := sent.Add(d); deadline.After(l.deadline) {
		l.deadline = deadline
	}
	left := time.Until(l.deadline)
	l.timer.Reset(left)
	l.late.Reset(left - d/2)
}

// resume lets messages start again after a lapse.
func (l *lease) resume() {
	if l.ctx.Err() != nil {
		l.ctx, l.cancel = context.WithCancelCause(l.values)
	}
}

// lapse stops all work, since another worker may take over at any moment. The results
// are kept: they still count if the next exchange comes before a takeover.
func (l *lease) lapse() {
	l.cancel(handling.ErrLeaseLost)
	l.held.GiveBackAll()
}

// restart takes a new id, after the database has deleted the empty lease.
func (l *lease) restart() {
	l.id, l.claim, l.known = rand.Int64(), 0, 0
	l.stopTimers()
}

func (l *lease) end(cause error) {
	l.stopTimers()
	l.cancel(cause)
}

func (l *lease) stopTimers() {
	l.timer.Stop()
	l.late.Stop()
}
