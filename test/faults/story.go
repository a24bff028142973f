package faults

import "slices"

// messageStory is all that was recorded of one message in one group.
type messageStory struct {
	*progress
	runs   []run    // as recorded
	others []*Event // what operators and clients did and saw
}

type run struct {
	start, end *Event // end is nil if the process died first
	// spends means that the run had to succeed or to spend an attempt, had it been alone in its call.
	spends bool
}

// stories has those of the messages that ran several times or whose outcome is checked.
func (g *groupCheck) stories() map[int64]*messageStory {
	stories := map[int64]*messageStory{}
	for message, m := range g.messages {
		if m.starts > 1 || m.Topic != Plain {
			stories[message] = &messageStory{progress: m}
		}
	}
	terminated := map[int64]bool{}
	for i := range g.history.Events {
		e := &g.history.Events[i]
		switch s := stories[e.Message]; {
		case e.Kind == Terminating:
			terminated[e.process()] = true
		case s == nil || e.Kind < Started || e.Group != g.group:
		case e.Kind == Started:
			s.runs = append(s.runs, run{start: e})
		case e.Kind.ofRun():
			if j := slices.IndexFunc(s.runs, func(r run) bool { return r.start.Since == e.Since && r.start.Lease == e.Lease }); j >= 0 {
				s.runs[j].end = e
			}
		default:
			s.others = append(s.others, e)
		}
	}
	for _, s := range stories {
		for i := range s.runs {
			r := &s.runs[i]
			_, valid := g.validSpan(r.start)
			// A shutdown may have given back a message's last run in its process, however that ended.
			shutDown := terminated[r.start.process()] &&
				!slices.ContainsFunc(s.runs[i+1:], func(later run) bool { return later.start.process() == r.start.process() })
			r.spends = valid && !shutDown && !r.endedAs(Excused)
		}
	}
	return stories
}

func (r run) endedAs(kind Kind) bool { return r.end != nil && r.end.Kind == kind }

// first returns the first of the other events of a kind, or nil.
func (s *messageStory) first(kind Kind) *Event {
	if i := slices.IndexFunc(s.others, func(e *Event) bool { return e.Kind == kind }); i >= 0 {
		return s.others[i]
	}
	return nil
}
