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

// Config holds a Scheduler's bounds, all positive.
type Config struct {
	Serial        bool
	Concurrency   int
	MaxRepeats    int
	Prefetch      int
	PrefetchBytes int64
}

// serialLane is what the SQL function lane_of gives in serial mode.
const serialLane = "*"

// Item is a leased message.
type Item struct {
	wire.Claimed
	// Claim is the exchange that leased it.
	Claim int64

	lane    *lane // nil if it waits for no other
	added   time.Time
	since   time.Time // when it became ready, or started
	failure *wire.Failure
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

	waiting      int // ready, or following in a lane
	waitingBytes int64
	running      int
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
	config.Prefetch = max(config.Prefetch, config.Concurrency)
	return &Scheduler{config: config, pace: newPace(config.Prefetch), lanes: map[string]*lane{}}
}

// Add takes the messages that an exchange leased. Confirm that exchange first.
func (s *Scheduler) Add(now time.Time, claim int64, claimed []wire.Claimed) {
	for i := range claimed {
		item := &Item{Claimed: claimed[i], Claim: claim, added: now}
		item.lane = s.laneOf(item)
		s.waiting++
		s.waitingBytes += item.Size()
		if item.Suspect() {
			s.suspects++
		}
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
	at := len(s.ready)
	if at > 0 && item.outranks(s.ready[at-1]) {
		at = sort.Search(at, func(i int) bool { return item.outranks(s.ready[i]) })
	}
	s.ready = slices.Insert(s.ready, at, item)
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
	s.pressed = s.pressed || 2*l.unstored >= s.config.MaxRepeats
	if l.unstored >= s.config.MaxRepeats {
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

// Ready is the number of messages that Next could return now.
func (s *Scheduler) Ready() int { return min(len(s.ready), s.config.Concurrency-s.running) }

// Next starts a message, or returns nil. Settle it with Ack, Fail or Release.
func (s *Scheduler) Next(now time.Time) *Item {
	if s.Ready() == 0 {
		return nil
	}
	item := pop(&s.ready)
	item.since = now
	s.waiting--
	s.waitingBytes -= item.Size()
	s.running++
	if item.lane != nil {
		item.lane.running = true
	}
	return item
}

// Ack settles a message that succeeded.
func (s *Scheduler) Ack(now time.Time, item *Item) {
	s.finish(now, item)
	s.acked = append(s.acked, item)
	if l := item.lane; l != nil {
		s.pace.succeeded()
		l.unstored++
		s.advance(now, l)
	}
}

// Fail settles a message that did not. Its followers are given back with it.
func (s *Scheduler) Fail(now time.Time, item *Item, failure wire.Failure) {
	item.failure = &failure
	if item.lane != nil {
		s.pace.interrupted(len(item.lane.followers))
	}
	s.Release(now, item)
}

// Release settles a message as if it had never started, along with its followers.
func (s *Scheduler) Release(now time.Time, item *Item) {
	s.finish(now, item)
	s.giveBack(item)
	if item.lane != nil {
		s.giveBackFollowers(item.lane)
	}
}

func (s *Scheduler) finish(now time.Time, item *Item) {
	took := now.Sub(item.since)
	s.pace.observe(took)
	if s.Settled() == 0 || took < s.shortest {
		s.shortest = took
	}
	s.running--
	if item.Suspect() {
		s.suspects--
	}
	if l := item.lane; l != nil {
		l.head, l.running = nil, false
	}
}
