package faults

import (
	"cmp"
	"slices"
)

// Limits are a group's bounds on its runs at once. Zero is none.
type Limits struct{ Concurrency, TenantConcurrency int }

// TenantOf gives the tenant of a message in a run of the suite that has tenants. 0 is none.
func TenantOf(message int64) int { return int(message % 4) }

// checkLimits counts the runs that have the right to run at each moment. It takes a span for each run.
func (g *groupCheck) checkLimits(spans []span) {
	limits, limited := g.history.Limits[g.group]
	if !limited {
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
		g.report.MostLimitedRuns = max(g.report.MostLimitedRuns, all)
	}
}
