package metrics

import (
	"cmp"
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/limitfield"
)

var (
	upDesc = prometheus.NewDesc("outbox_stats_up",
		"1 if this scrape could read the stats. At 0 the gauges that come from them are absent.", nil, nil)
	durationDesc = prometheus.NewDesc("outbox_stats_duration_seconds",
		"How long this scrape waited for the stats.", nil, nil)
	unsubscribedDesc = prometheus.NewDesc("outbox_unsubscribed_messages",
		"Messages that no subscription matches.", nil, nil)
	problemsDesc = subscriptionDesc("outbox_problems",
		"Problems of each kind and severity. A series is there only while it has some.", "kind", "severity")

	messagesDesc = subscriptionDesc("outbox_messages",
		"Unfinished messages in each state.", "state")
	oldestReadyDesc = subscriptionDesc("outbox_oldest_ready_seconds",
		"How long the oldest ready message has waited.")
	oldestUnheldDesc = subscriptionDesc("outbox_oldest_unheld_seconds",
		"How long the oldest ready message has waited that no limit or tenant's pause holds.")
	oldestUnfinishedDesc = subscriptionDesc("outbox_oldest_unfinished_seconds",
		"The age of the oldest unfinished message, in any state.")
	pausedDesc = subscriptionDesc("outbox_subscription_paused",
		"1 if the subscription is paused.")
	unattendedDesc = subscriptionDesc("outbox_subscription_unattended",
		"1 if work is waiting and nobody seems to consume the subscription.")

	// No label names a tenant, since there may be any number of them.
	heldDesc = subscriptionDesc("outbox_held_messages",
		"Ready messages that a limit or a tenant's pause holds.", "reason")
	limitDesc = subscriptionDesc("outbox_limit",
		"A limit in force: runs at once, or for a rate starts a second.", "limit")
	overriddenDesc = subscriptionDesc("outbox_limit_overridden",
		"1 for a limit that an operator has set or lifted.", "limit")
	tenantsDesc = subscriptionDesc("outbox_tenants",
		"Tenants that have unfinished messages, a pause or limits of their own.")
	largestTenantDesc = subscriptionDesc("outbox_largest_tenant_messages",
		"Unfinished messages of the tenant that has the most.")
)

func subscriptionDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{groupLabel, patternLabel}, labels...), nil)
}

// stats is a collector that reads the database at each scrape.
type stats struct {
	admin   *admin.Admin
	timeout time.Duration
	logger  watermill.LoggerAdapter
	// Scrapes that overlap share one read, and so hold one connection between them.
	reads singleflight.Group
}

func (*stats) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		upDesc, durationDesc, unsubscribedDesc, problemsDesc,
		messagesDesc, oldestReadyDesc, oldestUnfinishedDesc, pausedDesc, unattendedDesc,
		oldestUnheldDesc, heldDesc, limitDesc, overriddenDesc, tenantsDesc, largestTenantDesc,
	} {
		ch <- desc
	}
}

// Collect reports a failure as outbox_stats_up. An error would fail the whole scrape, and
// hide the process's other metrics just when the database is in trouble.
func (s *stats) Collect(ch chan<- prometheus.Metric) {
	began := time.Now()
	shared, err, _ := s.reads.Do("", func() (any, error) { return s.read() })
	ch <- gauge(durationDesc, time.Since(began).Seconds())
	ch <- gauge(upDesc, oneIf(err == nil))
	if err != nil {
		return
	}
	all, _ := shared.(admin.Stats)
	ch <- gauge(unsubscribedDesc, float64(all.Unsubscribed))
	lasting := map[admin.Ref]bool{}
	for _, sub := range all.Subscriptions {
		if !sub.Temporary { // each would add series for ever
			lasting[sub.Ref] = true
			collectSubscription(ch, all.At, sub)
			collectLimits(ch, sub)
		}
	}
	collectProblems(ch, all.Problems, lasting)
}

// collectProblems has no label for a problem's subject, which may be any key. Temporary
// subscriptions share the empty group and pattern.
func collectProblems(ch chan<- prometheus.Metric, problems []admin.Problem, lasting map[admin.Ref]bool) {
	counts := map[[4]string]float64{}
	for _, p := range problems {
		if !lasting[p.Ref] {
			p.Ref = admin.Ref{}
		}
		counts[[4]string{label(p.Group), label(p.Pattern), string(p.Kind), string(p.Severity)}]++
	}
	for labels, n := range counts {
		ch <- gauge(problemsDesc, n, labels[:]...)
	}
}

func (s *stats) read() (admin.Stats, error) {
	ctx, cancel := context.WithTimeout(context.Background(), s.timeout)
	defer cancel()
	all, err := s.admin.Stats(ctx)
	if err != nil {
		s.logger.Error("Could not read the stats for a scrape", err, watermill.LogFields{"stats_timeout": s.timeout.String()})
	}
	return all, err
}

func collectSubscription(ch chan<- prometheus.Metric, now time.Time, sub admin.SubscriptionStats) {
	group, pattern := label(sub.Group), label(sub.Pattern)
	for state, n := range map[admin.State]int64{
		admin.Ready: sub.Ready, admin.InFlight: sub.InFlight, admin.Scheduled: sub.Scheduled,
		admin.Retrying: sub.Retrying, admin.Blocked: sub.Blocked, admin.Dead: sub.Dead,
	} {
		ch <- gauge(messagesDesc, float64(n), group, pattern, string(state))
	}
	var unfinishedFor time.Duration
	if !sub.KeptSince.IsZero() {
		unfinishedFor = max(now.Sub(sub.KeptSince), 0)
	}
	ch <- gauge(oldestReadyDesc, sub.OldestReadySeconds, group, pattern)
	ch <- gauge(oldestUnheldDesc, sub.OldestUnheldSeconds, group, pattern)
	ch <- gauge(oldestUnfinishedDesc, unfinishedFor.Seconds(), group, pattern)
	ch <- gauge(pausedDesc, oneIf(sub.Paused), group, pattern)
	ch <- gauge(unattendedDesc, oneIf(sub.Unattended), group, pattern)
}

// collectLimits adds nothing for a subscription that has neither limits nor tenants.
func collectLimits(ch chan<- prometheus.Metric, sub admin.SubscriptionStats) {
	if sub.Limits == (admin.Limits{}) && sub.Tenants == nil {
		return
	}
	group, pattern := label(sub.Group), label(sub.Pattern)
	for hold, n := range map[admin.Hold]int64{
		admin.HoldTenantPaused: sub.Held.TenantPaused, admin.HoldTenantDown: sub.Held.TenantDown,
		admin.HoldConcurrency: sub.Held.Concurrency, admin.HoldRate: sub.Held.Rate,
		admin.HoldTenantConcurrency: sub.Held.TenantConcurrency, admin.HoldTenantRate: sub.Held.TenantRate,
	} {
		ch <- gauge(heldDesc, float64(n), group, pattern, string(hold))
	}
	for _, name := range limitfield.OfSubscription {
		limit := name.In(sub.Limits)
		if limit.Count > 0 {
			ch <- gauge(limitDesc, float64(limit.Count)/cmp.Or(limit.PerSeconds, 1), group, pattern, string(name))
		}
		if limit.Overridden {
			ch <- gauge(overriddenDesc, 1, group, pattern, string(name))
		}
	}
	var tenants, largest int64
	if sub.Tenants != nil {
		c := sub.Tenants.Tenants[0].Counts
		tenants, largest = sub.Tenants.Total, c.Ready+c.InFlight+c.Scheduled+c.Retrying+c.Blocked+c.Dead
	}
	ch <- gauge(tenantsDesc, float64(tenants), group, pattern)
	ch <- gauge(largestTenantDesc, float64(largest), group, pattern)
}

func gauge(desc *prometheus.Desc, value float64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
