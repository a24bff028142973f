package worker

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTheBudgetFindsTheRateOfALink(t *testing.T) {
	for _, rate := range []int64{64 << 10, 2 << 20, 1 << 30} {
		k := link{budget: firstBudget}
		for range 6 {
			k.carried(k.budget, time.Duration(k.budget*int64(fetchTime)/rate))
		}
		assert.InEpsilon(t, rate, k.budget, 0.01)
	}
}

func TestASmallQuickReadLeavesTheBudget(t *testing.T) {
	k := link{budget: firstBudget}
	k.carried(100, time.Millisecond)
	assert.EqualValues(t, firstBudget, k.budget)
}

func TestAMessageThatTimedOutGetsLongerNextTime(t *testing.T) {
	const size = 8 << 20
	k := link{budget: firstBudget}
	before := k.allowance(size)
	k.timedOut(size)
	assert.Equal(t, budgetStep*before, k.allowance(size))
}
