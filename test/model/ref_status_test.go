//go:build model

package model

import "slices"

// The methods here list the true answers, of which there is most often one.

// endings has "" for a delivery whose end is not certain yet.
func (d *delivery) endings() []string {
	switch {
	case d.state == done:
		return d.outcomes
	case d.committed:
		return []string{succeeded}
	case d.doomed:
		return d.withdrawnAs(nil)
	}
	return []string{""}
}

// jobStates is for a job's Status.
func (r *reference) jobStates(d *delivery) []string {
	switch {
	case d.standing(nil) == done:
		return d.endings()
	case d.state == leased:
		return []string{"running"}
	case d.state == dead:
		return []string{"dead"}
	case d.runAt <= r.now:
		return []string{"waiting"}
	}
	return []string{d.delayedAs()}
}

func (d *delivery) delayedAs() string {
	if d.failed {
		return "retrying"
	}
	return "scheduled"
}

// operatorStates is for package admin. A message is shown as blocked only once it has been admitted.
func (r *reference) operatorStates(d *delivery) (states []string) {
	switch {
	case d.state == done || d.doomed:
		return []string{"done"}
	case d.state == leased:
		return []string{"in_flight"}
	case d.state == dead:
		return []string{"dead"}
	case d.runAt <= r.now:
		states = []string{"ready"}
	default:
		states = []string{d.delayedAs()}
	}
	if slices.ContainsFunc(d.rivals(), func(other *delivery) bool { return !d.precedes(other) && (other.state == dead || other.runAt > r.now) }) {
		states = append(states, "blocked")
	}
	return states
}
