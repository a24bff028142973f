package forwarder

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/internal/handling"
)

const (
	// parkTime is the longest that a parked message waits if no forwarder resumes it.
	parkTime = 30 * time.Minute
	// parkedLabel begins the label of every circuit.
	parkedLabel = "parked until destination "

	maxRemembered    = 100_000 // failed messages
	maxTopicCircuits = 1000
)

// health is what one process knows about one destination. It decides which messages are
// sent, and whether a failure is the message's fault.
//
// Most errors do not say whose fault they are. One counts against a message only if the
// message failed before, and the destination has accepted another in between.
type health struct {
	name          string
	probeInterval time.Duration
	logger        watermill.LoggerAdapter

	mu       sync.Mutex
	whole    *circuit
	topics   map[string]*circuit // those that the destination has refused
	failed   map[int64]failure   // by message id
	provenAt time.Time           // the latest start of a send that succeeded
	accepted int                 // sends so far
}

// failure is a message's record of failed sends.
type failure struct {
	at    time.Time
	times int
}

// attempt is one send.
type attempt struct {
	id    int64
	topic string
	began time.Time
	fresh bool // the message has not failed before

	probesWhole, probesTopic bool
}

func newHealth(name string, probeInterval time.Duration, logger watermill.LoggerAdapter) *health {
	return &health{
		name: name, probeInterval: probeInterval, logger: logger,
		whole:  &circuit{label: fmt.Sprintf("%s%q recovers", parkedLabel, name)},
		topics: map[string]*circuit{}, failed: map[int64]failure{},
	}
}

// begin allows a send, which end must follow, or returns the verdict that parks the message.
func (h *health) begin(now time.Time, id int64, topic string) (attempt, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	a := attempt{id: id, topic: topic, began: now, fresh: h.failed[id].times == 0}
	ofTopic := h.topics[topic]
	for _, c := range []*circuit{ofTopic, h.whole} {
		if c != nil && !c.allows(now, a.fresh) {
			return a, c.park(now, errors.New(c.cause))
		}
	}
	a.probesWhole, a.probesTopic = h.whole.begin(), ofTopic != nil && ofTopic.begin()
	return a, nil
}

// abandon ends a send that says nothing about the destination.
func (h *health) abandon(a attempt) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.endProbes(a)
}

func (h *health) endProbes(a attempt) {
	if a.probesWhole {
		h.whole.endProbe()
	}
	if a.probesTopic {
		h.topics[a.topic].endProbe()
	}
}

// succeeded ends a send that the destination accepted.
func (h *health) succeeded(a attempt) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.endProbes(a)
	delete(h.failed, a.id)
	h.provenAt = later(h.provenAt, a.began)
	h.accepted++
	h.answered(a)
	if a.probesTopic && h.topics[a.topic].succeeded(true) {
		h.logger.Info("The destination accepts a topic again", watermill.LogFields{"destination_topic": a.topic})
	}
}

func (h *health) answered(a attempt) {
	if h.whole.succeeded(a.probesWhole) {
		h.logger.Info("The destination has recovered", watermill.LogFields{"down_for": a.began.Sub(h.whole.openedAt).Round(time.Millisecond).String()})
	}
}

// fail ends a send that may work another time, and returns the verdict on its message.
func (h *health) fail(now time.Time, a attempt, err error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.endProbes(a)
	before := h.failed[a.id]
	if len(h.failed) >= maxRemembered {
		clear(h.failed) // costs each of them one more try
	}
	h.failed[a.id] = failure{at: now, times: before.times + 1}

	var wait time.Duration
	if asked, ok := errors.AsType[*handling.VerdictError](err); ok {
		wait = asked.Delay
	}
	outage, known := errors.AsType[*forwarding.OutageError](err)
	if a.probesTopic {
		h.topics[a.topic].probeFailed(now, a.fresh, h.probeInterval)
	}
	if known && outage.TopicOnly && (h.topics[a.topic] != nil || len(h.topics) < maxTopicCircuits) {
		return h.refuseTopic(now, a, err)
	}

	c := h.whole
	if a.fresh {
		c.failures++
	}
	if a.probesWhole {
		c.probeFailed(now, a.fresh, h.probeInterval)
	}
	if c.open || c.failures >= tripAfter || (known && wait > 0) {
		if !known {
			wait = 0 // it was asked of this message alone
		}
		if c.trip(now, wait, h.probeInterval) {
			h.logger.Error("The destination is down; parking its messages", err, nil)
		}
		c.cause = err.Error()
		return c.park(now, err)
	}

	err = fmt.Errorf("destination %q: %w", h.name, err)
	if !known && !a.fresh && h.provenAt.After(before.at) {
		return err
	}
	return snooze(err, max(wait, probeWait(before.times+1, h.probeInterval)))
}

func (h *health) refuseTopic(now time.Time, a attempt, err error) error {
	h.answered(a)
	c := h.topics[a.topic]
	if c == nil {
		c = &circuit{label: fmt.Sprintf("%s%q accepts topic %q", parkedLabel, h.name, a.topic)}
		h.topics[a.topic] = c
	}
	if c.trip(now, 0, h.probeInterval) {
		h.logger.Error("The destination refuses a topic; parking its messages", err, watermill.LogFields{"destination_topic": a.topic})
	}
	c.cause = err.Error()
	return c.park(now, err)
}

// parkStalled returns the verdict on a message that found the destination hanging.
func (h *health) parkStalled(now time.Time) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.whole.park(now, errors.New("it has not answered the sends in progress"))
}

// park returns the verdict that keeps a message in the database until the resumer fetches it.
func (c *circuit) park(now time.Time, cause error) error {
	c.parkedAt = now
	return &handling.VerdictError{
		Kind: handling.Snooze, Delay: parkTime - rand.N(parkTime/2), WaitsFor: c.label,
		Err: fmt.Errorf("%s: %w", c.label, cause),
	}
}

func snooze(err error, d time.Duration) error {
	return &handling.VerdictError{Kind: handling.Snooze, Delay: d, Err: err}
}
