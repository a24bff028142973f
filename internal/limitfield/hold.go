package limitfield

import (
	"cmp"
	"slices"

	"github.com/watermill-outbox/outbox/admin"
)

var reasons = map[admin.Hold]string{
	admin.HoldPaused:            "the subscription's pause",
	admin.HoldTenantPaused:      "a tenant's pause",
	admin.HoldTenantDown:        "an endpoint that is down",
	admin.HoldConcurrency:       "the concurrency limit",
	admin.HoldRate:              "the rate limit",
	admin.HoldTenantConcurrency: "a tenant's concurrency limit",
	admin.HoldTenantRate:        "a tenant's rate limit",
}

// Reason completes "held by". It is "" for no hold.
func Reason(hold admin.Hold) string { return cmp.Or(reasons[hold], string(hold)) }

// Share is the messages under one hold.
type Share struct {
	By    admin.Hold
	Count int64
}

// Holds lists those that hold anything, the largest first.
func Holds(h admin.Held) []Share {
	all := []Share{
		{admin.HoldTenantPaused, h.TenantPaused}, {admin.HoldTenantDown, h.TenantDown}, {admin.HoldConcurrency, h.Concurrency}, {admin.HoldRate, h.Rate},
		{admin.HoldTenantConcurrency, h.TenantConcurrency}, {admin.HoldTenantRate, h.TenantRate},
	}
	slices.SortStableFunc(all, func(a, b Share) int { return cmp.Compare(b.Count, a.Count) })
	return slices.DeleteFunc(all, func(s Share) bool { return s.Count == 0 })
}
