package faults

import "slices"

func (e *Event) sameBatch(other *Event) bool {
	return e.Place > 0 && other.Place > 0 && e.Tx == other.Tx
}

// checkBatches looks at each call of a batch handler. checkOrder and checkOverlap compare the calls.
func (g *groupCheck) checkBatches() {
	calls := map[int64][]*Event{}
	for i := range g.history.Events {
		if e := &g.history.Events[i]; e.Kind == Started && e.Group == g.group && e.Place > 0 && g.messages[e.Message] != nil {
			calls[e.Tx] = append(calls[e.Tx], e)
		}
	}
	for _, members := range calls {
		if len(members) > 1 {
			g.report.Batches++
			g.checkBatch(members)
		}
	}
}

func (g *groupCheck) checkBatch(members []*Event) {
	bad := func(e *Event, problem string) {
		g.report.found(BadBatch, "group %d, message %d, in a batch of %d at %s: %s", g.group, e.Message, len(members), e.Since, problem)
	}
	committed := func(e *Event) bool { return slices.Contains(g.messages[e.Message].effects, e.Since) }
	if len(members) > g.BatchSize {
		bad(members[0], "the batch is too large")
	}
	for i, e := range members {
		m := g.messages[e.Message]
		if limit := g.limit(m); limit > 0 && int(e.Attempt) >= limit {
			bad(e, "its last attempt is not alone")
		}
		if committed(e) != committed(members[0]) {
			bad(e, "only a part of the batch has committed")
		}
		for _, before := range members[:i] {
			switch b := g.messages[before.Message]; {
			case b == m:
				bad(e, "it is there twice")
			case e.Key == 0 || before.Key != e.Key:
			case members[i-1].Key != e.Key:
				bad(e, "it is apart from the rest of its key")
			case m.committedAt < b.Time || (m.Tx == b.Tx && m.Message < b.Message):
				bad(e, "it follows a later message of its key")
			}
		}
	}
}
