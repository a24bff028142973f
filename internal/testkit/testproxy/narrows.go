package testproxy

import (
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// narrows is the bandwidth that a proxy's connections share.
type narrows struct {
	frozen  sync.RWMutex
	latency atomic.Int64

	mu     sync.Mutex
	rate   int // bytes a second towards the clients, or 0 for no limit
	freeAt time.Time
}

// Throttle limits what all clients together receive, in bytes a second.
func (p *Proxy) Throttle(rate int) {
	p.narrows.mu.Lock()
	defer p.narrows.mu.Unlock()
	p.narrows.rate = rate
}

// Delay holds up each piece of traffic by d, in both directions.
func (p *Proxy) Delay(d time.Duration) { p.narrows.latency.Store(int64(d)) }

// Freeze makes the clients look frozen to the server: their connections stay open, and nothing is
// read or sent. Call thaw before the test ends.
func (p *Proxy) Freeze() (thaw func()) {
	p.narrows.frozen.Lock()
	return p.narrows.frozen.Unlock
}

func (n *narrows) awaitThaw() {
	n.frozen.RLock()
	defer n.frozen.RUnlock()
}

func (n *narrows) pass(to io.Writer, data []byte, throttled bool) error {
	time.Sleep(time.Duration(n.latency.Load()))
	for piece := range slices.Chunk(data, 64<<10) {
		n.awaitThaw()
		if throttled {
			time.Sleep(n.reserve(len(piece)))
		}
		if _, err := to.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

// reserve returns the wait until so many bytes have had their time. An idle link saves none up.
func (n *narrows) reserve(bytes int) time.Duration {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.rate == 0 {
		return 0
	}
	if now := time.Now(); n.freeAt.Before(now) {
		n.freeAt = now
	}
	n.freeAt = n.freeAt.Add(time.Duration(bytes) * time.Second / time.Duration(n.rate))
	return time.Until(n.freeAt)
}
