package worker

import "time"

const (
	// fetchTime is how long the payloads of one exchange should take to read. Meanwhile the
	// worker stores no results, and its connection serves nobody else.
	fetchTime = time.Second
	// fetchSlack is how many times longer than expected a read may take.
	fetchSlack  = 8
	firstBudget = 1 << 20
	leastBudget = 32 << 10
	budgetStep  = 4 // the most by which one read changes the budget
)

// link estimates how many bytes of messages arrive within fetchTime.
type link struct{ budget int64 }

// allowance is the time that a read may take for its size. An exchange always leases one
// message, however far that is over the budget.
func (k *link) allowance(bytes int64) time.Duration {
	return time.Duration(fetchSlack * float64(fetchTime) * float64(bytes) / float64(k.budget))
}

// carried notes a read. A small one that was quick says nothing of larger ones.
func (k *link) carried(bytes int64, took time.Duration) {
	measured := int64(min(float64(bytes)*float64(fetchTime)/float64(max(took, 1)), budgetStep*float64(bytes)))
	if took > fetchTime || measured > k.budget {
		k.budget = max(measured, k.budget/budgetStep, leastBudget)
	}
}

func (k *link) timedOut(bytes int64) { k.budget = max(min(k.budget, bytes)/budgetStep, leastBudget) }
