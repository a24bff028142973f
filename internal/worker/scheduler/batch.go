package scheduler

import (
	"slices"
	"time"

	"github.com/watermill-outbox/outbox/internal/wire"
)

const (
	// fullLoad is what one run asks of a handler. A message's load is its share of that.
	fullLoad = 1 << 20
	// mostDoubts bounds the memory of what left in the middle of a search for a culprit.
	mostDoubts = 100_000
)

// kind is what the messages of a batch have in common. Those that have failed keep apart
// from the others, or a culprit would spoil a new batch at each retry.
type kind struct {
	rule    *wire.BatchRule
	topic   string
	size    int
	retried bool
}

// size is the most messages that a run with this one may have.
func (i *Item) size() int {
	switch {
	case i.Rule == nil, i.Suspect():
		return 1
	case i.most > 0:
		return i.most
	}
	return i.Rule.Size
}

func (i *Item) load() int64 { return fullLoad / int64(i.size()) }

func (i *Item) kind() kind {
	k := kind{rule: i.Rule, size: i.size(), retried: i.Attempts > 0}
	if i.Rule != nil && i.Rule.ByTopic {
		k.topic = i.Topic
	}
	return k
}

// pile holds the messages of a kind that could start: those of no lane, and the heads of lanes.
// Once it has a batch to give, it is ripe, and its ticket stands in the ready queue.
type pile struct {
	kind
	heads   []*Item
	ticket  *Item
	closes  time.Time // when its oldest message has waited for long enough
	counted bool      // and found short, since it last grew
}

// closes is when a batch with this message waits for no more.
func (i *Item) closes() time.Time {
	// What was taken out of a batch has had its wait, and a start that a rate has allowed lapses.
	if i.rerun || !i.StartBy.IsZero() {
		return i.added
	}
	return i.added.Add(i.Rule.Wait)
}

func (s *Scheduler) pileUp(item *Item) {
	k := item.kind()
	p := s.piles[k]
	if p == nil {
		p = &pile{kind: k, closes: item.closes()}
		s.piles[k], s.unripe = p, append(s.unripe, p)
	}
	p.heads, p.counted = ranked(p.heads, item), false
	if closes := item.closes(); closes.Before(p.closes) {
		p.closes = closes
	}
	if t := p.ticket; t != nil && item.outranks(t) {
		t.Priority = item.Priority
		s.ready = ranked(slices.DeleteFunc(s.ready, func(i *Item) bool { return i == t }), t)
	}
}

// Ripen makes the batches ready that have closed. It returns when the next will for its
// time alone, or zero.
func (s *Scheduler) Ripen(now time.Time) (next time.Time) {
	if len(s.unripe) == 0 {
		return next
	}
	// With no room, nothing could join them, and nothing else could use the free handler.
	jammed := len(s.ready) == 0 && s.runs < s.config.Concurrency && s.Demand().Room == 0
	s.unripe = slices.DeleteFunc(s.unripe, func(p *pile) bool {
		if !jammed && now.Before(p.closes) && (p.counted || !s.isFull(p)) {
			p.counted = true
			if next.IsZero() || p.closes.Before(next) {
				next = p.closes
			}
			return false
		}
		p.ticket = &Item{Claimed: wire.Claimed{Priority: p.heads[0].Priority}, since: now, ticketOf: p}
		s.ready = ranked(s.ready, p.ticket)
		return true
	})
	return next
}

func (s *Scheduler) waitsToFill(l *lane) bool {
	return len(s.unripe) > 0 && l.head != nil && !l.running && l.head.size() > 1 && s.piles[l.head.kind()].ticket == nil
}

// Hurry closes the batches that hold up lanes. What is parked behind a lane is leased only once
// that has moved on, so they would wait for it in vain.
func (s *Scheduler) Hurry(now time.Time) {
	for _, p := range s.unripe {
		if slices.ContainsFunc(p.heads, func(head *Item) bool { return head.lane != nil }) {
			p.closes = now
		}
	}
}

// batch counts messages against the bounds of a kind.
type batch struct {
	kind
	count int
	bytes int64
	full  bool
}

// takes reports whether the message fits, and counts it if so. The first always does.
func (b *batch) takes(item *Item) bool {
	if b.full || (b.count > 0 && b.bytes+item.Size() > b.rule.Bytes) {
		b.full = true
		return false
	}
	b.count, b.bytes = b.count+1, b.bytes+item.Size()
	b.full = b.count == b.size || b.bytes >= b.rule.Bytes
	return true
}

// takesOf returns how many followers of a lane fit behind its head, and whether MaxRepeats is the reason.
func (s *Scheduler) takesOf(b *batch, l *lane) (n int, capped bool) {
	if l == nil {
		return 0, false
	}
	most := s.config.MaxRepeats - l.unstored - 1
	for n < min(len(l.followers), most) && l.followers[n].kind() == b.kind && b.takes(l.followers[n]) {
		n++
	}
	return n, n == most && n < len(l.followers)
}

// isFull is also true if a wait would only hold up a lane that has more.
func (s *Scheduler) isFull(p *pile) bool {
	b := batch{kind: p.kind}
	for _, head := range p.heads {
		if !b.takes(head) {
			break
		}
		if _, capped := s.takesOf(&b, head.lane); capped {
			return true
		}
	}
	return b.full
}

// cut appends the pile's next batch to items, with each lane's messages together and in order.
func (s *Scheduler) cut(p *pile, items []*Item) []*Item {
	b := batch{kind: p.kind}
	for len(p.heads) > 0 && b.takes(p.heads[0]) {
		head := pop(&p.heads)
		items = append(items, head)
		n, _ := s.takesOf(&b, head.lane)
		for range n {
			items = append(items, pop(&head.lane.followers))
		}
	}
	if len(p.heads) == 0 {
		delete(s.piles, p.kind)
		return items
	}
	p.ticket, p.counted, p.closes = nil, false, p.heads[0].closes()
	for _, head := range p.heads[:min(len(p.heads), p.size)] { // with more, it is full anyway
		if closes := head.closes(); closes.Before(p.closes) {
			p.closes = closes
		}
	}
	s.unripe = append(s.unripe, p)
	return items
}

// doubt remembers how small a batch a message needs, for when it is leased again. Otherwise the
// search for a culprit would begin anew each time that its suspects are given back.
func (s *Scheduler) doubt(item *Item) {
	if item.most == 0 || item.failure != nil {
		return
	}
	if len(s.doubts) >= mostDoubts {
		clear(s.doubts) // most went to other workers
	}
	s.doubts[item.ID] = item.most
}
