package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/internal/publishing"
	"github.com/watermill-outbox/outbox/publisher"
)

// Wait asks again after the first of these, and then less and less often.
const (
	firstWaitPause   = 5 * time.Millisecond
	longestWaitPause = 500 * time.Millisecond
)

// ErrNotFound means that no such job was enqueued, or that retention has deleted it.
var ErrNotFound = errors.New("no such job")

// State is where a job stands. Later releases may add states.
type State string

// The states in which a job will run, or is running.
const (
	// Waiting is due, and waits for a worker or for the earlier jobs of its Key.
	Waiting State = "waiting"
	// Scheduled is delayed, and has not run.
	Scheduled State = "scheduled"
	// Running is held by a worker: it has started, or is about to.
	Running State = "running"
	// Retrying has failed or snoozed, and waits for the time of its next run.
	Retrying State = "retrying"
)

// The states in which a job has ended.
const (
	Succeeded State = "succeeded"
	// Dead runs again only if an operator requeues it.
	Dead      State = "dead"
	Cancelled State = "cancelled"
	// Discarded was dropped by an operator.
	Discarded State = "discarded"
	// Superseded gave way to a later enqueue with [Options.Debounce].
	Superseded State = "superseded"
	// Finished ended before the outbox recorded outcomes: it succeeded or was discarded.
	Finished State = "finished"
)

// Ended reports whether the job will not run again, unless an operator makes it.
func (s State) Ended() bool { return s != Waiting && s != Scheduled && s != Running && s != Retrying }

// Status is a job at one moment.
type Status struct {
	UUID  string `json:"uuid"`
	State State  `json:"state"`
	// RunAt is the earliest time of the next run of a Scheduled or Retrying job.
	RunAt time.Time `json:"run_at,omitzero"`
	// EndedAt is when it ended. It is zero after a success at the first attempt, which is not recorded.
	EndedAt time.Time `json:"ended_at,omitzero"`
	// Error is the last error of a job that has not succeeded, or why it is Dead.
	Error string `json:"error,omitempty"`
	// Failures are its failed attempts, oldest first. A job keeps the first and the latest 24 entries
	// of its history, among which requeues and its end count too.
	Failures []Failure `json:"failures,omitempty"`
	// Progress is the last value given to [SetProgress], by any run, or nil.
	Progress json.RawMessage `json:"progress,omitempty"`
	// Result is what the run that succeeded gave to [SetResult], or nil.
	Result json.RawMessage `json:"result,omitempty"`
}

// Failure is an attempt that ended in an error, a panic or its worker's crash.
type Failure struct {
	// Attempt counts from 1, and again after a requeue.
	Attempt int       `json:"attempt"`
	At      time.Time `json:"at"`
	Error   string    `json:"error"`
	// Worker is the host and the process id, or "" for a worker of the first release.
	Worker string `json:"worker,omitempty"`
}

// Status returns the status of a job that is still retained, or an error that is [ErrNotFound]. It
// reads in the transaction that [Job.Enqueue] would use, if there is one.
func (j *Job[T]) Status(ctx context.Context, pub *publisher.Publisher, ref Ref) (Status, error) {
	status, err := j.spec.status(ctx, pub, ref)
	if err != nil {
		return Status{}, fmt.Errorf("jobs: status of %.120q: %w", j.spec.name, err)
	}
	return status, nil
}

func (s *spec) status(ctx context.Context, pub *publisher.Publisher, ref Ref) (Status, error) {
	job, err := s.resolve(pub, ref)
	if err != nil {
		return Status{}, err
	}
	encoded, err := (*publishing.Publisher)(pub).Status(ctx, job)
	if err != nil {
		return Status{}, err
	} else if encoded == "" {
		return Status{}, ErrNotFound
	}
	// The job's own JSON travels as text, so that a null differs from none.
	var row struct {
		Status
		Progress *string `json:"progress"`
		Result   *string `json:"result"`
	}
	err = json.Unmarshal([]byte(encoded), &row)
	if row.Progress != nil {
		row.Status.Progress = []byte(*row.Progress)
	}
	if row.Result != nil {
		row.Status.Result = []byte(*row.Result)
	}
	return row.Status, err
}

// Wait returns a job's status once it has [State.Ended], within half a second. It polls outside any
// transaction, so the enqueue must have committed. If ctx ends first, it returns the last status that
// it saw, and an error that wraps the context's.
func (j *Job[T]) Wait(ctx context.Context, pub *publisher.Publisher, ref Ref) (Status, error) {
	if pub != nil {
		pub = (*publisher.Publisher)((*publishing.Publisher)(pub).In(nil))
	}
	var last Status
	for pause := firstWaitPause; ; pause = min(pause*3/2, longestWaitPause) {
		status, err := j.spec.status(outbox.WithoutTx(ctx), pub, ref)
		if err == nil {
			if last = status; status.State.Ended() {
				return status, nil
			}
			select {
			case <-time.After(pause):
				continue
			case <-ctx.Done():
			}
		}
		if ctx.Err() != nil {
			err = ctx.Err() // whatever a driver makes of it
		}
		return last, fmt.Errorf("jobs: wait for %.120q: %w", j.spec.name, err)
	}
}
