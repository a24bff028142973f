package forwarder

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/wire"
)

const (
	// parkTime is the longest that a parked message waits if no forwarder resumes it.
	parkTime = 30 * time.Minute
	// Failures are no blip once they have gone on for blipProbes times ProbeInterval, or for maxBlip.
	blipProbes = 3
	maxBlip    = 15 * time.Second

	// blameAfter is how many times a message must be overtaken before its failures count.
	// Once can be chance: a passing error, and then the start of an outage.
	blameAfter = 2

	maxRemembered = 100_000 // failed messages
	// maxCircuits is for a destination's topics, and again for its partitions. Past it, a
	// failure counts against the next larger part.
	maxCircuits = 1000
)

// health is what one process knows about one destination. It decides which messages are
// sent, and whether a failure is the message's fault.
//
// Most errors do not say whose fault they are. One counts against a message only if the
// message keeps being overtaken: it fails, the destination accepts another, and it fails
// again. The three sends must not overlap, since replies can come in any order when an
// outage begins or ends.
type health struct {
	name string
	// prefix begins the labels of its circuits.
	prefix        string
	probeInterval time.Duration
	// maxProbes keeps the probes of many topics and partitions from taking every slot.
	maxProbes int
	logger    watermill.LoggerAdapter

	mu    sync.Mutex
	whole *circuit
	// Only topics and partitions that have failed have circuits.
	topics     map[string]*circuit
	partitions map[forwarding.Partition]*circuit
	probes     int                // of those, in progress
	failed     map[int64]failure  // by message id
	provenAt   time.Time          // the latest start of a send that succeeded
	accepted   int                // sends so far
	fetched    map[int64]*circuit // messages resumed as probes of topics and partitions, by id
	sweep      sweep
}

// failure is a message's record of failed sends.
type failure struct {
	since, at time.Time // the start of the first, and the end of the last
	times     int
	overtaken int // times
}

// attempt is one send.
type attempt struct {
	id    int64
	topic string
	began time.Time
	fresh bool // the message has not failed before
	// overtaken means that a whole send has succeeded since the message last failed.
	overtaken bool

	probes []*circuit
	// gated means that the publisher has named a partition, and refused is the verdict if
	// that was closed to it.
	gated   bool
	refused error
	ended   bool
}

func newHealth(name string, config *Config, logger watermill.LoggerAdapter) *health {
	prefix := fmt.Sprintf("%s%q ", wire.ParkedLabel, name)
	return &health{
		name: name, prefix: prefix, probeInterval: config.ProbeInterval, maxProbes: max(config.Subscriber.Concurrency/4, 1), logger: logger,
		whole:  &circuit{label: prefix + "recovers"},
		topics: map[string]*circuit{}, partitions: map[forwarding.Partition]*circuit{},
		failed: map[int64]failure{}, fetched: map[int64]*circuit{},
	}
}

// begin allows a send, which succeeded, fail or abandon must end, or returns the verdict
// that parks the message.
func (h *health) begin(now time.Time, id int64, topic string) (*attempt, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	before := h.failed[id]
	a := &attempt{id: id, topic: topic, began: now, fresh: before.times == 0}
	a.overtaken = !a.fresh && h.provenAt.After(before.at)
	return a, h.pass(now, a, h.topics[topic], h.whole)
}

// enter is the [forwarding.Gate] of a send.
func (h *health) enter(now time.Time, a *attempt, partition forwarding.Partition) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if a.ended { // its context has travelled on
		return true
	}
	a.gated, a.refused = true, h.pass(now, a, h.partitions[partition])
	return a.refused == nil
}

// pass makes a send the probe of those circuits that are open, or parks it at the first
// that allows none now.
func (h *health) pass(now time.Time, a *attempt, circuits ...*circuit) error {
	open := slices.DeleteFunc(circuits, func(c *circuit) bool { return c == nil || !c.open || slices.Contains(a.probes, c) })
	for _, c := range open {
		if !c.allows(now, a.fresh) || (c != h.whole && len(a.probes) == 0 && h.probes >= h.maxProbes) {
			return c.park(now, c.cause)
		}
	}
	for _, c := range open {
		c.probing, a.probes = true, append(a.probes, c)
		if c != h.whole {
			h.probes++
		}
	}
	return nil
}

// abandon ends a send that says nothing about the destination.
func (h *health) abandon(a *attempt) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.end(a)
}

func (h *health) end(a *attempt) {
	if a.ended {
		return
	}
	a.ended = true
	for _, c := range a.probes {
		c.endProbe()
		if c != h.whole {
			h.probes--
		}
	}
}

// refusal returns the verdict on a send that a partition's circuit turned away, or nil.
func (h *health) refusal(a *attempt) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return a.refused
}

// succeeded ends a send that the destination accepted.
func (h *health) succeeded(a *attempt) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.end(a)
	delete(h.failed, a.id)
	h.provenAt = later(h.provenAt, a.began)
	h.accepted++
	h.answered(a)
	// A message that was fetched for a partition may now belong to another, and then so may the rest.
	for _, c := range append(a.probes, h.fetched[a.id]) {
		if c != nil && c != h.whole && c.open {
			c.succeeded(true)
			h.sweep.closed(c)
			h.logger.Info("The destination accepts a topic again", c.fields)
		}
	}
}

func (h *health) answered(a *attempt) {
	if h.whole.succeeded(slices.Contains(a.probes, h.whole)) {
		h.sweep.closed(h.whole)
		h.logger.Info("The destination has recovered", watermill.LogFields{"down_for": a.began.Sub(h.whole.openedAt).Round(time.Millisecond).String()})
	}
}

// fail ends a send that may work another time, and returns the verdict on its message.
func (h *health) fail(now time.Time, a *attempt, err error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.end(a)
	record := h.failed[a.id]
	if record.times == 0 {
		record.since = a.began
	}
	record.at, record.times = now, record.times+1
	if len(h.failed) >= maxRemembered {
		clear(h.failed) // costs each of them one more try
	}
	h.failed[a.id] = record

	var wait time.Duration
	if asked, ok := errors.AsType[*handling.VerdictError](err); ok {
		wait = asked.Delay
	}
	outage, known := errors.AsType[*forwarding.OutageError](err)
	for _, c := range a.probes {
		c.probeFailed(now, a.fresh, h.probeInterval)
	}
	if c := h.narrowest(a, outage); c != nil {
		h.answered(a)
		if c.trip(now, a.began, 0, h.probeInterval) {
			h.logger.Error("The destination refuses a topic; parking its messages", err, c.fields)
		}
		c.cause = err
		return c.park(now, err)
	}

	c := h.whole
	if a.fresh {
		c.failures++
	}
	if c.open || c.failures >= tripAfter || (known && (outage.Down || wait > 0)) {
		if !known {
			wait = 0 // it was asked of this message alone
		}
		if c.trip(now, a.began, wait, h.probeInterval) {
			h.logger.Error("The destination is down; parking its messages", err, nil)
		}
		c.cause = err
		return c.park(now, err)
	}

	err = fmt.Errorf("destination %q: %w", h.name, err)
	if !known && a.overtaken {
		record.overtaken++
		h.failed[a.id] = record
		if record.overtaken >= blameAfter {
			return err
		}
	}
	verdict := snooze(err, max(wait, probeWait(record.times, h.probeInterval)))
	// Too few messages to open the circuit may be all that a destination that is down gets.
	if record.times > 1 && now.Sub(record.since) >= blip(h.probeInterval) {
		verdict.WaitsFor = fmt.Sprintf("%s%q accepts it%s", wire.RetriedLabel, h.name, wire.LastingMark)
	}
	return verdict
}

func blip(probeInterval time.Duration) time.Duration {
	return min(blipProbes*min(probeInterval, maxBlip), maxBlip)
}

// narrowest returns the circuit of the partition or topic that an outage is confined to, or nil.
func (h *health) narrowest(a *attempt, outage *forwarding.OutageError) *circuit {
	if outage == nil || !outage.TopicOnly {
		return nil
	}
	// No probe would close a partition's circuit if a decorator keeps the gate from the publisher.
	if p := outage.Partition; p != nil && a.gated {
		if h.partitions[*p] == nil && len(h.partitions) < maxCircuits {
			h.partitions[*p] = &circuit{
				label:  fmt.Sprintf("%saccepts partition %d of topic %q", h.prefix, p.ID, p.Topic),
				fields: watermill.LogFields{"destination_topic": p.Topic, "partition": p.ID},
			}
		}
		if c := h.partitions[*p]; c != nil {
			return c
		}
	}
	if h.topics[a.topic] == nil && len(h.topics) < maxCircuits {
		h.topics[a.topic] = &circuit{
			label:  fmt.Sprintf("%saccepts topic %q", h.prefix, a.topic),
			fields: watermill.LogFields{"destination_topic": a.topic},
		}
	}
	return h.topics[a.topic]
}

// parkBusy returns the verdict on a message that found no slot. All wait equally long, so
// that the resumer fetches them in the order in which they came. One that it had fetched goes
// back to the front.
func (h *health) parkBusy(now time.Time, resumed bool, cause error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.whole.open { // which is the better explanation
		return h.whole.park(now, h.whole.cause)
	}
	h.sweep.owedAt = now
	if resumed {
		h.sweep.rewindAt = now
		return h.whole.parkFor(now, parkTime/4, wire.BusyMark, cause)
	}
	return h.whole.parkFor(now, parkTime, wire.BusyMark, cause)
}

func snooze(err error, d time.Duration) *handling.VerdictError {
	return &handling.VerdictError{Kind: handling.Snooze, Delay: d, Err: err}
}
