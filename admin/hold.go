package admin

import "slices"

// Hold says why a [Ready] message may not start now. Later releases may add holds.
type Hold string

// The holds. The last four are also the names of the limits.
const (
	// HoldPaused is a paused subscription.
	HoldPaused       Hold = "paused"
	HoldTenantPaused Hold = "tenant_paused"
	// HoldTenantDown is a customer's endpoint that keeps failing, is disabled or has asked for a wait.
	HoldTenantDown        Hold = "tenant_down"
	HoldConcurrency       Hold = "concurrency"
	HoldRate              Hold = "rate"
	HoldTenantConcurrency Hold = "tenant_concurrency"
	HoldTenantRate        Hold = "tenant_rate"
)

// firstHold picks among holds that apply at once: a pause before a limit, and the subscription's
// before a tenant's.
func firstHold(holds ...string) Hold {
	for _, hold := range []Hold{HoldPaused, HoldTenantPaused, HoldTenantDown, HoldConcurrency, HoldRate, HoldTenantConcurrency, HoldTenantRate} {
		if slices.Contains(holds, string(hold)) {
			return hold
		}
	}
	return ""
}

// Held counts the [Ready] messages that a tenant's pause, its failures or a limit holds, each under one [Hold].
// That includes those that wait in a key behind one that is held.
type Held struct {
	TenantPaused      int64 `json:"tenant_paused"`
	TenantDown        int64 `json:"tenant_down"`
	Concurrency       int64 `json:"concurrency"`
	Rate              int64 `json:"rate"`
	TenantConcurrency int64 `json:"tenant_concurrency"`
	TenantRate        int64 `json:"tenant_rate"`
}

// Total is their sum.
func (h Held) Total() int64 {
	return h.TenantPaused + h.TenantDown + h.Concurrency + h.Rate + h.TenantConcurrency + h.TenantRate
}

func (h *Held) add(hold Hold, n int64) {
	switch hold {
	case HoldTenantPaused:
		h.TenantPaused += n
	case HoldTenantDown:
		h.TenantDown += n
	case HoldConcurrency:
		h.Concurrency += n
	case HoldRate:
		h.Rate += n
	case HoldTenantConcurrency:
		h.TenantConcurrency += n
	case HoldTenantRate:
		h.TenantRate += n
	case HoldPaused: // is no part of it
	}
}
