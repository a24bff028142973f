package faults

import (
	"cmp"
	"slices"
	"time"
)

// Limits are a group's bounds on its runs at once, and on its starts in a span of Per. Each pair is set or zero.
type Limits struct {
	Concurrency, TenantConcurrency int
	Rate, TenantRate               int
	Per                            time.Duration
}

// TenantOf gives the tenant of a message in a run of the suite that has tenants. 0 is none.
func TenantOf(message int64) int { return int(message % 4) }

// checkLimits counts the runs that have the right to run at each moment. It takes a span for each run.
func (g *groupCheck) checkLimits(spans []span) {
	limits := g.Limits
	if limits.Concurrency == 0 {
		return
	}
	type change struct {
		at         Time
		by, tenant int
	}
	changes := make([]change, 0, 2*len(spans))
	for _, s := range spans {
		changes = append(changes, change{s.Since, 1, TenantOf(s.Message)}, change{s.until, -1, TenantOf(s.Message)})
	}
	slices.SortFunc(changes, func(a, b change) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.by, b.by)) })
	all, byTenant := 0, map[int]int{}
	for _, c := range changes {
		all += c.by
		byTenant[c.tenant] += c.by
		if all > limits.Concurrency || (c.tenant != 0 && byTenant[c.tenant] > limits.TenantConcurrency) {
			g.report.found(OverLimit, "group %d had %d runs at %s, %d of them of tenant %d", g.group, all, c.at, byTenant[c.tenant], c.tenant)
		}
		g.report.MostRuns[g.group] = max(g.report.MostRuns[g.group], all)
	}
}

// checkRates counts the starts in each span of Per. A process may stall between a start and its
// record, so a start counts only if all the time from its exchange to its record is in the span.
func (g *groupCheck) checkRates() {
	if g.Limits.Rate == 0 {
		return
	}
	type start struct {
		from, to Time
		tenant   int
	}
	var starts []start
	for i := range g.history.Events {
		if e := &g.history.Events[i]; e.Kind == Started && e.Group == g.group {
			starts = append(starts, start{g.history.Claims[Claim{e.Lease, e.Claim}], e.Time, TenantOf(e.Message)})
		}
	}
	slices.SortFunc(starts, func(a, b start) int { return cmp.Compare(a.from, b.from) })
	for i, first := range starts {
		all, own, end := 0, 0, first.from+Time(g.Limits.Per)
		for _, s := range starts[i:] {
			if s.from >= end {
				break
			}
			if s.to < end {
				all++
				if s.tenant == first.tenant {
					own++
				}
			}
		}
		if all > g.Limits.Rate || (first.tenant != 0 && own > g.Limits.TenantRate) {
			g.report.found(OverRate, "group %d had %d starts from %s to %s, %d of them of tenant %d", g.group, all, first.from, end, own, first.tenant)
		}
		g.report.MostStarts = max(g.report.MostStarts, all)
	}
}
