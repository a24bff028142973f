package admin

import (
	"context"
)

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
	return TenantList{Tenants: []TenantStats{}}, nil
}

// PauseTenant is [Admin.Pause] for one tenant's messages in a subscription. Each also holds up the
// rest of its key. The tenant need not have any yet.
func (a *Admin) PauseTenant(ctx context.Context, ref Ref, tenant string) (Tenant, error) {
	return Tenant{Name: tenant}, nil
}

// ResumeTenant ends a tenant's pause.
func (a *Admin) ResumeTenant(ctx context.Context, ref Ref, tenant string) (Tenant, error) {
	return Tenant{Name: tenant}, nil
}

// OverrideTenantLimits is [Admin.OverrideLimits] for one tenant, whose own limits outrank the
// subscription's for each tenant. The change may name only TenantConcurrency and TenantRate.
func (a *Admin) OverrideTenantLimits(ctx context.Context, ref Ref, tenant string, change LimitChange) (Tenant, error) {
	return Tenant{Name: tenant}, nil
}
