package dashboard

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"

	"github.com/watermill-outbox/outbox/admin"
)

// maxConcerns keeps the numbers on the first screen. A link shows the rest.
const maxConcerns = 6

var overviewPage = parsePage("overview")

func init() { routes[""] = (*Handler).overview }

type overviewData struct {
	frame
	Problem       *problem
	Stats         admin.Stats
	Totals        []count
	Charts        []chart
	Concerns      []concern
	MoreConcerns  int64
	AllConcerns   bool
	Subscriptions []subscriptionRow
}

// count is the number of messages in a state, with the list that shows them.
type count struct {
	State admin.State
	N     int64
	Link  string
	// Held is the part of a ready count that waits on purpose.
	Held int64
}

// counts has the ready messages first.
func counts(c admin.Counts, ref admin.Ref) []count {
	all := []count{
		{State: admin.Ready, N: c.Ready}, {State: admin.InFlight, N: c.InFlight}, {State: admin.Scheduled, N: c.Scheduled},
		{State: admin.Retrying, N: c.Retrying}, {State: admin.Blocked, N: c.Blocked}, {State: admin.Dead, N: c.Dead},
	}
	for i := range all {
		all[i].Link = listLink(all[i].State, ref)
	}
	return all
}

func listLink(state admin.State, ref admin.Ref) string {
	return link("messages", "state", string(state), "group", ref.Group, "pattern", ref.Pattern)
}

type subscriptionRow struct {
	admin.SubscriptionStats
	Status status
	Cells  []count
	Rate   string
}

func (r reading) row(sub admin.SubscriptionStats) subscriptionRow {
	rate, measured := r.rates[sub.Ref]
	row := subscriptionRow{SubscriptionStats: sub, Status: statusOf(sub, r.problems[sub.Ref], rate), Cells: counts(sub.Counts, sub.Ref), Rate: unmeasured}
	row.Cells[0].Held = sub.Held.Total()
	if measured {
		row.Rate = perSecond(rate)
	}
	return row
}

// PauseButtons offers to pause a subscription, or to resume it.
func (f frame) PauseButtons(sub admin.Subscription) []button {
	if f.ReadOnly {
		return nil
	}
	a := pause
	if sub.Paused {
		a = resume
	}
	return []button{{Label: a.Verb, Link: link(a.Name, "group", sub.Group, "pattern", sub.Pattern, "back", f.Here)}}
}

func (h *Handler) overview(w http.ResponseWriter, r *http.Request, query url.Values) error {
	data := overviewData{frame: h.frame(r, "Overview", "overview"), AllConcerns: query.Get("problems") == "all"}
	data.Live = true
	now, err := h.monitor.read(r.Context())
	if err != nil {
		// The page stays live, and recovers by itself.
		data.Problem = h.problem(r, err)
		return render(w, data.Problem.Status, overviewPage, data)
	}
	data.Stats, data.Totals = now.stats, counts(now.stats.Counts, admin.Ref{})
	data.Charts = []chart{throughputMeasure.plot(now.history), backlogMeasure.plot(now.history), lagMeasure.plot(now.history)}
	for _, sub := range now.stats.Subscriptions {
		data.Subscriptions = append(data.Subscriptions, now.row(sub))
		data.Totals[0].Held += sub.Held.Total()
	}
	shown := now.stats.Problems
	if !data.AllConcerns && len(shown) > maxConcerns {
		// Small critical problems must not hide a paused subscription with a large backlog.
		largest := slices.MaxFunc(shown[maxConcerns-1:], func(a, b admin.Problem) int { return cmp.Compare(a.Count, b.Count) })
		shown = append(slices.Clone(shown[:maxConcerns-1]), largest)
	}
	data.Concerns, data.MoreConcerns = concernsOf(shown), int64(len(now.stats.Problems)-len(shown))
	return render(w, http.StatusOK, overviewPage, data)
}
