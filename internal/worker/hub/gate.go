package hub

import (
	"context"
	"sync/atomic"
)

// crowd is how many must wait at a gate for the process to count as overloaded.
const crowd = 16

// gate hands out turns at a hub's connections, in the order in which they are asked for. The
// wait has no deadline, so an overloaded process slows down, and nothing times out in a queue.
type gate struct {
	turns   chan struct{}
	waiting atomic.Int64
}

// enter reports whether it got a turn before ctx ended. If so, the caller must leave.
func (g *gate) enter(ctx context.Context) bool {
	g.waiting.Add(1)
	defer g.waiting.Add(-1)
	select {
	case g.turns <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (g *gate) leave() { <-g.turns }

// Turn calls use once a connection of Pool is free for it, unless ctx ends first.
func (m *Member) Turn(ctx context.Context, use func()) {
	if m.hub.gate.enter(ctx) {
		defer m.hub.gate.leave()
		use()
	}
}

// Crowded reports whether many are waiting for a Turn.
func (m *Member) Crowded() bool { return m.hub.gate.waiting.Load() >= crowd }
