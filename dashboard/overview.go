package dashboard

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/watermill-outbox/outbox/admin"
)

const (
	// slowSeconds is the lag from which a subscription counts as behind.
	slowSeconds = 60
	// maxConcerns keeps the numbers on the first screen. The table below has the rest.
	maxConcerns = 5
)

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
	Subscriptions []subscriptionRow
}

// count is the number of messages in a state, with the list that shows them.
type count struct {
	State admin.State
	N     int64
	Link  string
}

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
	Cells []count
	Slow  bool
}

// concern is something that an operator should look at.
type concern struct {
	Ref             admin.Ref
	Severity        severity
	Kind            string
	Text, Error     string
	Link, LinkLabel string
}

type severity int

const (
	notable severity = iota
	warning
	critical
)

func (s severity) String() string { return [...]string{"notable", "warning", "critical"}[s] }

func (h *Handler) overview(w http.ResponseWriter, r *http.Request, _ url.Values) error {
	data := overviewData{frame: h.frame(r, "Overview", "overview")}
	data.Live = true
	now, err := h.monitor.read(r.Context())
	if err != nil {
		// The page stays live, and recovers by itself.
		data.Problem = h.problem(r, err)
		return render(w, data.Problem.Status, overviewPage, data)
	}
	data.Stats, data.Totals = now.stats, counts(now.stats.Counts, admin.Ref{})
	data.Charts = []chart{backlogMeasure.plot(now.history), lagMeasure.plot(now.history)}
	for _, sub := range now.stats.Subscriptions {
		data.Subscriptions = append(data.Subscriptions, subscriptionRow{sub, counts(sub.Counts, sub.Ref), sub.OldestReadySeconds >= slowSeconds})
	}
	all := concerns(now)
	data.Concerns = all[:min(len(all), maxConcerns)]
	data.MoreConcerns = int64(len(all) - len(data.Concerns))
	return render(w, http.StatusOK, overviewPage, data)
}

// concerns says in words what is stuck, the worst first.
func concerns(now reading) []concern {
	var all []concern
	for _, sub := range now.stats.Subscriptions {
		if sub.Dead > 0 {
			c := concern{
				Ref: sub.Ref, Severity: critical, Kind: "dead", Text: "has " + plural(sub.Dead, "dead letter"),
				Error: now.errors[sub.Ref], Link: listLink(admin.Dead, sub.Ref), LinkLabel: "See dead letters",
			}
			if sub.Blocked > 0 {
				c.Text += " and " + plural(sub.Blocked, "blocked message")
			}
			all = append(all, c)
		} else if sub.Blocked > 0 && sub.Retrying > 0 {
			all = append(all, concern{
				Ref: sub.Ref, Severity: warning, Kind: "retrying",
				Text: fmt.Sprintf("is retrying %s, with %s blocked", plural(sub.Retrying, "message"), number(sub.Blocked)),
				Link: link("blocked", "group", sub.Group, "pattern", sub.Pattern), LinkLabel: "See blocked keys",
			})
		}

		c := concern{Ref: sub.Ref, Severity: warning, Kind: "waiting", Link: listLink(admin.Ready, sub.Ref), LinkLabel: "See messages"}
		switch {
		case sub.Unattended:
			c.Severity, c.Text = critical, fmt.Sprintf("has no consumer, and keeps %s from cleanup", plural(sub.Kept, "message"))
		case sub.Paused:
			c.Text = fmt.Sprintf("is paused, with %s ready", plural(sub.Ready, "message"))
		case sub.OldestReadySeconds >= slowSeconds:
			c.Text = fmt.Sprintf("is %s behind, with %s ready", seconds(sub.OldestReadySeconds), plural(sub.Ready, "message"))
		default:
			continue
		}
		all = append(all, c)
	}
	if n := now.stats.Unsubscribed; n > 0 {
		all = append(all, concern{
			Severity: notable, Kind: "unsubscribed", Text: "No subscription matches " + plural(n, "message"),
			Link: listLink(admin.Unsubscribed, admin.Ref{}), LinkLabel: "See messages",
		})
	}
	slices.SortStableFunc(all, func(a, b concern) int { return cmp.Compare(b.Severity, a.Severity) })
	return all
}
