package dashboard

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/wire"
)

func init() { routes["find"] = (*Handler).find }

// find takes whatever an operator has in hand: a UUID, a key, or a message's id. A key comes
// before an id, since "#1001" may well be an order's, and its list links to the other.
func (h *Handler) find(w http.ResponseWriter, r *http.Request, query url.Values) error {
	typed := query.Get("q")
	text := strings.TrimSpace(typed)
	if text == "" {
		return redirect(w, "messages")
	}
	var guesses []admin.Filter
	if len(text) <= wire.MaxUUID {
		guesses = append(guesses, admin.Filter{UUID: text})
	}
	if typed != text && len(typed) <= wire.MaxKey {
		guesses = append(guesses, admin.Filter{Key: typed})
	}
	guesses = append(guesses, admin.Filter{Key: text})
	if id := idIn(text); id != 0 {
		guesses = append(guesses, admin.Filter{IDs: []int64{id}})
	}
	for _, guess := range guesses {
		list, err := h.admin.List(r.Context(), guess, admin.Page{Limit: 2})
		switch {
		case err != nil:
			return err
		case len(list.Messages) == 1 && guess.Key == "":
			return redirect(w, "message?id="+strconv.FormatInt(list.Messages[0].ID, 10))
		case len(list.Messages) > 0:
			return redirect(w, filterLink("messages", guess))
		}
	}
	return redirect(w, filterLink("messages", admin.Filter{Key: text}))
}

// idIn reads "#12" or "12", and returns 0 for other text.
func idIn(text string) int64 {
	id, err := strconv.ParseUint(strings.TrimPrefix(text, "#"), 10, 63)
	if err != nil {
		return 0
	}
	return int64(id)
}

// forgivingly searches by a filter, and if that finds nothing, without the spaces that a paste
// leaves around its fields. They are tried first because a name may really have them. It returns
// the filter of the last search.
func forgivingly(ctx context.Context, f admin.Filter, search func(context.Context, admin.Filter) (found bool, err error)) (admin.Filter, error) {
	found, err := search(ctx, f)
	if found || (err != nil && !errors.Is(err, admin.ErrNotFound)) {
		return f, err
	}
	trimmed := false
	for _, field := range []*string{&f.Topic, &f.Group, &f.Pattern, &f.Key, &f.UUID, &f.Tenant, &f.Error} {
		if text := strings.TrimSpace(*field); text != *field {
			*field, trimmed = text, true
		}
	}
	if trimmed {
		_, err = search(ctx, f)
	}
	return f, err
}

// suggestion is another search to try.
type suggestion struct{ Label, Link string }

// suggestions widen a search that found nothing, or read its text another way.
func suggestions(f admin.Filter) (all []suggestion) {
	try := func(label string, change func(*admin.Filter)) {
		other := f
		change(&other)
		all = append(all, suggestion{label, filterLink("messages", other)})
	}
	quote := func(text string) string { return "“" + line(40, text) + "”" }
	if f.State != "" || f.Outcome != "" {
		try("Look in every state", func(o *admin.Filter) { o.State, o.Outcome = "", "" })
	}
	if f.Group+f.Pattern != "" {
		try("Look in every subscription", func(o *admin.Filter) { o.Group, o.Pattern = "", "" })
	}
	if part := strings.Trim(f.Topic, "*"); part != "" && f.Topic != "*"+part+"*" {
		try("Topics that contain "+quote(part), func(o *admin.Filter) { o.Topic = "*" + part + "*" })
	}
	if f.Key != "" && f.Topic == "" && len(f.Key)+2 <= wire.MaxTopic {
		try("Topics that contain "+quote(f.Key), func(o *admin.Filter) { o.Key, o.Topic = "", "*"+f.Key+"*" })
	}
	if f.Key != "" && f.Error == "" {
		try("Errors that contain "+quote(f.Key), func(o *admin.Filter) { o.Key, o.Error = "", f.Key })
	}
	if f.Key != "" && f.Tenant == "" && len(f.Key) <= wire.MaxTenant {
		try("The tenant "+quote(f.Key), func(o *admin.Filter) { o.Key, o.Tenant = "", f.Key })
	}
	if f.UUID != "" && f.Key == "" {
		try("The key "+quote(f.UUID), func(o *admin.Filter) { o.UUID, o.Key = "", f.UUID })
	}
	return all
}
