package dashboard

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/watermill-outbox/outbox/admin"
)

const (
	// maxParts is how many subscriptions a question names.
	maxParts = 6
	// maxInAddress is the longest selection that goes in the form's address, and not in its body.
	maxInAddress = 1000
	// maxOperator is what a message's history keeps of a name, in bytes.
	maxOperator = 255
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
	switch {
	case err != nil:
		return err
	case id != 0:
		filter.IDs = []int64{id}
	case a.mend != nil && filter.State == "" && !narrowed(filter):
		return refuse(http.StatusBadRequest, "nothing is selected: start from a list, or from a message")
	}
	if a.mend != nil && filter.State != "" && !slices.Contains(a.states, filter.State) {
		return refuse(http.StatusBadRequest, "state %.32q is not one of %v, to which this applies", filter.State, a.states)
	}
	if a.mend == nil {
		if err := targetOf(filter).check(a); err != nil {
			return err
		}
	}
	if r.Method != http.MethodPost {
		return h.confirm(w, r, a, filter, query)
	}
	done, err := h.perform(r, a, filter)
	if errors.Is(err, errMistake) {
		return h.confirm(w, r, a, filter, query)
	}
	h.monitor.stale.Store(true)
	h.jobs.stale.Store(true)
	if err != nil {
		return err
	}
	page, back := returnTo(r)
	done.addTo(back)
	return redirect(w, page+"?"+back.Encode())
}

type confirmData struct {
	frame
	Action action
	Filter admin.Filter
	// Parts are the largest of the selection, and MoreParts counts the others.
	Parts     []part
	MoreParts int64
	// Submit is "" if there is nothing to confirm. Counted is the selection, unless Submit has it.
	Submit, Counted, Back string
}

func (h *Handler) confirm(w http.ResponseWriter, r *http.Request, a action, filter admin.Filter, query url.Values) error {
	if a.limits != nil {
		return h.askLimits(w, r, a, targetOf(filter), query)
	}
	data := confirmData{frame: h.frame(r, a.question, ""), Action: a, Filter: filter, Back: address(returnTo(r))}
	query.Set("back", data.Back)
	query.Del("counted")
	if a.mend != nil {
		s, err := a.count(r.Context(), h.admin, filter)
		if err != nil {
			return err
		}
		if len(s.Parts) == 0 {
			data.Title = "Nothing to " + strings.ToLower(a.Verb)
			return render(w, http.StatusOK, confirmPage, data)
		}
		data.Title = a.Verb + " " + plural(s.count(), a.noun) + "?"
		data.Parts = s.Parts[:min(len(s.Parts), maxParts)]
		data.MoreParts = int64(len(s.Parts) - len(data.Parts))
		if data.Counted, err = s.pack(); err != nil {
			return err
		}
		query.Set("counted", "in-the-body") // which takes precedence
		if len(data.Counted) <= maxInAddress {
			query.Set("counted", data.Counted)
			data.Counted = ""
		}
	}
	data.Submit = address(a.Name, query)
	return render(w, http.StatusOK, confirmPage, data)
}

func (h *Handler) perform(r *http.Request, a action, filter admin.Filter) (report, error) {
	done := report{action: a}
	var (
		s   selection
		err error
	)
	switch {
	case a.set != nil:
		return done, a.set(r.Context(), h.admin, targetOf(filter))
	case a.limits != nil:
		done.changed, err = h.saveLimits(r, a, targetOf(filter))
		return done, err
	}
	if !r.URL.Query().Has("counted") {
		done.changed, err = h.performUnasked(r, a, filter)
	} else if s, err = unpack(r.FormValue("counted")); err == nil {
		done.changed, err = a.apply(r.Context(), h.admin, filter, s, h.operator(r))
	}
	if err != nil && done.changed > 0 {
		return done, fmt.Errorf("%s %s, then stopped: %w", a.Past, plural(done.changed, a.noun), explain(r, err))
	}
	done.left = max(0, s.count()-done.changed)
	return done, err
}

// performUnasked serves a program that posts an action with no question before it. It acts as the
// command does, on no more messages than the parameter confirmed, which a destructive action needs.
func (h *Handler) performUnasked(r *http.Request, a action, filter admin.Filter) (int64, error) {
	filter.AsListed, filter.UUID = false, strings.TrimSpace(filter.UUID)
	if query := r.URL.Query(); a.Destructive || query.Has("confirmed") {
		confirmed, err := integer(query, "confirmed")
		if err != nil {
			return 0, err
		}
		count, err := a.mend(h.admin, r.Context(), filter, admin.Options{DryRun: true})
		if err != nil {
			return 0, err
		}
		if count > confirmed {
			return 0, refuse(http.StatusConflict, "you confirmed %s, and the selection now has %s, so nothing was changed", plural(confirmed, a.noun), number(count))
		}
	}
	return a.mend(h.admin, r.Context(), filter, admin.Options{By: h.operator(r)})
}

// operator names who sent a request. A name that cannot be stored is mended, so that it stops no action.
func (h *Handler) operator(r *http.Request) string {
	name, _, _ := r.BasicAuth()
	if h.config.Operator != nil {
		name = h.config.Operator(r)
	}
	name = strings.ToValidUTF8(strings.ReplaceAll(name, "\x00", ""), "\uFFFD")
	return strings.ToValidUTF8(name[:min(len(name), maxOperator)], "")
}

// returnTo is the page that led to a request: the one that its address names, or else its
// referrer. It is always one of ours, and never the request's own.
func returnTo(r *http.Request) (page string, params url.Values) {
	from := r.URL.Query().Get("back")
	if referrer, err := url.Parse(r.Referer()); from == "" && err == nil {
		_, name := path.Split(referrer.Path)
		from = name + "?" + referrer.RawQuery
	}
	page, rest, _ := strings.Cut(strings.TrimPrefix(from, "./"), "?")
	params, err := url.ParseQuery(rest)
	dropReport(params)
	if _, ours := routes[page]; err != nil || !ours || address(page, params) == here(r) {
		return "", url.Values{}
	}
	return page, params
}
