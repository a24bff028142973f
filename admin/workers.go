package admin

import (
	"context"
	"time"

	"github.com/watermill-outbox/outbox/internal/store/operator"
)

// Worker holds messages of a subscription. An idle one leaves no trace.
type Worker struct {
	// Name says which host and process it is. A worker of the first release has none.
	Name string `json:"name"`
	// ExpiresAt is when others take its messages over, unless it renews its lease.
	ExpiresAt time.Time `json:"expires_at"`
	// Slow counts the runs that had lasted 5s when it last called the database, which it does
	// every third of its lease at least. SlowRuns has up to 8 of them, the oldest first.
	Slow     int   `json:"slow"`
	SlowRuns []Run `json:"slow_runs,omitempty"`
}

// Run is a handler at work on a message.
type Run struct {
	MessageID int64     `json:"message_id"`
	StartedAt time.Time `json:"started_at"`
	// ProgressAt is when this run of a job last reported its progress, if it has.
	ProgressAt time.Time `json:"progress_at,omitzero"`
}

// Workers lists those of one subscription, in order of name.
func (a *Admin) Workers(ctx context.Context, ref Ref) ([]Worker, error) {
	const action = "list workers"
	sub, err := a.resolve(ctx, ref)
	if err != nil {
		return nil, failure(action, err)
	}
	workers := []Worker{}
	err = a.inspect(ctx, func(in *operator.Inspection) error {
		leases, err := in.Leases(ctx, sub.ID)
		for _, lease := range leases {
			workers = append(workers, workerOf(lease))
		}
		return err
	})
	return workers, failure(action, err)
}

func workerOf(lease operator.LeaseRow) Worker {
	w := Worker{Name: lease.Worker, ExpiresAt: lease.ExpiresAt, Slow: lease.Slow}
	for i, id := range lease.IDs {
		run := Run{MessageID: id, StartedAt: lease.StartedAt[i]}
		if at := lease.ProgressAt[i]; at != nil {
			run.ProgressAt = *at
		}
		w.SlowRuns = append(w.SlowRuns, run)
	}
	return w
}
