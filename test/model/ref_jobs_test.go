//go:build model

package model

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

const (
	succeeded  = "succeeded"
	cancelled  = "cancelled"
	superseded = "superseded"

	debouncePrefix = "$debounce/" + jobName + "/"
)

// request asks for a job to end, if its transaction commits.
type request struct {
	tx      *transaction
	outcome string
	// spare lets the job have one run.
	spare bool
	// tried means that an exchange has tried to make it final while the job was leased.
	tried bool
}

func (q *request) interrupts() bool { return q.outcome != superseded }

func (d *delivery) requestsFor(reader *transaction) []*request {
	return filter(d.requests, func(q *request) bool { return q.tx.visibleTo(reader) })
}

// stopping reports whether a run of the job should be broken off.
func (d *delivery) stopping(reader *transaction) bool {
	return slices.ContainsFunc(d.requestsFor(reader), (*request).interrupts)
}

// mustNotStart is for a job that has just been leased.
func (d *delivery) mustNotStart() bool {
	return slices.ContainsFunc(d.requestsFor(nil), func(q *request) bool { return !q.spare })
}

// withdrawnAs lists the outcomes of the requests by which the job is sure not to succeed.
func (d *delivery) withdrawnAs(reader *transaction) (outcomes []string) {
	for _, q := range d.requestsFor(reader) {
		if d.state == leased && d.doomed && q.interrupts() || d.state != leased && (!q.spare || d.failed) {
			outcomes = append(outcomes, q.outcome)
		}
	}
	return outcomes
}

// standing is the state as an application sees it. A job is done as soon as its end is certain.
func (d *delivery) standing(reader *transaction) state {
	if d == nil || d.committed || len(d.withdrawnAs(reader)) > 0 {
		return done
	}
	return d.state
}

func (d *delivery) wasWithdrawn() bool {
	return slices.Contains(d.outcomes, cancelled) || slices.Contains(d.outcomes, superseded)
}

// endJobs carries out the committed requests for jobs that nobody holds.
func (r *reference) endJobs() {
	for _, m := range r.messages {
		d := m.job
		if d == nil || d.state == leased {
			continue
		}
		outcomes := d.withdrawnAs(nil)
		if d.state != done && len(outcomes) > 0 {
			r.saw(endedParked, outcomes[0] == cancelled)
			r.saw(supersededParked, outcomes[0] == superseded)
			d.state, d.outcomes = done, outcomes
		} else if d.wasWithdrawn() {
			d.outcomes = append(d.outcomes, outcomes...)
		}
		if d.state == done {
			d.requests = filter(d.requests, func(q *request) bool { return !q.tx.visibleTo(nil) })
		}
	}
}

// withdraw is what an exchange does for requests. It dooms the leased jobs that are cancelled,
// unless their handlers are committing.
func (r *reference) withdraw(s *subscription) {
	r.endJobs()
	for _, d := range s.held() {
		for _, q := range d.requestsFor(nil) {
			if q.interrupts() && !q.tried && !d.committing && !d.committed {
				d.doomed = true
				r.saw(endedHeld, true)
			}
			q.tried = true
		}
	}
}

// cancel returns how many of the jobs were unfinished and not already ending.
func (r *reference) cancel(tx *transaction, jobs []*delivery) (found int) {
	for _, d := range jobs {
		if d.standing(tx) != done && d.tx.visibleTo(tx) && !d.stopping(tx) {
			d.requests = append(d.requests, &request{tx: tx, outcome: cancelled})
			found++
		}
	}
	return found
}

type uniqueKey struct {
	latest *delivery
	// earlier are those that were superseded and may yet run.
	earlier []*delivery
	// deadline is when a debounced job must run at the latest, or 0.
	deadline time.Duration
}

func (r *reference) uniqueKey(tx *transaction, name string) uniqueKey {
	if key, locked := tx.uniqueKeys[name]; locked {
		return key
	}
	return r.uniqueKeys[name]
}

// enqueue publishes a job with a unique key, and returns it or the job that holds the key.
func (r *reference) enqueue(tx *transaction, m *message, name string, debounce, maxWait time.Duration) *message {
	key := r.uniqueKey(tx, name)
	tx.uniqueKeys[name] = key
	switch standing := key.latest.standing(tx); {
	case debounce > 0:
		key = r.supersede(tx, key, maxWait)
		m.key, m.dueAt = cmp.Or(m.key, debouncePrefix+name), r.now+debounce
		if key.deadline > 0 {
			m.dueAt = min(m.dueAt, key.deadline)
		}
	case standing == waiting || standing == leased && !key.latest.stopping(tx):
		r.saw(duplicate, true)
		return key.latest.message
	case standing == dead && strings.HasPrefix(key.latest.lane(), debouncePrefix):
		key = r.supersede(tx, key, 0)
	default:
		key.deadline = 0
	}
	r.publish(tx, m)
	key.latest = m.job
	tx.uniqueKeys[name] = key
	return m
}

func (r *reference) supersede(tx *transaction, key uniqueKey, maxWait time.Duration) uniqueKey {
	key.earlier = filter(key.earlier, func(d *delivery) bool { return d.standing(tx) != done })
	standing, spare := key.latest.standing(tx), false
	if standing != done {
		oneWaits := slices.ContainsFunc(key.earlier, func(d *delivery) bool { return d.standing(tx) == waiting })
		spare = standing == leased || key.deadline > 0 && key.deadline <= r.now && !key.latest.failed && !oneWaits
		r.saw(sparedRunning, standing == leased)
		r.saw(sparedOverdue, spare && standing != leased)
		key.latest.requests = append(key.latest.requests, &request{tx: tx, outcome: superseded, spare: spare})
		key.earlier = append(key.earlier, key.latest)
	}
	if maxWait == 0 {
		key.deadline = 0
	} else if standing == done || spare || key.deadline == 0 {
		key.deadline = r.now + maxWait
	}
	return key
}
