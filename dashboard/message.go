package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/watermill-outbox/outbox/admin"
)

var messagePage = parsePage("message")

func init() {
	routes["message"] = (*Handler).message
	routes["payload"] = (*Handler).download
}

func (h *Handler) load(r *http.Request, query url.Values) (admin.Message, error) {
	id, err := integer(query, "id")
	if err != nil {
		return admin.Message{}, err
	}
	return h.admin.Message(r.Context(), id)
}

func (h *Handler) message(w http.ResponseWriter, r *http.Request, query url.Values) error {
	msg, err := h.load(r, query)
	if err != nil {
		return err
	}
	deliveries, err := h.viewDeliveries(r.Context(), msg)
	if err != nil {
		return err
	}
	data := messageData{
		frame: h.frame(r, fmt.Sprint("Message #", msg.ID), "messages"), Message: msg, Deliveries: deliveries, Payload: viewPayload(msg.Payload),
	}
	if msg.Result != nil {
		data.Reports = append(data.Reports, jobReport{"Result", viewPayload(msg.Result)})
	}
	if msg.Progress != nil {
		data.Reports = append(data.Reports, jobReport{"Progress", viewPayload(msg.Progress)})
	}
	return render(w, http.StatusOK, messagePage, data)
}

type messageData struct {
	frame
	Message    admin.Message
	Deliveries []deliveryView
	Reports    []jobReport
	Payload    payloadView
}

// jobReport is a job's progress or result.
type jobReport struct {
	Title string
	payloadView
}

// Unqueued reports a job that waits for its queue's first worker.
func (d messageData) Unqueued() bool {
	return isJob(d.Message.Topic) && !slices.ContainsFunc(d.Deliveries, func(v deliveryView) bool { return isQueue(v.Ref) })
}

// UnqueuedButtons offers the actions on such a job.
func (d messageData) UnqueuedButtons() []button {
	return d.DeliveryButtons(d.Message.ID, admin.Delivery{State: admin.Unsubscribed})
}

// deliveryView is a delivery with its history, and with what keeps it from running.
type deliveryView struct {
	admin.Delivery
	Timeline []timelineEntry
	// Subscription is nil for a job that ended before its queue had one.
	Subscription *admin.Subscription
	Unattended   bool
	// Delayed is set if it waits for a time, whatever else it waits for.
	Delayed bool
	// Blocker is the address of what it waits behind, if it is blocked.
	Blocker string
}

type timelineEntry struct {
	admin.HistoryEntry
	// Repeats is set if its error is the one that the page showed last.
	Repeats bool
}

// Label names the kind.
func (e timelineEntry) Label() string { return label(admin.State(e.Kind)) }

func (h *Handler) viewDeliveries(ctx context.Context, msg admin.Message) ([]deliveryView, error) {
	list, err := h.admin.Subscriptions(ctx)
	if err != nil {
		return nil, err
	}
	subscriptions := make(map[admin.Ref]*admin.Subscription, len(list))
	for _, sub := range list {
		subscriptions[sub.Ref] = &sub
	}
	histories := map[admin.Ref][]admin.HistoryEntry{}
	for _, e := range msg.History {
		histories[e.Ref] = append(histories[e.Ref], e)
	}
	unattended := sync.OnceValue(func() map[admin.Ref]bool { return h.unattended(ctx) })

	views := make([]deliveryView, len(msg.Deliveries))
	for i, d := range msg.Deliveries {
		if d.Outcome == admin.Succeeded {
			d.LastError = "" // it belongs in the timeline, where it alarms nobody
		}
		v := deliveryView{
			Delivery: d, Timeline: timeline(histories[d.Ref], d.LastError), Subscription: subscriptions[d.Ref], Delayed: d.DueAt.After(time.Now()),
		}
		v.Unattended = d.State != admin.Done && unattended()[d.Ref]
		if d.State == admin.Blocked {
			key := msg.Key
			if v.Subscription != nil && v.Subscription.Serial {
				key = "" // it is blocked as a whole
			}
			v.Blocker = link("blocked", "group", d.Group, "pattern", d.Pattern, "key", key)
		}
		views[i] = v
	}
	// A message may have a thousand deliveries, of which one needs a look.
	slices.SortStableFunc(views, func(a, b deliveryView) int { return rank(a.Delivery) - rank(b.Delivery) })
	return views, nil
}

// timeline marks the errors that need not be shown again. shown is the one above the first entry.
func timeline(history []admin.HistoryEntry, shown string) []timelineEntry {
	entries := make([]timelineEntry, len(history))
	for i, e := range history {
		entries[i] = timelineEntry{e, e.Error != "" && e.Error == shown}
		shown = cmp.Or(e.Error, shown)
	}
	return entries
}

// unattended lists the subscriptions that have no consumer. That takes the overview's counts, and a
// message's page does without if those are slow.
func (h *Handler) unattended(ctx context.Context) map[admin.Ref]bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	found := map[admin.Ref]bool{}
	if reading, err := h.monitor.read(ctx); err == nil {
		for _, sub := range reading.stats.Subscriptions {
			found[sub.Ref] = sub.Unattended
		}
	}
	return found
}

// download sends a payload's exact bytes, in a form that no browser displays.
func (h *Handler) download(w http.ResponseWriter, r *http.Request, query url.Values) error {
	msg, err := h.load(r, query)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="message-%d.bin"`, msg.ID))
	w.Header().Set("Content-Length", strconv.Itoa(len(msg.Payload)))
	_, _ = w.Write(msg.Payload) // fails only if the viewer has gone
	return nil
}
