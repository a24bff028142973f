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

// The rules for jobs that no worker will run.

const (
	// unknownAfter lets a rolling deploy bring the first worker that knows a new job.
	unknownAfter = 45 * time.Second
	// A schedule that was removed on purpose looks like one that has lost its workers. So a missed
	// tick is reported only for this long.
	missedFor = 24 * time.Hour
)

func (e *evidence) unknownJobs() []Problem {
	for _, s := range e.setbacks {
		if s.Label == wire.UnknownJobLabel && !e.Paused && e.lasted(s.DueSince, unknownAfter) {
			age := e.age(s.DueSince)
			return []Problem{{
				Kind: ProblemUnknownJob, Severity: Critical, Count: s.Count, AgeSeconds: age, MessageID: s.Newest, Error: s.Error,
				Text: fmt.Sprintf("has had %s that its workers do not know for up to %s", words.Plural(s.Count, "job"), words.Seconds(age)),
			}}
		}
	}
	return nil
}

// judgeUnsubscribed takes the tallies by queue. An event may rightly have no subscriber, but a job that
// is due is meant to run.
func judgeUnsubscribed(now time.Time, byQueue map[string]operator.Tally) (problems []Problem) {
	var rest int64
	for _, queue := range slices.Sorted(maps.Keys(byQueue)) {
		t := byQueue[queue]
		age := now.Sub(t.DueSince)
		if queue == "" || age < unattendedAfter {
			rest += t.Count
			continue
		}
		problems = append(problems, Problem{
			Kind: ProblemUnsubscribed, Severity: Critical, Subject: queue, Count: t.Count, AgeSeconds: age.Seconds(),
			Text: fmt.Sprintf("Queue %q has never had a worker, and has had %s for up to %s", queue, words.Plural(t.Count, "job"), words.Seconds(age.Seconds())),
		})
	}
	if rest > 0 {
		problems = append(problems, Problem{Kind: ProblemUnsubscribed, Severity: Notice, Count: rest, Text: "No subscription matches " + messages(rest)})
	}
	return problems
}

func judgeSchedules(now time.Time, schedules []operator.ScheduleRow) (problems []Problem) {
	for _, s := range schedules {
		next := time.Unix(s.Notice.Next, 0)
		if late := now.Sub(next); next.After(s.DoneUntil) && late >= tickGrace && late < missedFor {
			problems = append(problems, Problem{
				Kind: ProblemMissedTick, Severity: Warning, Subject: s.Name, AgeSeconds: late.Seconds(),
				Text: fmt.Sprintf("No worker has enqueued the tick of schedule %q that was due %s ago", s.Name, words.Seconds(late.Seconds())),
			})
		}
	}
	return problems
}
