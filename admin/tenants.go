package admin

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/watermill-outbox/outbox/internal/limits"
	"github.com/watermill-outbox/outbox/internal/store/operator"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// shownTenants is how many of the largest tenants Stats has, and how many more that are adjusted.
const shownTenants = 10

// Tenant is a tenant as one subscription has it.
type Tenant struct {
	Name   string `json:"name"`
	Paused bool   `json:"paused"`
	// Limits has the TenantConcurrency and TenantRate that bind it. Here Overridden marks its own.
	Limits Limits `json:"limits,omitzero"`
}

// TenantStats is a tenant's part of a subscription's [Counts].
type TenantStats struct {
	Tenant
	Counts
	// HeldBy is why its ready messages may not start now, or "".
	HeldBy Hold `json:"held_by,omitempty"`
}

// TenantList is some of a subscription's tenants, those with the most unfinished messages first.
// Messages with no tenant are in none of them.
type TenantList struct {
	Tenants []TenantStats `json:"tenants"`
	// Total counts the tenants on all pages.
	Total int64 `json:"total"`
	// Next is the Cursor of the next page, or 0 if this is the last.
	Next int64 `json:"next,omitempty"`
}

// TenantFilter selects among a subscription's tenants. The zero value selects all that have
// unfinished messages, a pause or limits of their own.
type TenantFilter struct {
	// Name selects one tenant, which is listed even if nothing is known of it.
	Name string
	// Adjusted selects those that are paused or have limits of their own.
	Adjusted bool
}

// Tenants lists a subscription's tenants. It counts the subscription's unfinished messages, and is
// cut off as a search is.
func (a *Admin) Tenants(ctx context.Context, ref Ref, filter TenantFilter, page Page) (TenantList, error) {
	const action = "list tenants"
	page, err := page.resolve()
	if err = cmp.Or(err, invalid(wire.CheckTenant(filter.Name))); err != nil {
		return TenantList{}, failure(action, err)
	}
	sub, err := a.resolve(ctx, ref)
	if err != nil {
		return TenantList{}, failure(action, err)
	}
	list := TenantList{Tenants: []TenantStats{}}
	err = a.search(ctx, func(in *operator.Inspection) error {
		found, total, err := in.Tenants(ctx, sub.ID, filter.Name, filter.Adjusted, page.Cursor, page.Limit)
		if total == 0 && filter.Name != "" && !filter.Adjusted {
			if total = 1; page.Cursor == 0 {
				found = []operator.TenantTally{{TenantRow: operator.TenantRow{Name: filter.Name}}}
			}
		}
		for _, t := range found {
			list.Tenants = append(list.Tenants, tenantStats(in.Now, sub, t))
		}
		list.Total = total
		if end := page.Cursor + int64(len(found)); end < total {
			list.Next = end
		}
		return err
	})
	if err != nil {
		return TenantList{}, failure(action, err)
	}
	return list, nil
}

// largestTenants is [SubscriptionStats.Tenants].
func largestTenants(now time.Time, sub operator.SubscriptionRow, tenancy operator.Tenancy) *TenantList {
	if tenancy.Total == 0 {
		return nil
	}
	list := &TenantList{Total: tenancy.Total}
	for _, t := range tenancy.Tenants[:min(len(tenancy.Tenants), 2*shownTenants)] {
		list.Tenants = append(list.Tenants, tenantStats(now, sub, t))
	}
	if int64(len(list.Tenants)) < list.Total {
		list.Next = shownTenants
	}
	return list
}

func tenantStats(now time.Time, sub operator.SubscriptionRow, t operator.TenantTally) TenantStats {
	s := TenantStats{
		Tenant: tenantOf(sub, t.TenantRow),
		Counts: Counts{Ready: t.Ready, InFlight: t.InFlight, Scheduled: t.Scheduled, Retrying: t.Retrying, Blocked: t.Blocked, Dead: t.Dead},
	}
	if t.Ready > 0 {
		s.OldestReadySeconds, s.HeldBy = max(now.Sub(t.DueSince).Seconds(), 0), firstHold(sub.HeldBy, t.HeldBy)
		if sub.Paused {
			s.HeldBy = HoldPaused
		}
	}
	return s
}

func tenantOf(sub operator.SubscriptionRow, t operator.TenantRow) Tenant {
	shared := limits.Stored{
		TenantConcurrency: cmp.Or(sub.Overrides.TenantConcurrency, sub.Declared.TenantConcurrency),
		TenantRate:        cmp.Or(sub.Overrides.TenantRate, sub.Declared.TenantRate),
	}
	return Tenant{Name: t.Name, Paused: t.Paused, Limits: limitsOf(shared, t.Limits)}
}

// PauseTenant is [Admin.Pause] for one tenant's messages in a subscription. Each also holds up the
// rest of its key. The tenant need not have any yet.
func (a *Admin) PauseTenant(ctx context.Context, ref Ref, tenant string) (Tenant, error) {
	t, err := a.setTenantPaused(ctx, ref, tenant, true, "Paused a tenant")
	return t, failure("pause a tenant", err)
}

// ResumeTenant ends a tenant's pause.
func (a *Admin) ResumeTenant(ctx context.Context, ref Ref, tenant string) (Tenant, error) {
	t, err := a.setTenantPaused(ctx, ref, tenant, false, "Resumed a tenant")
	return t, failure("resume a tenant", err)
}

func (a *Admin) setTenantPaused(ctx context.Context, ref Ref, tenant string, paused bool, event string) (Tenant, error) {
	if err := checkTenant(tenant); err != nil {
		return Tenant{}, err
	}
	sub, err := a.resolve(ctx, ref)
	if err != nil {
		return Tenant{}, err
	}
	changed, err := a.store.PauseTenant(ctx, a.pool, sub.ID, tenant, paused)
	if err != nil {
		return Tenant{}, err
	}
	if changed {
		a.log(event, sub, watermill.LogFields{"tenant": tenant})
	}
	return a.tenant(ctx, sub, tenant)
}

// OverrideTenantLimits is [Admin.OverrideLimits] for one tenant, whose own limits outrank the
// subscription's for each tenant. The change may name only TenantConcurrency and TenantRate.
func (a *Admin) OverrideTenantLimits(ctx context.Context, ref Ref, tenant string, change LimitChange) (Tenant, error) {
	const action = "override a tenant's limits"
	if err := checkTenant(tenant); err != nil {
		return Tenant{}, failure(action, err)
	}
	if change.Concurrency != nil || change.Rate != nil || slices.Contains(change.Clear, HoldConcurrency) || slices.Contains(change.Clear, HoldRate) {
		return Tenant{}, failure(action, refuse(ErrInvalid,
			"%s and %s bind a whole subscription: a tenant has %s and %s", HoldConcurrency, HoldRate, HoldTenantConcurrency, HoldTenantRate))
	}
	sub, err := a.override(ctx, ref, tenant, change)
	if err != nil {
		return Tenant{}, failure(action, err)
	}
	t, err := a.tenant(ctx, sub, tenant)
	return t, failure(action, err)
}

func checkTenant(name string) error {
	if name == "" {
		return refuse(ErrInvalid, "the tenant is empty")
	}
	return invalid(wire.CheckTenant(name))
}

// tenant reads one without counting its messages.
func (a *Admin) tenant(ctx context.Context, sub operator.SubscriptionRow, name string) (Tenant, error) {
	var row operator.TenantRow
	err := a.inspect(ctx, func(in *operator.Inspection) (err error) {
		row, err = in.Tenant(ctx, sub.ID, name)
		return err
	})
	if err != nil {
		return Tenant{}, err
	}
	return tenantOf(sub, row), nil
}
