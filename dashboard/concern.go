package dashboard

import (
	"strconv"

	"github.com/watermill-outbox/outbox/admin"
	"github.com/watermill-outbox/outbox/internal/wire"
)

// concern is a problem as the pages show it. Package admin judges, and this adds the way out.
type concern struct {
	admin.Problem
	// Status names it in a word or two, and Remedy says what to do.
	Status, Remedy string
	// Cause leads to the messages in question. Where it is Mendable, they can be mended there.
	Cause, CauseLabel string
	Mendable          bool
	// mend selects those for which the subscription's page offers actions.
	mend admin.Filter
}

func concernOf(p admin.Problem) concern {
	c := concern{Problem: p, Status: "Needs attention", Cause: listLink(admin.Ready, p.Ref), CauseLabel: "See messages"}
	in := func(state admin.State) admin.Filter {
		return admin.Filter{State: state, Group: p.Group, Pattern: p.Pattern}
	}
	message := link("message", "id", strconv.FormatInt(p.MessageID, 10))
	switch p.Kind {
	case admin.ProblemNoConsumer:
		c.Status, c.Cause = "No consumer", listLink("", p.Ref)
		c.Remedy = "Start its consumer, or read the log of one that runs. If it was retired or renamed, delete the subscription with the command below."
	case admin.ProblemDestinationDown:
		c.Status, c.Cause = "Destination down", listLink(admin.Retrying, p.Ref)
		c.Remedy = "Mend the destination, or its address or credentials. A running forwarder keeps trying it, and then sends what has waited. No attempts are spent meanwhile."
	case admin.ProblemFailing:
		c.Status, c.mend = "Failing", in(admin.Retrying)
		c.mend.Topic = p.Subject
		c.Cause = filterLink("messages", c.mend)
		c.Remedy = "Mend what the error names, then run the waiting messages now. If that takes long, pause the subscription, so that they do not run out of attempts."
	case admin.ProblemHanging:
		c.Status, c.Cause, c.CauseLabel = "Hanging", message, "See the message"
		c.Remedy = "Restart the worker that has the slow run, and give the handler a timeout whose context it heeds. A job that rightly takes long can report its progress, or you can raise HangAfter (--hang-after)."
	case admin.ProblemBlocked:
		c.Status, c.Cause, c.CauseLabel, c.Mendable = "Blocked", message, "See what blocks it", true
		c.Remedy = "Mend the cause and run the message in the way now, or discard it. Its key then goes on."
	case admin.ProblemDead:
		c.Status, c.Cause, c.CauseLabel, c.Mendable, c.mend = "Dead letters", listLink(admin.Dead, p.Ref), "See dead letters", true, in(admin.Dead)
		c.Remedy = "Mend the cause and requeue them. Discard those that can never succeed."
	case admin.ProblemLagging:
		c.Status, c.Cause = "Behind", listLink("", p.Ref)
		c.Remedy = "Add workers or raise their concurrency. A key runs one message at a time, so only a faster handler or finer keys help a single one."
	case admin.ProblemPaused:
		c.Status = "Paused"
		c.Remedy = "Resume it. Someone paused it, or a replay, change or deletion is under way or was interrupted."
	case admin.ProblemTenantPaused:
		c.Status, c.CauseLabel, c.Mendable = "Tenant paused", "See paused tenants", true
		c.Cause = link("tenants", "group", p.Group, "pattern", p.Pattern, "only", "adjusted")
		c.Remedy = "Someone paused this work. It is kept until its tenant is resumed."
	case admin.ProblemUnknownJob:
		c.Status, c.Cause = "Unknown job", listLink(admin.Retrying, p.Ref)
		c.Remedy = "Start a worker that defines the job under its stored name, or cancel these jobs."
	case admin.ProblemMissedTick:
		c.Cause, c.CauseLabel, c.Mendable = "jobs", "See schedules", true
	case admin.ProblemUnsubscribed:
		unsubscribed := admin.Filter{State: admin.Unsubscribed}
		if p.Subject != "" {
			unsubscribed.Topic = wire.QueuePattern(p.Subject)
		}
		c.Cause, c.Mendable = filterLink("messages", unsubscribed), true
	}
	return c
}

func concernsOf(problems []admin.Problem) []concern {
	all := make([]concern, len(problems))
	for i, p := range problems {
		all[i] = concernOf(p)
	}
	return all
}

// status is a subscription in a word or two, with the class that gives its tone.
type status struct{ Text, Tone string }

// heldTone is for work that waits on purpose, which is no fault.
const heldTone = "held"

var atLimit = status{"At limit", heldTone}

// statusOf takes the subscription's problems, the worst first, and its successes per second.
func statusOf(sub admin.SubscriptionStats, problems []admin.Problem, rate float64) status {
	switch {
	case sub.Paused:
		return status{"Paused", string(admin.Warning)}
	case sub.Unattended:
		return status{"No consumer", string(admin.Critical)}
	case len(problems) > 0:
		return status{concernOf(problems[0]).Status, string(problems[0].Severity)}
	case sub.Held.Total() > sub.Held.TenantPaused+sub.Held.TenantDown:
		return atLimit
	case sub.Workers > 0 || rate > 0:
		return status{"Working", "done"}
	case sub.Ready > 0:
		return status{"Waiting", "ready"}
	}
	return status{Text: "Idle"}
}
