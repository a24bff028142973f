package admin

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/watermill-outbox/outbox/internal/store/operator"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/internal/words"
)

// This file and judgejobs.go are the one judgement of health. It does no I/O and remembers nothing.

const (
	// unattendedAfter is far longer than any worker with room takes to notice new work.
	unattendedAfter = 30 * time.Second
	// Failures are no blip once failingRuns of them have led to no success for failingAfter.
	failingAfter = 30 * time.Second
	failingRuns  = 2
	blockedAfter = 45 * time.Second
	laggingAfter = time.Minute
	// Workers report no run that is shorter than minHangAfter.
	defaultHangAfter, minHangAfter = 45 * time.Second, 5 * time.Second
	// maxFailingTopics bounds a subscription's problems, since a topic may have an id in it.
	maxFailingTopics = 5
)

// evidence is what one snapshot says of a subscription.
type evidence struct {
	SubscriptionStats
	now       time.Time
	hangAfter time.Duration
	row       operator.SubscriptionRow
	tenancy   operator.Tenancy
	setbacks  []operator.Setback
	topics    []operator.FailingTopic
	jams      []operator.Jam
	workers   []Worker
}

// rules each find one kind of problem.
var rules = []func(*evidence) []Problem{
	(*evidence).noConsumer, (*evidence).destinationsDown, (*evidence).failing, (*evidence).hanging,
	(*evidence).unknownJobs, (*evidence).blocked, (*evidence).dead, (*evidence).lagging, (*evidence).paused,
	(*evidence).tenantsPaused,
}

// judge returns every problem, the worst first.
func judge(now time.Time, subscriptions []*evidence, unsubscribed map[string]operator.Tally, schedules []operator.ScheduleRow) []Problem {
	problems, blocked := []Problem{}, map[Ref]int64{}
	for _, e := range subscriptions {
		blocked[e.Ref] = e.Blocked
		for _, rule := range rules {
			for _, p := range rule(e) {
				p.Ref = e.Ref
				problems = append(problems, p)
			}
		}
	}
	problems = append(append(problems, judgeUnsubscribed(now, unsubscribed)...), judgeSchedules(now, schedules)...)
	sortProblems(problems, blocked)
	return problems
}

func messages(n int64) string { return words.Plural(n, "message") }

func (e *evidence) age(since time.Time) float64 { return max(e.now.Sub(since).Seconds(), 0) }

func (e *evidence) lasted(since time.Time, d time.Duration) bool { return e.now.Sub(since) >= d }

// unattended is true if a live worker would have taken something. offeredAt is when it first could
// have: a delivery that came due, a message in the log, or an expired lease.
func unattended(now time.Time, sub operator.SubscriptionRow, offeredAt time.Time) bool {
	old := func(t time.Time) bool { return now.Sub(t) >= unattendedAfter }
	return !sub.Paused && sub.Workers == 0 && old(offeredAt) && old(sub.MovedAt) && old(sub.ResumedAt)
}

func (e *evidence) noConsumer() []Problem {
	if !e.Unattended {
		return nil
	}
	age := e.OldestUnheldSeconds
	if e.row.LeaseExpiry != nil {
		age = max(age, e.age(*e.row.LeaseExpiry))
	}
	return []Problem{{
		Kind: ProblemNoConsumer, Severity: Critical, Count: e.Kept, AgeSeconds: age,
		Text: fmt.Sprintf("has no consumer, is %s behind, and keeps %s from cleanup", words.Seconds(age), messages(e.Kept)),
	}}
}

func (e *evidence) paused() []Problem {
	if !e.Paused {
		return nil
	}
	return []Problem{{
		Kind: ProblemPaused, Severity: Warning, Count: e.Ready, AgeSeconds: e.OldestReadySeconds,
		Text: fmt.Sprintf("is paused, with %s ready", messages(e.Ready)),
	}}
}

func (e *evidence) tenantsPaused() []Problem {
	i := slices.IndexFunc(e.tenancy.Tenants, func(t operator.TenantTally) bool { return t.Paused })
	if i < 0 {
		return nil
	}
	p := Problem{Kind: ProblemTenantPaused, Severity: Notice, Subject: e.tenancy.Tenants[i].Name, Count: e.Held.TenantPaused}
	for _, t := range e.tenancy.Ready {
		if firstHold(t.OwnHold, t.HeadHold) == HoldTenantPaused {
			p.AgeSeconds = max(p.AgeSeconds, e.age(t.DueSince))
		}
	}
	who := fmt.Sprintf("tenant %q", p.Subject)
	if others := e.tenancy.Paused - 1; others > 0 {
		who += " and " + words.Plural(others, "other")
	}
	p.Text = fmt.Sprintf("has %s paused, with %s held", who, messages(p.Count))
	return []Problem{p}
}

func (e *evidence) dead() (problems []Problem) {
	for _, s := range e.setbacks {
		if s.Kind != operator.Dead {
			continue
		}
		p := Problem{
			Kind: ProblemDead, Severity: Critical, Count: s.Count, AgeSeconds: e.age(s.FirstAt), MessageID: s.Newest, Error: s.Error,
			Text: "has " + words.Plural(s.Count, "dead letter") + e.andBlocked(),
		}
		if s.Label == wire.EndpointLabel { // a customer's to resend, and nobody's to be woken for
			p.Severity, p.Subject, p.Text = Notice, "endpoints", "has "+words.Plural(s.Count, "dead letter")+" that customers' endpoints did not take"
		}
		problems = append(problems, p)
	}
	return problems
}

// andBlocked adds the subscription's blocked messages to a text, and does not blame its problem
// for them all if they may have other causes.
func (e *evidence) andBlocked() string {
	blocked := words.Plural(e.Blocked, "blocked message")
	switch {
	case e.Blocked == 0:
		return ""
	case slices.ContainsFunc(e.setbacks, func(s operator.Setback) bool { return s.Kind != e.setbacks[0].Kind }):
		return ", and " + blocked + " in all"
	}
	return " and " + blocked
}

// destination sums up what waits for one of a forwarder's destinations.
type destination struct {
	count, released   int64
	firstAt, dueSince time.Time
	// failure is the latest setback that was not for lack of room. It has no Count if there is none.
	failure operator.Setback
	lasting bool
}

func (e *evidence) destinations() map[string]destination {
	all := map[string]destination{}
	for _, s := range e.setbacks {
		wait, ok := wire.ParseWait(s.Label)
		if !ok {
			continue
		}
		d, known := all[wait.Destination]
		if !known {
			d.firstAt, d.dueSince = s.FirstAt, s.DueSince
		}
		d.count, d.released, d.lasting = d.count+s.Count, d.released+s.Released, d.lasting || wait.Lasting
		d.firstAt, d.dueSince = earlier(d.firstAt, s.FirstAt), earlier(d.dueSince, s.DueSince)
		if !wait.Busy && s.LastAt.After(d.failure.LastAt) {
			d.failure = s
		}
		all[wait.Destination] = d
	}
	return all
}

// down trusts the forwarder's mark while its probes keep failing. When none has for a while, the
// destination has recovered if its messages are on their way. Otherwise it has asked for a long
// wait, or its forwarder has stopped, or its one probe hangs.
func (e *evidence) down(d destination) bool {
	switch {
	case d.failure.Count == 0:
		return false
	case !e.lasted(d.failure.LastAt, failingAfter):
		return d.lasting
	}
	return d.released == 0 || (d.released == 1 && slices.ContainsFunc(e.workers, func(w Worker) bool { return w.Slow > 0 }))
}

func (e *evidence) destinationsDown() (problems []Problem) {
	all := e.destinations()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if d := all[name]; !e.Paused && e.down(d) {
			age := e.age(d.dueSince)
			problems = append(problems, Problem{
				Kind: ProblemDestinationDown, Severity: Critical, Subject: name, Count: d.count, AgeSeconds: age,
				MessageID: d.failure.Newest, Error: d.failure.Error,
				Text: fmt.Sprintf("cannot deliver to destination %q, with %s held for up to %s%s", name, messages(d.count), words.Seconds(age), e.andBlocked()),
			})
		}
	}
	return problems
}

// everyRunFails goes by the messages too. The subscription's count of failed runs ends only with a
// success, and so outlives messages that were discarded or have died.
func (e *evidence) everyRunFails() (since time.Time, fails bool) {
	if e.row.FailingSince == nil || e.row.FailedRuns < failingRuns {
		return since, false
	}
	since = e.now
	for _, t := range e.topics {
		since, fails = earlier(since, t.Since), fails || !t.Recovering
	}
	if e.row.FailingSince.After(since) {
		since = *e.row.FailingSince
	}
	return since, fails && e.lasted(since, failingAfter)
}

func (e *evidence) failing() (problems []Problem) {
	if e.Paused {
		return nil
	}
	if since, fails := e.everyRunFails(); fails {
		failed := e.setbacks[slices.IndexFunc(e.setbacks, func(s operator.Setback) bool { return s.Kind == operator.Failed })]
		return []Problem{{
			Kind: ProblemFailing, Severity: Critical, Count: failed.Count, AgeSeconds: e.age(since), MessageID: e.topics[0].Latest, Error: e.topics[0].Error,
			Text: fmt.Sprintf("has failed every run for %s, with %s to retry%s", words.Seconds(e.age(since)), messages(failed.Count), e.andBlocked()),
		}}
	}
	for _, t := range e.topics {
		if t.Runs >= failingRuns && e.lasted(t.Since, failingAfter) && !t.Recovering && !t.Overtaken && len(problems) < maxFailingTopics {
			problems = append(problems, Problem{
				Kind: ProblemFailing, Severity: Critical, Subject: t.Topic, Count: t.Count, AgeSeconds: e.age(t.Since), MessageID: t.Latest, Error: t.Error,
				Text: fmt.Sprintf("has kept failing on %q for %s, with %s to retry", t.Topic, words.Seconds(e.age(t.Since)), messages(t.Count)),
			})
		}
	}
	return problems
}

func (e *evidence) hanging() []Problem {
	p, worker := Problem{Kind: ProblemHanging, Severity: Critical}, ""
	for _, w := range e.workers {
		hung := 0
		for _, run := range w.SlowRuns {
			silence := min(e.age(run.StartedAt), e.age(run.ProgressAt))
			if silence < e.hangAfter.Seconds() {
				continue
			}
			if hung++; silence > p.AgeSeconds {
				p.AgeSeconds, p.MessageID, worker = silence, run.MessageID, w.Name
			}
		}
		if hung == len(w.SlowRuns) { // then so, most likely, do those that it has not listed
			hung = w.Slow
		}
		p.Count += int64(hung)
	}
	if p.MessageID == 0 {
		return nil
	}
	p.Text = fmt.Sprintf("has %s, with no sign of progress for up to %s in worker %q",
		words.Plural(p.Count, "hanging handler"), words.Seconds(p.AgeSeconds), worker)
	return []Problem{p}
}

// blocked leaves out the keys behind a delayed message, which are meant to wait, and those that
// another problem explains.
func (e *evidence) blocked() (problems []Problem) {
	if _, explained := e.everyRunFails(); explained || e.Paused {
		return nil
	}
	for _, jam := range e.jams {
		p := Problem{
			Kind: ProblemBlocked, Severity: Critical, Subject: jam.Lane, Count: jam.Waiting, AgeSeconds: e.age(jam.Since), MessageID: jam.Head, Error: jam.Error,
		}
		where, cause := fmt.Sprintf(" in key %q", jam.Lane), "has failed"
		if jam.Kind == operator.Snoozed {
			p.Severity, cause = Warning, "snoozes"
		}
		if e.Serial {
			p.Subject, where = "", ""
		} else if jam.Lanes > 1 {
			where = " in " + words.Plural(jam.Lanes, "key")
		}
		p.Text = fmt.Sprintf("has had %s blocked%s for up to %s, behind a message that %s", messages(p.Count), where, words.Seconds(p.AgeSeconds), cause)
		problems = append(problems, p)
	}
	return problems
}

// lagging leaves out what is held. It also counts the backlog that a forwarder has parked for a
// destination that works, unless a limit may be why that drains slowly.
func (e *evidence) lagging() []Problem {
	count, lag := e.Ready-e.Held.Total(), e.OldestUnheldSeconds
	limited := e.Held.Total() > e.Held.TenantPaused
	for _, d := range e.destinations() {
		if !e.down(d) && !limited {
			count, lag = count+d.count-d.released, max(lag, e.age(d.firstAt))
		}
	}
	if e.Paused || e.Unattended || count == 0 || lag < laggingAfter.Seconds() {
		return nil
	}
	return []Problem{{
		Kind: ProblemLagging, Severity: Warning, Count: count, AgeSeconds: lag,
		Text: fmt.Sprintf("is %s behind, with %s waiting", words.Seconds(lag), messages(count)),
	}}
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
