package faults

import "cmp"

// limit is the most attempts of a message, or 0 if no bound is checked.
func (g *groupCheck) limit(m *progress) int {
	if g.MaxAttempts == 0 {
		return 0
	}
	return cmp.Or(int(m.MaxAttempts), g.MaxAttempts)
}

// checkAttempts counts a message's runs from one requeue to the next. It may be in several
// batches within one attempt, so of those only the last attempt counts.
func (g *groupCheck) checkAttempts(s *messageStory) {
	limit := g.limit(s.progress)
	if limit == 0 {
		return
	}
	requeues := g.history.Requeues[Delivery{g.group, s.Message}]
	spent, last := make([]int, len(requeues)+1), make([]int, len(requeues)+1)
	for _, r := range s.runs {
		if !r.spends {
			continue
		}
		life := 0
		for _, at := range requeues {
			if at < r.start.Time {
				life++
			}
		}
		if r.start.Place == 0 {
			spent[life]++
		}
		if int(r.start.Attempt) >= limit {
			last[life]++
			g.report.LastAttempts++
			if expiry, expired := g.history.expiryOf(r.start); r.end == nil || (expired && expiry.Expired < r.end.Time) {
				g.report.LastAttemptsCut++
			}
		}
	}
	for life := range spent {
		if spent[life] > limit || last[life] > 1 {
			g.report.found(OverAttempts, "group %d ran message %d, whose limit is %d, %d times alone and %d times as its last attempt, after %d requeues",
				g.group, s.Message, limit, spent[life], last[life], life)
		}
	}
}
