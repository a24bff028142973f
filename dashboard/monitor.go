package dashboard

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/watermill-outbox/outbox/admin"
)

const (
	// historySpan is how far back the charts reach.
	historySpan = 30 * time.Minute
	// readTimeout keeps one hung read from holding up every viewer.
	readTimeout = 30 * time.Second
	// maxExplained is the number of subscriptions whose latest error a reading looks up.
	maxExplained = 5
)

// sample is one point of the charts.
type sample struct {
	at           time.Time
	backlog, lag float64
}

// reading is the outbox as the overview shows it. It never changes once made.
type reading struct {
	stats   admin.Stats
	errors  map[admin.Ref]string // of a subscription's newest dead letter
	history []sample
}

// monitor reads the outbox for all viewers, one read at a time, and remembers the past.
type monitor struct {
	admin  *admin.Admin
	maxAge time.Duration
	stale  atomic.Bool // an action has changed the outbox

	turn   chan struct{} // guards the rest
	last   reading
	readAt time.Time
}

func newMonitor(adm *admin.Admin, interval time.Duration) *monitor {
	return &monitor{admin: adm, maxAge: interval * 3 / 4, turn: make(chan struct{}, 1)}
}

func (m *monitor) read(ctx context.Context) (reading, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return reading{}, ctx.Err()
	}
	if !m.stale.Swap(false) && time.Since(m.readAt) < m.maxAge {
		return m.last, nil
	}
	m.readAt = time.Time{}
	stats, err := m.admin.Stats(ctx)
	if err != nil {
		return reading{}, err
	}
	now := sample{at: stats.At, backlog: float64(backlog(stats.Counts)), lag: stats.OldestReadySeconds}
	m.last = reading{stats: stats, errors: m.latestErrors(ctx, stats), history: remember(m.last.history, now)}
	m.readAt = time.Now()
	return m.last, nil
}

// backlog counts the messages that should have been handled by now, and still can be.
func backlog(c admin.Counts) int64 { return c.Ready + c.InFlight + c.Retrying + c.Blocked }

// latestErrors is a nicety: what it cannot find quickly stays as in the last reading.
func (m *monitor) latestErrors(ctx context.Context, stats admin.Stats) map[admin.Ref]string {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	found := map[admin.Ref]string{}
	for _, sub := range stats.Subscriptions {
		if sub.Dead == 0 || len(found) == maxExplained {
			continue
		}
		list, err := m.admin.List(ctx, admin.Filter{State: admin.Dead, Group: sub.Group, Pattern: sub.Pattern}, admin.Page{Limit: 1})
		if err != nil {
			found[sub.Ref] = m.last.errors[sub.Ref]
			continue
		}
		for _, msg := range list.Messages {
			for _, d := range msg.Deliveries {
				if d.Ref == sub.Ref {
					found[sub.Ref] = d.LastError
				}
			}
		}
	}
	return found
}

// remember returns a new history that ends with now, and has about a sample a second at most.
func remember(history []sample, now sample) []sample {
	history = slices.DeleteFunc(slices.Clone(history), func(s sample) bool {
		return now.at.Sub(s.at) > historySpan || s.at.Unix() >= now.at.Unix()
	})
	return append(history, now)
}
