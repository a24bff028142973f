package faults

import (
	"math"
	"slices"
)

const never = Time(math.MaxInt64)

// publication is what is known of a message from its publisher's side.
type publication struct {
	*Event           // its Publishing
	committedAt Time // when its publisher knew, or never
	rolledBack  bool
	inLedger    bool
}

// Check looks for broken promises. It takes O(n log n) time in the number of events.
func Check(h *History) *Report {
	report := &Report{Anomalies: map[Anomaly]int{}, MostRuns: map[uint8]int{}, Outcomes: map[string]int{}, Effects: len(h.Effects), ExpiredLeases: len(h.Expiries)}
	published := checkPublications(h, report)
	for i, group := range h.Groups {
		g := groupCheck{Group: group, group: uint8(i), history: h, published: published, report: report}
		g.check()
	}
	for _, unfinished := range h.Unfinished {
		report.found(Stuck, "%s", unfinished)
	}
	return report
}

// checkPublications compares what publishers believe with the ledger.
func checkPublications(h *History, report *Report) map[int64]*publication {
	published := make(map[int64]*publication, len(h.Ledger))
	for i := range h.Events {
		switch e := &h.Events[i]; e.Kind {
		case Publishing:
			published[e.Message] = &publication{Event: e, committedAt: never}
		case Committed:
			published[e.Message].committedAt = e.Time
		case RolledBack:
			published[e.Message].rolledBack = true
		}
	}
	for _, message := range h.Ledger {
		if p := published[message]; p != nil && !p.rolledBack {
			p.inLedger = true
			report.Committed++
		} else {
			report.found(Phantom, "message %d is in the ledger, but was rolled back or never published", message)
		}
	}
	for _, p := range published {
		switch {
		case p.rolledBack:
			report.RolledBack++
		case p.committedAt == never:
			report.InDoubt++
		case !p.inLedger:
			report.found(Lost, "the commit of message %d succeeded at %s, but is not in the ledger", p.Message, p.committedAt)
		}
	}
	return published
}

// progress is how a committed message fared in one group.
type progress struct {
	*publication
	startedAt Time   // first. A batch may be called again in part, so there it is the start of done.
	done      *Event // the end of its first run that counts: with an effect, the one that committed
	doneAt    Time   // that of done, or when it was cancelled or discarded
	starts    int32
	successes int32
	effects   []Time // the runs that wrote them
}

// groupCheck checks the promises that hold within a consumer group.
type groupCheck struct {
	Group
	group     uint8
	history   *History
	published map[int64]*publication
	report    *Report
	messages  map[int64]*progress
}

func (g *groupCheck) check() {
	g.messages = map[int64]*progress{}
	for message, p := range g.published {
		if p.inLedger && slices.Contains(g.Topics, p.Topic) {
			g.messages[message] = &progress{publication: p, startedAt: never, doneAt: never}
		}
	}
	for _, effect := range g.history.Effects {
		if effect.Group != g.group {
			continue
		}
		if m := g.messages[effect.Message]; m != nil {
			m.effects = append(m.effects, effect.Since)
		} else {
			g.report.found(Phantom, "group %d has an effect of message %d, which never committed", g.group, effect.Message)
		}
	}

	var spans []span
	for i := range g.history.Events {
		if e := &g.history.Events[i]; e.Kind.ofRun() && e.Group == g.group {
			g.checkRun(e)
			if s, ok := g.validSpan(e); ok {
				spans = append(spans, s)
			}
		}
	}
	stories := g.stories()
	for message, m := range g.messages {
		s := stories[message]
		g.checkDone(m)
		if s != nil {
			g.checkAttempts(s)
		}
		if m.Topic != Plain {
			g.checkOutcome(s)
			g.checkCancel(s)
		}
	}
	g.checkOrder()
	g.checkBatches()
	g.checkRates()
	spans = oneForEachRun(spans)
	g.checkOverlap(spans)
	g.checkLimits(spans)
}

func (g *groupCheck) checkRun(e *Event) {
	m := g.messages[e.Message]
	switch {
	case m == nil && e.Kind == Started:
		g.report.found(Phantom, "group %d got message %d at %s, which never committed", g.group, e.Message, e.Time)
	case m == nil:
	case e.Kind == Started:
		g.checkStart(m, e)
	default:
		g.checkEnd(m, e)
	}
}

func (g *groupCheck) checkStart(m *progress, e *Event) {
	g.report.Runs++
	m.starts++
	if e.Place == 0 {
		m.startedAt = min(m.startedAt, e.Time)
	}
	if e.Key != m.Key {
		g.report.found(Altered, "group %d got message %d with key %d, not %d", g.group, e.Message, e.Key, m.Key)
	}
	if due := m.Time + Time(m.Delay); e.Time < due {
		g.report.found(Early, "group %d got message %d at %s, before %s", g.group, e.Message, e.Time, due)
	}
}

func (g *groupCheck) checkEnd(m *progress, e *Event) {
	committed := slices.Contains(m.effects, e.Since)
	if e.Kind != Succeeded {
		g.report.Failures++
		if committed {
			g.report.found(Unfenced, "group %d committed a failed run of message %d", g.group, e.Message)
		}
		return
	}
	m.successes++
	// A batch's messages end at one time, and in the order of their places.
	if at := e.Time + Time(e.Place); (committed || (!m.HasEffect && !e.HasEffect)) && at < m.doneAt {
		m.done, m.doneAt = e, at
		m.startedAt = min(m.startedAt, e.Since)
	}
	// The commit came after the event, so later still than the removal.
	if expiry, _ := g.history.expiryOf(e); committed && expiry.Removed != 0 && expiry.Removed < e.Time {
		g.report.found(Unfenced, "group %d committed message %d after %s, under lease %d, which was removed at %s",
			g.group, e.Message, e.Time, e.Lease, expiry.Removed)
	}
}

func (g *groupCheck) checkDone(m *progress) {
	g.report.Repeats += int(max(m.successes-1, 0))
	switch ending := g.ending(m); {
	case ending.Outcome == cancelledOutcome || ending.Outcome == discardedOutcome: // checkOutcome asks whether it may be
		m.doneAt = min(m.doneAt, ending.At)
	case m.successes == 0:
		g.report.found(Lost, "group %d never finished message %d of key %d, published at %s", g.group, m.Message, m.Key, m.Time)
	case (m.done == nil && len(m.effects) == 0) || len(m.effects) > 1:
		g.report.found(NotOnce, "group %d has %d effects of message %d", g.group, len(m.effects), m.Message)
	}
}
