//go:build model

package model

import (
	"cmp"
	"slices"
	"time"

	"github.com/watermill-outbox/outbox/internal/limits"
	"github.com/watermill-outbox/outbox/internal/store"
)

// rules are a subscription's pauses and limits. In their maps, "" is the subscription as a whole.
type rules struct {
	paused              bool
	pausedTenants       map[string]bool
	declared, overrides limits.Stored
	own                 map[string]limits.Stored
	// starts has the times of the leases since the rate last changed.
	starts    map[string][]time.Duration
	lastStart map[string]time.Duration
}

func newRules() rules {
	return rules{
		pausedTenants: map[string]bool{}, own: map[string]limits.Stored{},
		starts: map[string][]time.Duration{}, lastStart: map[string]time.Duration{},
	}
}

// inForce gives zeros for no limit.
func (u *rules) inForce(scope string) (concurrency int, rate limits.StoredRate) {
	if scope == "" {
		return *cmp.Or(u.overrides.Concurrency, u.declared.Concurrency, new(0)), *cmp.Or(u.overrides.Rate, u.declared.Rate, &rate)
	}
	own := u.own[scope]
	return *cmp.Or(own.TenantConcurrency, u.overrides.TenantConcurrency, u.declared.TenantConcurrency, new(0)),
		*cmp.Or(own.TenantRate, u.overrides.TenantRate, u.declared.TenantRate, &rate)
}

// changeLimits calls change. A rate that this alters counts from now.
func (u *rules) changeLimits(change func()) {
	was := map[string]limits.StoredRate{}
	for scope := range u.starts {
		_, was[scope] = u.inForce(scope)
	}
	change()
	for scope, old := range was {
		if _, rate := u.inForce(scope); rate != old {
			delete(u.starts, scope)
		}
	}
}

func scopesOf(tenant string) []string { return slices.Compact([]string{"", tenant}) }

func (u *rules) started(tenant string, now time.Duration) {
	for _, scope := range scopesOf(tenant) {
		u.starts[scope], u.lastStart[scope] = append(u.starts[scope], now), now
	}
}

func period(rate limits.StoredRate) time.Duration {
	return time.Duration(rate.PerUS) * time.Microsecond
}

// heldBack names the rule that forbids leasing d now, or returns "".
func (r *reference) heldBack(d *delivery) effect {
	if d.sub.paused {
		return atPause
	}
	if hold := r.atLimit(d.sub, "", atConcurrency, atRate); hold != "" {
		return hold
	}
	return r.tenantHeldBack(d)
}

func (r *reference) tenantHeldBack(d *delivery) effect {
	switch {
	case d.tenant == "":
		return ""
	case d.sub.pausedTenants[d.tenant]:
		return atTenantPause
	}
	return r.atLimit(d.sub, d.tenant, atTenantLimit, atTenantRate)
}

func (r *reference) atLimit(s *subscription, scope string, full, spent effect) effect {
	concurrency, rate := s.inForce(scope)
	running := filter(s.held(), func(d *delivery) bool { return scope == "" || d.tenant == scope })
	recent := filter(s.starts[scope], func(at time.Duration) bool { return r.now-at < period(rate) })
	switch {
	case concurrency > 0 && len(running) >= concurrency:
		return full
	case rate.Count > 0 && len(recent) >= rate.Count:
		return spent
	}
	return ""
}

// rested is true once a rate must allow a start. It spreads them evenly, a few percent below its count.
func (r *reference) rested(s *subscription, scope string) bool {
	_, rate := s.inForce(scope)
	last, started := s.lastStart[scope]
	return rate.Count == 0 || !started || r.now-last > period(rate)/time.Duration(rate.Count)*105/100
}

// ready lists the deliveries that are due and certainly first in their lanes.
func (r *reference) ready(s *subscription) []*delivery {
	return filter(s.visible(), func(d *delivery) bool {
		return d.state == waiting && d.runAt <= r.now &&
			!slices.ContainsFunc(d.rivals(), func(other *delivery) bool { return other.state == leased || !d.precedes(other) })
	})
}

// tenantMayStart is true if no rule of its tenant can be holding d back.
func (r *reference) tenantMayStart(d *delivery) bool {
	return d.tenant == "" || r.tenantHeldBack(d) == "" && r.rested(d.sub, d.tenant)
}

func (r *reference) mayStart(d *delivery) bool {
	return r.heldBack(d) == "" && r.rested(d.sub, "") && r.tenantMayStart(d)
}

// judgeChoice looks at what an exchange has left behind. A message that was in an expired lease may
// have to run apart, and then goes by no priority.
func (r *reference) judgeChoice(s *subscription, x *store.Exchange, reply *store.Reply, taken []*delivery) {
	insist(len(taken) <= x.Room, overLimit, "%d messages were leased, with room for %d", len(taken), x.Room)
	if x.Room == 0 {
		return
	}
	readAll := !reply.More && !reply.Paused
	heads := filter(taken, func(d *delivery) bool {
		return !d.crashed && !slices.ContainsFunc(d.rivals(), func(other *delivery) bool { return other.precedes(d) })
	})
	for _, left := range r.ready(s) {
		if hold := r.heldBack(left); hold != "" {
			r.saw(hold, true)
		}
		hasPlace := len(s.heldBy(x.Lease)) < x.Slots && (x.Suspect || !left.crashed)
		insist(len(taken) > 0 || !readAll || !hasPlace || !r.mayStart(left), stuck, "nothing was leased, although %v could run", left)
		if left.admitted && !left.crashed && r.tenantMayStart(left) {
			for _, d := range heads {
				insist(d.priority >= left.priority, outranked, "%v was leased before %v, whose priority is higher", d, left)
				r.saw(overtaken, d.priority > left.priority && d.id > left.id)
			}
		}
	}
	for _, d := range s.visible() {
		d.admitted = d.admitted || readAll
		r.saw(deadBlocks, d.state == dead && len(d.rivals()) > 0)
	}
}

// judgeQuiet is for an idle poll that tells the workers to sleep for some time.
func (r *reference) judgeQuiet(s *subscription, sleep time.Duration) {
	r.saw(surveyQuiet, true)
	for _, d := range r.ready(s) {
		insist(sleep == 0 || !r.mayStart(d), stuck, "an idle poll says to sleep for %v, although %v could run", sleep, d)
	}
}
