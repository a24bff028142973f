package forwarder

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/watermill-outbox/outbox/internal/handling"
)

const (
	// slowRate is the messages per second below which a destination's backlog is parked. Above
	// it, sending the backlog clears the way nearly as soon as parking it would.
	slowRate = 2000
	// slowAfter is how long a destination may free no slot before it counts as slow, and
	// stallTime how long before it counts as hanging.
	slowAfter = 100 * time.Millisecond
	stallTime = time.Second
	// minArrival is the least time that a resumed message gets to arrive.
	minArrival = 20 * time.Millisecond
)

var (
	errBusy    = errors.New("it is busy with earlier messages")
	errStalled = errors.New("it has not answered the sends in progress")
)

// slots bounds the sends in progress to one destination. A message that waits for a slot
// holds one of the subscriber's handlers, which other destinations need. So only a short
// line may wait for a slow destination: enough to keep it busy while the resumer fetches more.
type slots struct {
	sending  chan struct{}
	admitted chan struct{} // sending, or in line
	// hungry tells the resumer that the line is short.
	hungry chan<- struct{}

	mu       sync.Mutex
	movedAt  time.Time     // when a slot was last taken or freed
	sendTime time.Duration // a moving average
	carried  float64       // likewise, of the messages in a send
	// A message is senior if its id is at most that of the newest that was turned away or resumed.
	newestSenior int64
	// Places are kept for messages that have been resumed, until they arrive or are overdue.
	kept      int
	keptUntil time.Time
	resumed   map[int64]bool // their ids
}

func newSlots(n, line int, hungry chan<- struct{}) *slots {
	return &slots{
		sending: make(chan struct{}, n), admitted: make(chan struct{}, n+line), hungry: hungry,
		movedAt: time.Now(), carried: 1, resumed: map[int64]bool{},
	}
}

// acquire waits for a slot, or returns errBusy or errStalled if the message should be parked.
func (s *slots) acquire(ctx context.Context, id int64, stopping <-chan struct{}) error {
	err := errBusy
	if s.mayQueue(id) {
		err = s.queue(ctx, stopping)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.movedAt = time.Now()
	} else {
		s.newestSenior = max(s.newestSenior, id)
	}
	return err
}

// mayQueue leaves the back half of a slow destination's line to senior messages, which
// new ones could otherwise starve.
func (s *slots) mayQueue(id int64) bool {
	slow := s.slow()
	s.mu.Lock()
	defer s.mu.Unlock()
	// Before it takes a slot, or a burst after a quiet spell could see all taken, and none moved for long.
	if len(s.sending) < cap(s.sending) {
		s.movedAt = time.Now()
	}
	if id <= s.newestSenior {
		s.kept = max(s.kept-1, 0)
		return true
	}
	return !slow || 2*(s.free()-1) >= s.line()
}

func (s *slots) queue(ctx context.Context, stopping <-chan struct{}) error {
	err := take(ctx, stopping, s.admitted, errBusy, func() time.Duration {
		if s.slow() {
			return 0
		}
		return slowAfter - s.still()
	})
	if err != nil {
		return err
	}
	if err = take(ctx, stopping, s.sending, errStalled, s.untilStalled); err != nil {
		<-s.admitted
	}
	return err
}

// take waits for a place for as long as patience gives it more time.
func take(ctx context.Context, stopping <-chan struct{}, places chan<- struct{}, refusal error, patience func() time.Duration) error {
	for {
		select {
		case places <- struct{}{}:
			return nil
		default:
		}
		wait := patience()
		if wait <= 0 {
			return refusal
		}
		select {
		case places <- struct{}{}:
			return nil
		case <-time.After(wait):
		case <-stopping:
			return handling.ErrShutdown
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.DeadlineExceeded) { // waiting is no fault of the message
				return refusal
			}
			return context.Cause(ctx)
		}
	}
}

// release frees a slot that was acquired at a time, for a send of some messages.
func (s *slots) release(acquired time.Time, messages int) {
	s.mu.Lock()
	s.movedAt = time.Now()
	s.sendTime += (s.movedAt.Sub(acquired) - s.sendTime) / 16
	s.carried += (float64(messages) - s.carried) / 16
	s.mu.Unlock()
	<-s.sending
	<-s.admitted
	if v := s.vacancy(); v.slow && 2*v.free >= s.line() {
		select {
		case s.hungry <- struct{}{}:
		default:
		}
	}
}

func (s *slots) line() int { return cap(s.admitted) - cap(s.sending) }

// slow is false for a destination that has no line, since it is the only one.
func (s *slots) slow() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.line() > 0 && s.sendTime.Seconds()*slowRate > float64(cap(s.sending))*s.carried
}

// still returns for how long all slots have been taken with none freed.
func (s *slots) still() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.sending) < cap(s.sending) {
		return 0
	}
	return time.Since(s.movedAt)
}

// untilStalled is how much longer the destination may be still, before it counts as hanging.
func (s *slots) untilStalled() time.Duration {
	still := s.still()
	s.mu.Lock()
	defer s.mu.Unlock()
	return max(stallTime, 2*s.sendTime) - still
}

// keep holds places for resumed messages. Another process may get them, so they are overdue
// by the time that the line would have run dry.
func (s *slots) keep(ids []int64) {
	if len(ids) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.resumed) >= maxRemembered {
		clear(s.resumed) // most went to other processes
	}
	for _, id := range ids {
		s.newestSenior, s.resumed[id] = max(s.newestSenior, id), true
	}
	s.kept, s.keptUntil = s.kept+len(ids), time.Now().Add(min(max(s.sendTime, minArrival), stallTime))
}

// wasResumed reports, once, whether keep was told of a message.
func (s *slots) wasResumed(id int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	was := s.resumed[id]
	delete(s.resumed, id)
	return was
}

// free counts the places that are neither taken nor kept. The caller holds s.mu.
func (s *slots) free() int {
	if s.kept > 0 && time.Now().After(s.keptUntil) {
		s.kept = 0
	}
	return max(cap(s.admitted)-len(s.admitted)-s.kept, 0)
}

// vacancy is what a destination could take now.
type vacancy struct {
	full    bool // a message would have to wait
	stalled bool
	slow    bool
	free    int // messages that a slow one would not park again
}

func (s *slots) vacancy() vacancy {
	v := vacancy{full: len(s.sending) == cap(s.sending), stalled: s.untilStalled() <= 0, slow: s.slow()}
	if !v.stalled {
		s.mu.Lock()
		defer s.mu.Unlock()
		v.free = s.free()
	}
	return v
}

// probes is how many could be sent. They need not wait for an idle slot, which a backlog never leaves.
func (v vacancy) probes() int {
	if v.slow || v.stalled {
		return v.free
	}
	return math.MaxInt
}
