// Package scheduler decides which leased message runs next, what a worker asks for, and
// what it reports. It does no I/O, reads no clock, and is not safe for concurrent use.
//
// A message is added, waits, runs, and is settled. It leaves when an exchange that
// reported it is confirmed.
package scheduler

import (
	"slices"
	"sort"
	"time"

	"github.com/watermill-outbox/outbox/internal/wire"
)

// Config holds a Scheduler's bounds, all positive but for Batching.
type Config struct {
	Serial        bool
	Concurrency   int
	MaxRepeats    int
	Prefetch      int
	PrefetchBytes int64
	Batching      wire.Batching
}

// MostHeld is the most for Concurrency and Prefetch.
const MostHeld = 100_000

// serialLane is what the SQL function lane_of gives in serial mode.
const serialLane = "*"

// Item is a leased message.
type Item struct {
	wire.Claimed
	// Claim is the exchange that leased it.
	Claim int64
	// Rule is nil unless it is handed out in a batch.
	Rule *wire.BatchRule

	lane    *lane // nil if it waits for no other
	added   time.Time
	since   time.Time // when it became ready, or started
	failure *wire.Failure
	remark  *wire.Remark
	most    int  // if set, the largest batch that it may be in
	rerun   bool // it was taken out of a batch

	ticketOf *pile // if this is no message, but a batch's place in the ready queue
}

// Queued is the time since the message was published, or fell due.
func (i *Item) Queued(now time.Time) time.Duration { return i.Waited + now.Sub(i.added) }

// lane holds the leased messages that must run in order.
type lane struct {
	name      string
	head      *Item   // ready or running
	running   bool    // whether head is
	followers []*Item // behind head
	unstored  int     // acks not yet confirmed
	// returning counts the messages given back and not yet confirmed. While there are
	// any, whatever arrives belongs behind them, and is given back too.
	returning int
}

func (l *lane) holding() bool { return l.head != nil || len(l.followers) > 0 }

// Scheduler holds the messages of one lease.
type Scheduler struct {
	config Config
	pace   pace
	lanes  map[string]*lane
	ready  []*Item
	piles  map[kind]*pile
	unripe []*pile
	doubts map[int64]int // Item.most, by id

	waiting      int // ready, in a pile, or following in a lane
	waitingBytes int64
	waitingLoad  int64
	running      int // messages
	runs         int
	fill         int  // how many of the latest messages make a run
	suspects     int  // added and not yet settled
	pressed      bool // a lane waits for its acks to be stored, or soon will
	starved      bool // no message waited for a handler when the last exchange ended

	acked, givenBack []*Item
	shortest         time.Duration // of their runs
	// How many of each the last report covered.
	reportedAcked, reportedGivenBack int
}

// New returns an empty Scheduler.
func New(config Config) *Scheduler {
	if config.Serial {
		config.Concurrency = 1
	}
	config.Prefetch = max(config.Prefetch, min(config.Concurrency*max(config.Batching.Reserve, 1), MostHeld))
	return &Scheduler{
		config: config, pace: newPace(config.Prefetch), fill: max(config.Batching.Smallest, 1),
		lanes: map[string]*lane{}, piles: map[kind]*pile{}, doubts: map[int64]int{},
	}
}

// Add takes the messages that an exchange leased. Confirm that exchange first.
func (s *Scheduler) Add(now time.Time, claim int64, claimed []wire.Claimed) {
	if len(claimed) == 0 {
		return
	}
	var load int64
	for i := range claimed {
		item := &Item{Claimed: claimed[i], Claim: claim, added: now}
		item.lane = s.laneOf(item)
		if ruleOf := s.config.Batching.RuleOf; ruleOf != nil {
			item.Rule, item.most = ruleOf(item.Topic), s.doubts[item.ID]
			delete(s.doubts, item.ID)
		}
		load += item.load()
		s.countWaiting(item, 1)
		switch l := item.lane; {
		case l == nil:
			s.makeReady(now, item)
		case l.returning > 0:
			s.giveBackWaiting(item)
		default:
			l.followers = append(l.followers, item)
			s.advance(now, l)
		}
	}
	s.fill = int(fullLoad * int64(len(claimed)) / load)
	for _, p := range s.unripe {
		p.counted = false // its lanes may have grown
	}
}

// countWaiting adds a message to those that wait, or with -1 takes it away.
func (s *Scheduler) countWaiting(item *Item, n int) {
	s.waiting += n
	s.waitingBytes += int64(n) * item.Size()
	s.waitingLoad += int64(n) * item.load()
	if item.Suspect() {
		s.suspects += n
	}
}

func (s *Scheduler) laneOf(item *Item) *lane {
	name := item.Key
	if s.config.Serial {
		name = serialLane
	}
	if name == "" {
		return nil
	}
	l := s.lanes[name]
	if l == nil {
		l = &lane{name: name}
		s.lanes[name] = l
	}
	return l
}

func (s *Scheduler) makeReady(now time.Time, item *Item) {
	item.since = now
	if item.size() > 1 {
		s.pileUp(item)
	} else {
		s.ready = ranked(s.ready, item)
	}
}

// ranked puts an item behind those that it does not outrank.
func ranked(queue []*Item, item *Item) []*Item {
	at := len(queue)
	if at > 0 && item.outranks(queue[at-1]) {
		at = sort.Search(at, func(i int) bool { return item.outranks(queue[i]) })
	}
	return slices.Insert(queue, at, item)
}

// outranks orders the ready queue. While a suspect waits, another's crash would be laid at its door.
func (i *Item) outranks(other *Item) bool {
	return !other.Suspect() && (i.Suspect() || i.Priority > other.Priority)
}

// advance makes a lane's next message ready if nothing holds it back.
func (s *Scheduler) advance(now time.Time, l *lane) {
	if l.head != nil || len(l.followers) == 0 {
		return
	}
	// Asking halfway lets the lane run on while its acks are stored.
	blocked := l.unstored > 0 && l.unstored+min(l.followers[0].size(), len(l.followers)) > s.config.MaxRepeats
	s.pressed = s.pressed || blocked || 2*l.unstored >= s.config.MaxRepeats
	if blocked {
		return
	}
	l.head = pop(&l.followers)
	s.makeReady(now, l.head)
}

func pop(queue *[]*Item) *Item {
	item := (*queue)[0]
	(*queue)[0] = nil
	*queue = (*queue)[1:]
	return item
}

// Ready is how many runs Next could begin now, at least. Call Ripen first.
func (s *Scheduler) Ready() int { return min(len(s.ready), s.config.Concurrency-s.runs) }

// Next begins a run, if it can, and appends its messages to items: one, or a batch if they have a
// Rule. Settle ends it.
func (s *Scheduler) Next(now time.Time, items []*Item) []*Item {
	s.Ripen(now)
	if s.Ready() == 0 {
		return items
	}
	before := len(items)
	if item := pop(&s.ready); item.ticketOf != nil {
		items = s.cut(item.ticketOf, items)
	} else {
		items = append(items, item)
	}
	s.runs++
	for _, item := range items[before:] {
		item.since = now
		s.countWaiting(item, -1)
		s.running++
		if item.Suspect() {
			s.suspects++
		}
		if item.lane != nil {
			item.lane.running = true
		}
	}
	return items
}
