package dashboard

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/watermill-outbox/outbox/admin"
)

var subscriptionPage = parsePage("subscription", "tenanttable")

func init() { routes["subscription"] = (*Handler).subscription }

type subscriptionData struct {
	frame
	Problem  *problem
	At       time.Time
	Sub      subscriptionRow
	Concerns []concern
	Workers  []admin.Worker
	Commands []command
	Tenants  tenantTable
}

// Remedies offers the actions that mend a concern.
func (d subscriptionData) Remedies(c concern) []button {
	if c.Kind == admin.ProblemPaused {
		return d.PauseButtons(d.Sub.Subscription)
	}
	return d.bulkButtons(c.mend)
}

func (h *Handler) subscription(w http.ResponseWriter, r *http.Request, query url.Values) error {
	ref := admin.Ref{Group: query.Get("group"), Pattern: query.Get("pattern")}
	data := subscriptionData{frame: h.frame(r, "Subscription", "")}
	data.Live = true
	if err := h.loadSubscription(r, ref, &data); err != nil {
		// The page stays live, and recovers by itself.
		data.Problem = h.problem(r, err)
		return render(w, data.Problem.Status, subscriptionPage, data)
	}
	return render(w, http.StatusOK, subscriptionPage, data)
}

func (h *Handler) loadSubscription(r *http.Request, ref admin.Ref, data *subscriptionData) (err error) {
	// This also refuses a name that fits no subscription, or several.
	if data.Workers, err = h.admin.Workers(r.Context(), ref); err != nil {
		return err
	}
	for range 2 {
		now, err := h.monitor.read(r.Context())
		if err != nil {
			return err
		}
		i := slices.IndexFunc(now.stats.Subscriptions, func(s admin.SubscriptionStats) bool { return fits(ref, s.Ref) })
		if i >= 0 {
			sub := now.stats.Subscriptions[i]
			data.Title, data.At, data.Sub = line(80, sub.Group), now.stats.At, now.row(sub)
			data.Concerns, data.Commands = concernsOf(now.problems[sub.Ref]), commandsFor(sub.Ref)
			if sub.Tenants != nil {
				data.Tenants = data.tenantTable(sub.Ref, sub.Tenants.Tenants)
			}
			return nil
		}
		h.monitor.stale.Store(true) // it is newer than the reading
	}
	return refuse(http.StatusNotFound, "the subscription was deleted")
}

// fits reports whether a request's name, which may lack its pattern, is that of a subscription.
func fits(name, sub admin.Ref) bool {
	return sub.Group == name.Group && (name.Pattern == "" || sub.Pattern == name.Pattern)
}

// command is a change that only the command line makes.
type command struct{ Purpose, Line string }

func commandsFor(ref admin.Ref) []command {
	name := shellWord(ref.Group) + " " + shellWord(ref.Pattern)
	if strings.HasPrefix(ref.Group, "-") || strings.HasPrefix(ref.Pattern, "-") {
		name = "-- " + name
	}
	all := []command{{"Run the messages of the last hour again", "outbox subscription replay --dry-run --from 1h " + name}}
	if !isQueue(ref) { // whose name is fixed
		all = append(all, command{"Rename it, and keep its place", "outbox subscription change --dry-run --new-group NAME " + name})
	}
	return append(all, command{"Delete it, and give up its unfinished messages", "outbox subscription delete --dry-run " + name})
}

var plainWord = regexp.MustCompile(`^[\w./-]+$`)

// shellWord quotes text for a POSIX shell.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
