package admin

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/limits"
	"github.com/watermill-outbox/outbox/internal/store/operator"
)

// Limit is one bound on runs. The zero value is none.
type Limit struct {
	// Count is the most runs at once, or for a rate the most starts in PerSeconds. 0 is no limit.
	Count      int     `json:"count"`
	PerSeconds float64 `json:"per_seconds,omitempty"`
	// Overridden means that an operator has set it, or with a Count of 0 has lifted it.
	Overridden bool `json:"overridden,omitempty"`
}

// Limits are the four of [outbox.Limits], as they are stored.
type Limits struct {
	Concurrency       Limit `json:"concurrency,omitzero"`
	Rate              Limit `json:"rate,omitzero"`
	TenantConcurrency Limit `json:"tenant_concurrency,omitzero"`
	TenantRate        Limit `json:"tenant_rate,omitzero"`
}

// limitsOf lays an operator's overrides over the layer below them.
func limitsOf(below, overrides limits.Stored) Limits {
	return Limits{
		Concurrency:       concurrencyOf(below.Concurrency, overrides.Concurrency),
		Rate:              rateOf(below.Rate, overrides.Rate),
		TenantConcurrency: concurrencyOf(below.TenantConcurrency, overrides.TenantConcurrency),
		TenantRate:        rateOf(below.TenantRate, overrides.TenantRate),
	}
}

func concurrencyOf(below, override *int) Limit {
	switch {
	case override != nil:
		return Limit{Count: *override, Overridden: true}
	case below != nil:
		return Limit{Count: *below}
	}
	return Limit{}
}

func rateOf(below, override *limits.StoredRate) Limit {
	seconds := func(r *limits.StoredRate) float64 { return (time.Duration(r.PerUS) * time.Microsecond).Seconds() }
	switch {
	case override != nil:
		return Limit{Count: override.Count, PerSeconds: seconds(override), Overridden: true}
	case below != nil:
		return Limit{Count: below.Count, PerSeconds: seconds(below)}
	}
	return Limit{}
}

// LimitChange sets and clears overrides. A nil field is left as it is, and one that points to zero
// lifts the limit.
type LimitChange struct {
	Concurrency       *int
	Rate              *outbox.Rate
	TenantConcurrency *int
	TenantRate        *outbox.Rate
	// Clear removes overrides, so that what is below them applies again. It names each limit by
	// its hold, such as [HoldRate].
	Clear []Hold
}

// encode checks the change, and returns it as the database takes it.
func (c LimitChange) encode() (set string, cleared []string, err error) {
	var (
		stored limits.Stored
		checks []error
		given  []Hold
	)
	concurrency := func(name Hold, n *int) *int {
		if n != nil {
			given, checks = append(given, name), append(checks, limits.CheckConcurrency(string(name), *n))
		}
		return n
	}
	rate := func(name Hold, r *outbox.Rate) *limits.StoredRate {
		if r == nil {
			return nil
		}
		given, checks = append(given, name), append(checks, limits.CheckRate(string(name), *r))
		return limits.StoreRate(*r)
	}
	stored.Concurrency, stored.Rate = concurrency(HoldConcurrency, c.Concurrency), rate(HoldRate, c.Rate)
	stored.TenantConcurrency, stored.TenantRate = concurrency(HoldTenantConcurrency, c.TenantConcurrency), rate(HoldTenantRate, c.TenantRate)
	if err := invalid(checks...); err != nil {
		return "", nil, err
	}
	if len(given)+len(c.Clear) == 0 {
		return "", nil, refuse(ErrInvalid, "nothing is to change: give a limit to set or to clear")
	}
	names := []Hold{HoldConcurrency, HoldRate, HoldTenantConcurrency, HoldTenantRate}
	cleared = []string{}
	for _, name := range c.Clear {
		switch {
		case !slices.Contains(names, name):
			return "", nil, refuse(ErrInvalid, "limit %q is not one of %v", name, names)
		case slices.Contains(given, name):
			return "", nil, refuse(ErrInvalid, "%s is both set and cleared", name)
		}
		cleared = append(cleared, string(name))
	}
	text, err := json.Marshal(stored)
	return string(text), cleared, err
}

// OverrideLimits changes an operator's overrides of the limits that a subscription's workers declare.
// They bind from the next lease on, and last through restarts and deploys until they are cleared.
func (a *Admin) OverrideLimits(ctx context.Context, ref Ref, change LimitChange) (Subscription, error) {
	const action = "override limits"
	sub, err := a.override(ctx, ref, "", change)
	if err == nil {
		sub, err = a.resolve(ctx, Ref{sub.Group, sub.Pattern})
	}
	if err != nil {
		return Subscription{}, failure(action, err)
	}
	return subscriptionOf(sub), nil
}

// override changes a tenant's limits, or for "" the subscription's.
func (a *Admin) override(ctx context.Context, ref Ref, tenant string, change LimitChange) (sub operator.SubscriptionRow, err error) {
	set, cleared, err := change.encode()
	if err != nil {
		return sub, err
	}
	if sub, err = a.resolve(ctx, ref); err != nil {
		return sub, err
	}
	changed, err := a.store.OverrideLimits(ctx, a.pool, sub.ID, tenant, set, cleared)
	if changed {
		fields := watermill.LogFields{"set": set, "cleared": cleared}
		if tenant != "" {
			fields["tenant"] = tenant
		}
		a.log("Overrode limits", sub, fields)
	}
	return sub, err
}
