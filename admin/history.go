package admin

import (
	"context"
	"time"

	"github.com/watermill-outbox/outbox/internal/store/operator"
)

// Outcome is how a delivery that is [Done] ended.
type Outcome string

// The outcomes.
const (
	// Succeeded was acked by its handler.
	Succeeded Outcome = "succeeded"
	// Discarded was dropped by an operator.
	Discarded Outcome = "discarded"
	// Cancelled is a job that the application or an operator called off.
	Cancelled Outcome = "cancelled"
	// Superseded is a debounced job whose place a later one took.
	Superseded Outcome = "superseded"
)

// Outcomes lists every outcome, in the order in which they are shown.
func Outcomes() []Outcome { return []Outcome{Succeeded, Discarded, Cancelled, Superseded} }

// HistoryEntry is one thing that happened to a message in a subscription. A success with nothing
// before it has no entry, and neither has a snooze.
type HistoryEntry struct {
	Ref
	At time.Time `json:"at"`
	// Kind is "failed" or "crashed" for a run, "requeued" or "replayed" for a new start, or an
	// [Outcome]. Later releases may add kinds.
	Kind string `json:"kind"`
	// Attempt is the number of the run that the entry is about, or 0.
	Attempt int `json:"attempt,omitempty"`
	// By is the worker or the [Options.By] of the operator, if that is known.
	By    string `json:"by,omitempty"`
	Error string `json:"error,omitempty"`
	// Dropped counts the entries just before this one that are no longer kept. A delivery keeps
	// its first and its latest 24.
	Dropped int `json:"dropped,omitempty"`
}

func history(ctx context.Context, in *operator.Inspection, id int64) ([]HistoryEntry, error) {
	rows, err := in.History(ctx, id)
	entries := make([]HistoryEntry, len(rows))
	for i, row := range rows {
		entries[i] = HistoryEntry{
			Ref: Ref{row.Group, row.Pattern}, At: row.At, Kind: row.Kind, Attempt: row.Attempt, By: row.By, Error: row.Error, Dropped: row.Dropped,
		}
	}
	return entries, err
}
