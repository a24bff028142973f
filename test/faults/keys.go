package faults

import (
	"cmp"
	"slices"
	"sort"
)

// checkOrder finds messages that first ran before an earlier one of their key was done.
// A message is earlier if it came first in the same transaction, or if its commit had
// returned when the other was published. Transactions that overlap have no order.
func (g *groupCheck) checkOrder() {
	byKey := map[int32][]*progress{}
	for _, m := range g.messages {
		if m.Key != 0 {
			byKey[m.Key] = append(byKey[m.Key], m)
		}
	}
	for _, messages := range byKey {
		slices.SortFunc(messages, func(a, b *progress) int {
			return cmp.Or(cmp.Compare(a.committedAt, b.committedAt), cmp.Compare(a.Tx, b.Tx), cmp.Compare(a.Message, b.Message))
		})
		// lastDone[i] is the one of messages[:i+1] that was done last.
		lastDone := slices.Clone(messages)
		for i := 1; i < len(lastDone); i++ {
			if lastDone[i-1].doneAt > lastDone[i].doneAt {
				lastDone[i] = lastDone[i-1]
			}
		}
		for i, m := range messages {
			if i > 0 && messages[i-1].Tx == m.Tx {
				g.checkPair(messages[i-1], m)
			}
			if n := sort.Search(i, func(j int) bool { return messages[j].committedAt >= m.Time }); n > 0 {
				g.checkPair(lastDone[n-1], m)
			}
		}
	}
}

func (g *groupCheck) checkPair(earlier, later *progress) {
	if a, b := earlier.done, later.done; a != nil && b != nil && a.sameBatch(b) && a.Place < b.Place {
		return
	}
	// One that was never done is reported as such, and not again for each that follows it.
	if earlier.doneAt != never && later.startedAt < earlier.doneAt {
		g.report.found(OutOfOrder, "group %d started message %d of key %d at %s, but finished the earlier %d at %s",
			g.group, later.Message, later.Key, later.startedAt, earlier.Message, earlier.doneAt)
	}
}

// span is a time in which a run had the right to run: its context was live, and the
// database had not let its lease expire.
type span struct {
	*Event
	until Time
}

// validSpan gives the part of a run, up to this event, in which its lease was valid.
func (g *groupCheck) validSpan(e *Event) (span, bool) {
	s := span{e, e.Time}
	if expiry, ok := g.history.expiryOf(e); ok {
		s.until = min(s.until, expiry.Expired)
	}
	return s, e.Live && s.Since <= s.until
}

// lane is what may run only once at a time: a key, or a message that has none.
func (s span) lane() int64 {
	if s.Key != 0 {
		return -int64(s.Key)
	}
	return s.Message
}

func (s span) sameRun(other span) bool {
	return s.sameBatch(other.Event) || (s.Since == other.Since && s.Message == other.Message && s.Lease == other.Lease)
}

// oneForEachRun keeps the longer of the spans that a run has from its events, and sorts them by lane.
func oneForEachRun(spans []span) []span {
	slices.SortFunc(spans, func(a, b span) int {
		return cmp.Or(cmp.Compare(a.lane(), b.lane()), cmp.Compare(a.Since, b.Since), cmp.Compare(b.until, a.until))
	})
	return slices.CompactFunc(spans, span.sameRun)
}

func (g *groupCheck) checkOverlap(spans []span) {
	var longest span // of the lane so far
	for i, s := range spans {
		if i == 0 || longest.lane() != s.lane() {
			longest = s
			continue
		}
		if !s.sameRun(longest) && s.Since < longest.until {
			g.report.found(Overlap, "group %d, key %d: message %d started at %s under lease %d, while %d ran from %s to %s under lease %d",
				g.group, s.Key, s.Message, s.Since, s.Lease, longest.Message, longest.Since, longest.until, longest.Lease)
		}
		if s.until > longest.until {
			longest = s
		}
	}
}
