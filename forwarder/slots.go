package forwarder

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/watermill-outbox/outbox/internal/handling"
)

const (
	// slowRate is the sends per second below which a destination's backlog is parked. Above
	// it, sending the backlog clears the way nearly as soon as parking it would.
	slowRate = 2000
	// slowAfter is how long a destination may free no slot before it counts as slow, and
	// stallTime how long before it counts as hanging.
	slowAfter = 100 * time.Millisecond
	stallTime = time.Second
	// arrivalTime is how long a resumed message is expected. Another process may get it.
	arrivalTime = 250 * time.Millisecond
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
	movedAt  time.Time           // when a slot was last taken or freed
	sendTime time.Duration       // a moving average
	expected map[int64]time.Time // when those messages were resumed that have yet to arrive
}

func newSlots(n, line int, hungry chan<- struct{}) *slots {
	return &slots{
		sending: make(chan struct{}, n), admitted: make(chan struct{}, n+line), hungry: hungry,
		movedAt: time.Now(), expected: map[int64]time.Time{},
	}
}

// acquire waits for a slot, or returns errBusy or errStalled if the message should be parked.
func (s *slots) acquire(ctx context.Context, id int64, stopping <-chan struct{}) error {
	// The back half of a slow destination's line is for parked messages, or new ones could starve them.
	if resumed := s.arrived(id); !resumed && s.slow() && 2*(cap(s.admitted)-len(s.admitted)-1) < s.line() {
		return errBusy
	}
	err := take(ctx, stopping, s.admitted, errBusy, func() time.Duration {
		if s.slow() {
			return 0
		}
		return slowAfter - s.still()
	})
	if err != nil {
		return err
	}
	if err := take(ctx, stopping, s.sending, errStalled, s.untilStalled); err != nil {
		<-s.admitted
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.movedAt = time.Now()
	return nil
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

// release frees a slot that was acquired at a time.
func (s *slots) release(acquired time.Time) {
	s.mu.Lock()
	s.movedAt = time.Now()
	s.sendTime += (s.movedAt.Sub(acquired) - s.sendTime) / 16
	s.mu.Unlock()
	<-s.sending
	<-s.admitted
	if s.slow() && 2*(cap(s.admitted)-len(s.admitted)) >= s.line() {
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
	return s.line() > 0 && s.sendTime*slowRate > time.Duration(cap(s.sending))*time.Second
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

// expect notes that messages have been resumed.
func (s *slots) expect(ids []int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for _, id := range ids {
		s.expected[id] = now
	}
}

// arrived reports whether a message was expected.
func (s *slots) arrived(id int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, was := s.expected[id]
	delete(s.expected, id)
	return was
}

// vacancy is what a destination could take now.
type vacancy struct {
	full bool // a message would have to wait
	slow bool
	free int // messages that a slow one would not park again
}

// vacancy also forgets the resumed messages that are overdue.
func (s *slots) vacancy() vacancy {
	v, stalled, now := vacancy{full: len(s.sending) == cap(s.sending), slow: s.slow()}, s.untilStalled() <= 0, time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.expected, func(_ int64, at time.Time) bool { return now.Sub(at) > arrivalTime })
	if !stalled {
		v.free = max(cap(s.admitted)-len(s.admitted)-len(s.expected), 0)
	}
	return v
}
