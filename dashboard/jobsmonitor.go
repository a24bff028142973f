package dashboard

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/watermill-outbox/outbox/admin"
)

// restFactor is how many times as long as it took, a count of a large backlog is not repeated.
const restFactor = 10

// jobsReading is the jobs as their page shows them. It never changes once made.
type jobsReading struct {
	admin.JobStats
	subscriptions []admin.Subscription
	// totals has the queues' exact counts. It may be older than the rest, or empty.
	totals reading
}

// jobsMonitor reads the jobs for all viewers, one read at a time.
type jobsMonitor struct {
	outbox *monitor
	stale  atomic.Bool // an action has changed the outbox
	totals atomic.Pointer[totals]

	turn   chan struct{} // guards the rest
	last   jobsReading
	readAt time.Time
}

// totals is a reading of the whole outbox, with the earliest time for the next.
type totals struct {
	reading
	next time.Time
}

func newJobsMonitor(outbox *monitor) *jobsMonitor {
	m := &jobsMonitor{outbox: outbox, turn: make(chan struct{}, 1)}
	m.totals.Store(&totals{})
	return m
}

func (m *jobsMonitor) read(ctx context.Context) (now jobsReading, err error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return now, ctx.Err()
	}
	if !m.stale.Swap(false) && time.Since(m.readAt) < m.outbox.maxAge {
		return m.last, nil
	}
	m.readAt = time.Time{}
	if now.JobStats, err = m.outbox.admin.Jobs(ctx); err != nil {
		return now, err
	}
	if now.subscriptions, err = m.outbox.admin.Subscriptions(ctx); err != nil {
		return now, err
	}
	if slices.ContainsFunc(now.Kinds, func(k admin.JobKind) bool { return k.Partial }) {
		now.totals = m.totalsAtHand(ctx)
	} else {
		if now.totals, err = m.outbox.read(ctx); err != nil {
			return now, err
		}
		m.totals.Store(&totals{reading: now.totals})
	}
	m.last, m.readAt = now, time.Now()
	return now, nil
}

// totalsAtHand returns the last totals, and has new ones counted if it is time. That reads the
// whole of a large backlog, so no page waits for it. After a failure the old ones stay, with their age.
func (m *jobsMonitor) totalsAtHand(ctx context.Context) reading {
	old, began := m.totals.Load(), time.Now()
	if began.After(old.next) {
		m.totals.Store(&totals{old.reading, began.Add(readTimeout)})
		go func() {
			now, err := m.outbox.read(context.WithoutCancel(ctx))
			if err != nil {
				now = old.reading
			}
			m.totals.Store(&totals{now, time.Now().Add(restFactor * time.Since(began))})
		}()
	}
	return old.reading
}
