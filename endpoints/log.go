package endpoints

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/watermill-outbox/outbox/internal/store"
)

const defaultPage, maxPage = 50, 1000

// State is where a delivery stands. Later releases may add states.
type State string

// The states.
const (
	// Pending is being sent, or will be.
	Pending State = "pending"
	// Delivered was answered with a 2xx status.
	Delivered State = "delivered"
	// Failed has had all its attempts. The later events of its key go on without it.
	Failed State = "failed"
	// Dropped was ended by [Sender.Drop], by an operator, or because its endpoint was deleted.
	Dropped State = "dropped"
)

// Delivery is one event on its way to one endpoint. All of it may be shown to that endpoint's customer.
type Delivery struct {
	// ID names it for [Sender.Resend] and [Page.Before].
	ID int64 `json:"id"`
	// EventID is the event's UUID, which requests carry as their id.
	EventID     string    `json:"event_id"`
	Topic       string    `json:"topic"`
	PublishedAt time.Time `json:"published_at"`
	// Test is true if [Sender.Test] made it.
	Test  bool  `json:"test,omitempty"`
	State State `json:"state"`
	// NextAt is the earliest time of the next attempt, if that is in the future.
	NextAt time.Time `json:"next_at,omitzero"`
	// Attempts has the first and up to 24 of the latest, oldest first.
	Attempts []Attempt `json:"attempts,omitempty"`
}

// Attempt is one request. It has a Status or an Error.
type Attempt struct {
	At       time.Time     `json:"at"`
	Duration time.Duration `json:"duration_ns"`
	Status   int           `json:"status,omitempty"`
	// Reply is the first 512 bytes of the reply's body, with the endpoint's secrets hidden. A customer
	// wrote it, so escape it wherever it is shown.
	Reply string `json:"reply,omitempty"`
	// Error says why there was no reply.
	Error string `json:"error,omitempty"`
}

func (a attempt) public() Attempt {
	return Attempt{At: a.At, Duration: time.Duration(a.Microseconds) * time.Microsecond, Status: a.Status, Reply: a.Reply, Error: a.Error}
}

// Page picks a part of a log. The zero value is the newest 50 deliveries.
type Page struct {
	// Before is the ID of the last delivery on the page before.
	Before int64
	// Size is the most deliveries on the page, up to 1,000. A shorter page is the last.
	Size int
}

// Log returns a page of an endpoint's deliveries, newest first. It reaches as far back as the outbox's retention.
func (s *Sender) Log(ctx context.Context, endpoint string, page Page) ([]Delivery, error) {
	err := checkID(endpoint)
	if page.Before < 0 || page.Size < 0 || page.Size > maxPage {
		err = fmt.Errorf("the Page has Before %d and Size %d: neither may be negative, and the Size is at most %d", page.Before, page.Size, maxPage)
	}
	var deliveries []Delivery
	if err == nil {
		deliveries, err = s.read(ctx, prefixOf(endpoint), page)
	}
	if err != nil {
		return nil, fmt.Errorf("endpoints: read the log: %w", err)
	}
	return deliveries, nil
}

func (s *Sender) jobsOf(prefix string) store.Endpoint {
	return store.Endpoint{Topic: s.delivery.Topic(), Prefix: prefix}
}

func (s *Sender) read(ctx context.Context, prefix string, page Page) ([]Delivery, error) {
	encoded, err := s.store.EndpointLog(ctx, s.pool, s.jobsOf(prefix), page.Before, cmp.Or(page.Size, defaultPage))
	if err != nil {
		return nil, err
	}
	var rows []logRow
	if err := json.Unmarshal([]byte(cmp.Or(encoded, "[]")), &rows); err != nil {
		return nil, err
	}
	deliveries := make([]Delivery, len(rows))
	for i := range rows {
		deliveries[i] = rows[i].public()
	}
	return deliveries, nil
}

// logRow is what the SQL function endpoint_log says of a job.
type logRow struct {
	ID       int64     `json:"id"`
	UUID     string    `json:"uuid"`
	Label    label     `json:"metadata"`
	State    string    `json:"state"`
	Outcome  string    `json:"outcome"`
	DueAt    time.Time `json:"due_at"`
	Attempts []struct {
		At     time.Time `json:"at"`
		Detail *attempt  `json:"detail"`
	} `json:"attempts"`
}

func (r *logRow) public() Delivery {
	d := Delivery{ID: r.ID, EventID: r.UUID, Topic: r.Label.Topic, PublishedAt: r.Label.Time, Test: r.Label.TestOf != "", NextAt: r.DueAt}
	for _, entry := range r.Attempts {
		crash := &attempt{At: entry.At, Error: "the sender was interrupted, and the request may have been made"}
		d.Attempts = append(d.Attempts, cmp.Or(entry.Detail, crash).public())
	}
	switch {
	case r.State == "dead", d.Test && r.Outcome == "discarded" && len(d.Attempts) > 0:
		d.State = Failed
	case r.State != "":
		d.State = Pending
	case r.Outcome == "succeeded":
		d.State = Delivered
	default:
		d.State = Dropped
	}
	return d
}
