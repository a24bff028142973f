package scheduler

import (
	"slices"
	"time"

	"github.com/watermill-outbox/outbox/internal/wire"
)

const (
	// maxRoom keeps an exchange's reply within the sockets' buffers.
	maxRoom = 5000
	// From manyRunning on, a place may stand empty for one part in idleShare of its last run.
	manyRunning = 64
	idleShare   = 32
	maxSpacing  = 50 * time.Millisecond
)

// Empty reports whether the Scheduler holds nothing, settled or not.
func (s *Scheduler) Empty() bool { return s.waiting+s.running+s.Settled() == 0 }

// Settled is the number of results that no confirmed exchange has stored.
func (s *Scheduler) Settled() int { return len(s.acked) + len(s.givenBack) }

// Urgent reports whether the results should be stored now. Otherwise the handlers have
// enough in hand for the exchange to wait a moment and carry more.
func (s *Scheduler) Urgent() bool {
	return len(s.givenBack) > 0 || s.pressed || (2*s.waitingLoad < s.window() && 2*s.waiting < s.config.Prefetch)
}

// Spacing is the least time between exchanges. Many slow handlers would otherwise end one by one,
// and each pay for an exchange of its own.
func (s *Scheduler) Spacing() time.Duration {
	if s.runs < manyRunning || s.Settled() == 0 {
		return 0
	}
	return min(s.shortest/idleShare, maxSpacing)
}

// window is the most load that is worth holding at the present pace.
func (s *Scheduler) window() int64 {
	return fullLoad * int64(s.config.Concurrency) * int64(s.pace.run(1))
}

func (s *Scheduler) laneRun() int { return s.pace.run(s.fill) }

// room is how many more messages are worth holding, if they are like the latest.
func (s *Scheduler) room() int {
	free := min(s.window()-s.waitingLoad-fullLoad*int64(s.runs), fullLoad*maxRoom)
	return max(min(int((free*int64(s.fill)+fullLoad-1)/fullLoad), s.config.Prefetch-s.waiting-s.running, maxRoom), 0)
}

// Demand says what the next exchange should lease.
func (s *Scheduler) Demand() wire.Demand {
	d := wire.Demand{
		Room:    s.room(),
		Bytes:   s.config.PrefetchBytes - s.waitingBytes,
		Run:     s.laneRun(),
		Slots:   min(s.config.Concurrency*s.fill, s.config.Prefetch),
		Suspect: s.suspects == 0,
		Hungry:  s.starved && s.pace.quick(),
	}
	if d.Bytes <= 0 {
		d.Room = 0
	}
	return d
}

// Report returns every result not yet confirmed. If the exchange fails, call it again.
func (s *Scheduler) Report(now time.Time) wire.Results {
	s.reportedAcked, s.reportedGivenBack = len(s.acked), len(s.givenBack)
	r := wire.Results{Acks: ids(s.acked), GivenBack: ids(s.givenBack), Holding: s.waiting+s.running > 0}
	for _, item := range s.givenBack {
		if item.failure != nil {
			if r.Failures == nil {
				r.Failures = map[int64]wire.Failure{}
			}
			r.Failures[item.ID] = *item.failure
		}
	}
	for _, items := range [][]*Item{s.acked, s.givenBack} {
		for _, item := range items {
			if item.remark != nil {
				if r.Remarks == nil {
					r.Remarks = map[int64]*wire.Remark{}
				}
				r.Remarks[item.ID] = item.remark
			}
		}
	}
	run := s.laneRun()
	for _, l := range s.lanes {
		if !l.holding() {
			continue
		}
		r.Lanes = append(r.Lanes, l.name)
		if s.waitsToFill(l) {
			r.OpenLanes = append(r.OpenLanes, l.name)
		}
		if l.returning > 0 || len(l.followers)+1 >= run || l.stuck(now) {
			r.FullLanes = append(r.FullLanes, l.name)
		}
	}
	return r
}

func ids(items []*Item) []int64 {
	list := make([]int64, len(items))
	for i, item := range items {
		list[i] = item.ID
	}
	return list
}

// Confirm drops the results of the last Report, which are now stored, except for the
// stalled ones.
func (s *Scheduler) Confirm(now time.Time, stalled []int64) {
	for _, item := range s.acked[:s.reportedAcked] {
		if item.lane != nil {
			item.lane.unstored--
		}
	}
	s.acked = slices.Delete(s.acked, 0, s.reportedAcked)

	var kept []*Item
	for _, item := range s.givenBack[:s.reportedGivenBack] {
		if slices.Contains(stalled, item.ID) {
			kept = append(kept, item)
		} else if item.lane != nil {
			item.lane.returning--
		}
	}
	s.givenBack = slices.Replace(s.givenBack, 0, s.reportedGivenBack, kept...)
	s.reportedAcked, s.reportedGivenBack = 0, 0

	s.starved = len(s.ready) == 0
	s.pressed = false
	for name, l := range s.lanes {
		s.advance(now, l)
		if !l.holding() && l.unstored+l.returning == 0 {
			delete(s.lanes, name)
		}
	}
}
