package dashboard

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/watermill-outbox/outbox/admin"
)

var (
	messagesPage = parsePage("messages")
	blockedPage  = parsePage("blocked")
)

func init() {
	routes["messages"] = (*Handler).messages
	routes["blocked"] = (*Handler).blocked
}

func filterFrom(query url.Values) admin.Filter {
	return admin.Filter{
		State: admin.State(query.Get("state")), Topic: query.Get("topic"), Group: query.Get("group"), Pattern: query.Get("pattern"),
		Key: query.Get("key"), UUID: query.Get("uuid"), Error: query.Get("error"), Outcome: admin.Outcome(query.Get("outcome")),
		Tenant: query.Get("tenant"), AsListed: true,
	}
}

// filterLink is the address of a page with a filter and further pairs of parameters.
func filterLink(page string, f admin.Filter, more ...string) string {
	return link(page, append([]string{
		"state", string(f.State), "topic", f.Topic, "group", f.Group, "pattern", f.Pattern, "key", f.Key, "uuid", f.UUID, "error", f.Error,
		"outcome", string(f.Outcome), "tenant", f.Tenant,
	}, more...)...)
}

// narrowed reports whether a filter has more than a state.
func narrowed(f admin.Filter) bool {
	return f.Topic+f.Group+f.Pattern+f.Key+f.UUID+f.Tenant+f.Error+string(f.Outcome) != ""
}

// integer reads a parameter that is absent, giving 0, or a positive number.
func integer(query url.Values, name string) (int64, error) {
	if !query.Has(name) {
		return 0, nil
	}
	n, err := strconv.ParseInt(query.Get(name), 10, 64)
	if err != nil || n < 1 {
		return 0, refuse(http.StatusBadRequest, "%s %.32q is not a positive number", name, query.Get(name))
	}
	return n, nil
}

// listing is what the two lists share. A failed search keeps its form, to be corrected.
type listing struct {
	frame
	Filter admin.Filter
	// Narrowed is set if the filter has more than a state.
	Narrowed bool
	Problem  *problem
	// First and Next are the addresses of other pages, or "".
	First, Next string
}

func (h *Handler) listing(r *http.Request, title, section string, f admin.Filter, err error) listing {
	l := listing{frame: h.frame(r, title, section), Filter: f, Narrowed: narrowed(f)}
	if err != nil {
		l.Problem = h.problem(r, err)
	}
	return l
}

func (l *listing) paginate(page string, cursor, next int64) {
	if cursor != 0 {
		l.First = filterLink(page, l.Filter)
	}
	if next != 0 {
		l.Next = filterLink(page, l.Filter, "cursor", strconv.FormatInt(next, 10))
	}
}

func (l *listing) status() int {
	if l.Problem != nil {
		return l.Problem.Status
	}
	return http.StatusOK
}

type messagesData struct {
	listing
	Rows        []messageRow
	Buttons     []button
	Suggestions []suggestion
	// OrID is the message that a key such as "#1001" may have meant, or 0.
	OrID int64
}

// WithState is the address of the same search in another state.
func (d messagesData) WithState(state admin.State) string {
	if d.Filter.State, d.Filter.Outcome = state, ""; state == admin.Unsubscribed {
		d.Filter.Group, d.Filter.Pattern = "", ""
	}
	return filterLink("messages", d.Filter)
}

// WithOutcome is the address of the same search among what is done.
func (d messagesData) WithOutcome(outcome admin.Outcome) string {
	d.Filter.State, d.Filter.Outcome = admin.Done, outcome
	return filterLink("messages", d.Filter)
}

// messageRow is a message with those of its deliveries that the filter is about, the
// most telling first.
type messageRow struct {
	admin.Summary
	More int // deliveries left out
	// Failures are the deliveries whose errors are shown, one for each text.
	Failures []admin.Delivery
}

var urgency = []admin.State{admin.Dead, admin.Retrying, admin.Blocked, admin.InFlight, admin.Ready, admin.Scheduled, admin.Done}

func rank(d admin.Delivery) int {
	if d.Outcome == admin.Succeeded {
		return len(urgency)
	}
	return slices.Index(urgency, d.State)
}

func newMessageRow(msg admin.Summary, f admin.Filter) messageRow {
	const most = 3
	// Where the database folds case otherwise than Go, it is better to show too many than none.
	for _, wanted := range []func(admin.Delivery) bool{
		func(d admin.Delivery) bool {
			return d.State == cmp.Or(f.State, d.State) && d.Outcome == cmp.Or(f.Outcome, d.Outcome) &&
				d.Group == cmp.Or(f.Group, d.Group) && d.Pattern == cmp.Or(f.Pattern, d.Pattern)
		},
		func(d admin.Delivery) bool { return strings.Contains(fold(d.LastError), fold(f.Error)) },
	} {
		if slices.ContainsFunc(msg.Deliveries, wanted) {
			msg.Deliveries = slices.DeleteFunc(msg.Deliveries, func(d admin.Delivery) bool { return !wanted(d) })
		}
	}
	slices.SortStableFunc(msg.Deliveries, func(a, b admin.Delivery) int { return rank(a) - rank(b) })
	row := messageRow{Summary: msg, More: max(0, len(msg.Deliveries)-most)}
	row.Deliveries = msg.Deliveries[:len(msg.Deliveries)-row.More]
	for _, d := range row.Deliveries {
		// An error that a success has overcome is news only to a search for it.
		telling := d.LastError != "" && (d.Outcome != admin.Succeeded || f.Error != "")
		if telling && !slices.ContainsFunc(row.Failures, func(shown admin.Delivery) bool { return shown.LastError == d.LastError }) {
			row.Failures = append(row.Failures, d)
		}
	}
	return row
}

func fold(text string) string { return strings.ToLower(strings.ToUpper(text)) }

func (h *Handler) messages(w http.ResponseWriter, r *http.Request, query url.Values) error {
	cursor, err := integer(query, "cursor")
	if err != nil {
		return err
	}
	filter := filterFrom(query)
	if filter.Outcome != "" {
		filter.State = cmp.Or(filter.State, admin.Done)
	}
	var list admin.MessageList
	filter, err = forgivingly(r.Context(), filter, func(ctx context.Context, f admin.Filter) (_ bool, err error) {
		list, err = h.admin.List(ctx, f, admin.Page{Cursor: cursor})
		return len(list.Messages) > 0, err
	})
	data := messagesData{listing: h.listing(r, "Messages", "messages", filter, err)}
	if filter.State == admin.Dead {
		data.Title, data.Section = "Dead letters", "dead"
	}
	data.paginate("messages", cursor, list.Next)
	for _, msg := range list.Messages {
		data.Rows = append(data.Rows, newMessageRow(msg, filter))
	}
	if len(data.Rows) == 0 {
		data.Suggestions = suggestions(filter)
	} else if data.Buttons = data.bulkButtons(filter); strings.HasPrefix(filter.Key, "#") {
		data.OrID = idIn(filter.Key)
	}
	return render(w, data.status(), messagesPage, data)
}

func (h *Handler) blocked(w http.ResponseWriter, r *http.Request, query url.Values) error {
	cursor, err := integer(query, "cursor")
	if err != nil {
		return err
	}
	var list admin.BlockedKeyList
	filter := admin.Filter{Group: query.Get("group"), Pattern: query.Get("pattern"), Key: query.Get("key")}
	filter, err = forgivingly(r.Context(), filter, func(ctx context.Context, f admin.Filter) (_ bool, err error) {
		list, err = h.admin.BlockedKeys(ctx, f, admin.Page{Cursor: cursor})
		return len(list.Keys) > 0, err
	})
	data := struct {
		listing
		List admin.BlockedKeyList
	}{h.listing(r, "Blocked keys", "blocked", filter, err), list}
	data.paginate("blocked", cursor, list.Next)
	return render(w, data.status(), blockedPage, data)
}
