package forwarder

import (
	"maps"
	"slices"
	"time"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
)

// sweepEvery is how often a healthy destination looks for messages that another
// process parked before it died.
const sweepEvery = time.Minute

// sweep is the progress of a search for a circuit's parked messages.
type sweep struct {
	active   bool
	beganAt  time.Time
	after    time.Time // the due time reached
	accepted int       // the destination's count at the last batch
	// cleanAt is a time before which every message parked by this process has been resumed.
	cleanAt time.Time
	endedAt time.Time
}

// circuits lists the circuits, after dropping those of topics and partitions that need none
// any more, and says how many more of those may be probed.
func (h *health) circuits(now time.Time) (all []*circuit, probes int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.topics, func(_ string, c *circuit) bool { return c.spent(now) })
	maps.DeleteFunc(h.partitions, func(_ forwarding.Partition, c *circuit) bool { return c.spent(now) })
	return h.all(), h.maxProbes - h.probes
}

func (h *health) all() []*circuit {
	return slices.AppendSeq(slices.AppendSeq([]*circuit{h.whole}, maps.Values(h.topics)), maps.Values(h.partitions))
}

func (c *circuit) spent(now time.Time) bool {
	return (!c.open && !c.owed()) || (!c.probing && now.Sub(c.parkedAt) > 2*parkTime)
}

// closed lists the labels of the circuits that are not open.
func (h *health) closed() (labels []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, c := range h.all() {
		if !c.open {
			labels = append(labels, c.label)
		}
	}
	return labels
}

// owed reports whether the circuit is closed and may still have parked messages.
func (c *circuit) owed() bool { return !c.open && c.parkedAt.After(c.sweep.cleanAt) }

// fetch asks for up to limit parked messages that are due after a time.
type fetch struct {
	limit int
	after time.Time
	probe bool
}

// wanted says which of a circuit's parked messages to resume now.
func (h *health) wanted(now time.Time, c *circuit, v vacancy, mayProbe bool) fetch {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := &c.sweep
	if c.open {
		s.active = false
		if c.probeDue(now) && !now.Before(c.nudgeAt) && !v.full && mayProbe {
			c.nudgeAt = now.Add(time.Second) // in case another process gets the message
			return fetch{limit: 1, probe: true}
		}
		return fetch{}
	}
	limit := resumeBatch
	if v.slow {
		limit = min(v.free, limit)
	} else if v.full && h.accepted-s.accepted < resumeBatch/2 { // it has not worked off the last batch
		limit = 0
	}
	if limit == 0 {
		return fetch{}
	}
	if !s.active {
		if since := now.Sub(s.endedAt); since < sweepEvery && (!c.owed() || since < settleTime/8) {
			return fetch{}
		}
		s.active, s.beganAt, s.after = true, now, time.Time{}
	}
	s.accepted = h.accepted
	return fetch{limit: limit, after: s.after}
}

// resumed notes that n messages were found for what wanted asked.
func (h *health) resumed(now time.Time, c *circuit, want fetch, n int, last time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch s := &c.sweep; {
	case want.probe && n == 0:
		// The latest has not been stored yet, or an operator has discarded them all.
		c.nudgeAt = now.Add(min(now.Sub(c.parkedAt), sweepEvery))
	case want.probe:
	case n == want.limit:
		s.after = last
	default:
		s.active, s.endedAt, s.cleanAt = false, now, s.beganAt.Add(-settleTime)
	}
}
