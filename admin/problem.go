package admin

import (
	"cmp"
	"slices"
)

// Problem is something that an operator should know of. It lasts as long as its cause.
type Problem struct {
	Kind     ProblemKind `json:"kind"`
	Severity Severity    `json:"severity"`
	// Ref is empty if the problem is no subscription's.
	Ref
	// Subject is the destination, topic, key, tenant, queue or schedule that the problem is confined to, if any.
	Subject string `json:"subject,omitempty"`
	// Count is the number of messages that it concerns.
	Count int64 `json:"count"`
	// AgeSeconds is how long it has lasted, or its oldest message has waited. It is 0 if unknown.
	AgeSeconds float64 `json:"age_seconds"`
	// MessageID names a message that shows it, if any, and Error begins that one's last error.
	MessageID int64  `json:"message_id,omitempty"`
	Error     string `json:"error,omitempty"`
	// Text says it in words, which follow the subscription's name: "has 2 dead letters". The wording may change.
	Text string `json:"text"`
}

// ProblemKind says what is wrong. Later releases may add kinds.
type ProblemKind string

// The kinds of problem.
const (
	// ProblemNoConsumer is a subscription that is [SubscriptionStats.Unattended].
	ProblemNoConsumer ProblemKind = "no_consumer"
	// ProblemDestinationDown is a forwarder's destination, the Subject, that keeps failing.
	ProblemDestinationDown ProblemKind = "destination_down"
	// ProblemFailing is a subscription whose runs all fail, or all those of the topic in Subject.
	ProblemFailing ProblemKind = "failing"
	// ProblemHanging is a run that has neither ended nor reported progress for [Config.HangAfter].
	ProblemHanging ProblemKind = "hanging"
	// ProblemBlocked is keys that have long waited behind a message that fails or snoozes.
	// Subject is the one that has waited longest.
	ProblemBlocked ProblemKind = "blocked"
	// ProblemDead is dead letters.
	ProblemDead ProblemKind = "dead"
	// ProblemLagging is a subscription that works, and is behind with messages that are not [Held].
	ProblemLagging ProblemKind = "lagging"
	// ProblemPaused is a paused subscription.
	ProblemPaused ProblemKind = "paused"
	// ProblemTenantPaused is a subscription's paused tenants. Subject is the one with the most messages.
	ProblemTenantPaused ProblemKind = "tenant_paused"
	// ProblemUnknownJob is jobs that the workers of their queue have no definition for.
	ProblemUnknownJob ProblemKind = "unknown_job"
	// ProblemMissedTick is a schedule, the Subject, whose tick no worker has enqueued.
	ProblemMissedTick ProblemKind = "missed_tick"
	// ProblemUnsubscribed is messages that no subscription matches, or the jobs of the queue in Subject.
	ProblemUnsubscribed ProblemKind = "unsubscribed"
)

// Severity says how much a [Problem] matters.
type Severity string

// The severities, from the worst.
const (
	// Critical means that messages are stuck, and that nobody meant them to be.
	Critical Severity = "critical"
	// Warning means that messages are late, perhaps on purpose.
	Warning Severity = "warning"
	// Notice is worth knowing, and may be as intended.
	Notice Severity = "notice"
)

// sortProblems puts the worst first: by severity, and then by the number of messages. One
// message can hold up many, so a problem weighs at least as much as what its subscription has blocked.
func sortProblems(problems []Problem, blocked map[Ref]int64) {
	weight := func(p Problem) int64 { return max(p.Count, blocked[p.Ref]) }
	rank := func(p Problem) int { return slices.Index([]Severity{Critical, Warning, Notice}, p.Severity) }
	slices.SortStableFunc(problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(weight(b), weight(a)), cmp.Compare(b.Count, a.Count))
	})
}
