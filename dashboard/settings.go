package dashboard

import (
	"context"
	"net/http"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/limitfield"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// target is a subscription, or one of its tenants.
type target struct {
	admin.Ref
	Tenant string
}

// These actions change a setting of a target, and no message.
var (
	pause = action{
		Name: "pause", Verb: "Pause", question: "Pause this subscription?", report: "Paused the subscription.",
		set:         ofSubscription((*admin.Admin).Pause),
		Consequence: "Workers stop taking messages, and running handlers finish. Publishing goes on, and nothing is lost.",
	}
	resume = action{
		Name: "resume", Verb: "Resume", question: "Resume this subscription?", report: "Resumed the subscription.",
		set:         ofSubscription((*admin.Admin).Resume),
		Consequence: "Workers take up the backlog where they left off.",
	}
	pauseTenant = action{
		Name: "pause-tenant", Verb: "Pause", question: "Pause this tenant?", report: "Paused the tenant.",
		set: ofTenant((*admin.Admin).PauseTenant), onTenant: true,
		Consequence: "Workers stop taking its messages in this subscription, and running handlers finish. Each holds up the rest of its key. Other tenants go on, and nothing is lost.",
	}
	resumeTenant = action{
		Name: "resume-tenant", Verb: "Resume", question: "Resume this tenant?", report: "Resumed the tenant.",
		set: ofTenant((*admin.Admin).ResumeTenant), onTenant: true,
		Consequence: "Its messages take their turn again, within its limits.",
	}
	limitSubscription = action{
		Name: "limits", limits: limitfield.OfSubscription,
		Consequence: "An override binds all workers at once, and lasts through restarts and deploys. Leave a field empty for what the workers declare, or write 0 for no limit.",
	}
	limitTenant = action{
		Name: "tenant-limits", limits: limitfield.OfTenant, onTenant: true,
		Consequence: "Leave a field empty for the subscription’s limit per tenant, or write 0 for no limit. The limits of the whole subscription still apply.",
	}
	clearLimits = action{
		Name: "clear-limits", Verb: "Clear", question: "Clear the overrides?", report: "Cleared the overrides.", set: clearOverrides,
		Consequence: "The limits that the workers declare apply again. Tenants keep their own.",
	}
)

type setter func(context.Context, *admin.Admin, target) error

func ofSubscription(set func(*admin.Admin, context.Context, admin.Ref) (admin.Subscription, error)) setter {
	return func(ctx context.Context, adm *admin.Admin, t target) error {
		_, err := set(adm, ctx, t.Ref)
		return err
	}
}

func ofTenant(set func(*admin.Admin, context.Context, admin.Ref, string) (admin.Tenant, error)) setter {
	return func(ctx context.Context, adm *admin.Admin, t target) error {
		_, err := set(adm, ctx, t.Ref, t.Tenant)
		return err
	}
}

func clearOverrides(ctx context.Context, adm *admin.Admin, t target) error {
	var change admin.LimitChange
	for _, field := range limitfield.OfSubscription {
		field.Clear(&change)
	}
	_, err := adm.OverrideLimits(ctx, t.Ref, change)
	return err
}

func targetOf(f admin.Filter) target {
	return target{admin.Ref{Group: f.Group, Pattern: f.Pattern}, f.Tenant}
}

// check keeps an action that was meant for one tenant from reaching them all.
func (t target) check(a action) error {
	switch {
	case a.onTenant && t.Tenant == "":
		return refuse(http.StatusBadRequest, "the tenant is empty")
	case !a.onTenant && t.Tenant != "":
		return refuse(http.StatusBadRequest, "this acts on a whole subscription, and takes no tenant")
	}
	if err := wire.CheckTenant(t.Tenant); err != nil {
		return refuse(http.StatusBadRequest, "%v", err)
	}
	return nil
}
