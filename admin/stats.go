package admin

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/watermill-outbox/outbox/internal/store/operator"
)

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
	// Succeeded is the sum over all subscriptions. It falls when one is deleted.
	Succeeded int64 `json:"succeeded"`
	// Problems is the judgement of the outbox's health, the worst first. It is empty if all is well.
	Problems []Problem `json:"problems"`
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
	// no worker holds anything, and work that is not Held has been waiting for 30s with no progress.
	Unattended bool `json:"unattended"`
	// Kept counts the messages that cleanup must keep for this subscription, which are
	// all its unfinished ones. KeptSince is when the first of them was published.
	Kept      int64     `json:"kept"`
	KeptSince time.Time `json:"kept_since,omitzero"`
	// Succeeded rises by one with each message that succeeds. It is for rates: compare two readings.
	Succeeded int64 `json:"succeeded"`
	// Held is the part of Ready that waits on purpose. OldestUnheldSeconds is OldestReadySeconds for
	// the rest, and so the lag to alert on.
	Held                Held    `json:"held,omitzero"`
	OldestUnheldSeconds float64 `json:"oldest_unheld_seconds"`
	// Tenants has the 10 largest, and then up to 10 more that are paused or have limits of their own.
	// It is nil if there are none. [Admin.Tenants] lists them all.
	Tenants *TenantList `json:"tenants,omitempty"`
}

// Stats counts everything exactly and judges it, in one snapshot. Its cost grows with the unfinished
// and unsubscribed messages and with the number of topics, and not with finished messages.
// Those of a subscription with tenants are read a second time.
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
		tenancies, err := in.Tenancies(ctx, tenanted(subs, tallies), shownTenants)
		if err != nil {
			return err
		}
		stats = Stats{At: in.Now, Subscriptions: make([]SubscriptionStats, len(subs))}
		all := make([]*evidence, len(subs))
		for i, sub := range subs {
			s := subscriptionStats(in.Now, sub, tallies[sub.ID], tenancies[sub.ID])
			stats.Subscriptions[i] = s
			all[i] = &evidence{SubscriptionStats: s, now: in.Now, hangAfter: a.hangAfter, row: sub, tenancy: tenancies[sub.ID]}
			stats.add(s.Counts)
			stats.Succeeded += s.Succeeded
		}
		if err := gather(ctx, in, all); err != nil {
			return err
		}
		for _, t := range unsubscribed {
			stats.Unsubscribed += t.Count
		}
		schedules, err := in.Schedules(ctx)
		stats.Problems = judge(in.Now, all, unsubscribed, schedules)
		return err
	})
	return stats, failure("stats", err)
}

// gather adds to each subscription's evidence what its counts do not show.
func gather(ctx context.Context, in *operator.Inspection, all []*evidence) error {
	setbacks, err := in.Setbacks(ctx)
	if err != nil {
		return err
	}
	topics, err := in.FailingTopics(ctx, setbacks, in.Now.Add(-failingAfter))
	if err != nil {
		return err
	}
	jams, err := in.Jams(ctx, setbacks, in.Now.Add(-blockedAfter))
	if err != nil {
		return err
	}
	leases, err := in.Leases(ctx, 0)
	if err != nil {
		return err
	}

	byID := make(map[int32]*evidence, len(all))
	for _, e := range all {
		byID[e.row.ID] = e
	}
	// A subscription that was deleted by hand may have left rows behind.
	of := func(id int32) *evidence { return cmp.Or(byID[id], &evidence{}) }
	for _, s := range setbacks {
		e := of(s.Subscription)
		e.setbacks = append(e.setbacks, s)
	}
	for _, t := range topics {
		e := of(t.Subscription)
		e.topics = append(e.topics, t)
	}
	for _, jam := range jams {
		e := of(jam.Subscription)
		e.jams = append(e.jams, jam)
	}
	for _, lease := range leases {
		e := of(lease.Subscription)
		e.workers = append(e.workers, workerOf(lease))
	}
	return nil
}

// tenanted lists the subscriptions that are worth counting again, by tenant.
func tenanted(subs []operator.SubscriptionRow, tallies map[int32][]operator.Tally) (ids []int32) {
	for _, sub := range subs {
		if sub.Adjusted || slices.ContainsFunc(tallies[sub.ID], func(t operator.Tally) bool { return t.Tenanted }) {
			ids = append(ids, sub.ID)
		}
	}
	return ids
}

func subscriptionStats(now time.Time, sub operator.SubscriptionRow, tallies []operator.Tally, tenancy operator.Tenancy) SubscriptionStats {
	s := SubscriptionStats{Subscription: subscriptionOf(sub), Workers: sub.Workers, Succeeded: sub.Unfailed, Tenants: largestTenants(now, sub, tenancy)}
	var ready []operator.ReadyTally
	for _, t := range tallies {
		if t.Admitted {
			s.Succeeded -= t.Count
		}
		if State(t.State) == Done {
			continue
		}
		s.add(countsOf(now, t))
		s.Kept += t.Count
		if s.KeptSince.IsZero() || t.FirstPublishedAt.Before(s.KeptSince) {
			s.KeptSince = t.FirstPublishedAt
		}
		if State(t.State) == Ready {
			ready = append(ready, operator.ReadyTally{Queued: t.Queued, Count: t.Count, DueSince: t.DueSince})
		}
	}
	if slices.ContainsFunc(tenancy.Ready, func(t operator.ReadyTally) bool { return t.OwnHold+t.HeadHold != "" }) {
		ready = tenancy.Ready
	}

	offeredAt := now
	if sub.LeaseExpiry != nil {
		offeredAt = *sub.LeaseExpiry
	}
	for _, t := range ready {
		if hold := firstHold(sub.HeldBy, t.OwnHold, t.HeadHold); hold != "" {
			s.Held.add(hold, t.Count)
			continue
		}
		s.OldestUnheldSeconds = min(max(s.OldestUnheldSeconds, now.Sub(t.DueSince).Seconds()), s.OldestReadySeconds)
		// A queued message may have been blocked until a moment ago.
		if !t.Queued {
			offeredAt = earlier(offeredAt, t.DueSince)
		}
	}
	s.Unattended = unattended(now, sub, offeredAt)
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
