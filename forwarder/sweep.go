package forwarder

import (
	"maps"
	"slices"
	"time"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// sweepEvery is how often a healthy destination looks for messages that another
// process parked before it died.
const sweepEvery = time.Minute

// sweep is the progress of a search for all that a destination has parked, in any process,
// except behind the circuits that are open in this one.
type sweep struct {
	active   bool
	beganAt  time.Time
	after    time.Time // the due time reached
	accepted int       // the destination's count at the last batch
	endedAt  time.Time
	// again starts it over, since a circuit has closed.
	again bool
	// rewindAt is when a message was last parked behind the point reached.
	rewindAt time.Time
	// owedAt is when this process last parked a message that the search should find. Those
	// parked before cleanAt have all been resumed.
	owedAt, cleanAt time.Time
}

// closed notes that a circuit's messages may resume.
func (s *sweep) closed(c *circuit) { s.again, s.owedAt = true, later(s.owedAt, c.parkedAt) }

// fetch asks for up to limit parked messages that are due after a time.
type fetch struct {
	limit  int
	after  time.Time
	except []string // labels
}

// wanted says which parked messages to resume now. An eager caller waits for them, whoever parked them.
func (h *health) wanted(now time.Time, v vacancy, eager bool) fetch {
	h.mu.Lock()
	defer h.mu.Unlock()
	s, limit := &h.sweep, resumeBatch
	if v.slow {
		limit = min(v.free, limit)
	} else if v.full && !s.again && h.accepted-s.accepted < resumeBatch/2 { // it has not worked off the last batch
		limit = 0
	}
	if limit == 0 || h.whole.open {
		return fetch{}
	}
	if s.active && s.beganAt.Before(s.rewindAt.Add(settleTime)) && now.Sub(s.beganAt) > settleTime/2 {
		s.again = true
	}
	if s.again || !s.active {
		pause := sweepEvery
		if eager || s.owedAt.After(s.cleanAt) {
			pause = settleTime / 8
		}
		if !s.again && now.Sub(s.endedAt) < pause {
			return fetch{}
		}
		s.active, s.again, s.beganAt, s.after = true, false, now, time.Time{}
	}
	s.accepted = h.accepted
	return fetch{limit: limit, after: s.after, except: h.openLabels()}
}

// swept notes that n messages were found for what wanted asked.
func (h *health) swept(now time.Time, want fetch, n int, last time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := &h.sweep; n == want.limit {
		s.after = last
	} else {
		s.active, s.endedAt, s.cleanAt = false, now, s.beganAt.Add(-settleTime)
	}
}

// down reports whether the whole destination is, and lists the labels of its topics and partitions that are.
func (h *health) down() (whole bool, labels []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.whole.open, h.openLabels()
}

func (h *health) openLabels() (labels []string) {
	for _, c := range h.parts() {
		if c.open {
			labels = append(labels, c.label, c.label+wire.LastingMark)
		}
	}
	return labels
}

// parts lists the circuits of topics and partitions.
func (h *health) parts() []*circuit {
	return slices.AppendSeq(slices.Collect(maps.Values(h.topics)), maps.Values(h.partitions))
}

// forget drops the circuits of topics and partitions that need none any more.
func (h *health) forget(now time.Time) {
	spent := func(c *circuit) bool { return !c.open || (!c.probing && now.Sub(c.parkedAt) > 2*parkTime) }
	maps.DeleteFunc(h.topics, func(_ string, c *circuit) bool { return spent(c) })
	maps.DeleteFunc(h.partitions, func(_ forwarding.Partition, c *circuit) bool { return spent(c) })
	maps.DeleteFunc(h.fetched, func(id int64, c *circuit) bool { return spent(c) || c.fetched != id })
}

// toProbe picks the circuits that should each get a parked message now, at most room of them.
func (h *health) toProbe(now time.Time, room int) (due []*circuit) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.forget(now)
	candidates := []*circuit{h.whole}
	if !h.whole.open {
		candidates, room = h.parts(), min(room, h.maxProbes-h.probes)
	}
	for _, c := range candidates {
		if len(due) < room && c.probeDue(now) && !now.Before(c.nudgeAt) {
			c.nudgeAt = now.Add(time.Second) // in case another process gets the message
			due = append(due, c)
		}
	}
	return due
}

// foundProbe notes the message, if any, that is about to be resumed as a circuit's probe.
func (h *health) foundProbe(now time.Time, c *circuit, ids []int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(ids) == 0 {
		// The latest has not been stored yet, or an operator has discarded them all.
		c.nudgeAt = now.Add(min(now.Sub(c.parkedAt), sweepEvery))
	} else if c != h.whole {
		c.fetched, h.fetched[ids[0]] = ids[0], c
	}
}
