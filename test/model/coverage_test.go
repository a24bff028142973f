//go:build model

package model

// effect is a situation that some run must reach, or the test proves less than it claims.
type effect string

// effects lists them all.
var effects []effect

func newEffect(name string) effect {
	effects = append(effects, effect(name))
	return effect(name)
}

var (
	rolledBack       = newEffect("a publish is rolled back")
	lateLeased       = newEffect("a late commit is leased after a higher id")
	delayedLeased    = newEffect("a delayed message is leased")
	followerLeased   = newEffect("a worker leases several messages of a key")
	oldLeased        = newEffect("a worker of the first release leases")
	newLeased        = newEffect("a worker of this release leases")
	claimForgotten   = newEffect("what a lost reply had leased is released")
	resultRepeated   = newEffect("a result is sent twice")
	staleRequest     = newEffect("a request that was overtaken is refused")
	leaseLost        = newEffect("a worker learns that its lease is gone")
	leaseRenewed     = newEffect("a lease is renewed apart from an exchange")
	takenOver        = newEffect("a message is taken over")
	takeoverWaits    = newEffect("a takeover waits for a handler's commit")
	takeoverFinishes = newEffect("a takeover finishes what a handler had committed")
	giveBackStalls   = newEffect("a give-back waits for a handler's commit")
	commitFenced     = newEffect("a handler's commit fails for a lost lease")
	commitCancelled  = newEffect("a handler's commit fails for a cancel")
	batchCommitted   = newEffect("a batch commits")
	endedParked      = newEffect("a job is cancelled while nobody holds it")
	endedHeld        = newEffect("a job is cancelled in a worker's hands")
	withdrawnOnRead  = newEffect("a job is withdrawn between its lease and its read")
	duplicate        = newEffect("an enqueue is a duplicate")
	supersededParked = newEffect("a job is superseded")
	sparedRunning    = newEffect("a debounce spares a running job")
	sparedOverdue    = newEffect("a debounce spares a job that is past MaxWait")
	atConcurrency    = newEffect("the limit on concurrency holds a message back")
	atRate           = newEffect("the rate holds a message back")
	atTenantLimit    = newEffect("a tenant's limit on concurrency holds a message back")
	atTenantRate     = newEffect("a tenant's rate holds a message back")
	atPause          = newEffect("a pause holds a message back")
	atTenantPause    = newEffect("a tenant's pause holds a message back")
	overtaken        = newEffect("a higher priority overtakes an older message")
	deadBlocks       = newEffect("a dead letter blocks its key")
	requeuedInPlace  = newEffect("a dead letter is requeued at the head of its key")
	requeuedAtTail   = newEffect("a dead letter is requeued at the tail of its key")
	discarded        = newEffect("a message is discarded")
	hurried          = newEffect("an operator ends a delay")
	replayRevives    = newEffect("a replay revives a finished message")
	replaySkips      = newEffect("a replay passes a cancelled job by")
	replayWaits      = newEffect("a replay waits for a lease")
	cleaned          = newEffect("retention deletes a message")
	keptUnfinished   = newEffect("retention keeps an old message that is unfinished")
	surveyQuiet      = newEffect("an idle poll finds a subscription quiet")

	// These are paths of the SQL that the model knows nothing of.
	spilled = newEffect("a lease spills into the table holds")
	leapt   = newEffect("a marked message leaps ahead of the cursor")
	paged   = newEffect("a late commit is admitted in pages")
)

// coverage counts effects, and under their names the kinds of step that were carried out.
type coverage map[effect]int

func (c coverage) saw(e effect, happened bool) {
	if happened {
		c[e]++
	}
}

func (c coverage) add(other coverage) {
	for e, n := range other {
		c[e] += n
	}
}
