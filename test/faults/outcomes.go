package faults

// Ending is what the outbox says of a message in a group, just before it deletes the message.
type Ending struct {
	Outcome string // "" if it claims none
	At      Time
	// Setbacks counts the failed and crashed attempts in its history, and Blamed those of them that
	// name a handler's own error. Abridged means that the history has dropped entries.
	Setbacks, Blamed int
	Abridged         bool
}

const (
	succeededOutcome = "succeeded"
	cancelledOutcome = "cancelled"
	discardedOutcome = "discarded"
)

func (g *groupCheck) ending(m *progress) Ending {
	return g.history.Endings[Delivery{g.group, m.Message}]
}

// checkOutcome compares the outbox's account of a message with what the processes did.
func (g *groupCheck) checkOutcome(s *messageStory) {
	ending := g.ending(s.progress)
	g.report.Outcomes[ending.Outcome]++
	untrue := func(format string, args ...any) {
		g.report.found(FalseOutcome, "group %d says that message %d has ended as %q, but "+format, append([]any{g.group, s.Message, ending.Outcome}, args...)...)
	}
	switch ending.Outcome {
	case "":
		if len(g.history.Unfinished) == 0 {
			untrue("nothing is unfinished")
		}
		return
	case succeededOutcome:
		if s.done == nil {
			untrue("no run has succeeded")
		}
	case cancelledOutcome:
		if !g.history.Cancels[s.Message] {
			untrue("no cancel has found it and committed")
		}
	case discardedOutcome:
		if s.first(Discarding) == nil {
			untrue("no operator has discarded it")
		}
	default:
		untrue("nothing in the suite ends a message so")
	}
	if ending.Outcome != succeededOutcome && len(s.effects) > 0 {
		untrue("its writes have committed")
	}
	for kind, said := range map[Kind]string{SaidSucceeded: succeededOutcome, SaidCancelled: cancelledOutcome} {
		if e := s.first(kind); e != nil && said != ending.Outcome {
			untrue("its status was %q at %s", said, e.Time)
		}
	}

	failed, spent := 0, 0
	for _, r := range s.runs {
		if r.endedAs(Failed) {
			failed++
			// The first release records a snooze as a failure, and no attempt.
			if r.spends && r.start.Place == 0 && r.start.Attempt > 0 {
				spent++
			}
		}
	}
	if ending.Blamed > failed {
		untrue("its handler failed it %d times, not %d", failed, ending.Blamed)
	}
	// A run that a cancel overtakes spends nothing.
	if ending.Setbacks < spent && !ending.Abridged && !g.history.Cancels[s.Message] {
		untrue("its history has only %d of %d failed attempts", ending.Setbacks, spent)
	}
}

// checkCancel holds a job to its cancel. The job may succeed first, or just after if it has no
// transaction and a worker already held it.
func (g *groupCheck) checkCancel(s *messageStory) {
	found, cancelled := g.history.Cancels[s.Message]
	if found {
		g.report.Cancels++
		if len(s.runs) > 0 {
			g.report.CancelsOfRuns++
		}
	}
	commit := s.first(CancelCommitted)
	if commit == nil {
		return
	}
	if !cancelled {
		g.report.found(BadCancel, "the cancel of job %d committed at %s, but is not in the ledger", s.Message, commit.Time)
		return
	}
	if !found && s.doneAt > commit.Time {
		g.report.found(BadCancel, "the cancel of job %d found nothing before %s, when the job was unfinished", s.Message, commit.Time)
	}
	if found && len(s.effects) > 0 && s.done != nil && s.done.HasEffect && s.done.Time > commit.Time {
		g.report.found(BadCancel, "job %d committed after %s, and its cancel before %s", s.Message, s.done.Time, commit.Time)
	}
	for _, r := range s.runs {
		if leased := g.history.Claims[Claim{r.start.Lease, r.start.Claim}]; leased > commit.Time {
			g.report.found(BadCancel, "job %d was leased after %s and ran, though its cancel committed before %s", s.Message, leased, commit.Time)
		}
	}
}
