//go:build model

package model

import (
	"slices"
	"time"
)

// The methods here that return a count give the number of deliveries that they have changed.

func (r *reference) requeue(chosen []*delivery) int {
	revived := filter(chosen, func(d *delivery) bool { return d.state == dead })
	for _, d := range revived {
		d.state, d.attempts, d.crashed, d.runAt = waiting, 0, false, r.now
		toTail := d.aside
		if toTail {
			d.aside, d.turn, d.requeued = false, 0, r.nextEvent()
		}
		r.saw(requeuedAtTail, toTail && len(d.rivals()) > 0)
		r.saw(requeuedInPlace, !toTail && len(d.rivals()) > 0)
	}
	return len(revived)
}

func (r *reference) discard(chosen []*delivery) int {
	dropped := filter(chosen, func(d *delivery) bool { return d.state == waiting || d.state == dead })
	for _, d := range dropped {
		r.saw(discarded, true)
		d.state, d.outcomes = done, []string{"discarded"}
	}
	return len(dropped)
}

func (r *reference) runNow(chosen []*delivery) int {
	delayed := filter(chosen, func(d *delivery) bool { return d.state == waiting && d.runAt > r.now })
	for _, d := range delayed {
		r.saw(hurried, true)
		d.runAt = r.now
	}
	return len(delayed)
}

// replay reports whether it could begin, which it cannot while anything is leased.
func (r *reference) replay(s *subscription, from int64) bool {
	for _, l := range r.expired(s) {
		r.takeOver(s, l)
	}
	r.endJobs()
	if len(s.leases) > 0 {
		r.saw(replayWaits, true)
		return false
	}
	for _, d := range filter(s.deliveries, func(d *delivery) bool { return d.id >= from }) {
		if d.wasWithdrawn() {
			r.saw(replaySkips, true)
			continue
		}
		r.saw(replayRevives, d.state == done)
		d.state, d.progress = waiting, progress{runAt: d.dueAt}
	}
	return true
}

// cleanUp judges a pass of retention by the ids that it has left in the log.
func (r *reference) cleanUp(olderThan time.Duration, left []int64) (gone []*message) {
	for _, m := range filter(r.messages, func(m *message) bool { return m.tx.visibleTo(nil) }) {
		old, kept := m.publishedAt < r.now-olderThan, slices.Contains(left, m.id)
		insist(old || kept, deleted, "%v was deleted at the age of %v", m, r.now-m.publishedAt)
		for _, s := range r.subscriptions {
			if d := s.find(m.id); d != nil && d.state != done {
				insist(kept, deleted, "%v was deleted, and is %s in %v", m, d.state, s)
				r.saw(keptUnfinished, old)
			}
		}
		if !kept {
			r.saw(cleaned, true)
			r.forget(m)
			gone = append(gone, m)
		}
	}
	return gone
}
