package admin

import (
	"context"
	"time"

	"github.com/watermill-outbox/outbox/internal/store/operator"
)

// unattendedAfter is far longer than any worker with room takes to notice new work.
const unattendedAfter = 30 * time.Second

// Counts are the unfinished messages in each [State]. A message that the subscription has
// yet to read from the log is Ready or Scheduled, whatever its key.
type Counts struct {
	Ready     int64 `json:"ready"`
	InFlight  int64 `json:"in_flight"`
	Scheduled int64 `json:"scheduled"`
	Retrying  int64 `json:"retrying"`
	Blocked   int64 `json:"blocked"`
	Dead      int64 `json:"dead"`
	// OldestReadySeconds is the lag: how long ago the oldest ready message was published
	// or came due. It is 0 if none is ready.
	OldestReadySeconds float64 `json:"oldest_ready_seconds"`
}

// Stats is the outbox at one moment.
type Stats struct {
	// At is that moment, by the database's clock.
	At time.Time `json:"at"`
	// Counts are the sums over all subscriptions, and the greatest lag. A message counts
	// once for each subscription that has not finished it.
	Counts
	// Unsubscribed counts the messages that no subscription matches. They are kept.
	Unsubscribed int64 `json:"unsubscribed"`
	// Subscriptions is in order of group and pattern.
	Subscriptions []SubscriptionStats `json:"subscriptions"`
}

// SubscriptionStats is one subscription's part of [Stats].
type SubscriptionStats struct {
	Subscription
	Counts
	// Workers counts those that hold messages now. An idle worker leaves no trace.
	Workers int `json:"workers"`
	// Unattended means that nobody seems to consume the subscription: it is not paused,
	// no worker holds anything, and work has been waiting for 30s with no progress.
	Unattended bool `json:"unattended"`
	// Kept counts the messages that cleanup must keep for this subscription, which are
	// all its unfinished ones. KeptSince is when the first of them was published.
	Kept      int64     `json:"kept"`
	KeptSince time.Time `json:"kept_since,omitzero"`
}

// Stats counts everything exactly, in one snapshot. Its cost grows with the unfinished
// and unsubscribed messages and with the number of topics, and not with finished messages.
func (a *Admin) Stats(ctx context.Context) (Stats, error) {
	var stats Stats
	err := a.inspect(ctx, func(in *operator.Inspection) error {
		subs, err := in.Subscriptions(ctx, "", "")
		if err != nil {
			return err
		}
		tallies, unsubscribed, err := in.Tally(ctx)
		if err != nil {
			return err
		}
		stats = Stats{At: in.Now, Unsubscribed: unsubscribed, Subscriptions: make([]SubscriptionStats, len(subs))}
		for i, sub := range subs {
			stats.Subscriptions[i] = subscriptionStats(in.Now, sub, tallies[sub.ID])
			stats.add(stats.Subscriptions[i].Counts)
		}
		return nil
	})
	return stats, failure("stats", err)
}

func subscriptionStats(now time.Time, sub operator.SubscriptionRow, tallies []operator.Tally) SubscriptionStats {
	s := SubscriptionStats{Subscription: subscriptionOf(sub), Workers: sub.Workers}
	for _, t := range tallies {
		s.add(countsOf(now, t))
		s.Kept += t.Count
		if s.KeptSince.IsZero() || t.FirstPublishedAt.Before(s.KeptSince) {
			s.KeptSince = t.FirstPublishedAt
		}
	}
	// A live worker would have taken over an expired lease, as it would take ready work.
	neglected := s.OldestReadySeconds >= unattendedAfter.Seconds() ||
		(sub.LeaseExpiry != nil && now.Sub(*sub.LeaseExpiry) >= unattendedAfter)
	s.Unattended = neglected && !sub.Paused && sub.Workers == 0 && now.Sub(sub.MovedAt) >= unattendedAfter
	return s
}

func countsOf(now time.Time, t operator.Tally) Counts {
	switch State(t.State) {
	case Ready:
		return Counts{Ready: t.Count, OldestReadySeconds: max(now.Sub(t.DueSince).Seconds(), 0)}
	case InFlight:
		return Counts{InFlight: t.Count}
	case Scheduled:
		return Counts{Scheduled: t.Count}
	case Retrying:
		return Counts{Retrying: t.Count}
	case Blocked:
		return Counts{Blocked: t.Count}
	default:
		return Counts{Dead: t.Count}
	}
}

func (c *Counts) add(other Counts) {
	c.Ready += other.Ready
	c.InFlight += other.InFlight
	c.Scheduled += other.Scheduled
	c.Retrying += other.Retrying
	c.Blocked += other.Blocked
	c.Dead += other.Dead
	c.OldestReadySeconds = max(c.OldestReadySeconds, other.OldestReadySeconds)
}
