package publishing

import (
	"sync"
	"time"
)

const (
	electionTerm = 20 * time.Millisecond
	// busyTerm is the count of publishes to a topic from which its subscribers are never idle.
	busyTerm = 40
)

// election spares most publishes to a busy topic the database's own election of who sends the
// wake-up, which costs a tenth of a small transaction. The first of each term still takes part,
// and the quick polls that follow a wake-up or work find the rest.
type election struct {
	mu            sync.Mutex
	ends          time.Time
	counts, prior map[string]int // by topic, in this term and the one before
}

// stands reports whether a publish should try to send a wake-up.
func (e *election) stands(now time.Time, topic string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if late := now.Sub(e.ends); late >= 0 {
		if e.prior = e.counts; late >= electionTerm {
			e.prior = nil
		}
		e.counts, e.ends = map[string]int{}, now.Add(electionTerm)
	}
	e.counts[topic]++
	return e.counts[topic] == 1 || e.prior[topic] <= busyTerm
}
