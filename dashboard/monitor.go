package dashboard

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/watermill-outbox/outbox/admin"
)

const (
	// historySpan is how far back the charts reach.
	historySpan = 30 * time.Minute
	// minRateSpan keeps two readings in quick succession from making a wild rate.
	minRateSpan = time.Second
)

// sample is one point of the charts.
type sample struct {
	at           time.Time
	backlog, lag float64
	throughput   float64 // NaN if unknown
}

// reading is the outbox as the overview shows it. It never changes once made.
type reading struct {
	stats    admin.Stats
	problems map[admin.Ref][]admin.Problem
	// rates are the successes per second of the subscriptions that were there a little earlier.
	rates   map[admin.Ref]float64
	history []sample
}

// monitor reads the outbox for all viewers, one read at a time, and remembers the past.
type monitor struct {
	*shared[reading]
	admin *admin.Admin
	base  admin.Stats // from which the next rates are measured
}

func newMonitor(adm *admin.Admin, interval time.Duration) *monitor {
	return &monitor{shared: newShared[reading](interval * 3 / 4), admin: adm}
}

func (m *monitor) read(ctx context.Context) (reading, error) { return m.get(ctx, m.load) }

func (m *monitor) load(ctx context.Context) (reading, error) {
	stats, err := m.admin.Stats(ctx)
	if err != nil {
		return reading{}, err
	}
	now := reading{stats: stats, problems: map[admin.Ref][]admin.Problem{}, rates: m.last.rates}
	for _, p := range stats.Problems {
		now.problems[p.Ref] = append(now.problems[p.Ref], p)
	}
	if stats.At.Sub(m.base.At).Abs() >= minRateSpan {
		now.rates, m.base = rates(m.base, stats), stats
	}
	now.history = remember(m.last.history, sample{
		at: stats.At, backlog: float64(backlog(stats.Counts)), lag: lag(stats), throughput: throughput(now.rates),
	})
	return now, nil
}

// backlog counts the messages that should have been handled by now, and still can be.
func backlog(c admin.Counts) int64 { return c.Ready + c.InFlight + c.Retrying + c.Blocked }

// lag leaves out what a limit or a tenant's pause holds.
func lag(stats admin.Stats) (seconds float64) {
	for _, sub := range stats.Subscriptions {
		seconds = max(seconds, sub.OldestUnheldSeconds)
	}
	return seconds
}

// rates compares each subscription with itself, since the total falls when one is deleted. It is
// nil if the readings are too far apart to speak of the present.
func rates(before, now admin.Stats) map[admin.Ref]float64 {
	span := now.At.Sub(before.At)
	if span <= 0 || span > maxGap {
		return nil
	}
	earlier := make(map[admin.Ref]admin.SubscriptionStats, len(before.Subscriptions))
	for _, sub := range before.Subscriptions {
		earlier[sub.Ref] = sub
	}
	all := make(map[admin.Ref]float64, len(now.Subscriptions))
	for _, sub := range now.Subscriptions {
		if was := earlier[sub.Ref]; was.CreatedAt.Equal(sub.CreatedAt) {
			all[sub.Ref] = float64(max(sub.Succeeded-was.Succeeded, 0)) / span.Seconds()
		}
	}
	return all
}

func throughput(rates map[admin.Ref]float64) (sum float64) {
	if rates == nil {
		return math.NaN()
	}
	for _, rate := range rates {
		sum += rate
	}
	return sum
}

// remember returns a new history that ends with now, and has about a sample a second at most.
func remember(history []sample, now sample) []sample {
	history = slices.DeleteFunc(slices.Clone(history), func(s sample) bool {
		return now.at.Sub(s.at) > historySpan || s.at.Unix() >= now.at.Unix()
	})
	return append(history, now)
}
