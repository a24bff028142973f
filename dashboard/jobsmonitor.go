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
	*shared[jobsReading]
	outbox *monitor
	totals atomic.Pointer[totals]
}

// totals is a reading of the whole outbox, with the earliest time for the next.
type totals struct {
	reading
	next time.Time
}

func newJobsMonitor(outbox *monitor) *jobsMonitor {
	m := &jobsMonitor{shared: newShared[jobsReading](outbox.maxAge), outbox: outbox}
	m.totals.Store(&totals{})
	return m
}

func (m *jobsMonitor) read(ctx context.Context) (jobsReading, error) { return m.get(ctx, m.load) }

func (m *jobsMonitor) load(ctx context.Context) (now jobsReading, err error) {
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
