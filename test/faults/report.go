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
	// MostLimitedRuns is the most that a group with limits had at once.
	MostLimitedRuns int
}

func (r *Report) found(anomaly Anomaly, format string, args ...any) {
	if r.Anomalies[anomaly]++; r.Anomalies[anomaly] <= maxExamples {
		r.examples = append(r.examples, string(anomaly)+": "+fmt.Sprintf(format, args...))
	}
}

func (r *Report) String() string {
	lines := []string{fmt.Sprintf(
		"messages: %d committed, %d rolled back, %d in doubt; runs: %d, %d failed, %d repeated; effects: %d; expired leases: %d",
		r.Committed, r.RolledBack, r.InDoubt, r.Runs, r.Failures, r.Repeats, r.Effects, r.ExpiredLeases)}
	for _, anomaly := range slices.Sorted(maps.Keys(r.Anomalies)) {
		lines = append(lines, fmt.Sprintf("%d × %s", r.Anomalies[anomaly], anomaly))
	}
	return strings.Join(append(lines, r.examples...), "\n")
}
