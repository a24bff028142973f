package dashboard

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/limitfield"
)

var limitsPage = parsePage("limits")

// limitLabel names a limit on a subscription's page, or on that of one tenant.
func limitLabel(field limitfield.Field, ofOneTenant bool) string {
	text := "Concurrency"
	if field.IsRate() {
		text = "Rate"
	}
	if !ofOneTenant && slices.Contains(limitfield.OfTenant, field) {
		text += " per tenant"
	}
	return text
}

// limitRow is a limit in force, and the declared one if that is overridden.
type limitRow struct {
	Label, Declared string
	admin.Limit
}

// Text is the limit in force.
func (r limitRow) Text() string { return limitfield.Text(r.Limit) }

// Limits lists the subscription's four.
func (d subscriptionData) Limits() (rows []limitRow) {
	for _, field := range limitfield.OfSubscription {
		rows = append(rows, limitRow{limitLabel(field, false), limitfield.Text(field.In(d.Sub.Declared)), field.In(d.Sub.Limits)})
	}
	return rows
}

// LimitButtons offers to override the limits, and to clear what is overridden.
func (d subscriptionData) LimitButtons() (all []button) {
	if d.ReadOnly {
		return nil
	}
	filter := admin.Filter{Group: d.Sub.Group, Pattern: d.Sub.Pattern}
	if slices.ContainsFunc(d.Limits(), func(r limitRow) bool { return r.Overridden }) {
		all = append(all, d.button(clearLimits, "Clear overrides", filter, ""))
	}
	return append(all, d.button(limitSubscription, "Override", filter, ""))
}

// limitInput is one field of a form. Its value is an operator's override, and "" is none.
type limitInput struct {
	Name, Label, Value string
	// Was is the value when the form was drawn, and Below the limit that holds without one.
	Was, Below string
	IsRate     bool
	Mistake    string
}

type limitsData struct {
	frame
	Action       action
	Target       target
	Inputs       []limitInput
	Submit, Back string
}

// Focus names the first input that has a mistake, or else the first.
func (d limitsData) Focus() string {
	return d.Inputs[max(0, slices.IndexFunc(d.Inputs, func(input limitInput) bool { return input.Mistake != "" }))].Name
}

// askLimits shows the form. After a POST that had a mistake, it has what was typed.
func (h *Handler) askLimits(w http.ResponseWriter, r *http.Request, a action, t target, query url.Values) error {
	sub, err := h.findSubscription(r.Context(), t.Ref)
	if err != nil {
		return err
	}
	data := limitsData{frame: h.frame(r, "Override the limits", ""), Action: a, Target: target{sub.Ref, t.Tenant}, Back: address(returnTo(r))}
	inForce, below := sub.Limits, sub.Declared
	if a.onTenant {
		list, err := h.admin.Tenants(r.Context(), sub.Ref, admin.TenantFilter{Name: t.Tenant}, admin.Page{})
		if err != nil {
			return err
		}
		data.Title, inForce, below = "This tenant’s own limits", admin.Limits{}, sub.Limits
		for _, tenant := range list.Tenants {
			inForce = tenant.Limits
		}
	}
	status := http.StatusOK
	for _, field := range a.limits {
		input := limitInput{Name: string(field), Label: limitLabel(field, a.onTenant), Below: limitfield.Text(field.In(below)), IsRate: field.IsRate()}
		if limit := field.In(inForce); limit.Overridden {
			input.Value, input.Was = limitfield.Value(limit), limitfield.Value(limit)
		}
		if r.PostForm.Has(input.Name) {
			input.Value, input.Was = r.PostForm.Get(input.Name), r.PostForm.Get(was(field))
			if _, err := readLimit(r.PostForm, field, &admin.LimitChange{}); err != nil {
				input.Mistake, status = err.Error(), http.StatusBadRequest
			}
		}
		data.Inputs = append(data.Inputs, input)
	}
	query.Set("back", data.Back)
	data.Submit = address(a.Name, query)
	return render(w, status, limitsPage, data)
}

func (h *Handler) findSubscription(ctx context.Context, ref admin.Ref) (admin.Subscription, error) {
	// This refuses a name that fits no subscription, or several.
	if _, err := h.admin.Workers(ctx, ref); err != nil {
		return admin.Subscription{}, err
	}
	subs, err := h.admin.Subscriptions(ctx)
	if i := slices.IndexFunc(subs, func(s admin.Subscription) bool { return fits(ref, s.Ref) }); i >= 0 {
		return subs[i], nil
	}
	if err == nil {
		err = refuse(http.StatusNotFound, "the subscription was deleted")
	}
	return admin.Subscription{}, err
}

// was names the hidden field that has a limit's value from when its form was drawn.
func was(field limitfield.Field) string { return "was_" + string(field) }

// readLimit adds a field to a change, unless it was left as it was drawn: then it must not undo
// what someone else has set meanwhile.
func readLimit(form url.Values, field limitfield.Field, change *admin.LimitChange) (edited bool, err error) {
	text := strings.TrimSpace(form.Get(string(field)))
	switch {
	case !form.Has(string(field)), form.Has(was(field)) && text == form.Get(was(field)):
		return false, nil
	case text == "":
		field.Clear(change)
		return true, nil
	}
	return true, field.Set(change, text)
}

// errMistake is a form with a value that must be corrected.
var errMistake = errors.New("a limit is mistyped")

// saveLimits makes the change that a form asks for, and returns the number of limits in it.
func (h *Handler) saveLimits(r *http.Request, a action, t target) (n int64, err error) {
	if err := r.ParseForm(); err != nil {
		return 0, refuse(http.StatusBadRequest, "the form is malformed: %v", err)
	}
	if !slices.ContainsFunc(a.limits, func(f limitfield.Field) bool { return r.PostForm.Has(string(f)) }) {
		return 0, refuse(http.StatusBadRequest, "the request's body has none of the fields %v", a.limits)
	}
	var change admin.LimitChange
	for _, field := range a.limits {
		edited, err := readLimit(r.PostForm, field, &change)
		if err != nil {
			return 0, errMistake
		}
		if edited {
			n++
		}
	}
	switch {
	case n == 0:
	case a.onTenant:
		_, err = h.admin.OverrideTenantLimits(r.Context(), t.Ref, t.Tenant, change)
	default:
		_, err = h.admin.OverrideLimits(r.Context(), t.Ref, change)
	}
	return n, err
}
