package dashboard

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/wire"
)

var (
	messagesPage = parsePage("messages")
	blockedPage  = parsePage("blocked")
)

func init() {
	routes["messages"] = (*Handler).messages
	routes["blocked"] = (*Handler).blocked
	routes["find"] = (*Handler).find
}

func filterFrom(query url.Values) admin.Filter {
	return admin.Filter{
		State: admin.State(query.Get("state")), Topic: query.Get("topic"), Group: query.Get("group"), Pattern: query.Get("pattern"),
		Key: query.Get("key"), UUID: strings.TrimSpace(query.Get("uuid")), Error: query.Get("error"),
	}
}

// filterLink is the address of a page with a filter and further pairs of parameters.
func filterLink(page string, f admin.Filter, more ...string) string {
	return link(page, append([]string{
		"state", string(f.State), "topic", f.Topic, "group", f.Group, "pattern", f.Pattern, "key", f.Key, "uuid", f.UUID, "error", f.Error,
	}, more...)...)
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

func (h *Handler) listing(r *http.Request, title, section string, f admin.Filter) listing {
	return listing{frame: h.frame(r, title, section), Filter: f, Narrowed: f.Topic+f.Group+f.Pattern+f.Key+f.UUID+f.Error != ""}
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
	Rows    []messageRow
	Buttons []button
}

// WithState is the address of the same search in another state.
func (d messagesData) WithState(state admin.State) string {
	if d.Filter.State = state; state == admin.Unsubscribed {
		d.Filter.Group, d.Filter.Pattern = "", ""
	}
	return filterLink("messages", d.Filter)
}

// messageRow is a message with those of its deliveries that the filter is about, the
// most telling first.
type messageRow struct {
	admin.Summary
	More  int // deliveries left out
	Error string
}

var urgency = []admin.State{admin.Dead, admin.Retrying, admin.Blocked, admin.InFlight, admin.Ready, admin.Scheduled, admin.Done}

func newMessageRow(msg admin.Summary, f admin.Filter) messageRow {
	const most = 3
	msg.Deliveries = slices.DeleteFunc(msg.Deliveries, func(d admin.Delivery) bool {
		return d.State != cmp.Or(f.State, d.State) || d.Group != cmp.Or(f.Group, d.Group) || d.Pattern != cmp.Or(f.Pattern, d.Pattern)
	})
	slices.SortStableFunc(msg.Deliveries, func(a, b admin.Delivery) int {
		return slices.Index(urgency, a.State) - slices.Index(urgency, b.State)
	})
	row := messageRow{Summary: msg, More: max(0, len(msg.Deliveries)-most)}
	for _, d := range msg.Deliveries {
		row.Error = cmp.Or(row.Error, d.LastError)
	}
	row.Deliveries = msg.Deliveries[:len(msg.Deliveries)-row.More]
	return row
}

func (h *Handler) messages(w http.ResponseWriter, r *http.Request, query url.Values) error {
	cursor, err := integer(query, "cursor")
	if err != nil {
		return err
	}
	filter := filterFrom(query)
	data := messagesData{listing: h.listing(r, "Messages", "messages", filter)}
	if filter.State == admin.Dead {
		data.Title, data.Section = "Dead letters", "dead"
	}
	list, err := h.admin.List(r.Context(), filter, admin.Page{Cursor: cursor})
	if err != nil {
		data.Problem = h.problem(r, err)
	}
	data.paginate("messages", cursor, list.Next)
	for _, msg := range list.Messages {
		data.Rows = append(data.Rows, newMessageRow(msg, filter))
	}
	if len(data.Rows) > 0 {
		data.Buttons = data.bulkButtons(filter)
	}
	return render(w, data.status(), messagesPage, data)
}

func (h *Handler) blocked(w http.ResponseWriter, r *http.Request, query url.Values) error {
	cursor, err := integer(query, "cursor")
	if err != nil {
		return err
	}
	filter := admin.Filter{Group: query.Get("group"), Pattern: query.Get("pattern"), Key: query.Get("key")}
	data := struct {
		listing
		List admin.BlockedKeyList
	}{listing: h.listing(r, "Blocked keys", "blocked", filter)}
	if data.List, err = h.admin.BlockedKeys(r.Context(), filter, admin.Page{Cursor: cursor}); err != nil {
		data.Problem = h.problem(r, err)
	}
	data.paginate("blocked", cursor, data.List.Next)
	return render(w, data.status(), blockedPage, data)
}

// find takes whatever an operator has in hand: a UUID, a key, or # and a message's id.
func (h *Handler) find(w http.ResponseWriter, r *http.Request, query url.Values) error {
	text := strings.TrimSpace(query.Get("q"))
	if id, ok := strings.CutPrefix(text, "#"); ok && id != "" && strings.Trim(id, "0123456789") == "" {
		return redirect(w, "message?id="+id)
	}
	if text != "" && len(text) <= wire.MaxUUID {
		list, err := h.admin.List(r.Context(), admin.Filter{UUID: text}, admin.Page{Limit: 2})
		switch {
		case err != nil:
			return err
		case len(list.Messages) == 1:
			return redirect(w, "message?id="+strconv.FormatInt(list.Messages[0].ID, 10))
		case len(list.Messages) > 1:
			return redirect(w, "messages?uuid="+url.QueryEscape(text))
		}
	}
	return redirect(w, "messages?key="+url.QueryEscape(text))
}
