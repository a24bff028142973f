package faults

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Anomaly is a way in which a history breaks a promise.
type Anomaly string

// The anomalies that Check looks for.
const (
	Lost       Anomaly = "lost"         // a committed message did not reach a group
	Phantom    Anomaly = "phantom"      // a message was delivered that never committed
	Altered    Anomaly = "altered"      // a message arrived with another key
	Early      Anomaly = "early"        // a message ran before its delay was over
	OutOfOrder Anomaly = "out of order" // a message ran before an earlier one of its key was done
	Overlap    Anomaly = "overlap"      // two runs of one key held valid leases at once
	OverLimit  Anomaly = "over limit"   // more runs held valid leases than a limit allows
	NotOnce    Anomaly = "not once"     // a transactional effect is missing or repeated
	Unfenced   Anomaly = "unfenced"     // a run committed after it had failed or lost its lease
	Stuck      Anomaly = "stuck"        // the outbox did not drain

	OverRate     Anomaly = "over rate"     // a span had more starts than a rate allows
	OverAttempts Anomaly = "over attempts" // a message ran more often than its limit allows
	BadCancel    Anomaly = "bad cancel"    // a job went on after its cancel, or the cancel missed it
	FalseOutcome Anomaly = "false outcome" // what the outbox says of a message's end or failures is untrue
	BadBatch     Anomaly = "bad batch"     // a batch was too large, out of order, or committed in part
)

const maxExamples = 5

// Report is the checker's verdict, with figures that show how much the history put to the test.
type Report struct {
	Anomalies map[Anomaly]int
	examples  []string

	Committed     int // messages
	RolledBack    int
	InDoubt       int // messages whose publishers never learnt the outcome
	Runs          int
	Failures      int // runs
	Repeats       int // successful runs beyond one for each message and group
	Effects       int
	ExpiredLeases int

	MostRuns     map[uint8]int // at once, by group with limits
	MostStarts   int           // in one span of a rate
	LastAttempts int
	// LastAttemptsCut are those that never ended, or whose lease expired.
	LastAttemptsCut int
	Cancels         int            // that found their job unfinished
	CancelsOfRuns   int            // of those, the ones whose job had started
	Batches         int            // of several messages
	Outcomes        map[string]int // that were checked
}

func (r *Report) found(anomaly Anomaly, format string, args ...any) {
	if r.Anomalies[anomaly]++; r.Anomalies[anomaly] <= maxExamples {
		r.examples = append(r.examples, string(anomaly)+": "+fmt.Sprintf(format, args...))
	}
}

func (r *Report) String() string {
	lines := []string{fmt.Sprintf(
		"messages: %d committed, %d rolled back, %d in doubt; runs: %d, %d failed, %d repeated; effects: %d; expired leases: %d",
		r.Committed, r.RolledBack, r.InDoubt, r.Runs, r.Failures, r.Repeats, r.Effects, r.ExpiredLeases), fmt.Sprintf(
		"last attempts: %d, %d cut off; cancels: %d, %d of started jobs; batches: %d; outcomes: %v; most starts in a span: %d",
		r.LastAttempts, r.LastAttemptsCut, r.Cancels, r.CancelsOfRuns, r.Batches, r.Outcomes, r.MostStarts)}
	for _, anomaly := range slices.Sorted(maps.Keys(r.Anomalies)) {
		lines = append(lines, fmt.Sprintf("%d × %s", r.Anomalies[anomaly], anomaly))
	}
	return strings.Join(append(lines, r.examples...), "\n")
}
