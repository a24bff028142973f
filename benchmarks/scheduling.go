package main

import (
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/watermill-outbox/outbox"
)

// The kinds of work that concern priorities, tenants and limits.
const (
	limitedRates       = "Scheduling: a rate"
	limitedConcurrency = "Scheduling: a concurrency"
	shares             = "Scheduling: shares"
	behindBacklog      = "Scheduling: behind a million"
	claimCosts         = "Scheduling: cost of a claim"
	manyTenants        = "Scheduling: 1,000 tenants"
	priorities         = "Scheduling: priorities"
	unused             = "Scheduling: unused, no keys"
	unusedWithKeys     = "Scheduling: unused, 1,000 keys"
)

// Their systems.
const (
	fortyAtOnce   = "40 at once"
	busyTenants   = "100 busy tenants"
	urgentMessage = "an urgent message"
	quietTenant   = "a quiet tenant"
	fewWaiting    = "100 tenants"
	manyWaiting   = "100,000 tenants"
	oneAtItsLimit = "a million at their limit"
	oursByTenant  = "outbox, published tenant by tenant"
	lastRelease   = "the last release"
)

const (
	limitedProcesses = 4
	concurrencyLimit = 40
)

type rateCase struct {
	name  string
	limit outbox.Rate
	// messages is enough for more than one span of the rate.
	messages int
}

var (
	slowRate   = rateCase{"10 a minute", outbox.Rate{Count: 10, Per: time.Minute}, 12}
	mediumRate = rateCase{"10 a second", outbox.Rate{Count: 10, Per: time.Second}, 200}
	fastRate   = rateCase{"5,000 a second", outbox.Rate{Count: 5000, Per: time.Second}, 60_000}
)

func (p *plan) scheduling() {
	p.limitsAndShares()
	p.largeBacklogs()
	p.schedulingRates()
}

func (p *plan) limitsAndShares() {
	rated := func(c rateCase) measurement {
		w := workload{Messages: max(c.messages/p.scale, 2)}
		return limited(outbox.Limits{Rate: c.limit}, w, func(r runs, s sample) {
			s[mostStarts] = float64(r.mostStarts(c.limit.Per))
			s[allowanceUsed] = 100 * r.meanStarts(c.limit.Per) / float64(c.limit.Count)
		})
	}
	slow := workload{Messages: 4000 / p.scale, Sleep: 100 * time.Millisecond}
	concurrent := limited(outbox.Limits{Concurrency: concurrencyLimit}, slow, func(r runs, s sample) {
		s[mostRuns], s[allowanceUsed] = float64(r.mostAtOnce()), 100*r.meanAtOnce()/concurrencyLimit
	})
	uneven := &stockpile{name: "uneven_tenants"}
	for i := range 100 {
		uneven.lots = append(uneven.lots, lot{tenantName(i), 100_000 / (i + 1) / p.scale})
	}
	p.cases = append(p.cases,
		benchCase{work: limitedRates, system: slowRate.name, run: rated(slowRate), aside: true},
		benchCase{work: limitedRates, system: mediumRate.name, run: rated(mediumRate), light: true},
		benchCase{work: limitedConcurrency, system: fortyAtOnce, run: concurrent, light: true},
		benchCase{work: shares, system: busyTenants, run: sharing(uneven, p.lasting(10*time.Second)), stockpile: uneven, light: true},
		benchCase{work: limitedRates, system: fastRate.name, run: rated(fastRate)},
	)
}

// limited drains a backlog under limits. Its figures are those that describe takes from the runs.
func limited(limits outbox.Limits, w workload, describe func(runs, sample)) measurement {
	w.Traced = true
	return drain(setup{Outbox: &outboxSystem{Limits: limits}}, w, limitedProcesses, func(t *tally, s sample) {
		clear(s)
		all := t.runs(0, w.Messages)
		s[activeProcesses] = float64(all.processes())
		describe(all, s)
	})
}

func (p *plan) largeBacklogs() {
	plain := &stockpile{"no_tenant", []lot{{"", 1_000_000 / p.scale}}}
	owned := &stockpile{"one_tenant", []lot{{"large", 1_000_000 / p.scale}}}
	probes, burst, duration := 40/p.scale, 200_000/p.scale, p.lasting(5*time.Second)
	urgent := func(msg *message.Message) { outbox.SetPriority(msg, 1) }
	quiet := func(msg *message.Message) { outbox.SetTenant(msg, "quiet") }
	p.cases = append(p.cases,
		benchCase{work: behindBacklog, system: urgentMessage, run: overtaking(plain, probes, burst, urgent), stockpile: plain},
		benchCase{work: behindBacklog, system: quietTenant, run: overtaking(owned, probes, burst, quiet), stockpile: owned},
		benchCase{work: claimCosts, system: fewWaiting, run: claiming(100, nil, duration)},
		benchCase{work: claimCosts, system: manyWaiting, run: claiming(100_000/p.scale, nil, duration)},
		benchCase{work: claimCosts, system: oneAtItsLimit, run: claiming(100, owned, duration), stockpile: owned},
	)
}

func (p *plan) schedulingRates() {
	n := backlog / p.scale
	// These two show whether a system bought its rate by running messages as they came.
	tenantsServed := func(w workload) judge {
		return func(t *tally, s sample) {
			s[earlyTenants] = float64(len(t.runs(0, n)[:n/10].countBy(func(run handling) int { return w.tenant(run.number) })))
		}
	}
	ranked := workload{Messages: n, Priorities: 4}
	urgentServed := func(t *tally, s sample) {
		counts := t.runs(0, n)[:n/4].countBy(func(run handling) int { return ranked.priority(run.number) })
		s[earlyUrgent] = 100 * float64(counts[ranked.Priorities-1]) / float64(n/4)
	}

	alternating, grouped := workload{Messages: n, Tenants: 1000}, workload{Messages: n, Tenants: 1000, ByTenant: true}
	p.add(manyTenants, ours, drain(oursSetup, alternating, 1, tenantsServed(alternating)))
	p.add(manyTenants, oursByTenant, drain(oursSetup, grouped, 1, tenantsServed(grouped)))
	p.add(manyTenants, riverTuned, drain(riverTunedSetup, grouped, 1, tenantsServed(grouped)))
	p.add(priorities, ours, drain(oursSetup, ranked, 1, urgentServed))
	p.add(priorities, riverTuned, drain(riverTunedSetup, ranked, 1, urgentServed))

	compare := func(work string, w workload) {
		p.add(work, ours, drain(oursSetup, w, 1))
		p.cases = append(p.cases, benchCase{work: work, system: lastRelease, run: drainReleased(w), released: true})
	}
	compare(unused, workload{Messages: n})
	compare(unusedWithKeys, workload{Messages: n, Keys: 1000})
}

// schedulingTargets judges a limit by the worst of all runs, and the rest by medians.
func schedulingTargets(r results) []target {
	var list []target
	for _, who := range []string{urgentMessage, quietTenant} {
		list = append(list,
			most("Behind a million, "+who+": longest ms", r.median(behindBacklog, who, longestWait), 250),
			most("Behind a million, "+who+": ms after a burst", r.median(behindBacklog, who, burstWait), 3000))
	}
	list = append(list, most("100 busy tenants: furthest share from equal, %", r.median(shares, busyTenants, unevenness), 10))
	for _, setting := range []string{manyWaiting, oneAtItsLimit} {
		ratio := func(m metric) float64 { return r.median(claimCosts, setting, m) / r.median(claimCosts, fewWaiting, m) }
		list = append(list,
			most("A claim with "+setting+" ÷ with 100 tenants: time", ratio(claimTime), 2),
			most("A claim with "+setting+" ÷ with 100 tenants: buffers", ratio(claimBuffers), 2))
	}
	faster := func(work, system, other string) float64 {
		return r.median(work, system, rate) / r.median(work, other, rate)
	}
	list = append(list,
		least("1,000 tenants ÷ River", faster(manyTenants, ours, riverTuned), 2),
		least("1,000 tenants, published tenant by tenant ÷ River", faster(manyTenants, oursByTenant, riverTuned), 2),
		least("Priorities ÷ River with priorities", faster(priorities, ours, riverTuned), 2))
	limit := func(work, system string, peak metric, bound int, used float64) {
		never := most("A limit of "+system+": the most seen", r.highest(work, system, peak), float64(bound))
		never.format = whole
		list = append(list, never, least("A limit of "+system+": % used", r.median(work, system, allowanceUsed), used))
	}
	limit(limitedConcurrency, fortyAtOnce, mostRuns, concurrencyLimit, 90)
	for _, c := range []rateCase{slowRate, mediumRate, fastRate} {
		limit(limitedRates, c.name, mostStarts, c.limit.Count, 95)
	}
	return append(list,
		least("No tenant, priority or limit ÷ the last release", faster(unused, ours, lastRelease), 0.95),
		least("The same with 1,000 keys", faster(unusedWithKeys, ours, lastRelease), 0.95))
}
