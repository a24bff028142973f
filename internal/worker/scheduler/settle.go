package scheduler

import (
	"slices"
	"time"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// Outcome is how a message's run ended. The zero value releases it, as if it had never started.
type Outcome struct {
	Acked   bool
	Failure *wire.Failure
	Remark  *wire.Remark
	// Again runs it once more without asking the database.
	Again bool
	// Most, if set, bounds the size of its further batches.
	Most int
}

// Settle ends a run that Next began, with an outcome for each message. Whatever follows one that
// was not acked, in its lane, shares its way: it runs again behind it, or is given back.
func (s *Scheduler) Settle(now time.Time, items []*Item, outcomes []Outcome) {
	took := now.Sub(items[0].since)
	s.pace.observe(took)
	if s.Settled() == 0 || took < s.shortest {
		s.shortest = took
	}
	s.runs--
	s.running -= len(items)
	for i, item := range items {
		if item.Suspect() {
			s.suspects--
		}
		item.remark = outcomes[i].Remark
		if most := outcomes[i].Most; most > 0 {
			item.most = most
		}
	}
	for len(items) > 0 {
		n := 1
		for items[0].lane != nil && n < len(items) && items[n].lane == items[0].lane {
			n++
		}
		s.settleLane(now, items[:n], outcomes[:n])
		items, outcomes = items[n:], outcomes[n:]
	}
}

// settleLane takes a run's messages of one lane, or one message of none.
func (s *Scheduler) settleLane(now time.Time, items []*Item, outcomes []Outcome) {
	l, acked := items[0].lane, 0
	for acked < len(items) && outcomes[acked].Acked {
		acked++
	}
	s.acked, items = append(s.acked, items[:acked]...), items[acked:]
	if l != nil {
		l.head, l.running = nil, false
		l.unstored += acked
		s.pace.succeeded(acked)
	}
	switch {
	case len(items) == 0:
	case outcomes[acked].Again:
		for _, item := range items {
			item.rerun = true
			s.countWaiting(item, 1)
		}
		if l == nil {
			s.makeReady(now, items[0])
		} else {
			l.followers = slices.Concat(items, l.followers)
		}
	default:
		items[0].failure = outcomes[acked].Failure
		for _, item := range items {
			s.giveBack(item)
		}
		if l != nil && items[0].failure != nil {
			s.pace.interrupted(len(items)-1+len(l.followers), s.laneRun())
		}
		if l != nil {
			s.giveBackFollowers(l)
		}
	}
	if l != nil {
		s.advance(now, l)
	}
}
