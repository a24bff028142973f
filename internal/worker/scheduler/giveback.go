package scheduler

import (
	"slices"
	"time"
)

// Patience is how long a message may wait in a worker before it is given back. Call
// Shed about this often while any message is Waiting.
const Patience = 5 * horizon

// Waiting is the number of messages held and not started.
func (s *Scheduler) Waiting() int { return s.waiting }

// Unstarted lists those messages.
func (s *Scheduler) Unstarted() []*Item {
	items := slices.DeleteFunc(slices.Clone(s.ready), func(item *Item) bool { return item.ticketOf != nil })
	for _, p := range s.piles {
		items = append(items, p.heads...)
	}
	for _, l := range s.lanes {
		items = append(items, l.followers...)
	}
	return items
}

// Shed gives back what waits behind slow handlers, so that it neither takes the room
// of other keys nor is hoarded while another worker is idle.
func (s *Scheduler) Shed(now time.Time) {
	for _, l := range s.lanes {
		if l.stuck(now) {
			s.giveBackFollowers(l)
		}
	}
	stale := slices.IndexFunc(s.ready, func(item *Item) bool { return now.Sub(item.since) >= Patience })
	if stale < 0 {
		return
	}
	// One that is further back than behind a suspect was overtaken, and says nothing of the pace.
	if stale < 2 {
		s.pace.slowedDown()
	}
	s.giveBackReady()
}

func (l *lane) stuck(now time.Time) bool {
	return l.running && now.Sub(l.head.since) >= Patience
}

// giveBackReady gives back the messages that wait only for a free handler, with their
// followers.
func (s *Scheduler) giveBackReady() {
	for _, item := range s.ready {
		if item.ticketOf != nil {
			s.giveBackPile(item.ticketOf)
		} else {
			s.giveBackHead(item)
		}
	}
	s.ready = nil
}

func (s *Scheduler) giveBackPile(p *pile) {
	for _, item := range p.heads {
		s.giveBackHead(item)
	}
	delete(s.piles, p.kind)
}

func (s *Scheduler) giveBackHead(item *Item) {
	s.giveBackWaiting(item)
	if l := item.lane; l != nil {
		l.head = nil
		s.giveBackFollowers(l)
	}
}

// GiveBackAll gives back every message that has not started.
func (s *Scheduler) GiveBackAll() {
	s.giveBackReady()
	for _, p := range s.unripe {
		s.giveBackPile(p)
	}
	s.unripe = nil
	for _, l := range s.lanes {
		s.giveBackFollowers(l)
	}
}

func (s *Scheduler) giveBackFollowers(l *lane) {
	for _, item := range l.followers {
		s.giveBackWaiting(item)
	}
	l.followers = nil
}

func (s *Scheduler) giveBackWaiting(item *Item) {
	s.countWaiting(item, -1)
	s.giveBack(item)
}

func (s *Scheduler) giveBack(item *Item) {
	s.givenBack = append(s.givenBack, item)
	s.doubt(item)
	if item.lane != nil {
		item.lane.returning++
	}
}
