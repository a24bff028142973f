package forwarder

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/watermill-outbox/outbox/internal/backoff"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/wire"
)

const (
	// tripAfter is how many messages must fail in a row for a destination to count as down.
	tripAfter = 5
	// firstProbe is the wait before the first probe. It doubles up to ProbeInterval.
	firstProbe = 100 * time.Millisecond
	// settleTime is how long after a message was parked the database may still not show it.
	settleTime = 2 * time.Second
)

// circuit decides whether messages are sent or parked, for a destination or for one of its
// topics or partitions. It is open during an outage. It reads no clock and has no lock of its own.
type circuit struct {
	// label, perhaps with a mark, is what the messages that it parks wait for, and finds them again.
	// It also begins their error, which is where a forwarder of schema version 1 looks for it.
	label  string
	fields watermill.LogFields

	failures int // of different messages, in a row
	open     bool
	openedAt time.Time
	cause    error
	// blipEnds is from when the outage is marked as lasting.
	blipEnds time.Time

	probing bool
	probes  int // failed since it opened
	probeAt time.Time
	// A message that has not failed before has a turn of its own, so that a few bad
	// messages that opened the circuit cannot keep it open.
	freshAt time.Time

	parkedAt time.Time // of the latest message
	nudgeAt  time.Time // no parked message is fetched for a probe before
	fetched  int64     // the id of the last that was
}

// allows reports whether a message may be sent now, as the probe of an open circuit.
func (c *circuit) allows(now time.Time, fresh bool) bool {
	return c.probeDue(now) || (fresh && !c.probing && !now.Before(c.freshAt))
}

func (c *circuit) probeDue(now time.Time) bool {
	return c.open && !c.probing && !now.Before(c.probeAt)
}

// endProbe follows a probe, whatever its outcome.
func (c *circuit) endProbe() { c.probing, c.nudgeAt = false, time.Time{} }

// probeFailed puts off the next probe.
func (c *circuit) probeFailed(now time.Time, fresh bool, limit time.Duration) {
	c.probes++
	next := now.Add(probeWait(c.probes+1, limit))
	c.probeAt = later(c.probeAt, next)
	if fresh {
		c.freshAt = later(c.freshAt, next)
	}
}

// trip opens the circuit over a send that began at a time, and allows no probe for hold. It
// reports whether it was closed.
func (c *circuit) trip(now, began time.Time, hold, limit time.Duration) bool {
	wasClosed := !c.open
	if wasClosed {
		c.open, c.openedAt, c.probes, c.blipEnds = true, now, 0, began.Add(blip(limit))
		hold = max(hold, probeWait(1, limit))
	}
	c.probeAt, c.freshAt = later(c.probeAt, now.Add(hold)), later(c.freshAt, now.Add(hold))
	return wasClosed
}

// succeeded notes a send that worked, and reports whether that closed the circuit. Only a
// probe does: any other send began before the outage.
func (c *circuit) succeeded(probe bool) bool {
	c.failures = 0
	if probe {
		c.open = false
	}
	return probe
}

// park returns the verdict that keeps a message in the database until the resumer fetches it.
func (c *circuit) park(now time.Time, cause error) error {
	mark := ""
	if !now.Before(c.blipEnds) {
		mark = wire.LastingMark
	}
	return c.parkFor(now, parkTime-rand.N(parkTime/2), mark, cause)
}

func (c *circuit) parkFor(now time.Time, delay time.Duration, mark string, cause error) error {
	c.parkedAt = now
	return &handling.VerdictError{Kind: handling.Snooze, Delay: delay, WaitsFor: c.label + mark, Err: fmt.Errorf("%s: %w", c.label, cause)}
}

// probeWait lies between half of the doubled wait and all of it.
func probeWait(n int, limit time.Duration) time.Duration {
	wait := min(firstProbe<<min(n-1, 30), limit)
	return wait/2 + backoff.FullJitter(wait/2, wait/2, 1)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
