package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/watermill-outbox/outbox/admin"
)

// action is a change to the outbox. A GET of its address asks for confirmation, and a
// POST to the same address makes the change.
type action struct {
	Name        string // its page
	Verb, Past  string
	Consequence string
	// Destructive actions refuse to touch more messages than were confirmed.
	Destructive bool

	// An action has either noun and mend, for messages, or set, for a subscription.
	noun string
	mend func(*admin.Admin, context.Context, admin.Filter, admin.Options) (int64, error)
	set  func(*admin.Admin, context.Context, admin.Ref) (admin.Subscription, error)
}

var (
	requeue = action{
		Name: "requeue", Verb: "Requeue", Past: "Requeued", noun: "dead letter", mend: (*admin.Admin).Requeue,
		Consequence: "A requeued message gets a full set of attempts. If it blocks its key, it runs first, and the rest follow in order.",
	}
	discard = action{
		Name: "discard", Verb: "Discard", Past: "Discarded", noun: "message", mend: (*admin.Admin).Discard, Destructive: true,
		Consequence: "The subscription never handles a discarded message, and its key moves on without it. Other subscriptions keep their copy.",
	}
	runNow = action{
		Name: "run-now", Verb: "Run", Past: "Ended the wait of", noun: "waiting message", mend: (*admin.Admin).RunNow,
		Consequence: "The delay or backoff ends now. A message still waits for the earlier ones of its key.",
	}
	pause = action{
		Name: "pause", Verb: "Pause", Past: "Paused", set: (*admin.Admin).Pause,
		Consequence: "Workers stop taking messages, and running handlers finish. Publishing goes on, and nothing is lost.",
	}
	resume = action{
		Name: "resume", Verb: "Resume", Past: "Resumed", set: (*admin.Admin).Resume,
		Consequence: "Workers take up the backlog where they left off.",
	}
	actions = map[string]action{requeue.Name: requeue, discard.Name: discard, runNow.Name: runNow, pause.Name: pause, resume.Name: resume}
)

var confirmPage = parsePage("confirm")

func (h *Handler) act(w http.ResponseWriter, r *http.Request, a action, query url.Values) error {
	if h.config.ReadOnly {
		return refuse(http.StatusForbidden, "this dashboard is read-only")
	}
	if err := h.origins.Check(r); err != nil {
		return refuse(http.StatusForbidden, "the action came from another site, and was refused")
	}
	filter := filterFrom(query)
	id, err := integer(query, "id")
	if err != nil {
		return err
	}
	if id != 0 {
		filter.IDs = []int64{id}
	}
	if r.Method != http.MethodPost {
		return h.confirm(w, r, a, filter, query)
	}
	changed, err := h.perform(r.Context(), a, filter, query)
	h.monitor.stale.Store(true)
	if err != nil && changed > 0 {
		return fmt.Errorf("%s, then stopped: %w", a.report(changed), err)
	}
	if err != nil {
		return err
	}
	page, back := returnTo(query)
	back.Set("done", a.Name)
	back.Set("changed", strconv.FormatInt(changed, 10))
	return redirect(w, page+"?"+back.Encode())
}

func (h *Handler) confirm(w http.ResponseWriter, r *http.Request, a action, filter admin.Filter, query url.Values) (err error) {
	data := struct {
		frame
		Action action
		Filter admin.Filter
		// Submit is "" if there is nothing to confirm.
		Submit, Cancel string
	}{frame: h.frame(r, a.Verb+" this subscription?", ""), Action: a, Filter: filter, Cancel: address(returnTo(query))}
	count := int64(1)
	if a.mend != nil {
		if count, err = a.mend(h.admin, r.Context(), filter, admin.Options{DryRun: true}); err != nil {
			return err
		}
		data.Title = a.Verb + " " + plural(count, a.noun) + "?"
	}
	if count == 0 {
		data.Title = "Nothing to " + strings.ToLower(a.Verb)
	} else {
		query.Set("confirmed", strconv.FormatInt(count, 10))
		data.Submit = address(a.Name, query)
	}
	return render(w, http.StatusOK, confirmPage, data)
}

func (h *Handler) perform(ctx context.Context, a action, filter admin.Filter, query url.Values) (int64, error) {
	if a.set != nil {
		_, err := a.set(h.admin, ctx, admin.Ref{Group: filter.Group, Pattern: filter.Pattern})
		return 0, err
	}
	if a.Destructive {
		confirmed, err := integer(query, "confirmed")
		if err != nil {
			return 0, err
		}
		count, err := a.mend(h.admin, ctx, filter, admin.Options{DryRun: true})
		if err != nil {
			return 0, err
		}
		if count > confirmed {
			return 0, refuse(http.StatusConflict, "you confirmed %s, and the selection now has %s, so nothing was changed",
				plural(confirmed, a.noun), number(count))
		}
	}
	return a.mend(h.admin, ctx, filter, admin.Options{})
}

// returnTo reads the page from which an action was started. It is always one of ours.
func returnTo(query url.Values) (page string, params url.Values) {
	page, rest, _ := strings.Cut(strings.TrimPrefix(query.Get("back"), "./"), "?")
	params, err := url.ParseQuery(rest)
	if _, ours := routes[page]; err != nil || !ours {
		return "", url.Values{}
	}
	return page, params
}

func (a action) report(changed int64) string {
	switch {
	case a.set != nil:
		return a.Past + " the subscription"
	case changed == 0:
		return "Nothing was changed: the messages had already moved on"
	}
	return a.Past + " " + plural(changed, a.noun)
}

// notice reports the action that a page's address names. No text comes from the address.
func notice(query url.Values) string {
	a, ok := actions[query.Get("done")]
	changed, err := strconv.ParseInt(query.Get("changed"), 10, 64)
	if !ok || err != nil || changed < 0 {
		return ""
	}
	return a.report(changed) + "."
}

// button leads to an action's confirmation.
type button struct {
	Label, Link string
	Destructive bool
}

// buttons offers the actions that suit the filter's state. The state stays in the link, so
// a message that has left it since the page was drawn is not touched.
func (f frame) buttons(filter admin.Filter, id, suffix string) []button {
	var all []button
	add := func(a action, label string) {
		all = append(all, button{label, filterLink(a.Name, filter, "id", id, "back", f.Here), a.Destructive})
	}
	switch state := filter.State; {
	case f.ReadOnly:
	case state == admin.Dead:
		add(requeue, "Requeue"+suffix)
		add(discard, "Discard"+suffix)
	case state == admin.Retrying || state == admin.Scheduled:
		add(runNow, "Run"+suffix+" now")
		fallthrough
	case state == admin.Ready || state == admin.Blocked:
		// Healthy messages are discarded in bulk only from the command line.
		if id != "" {
			add(discard, "Discard")
		}
	}
	return all
}

func (f frame) bulkButtons(filter admin.Filter) []button { return f.buttons(filter, "", " all") }

// DeliveryButtons offers the actions on one message in one subscription.
func (f frame) DeliveryButtons(id int64, d admin.Delivery) []button {
	return f.buttons(admin.Filter{State: d.State, Group: d.Group, Pattern: d.Pattern}, strconv.FormatInt(id, 10), "")
}
