package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTallyCheck(t *testing.T) {
	for name, c := range map[string]struct {
		handled []int
		problem string
	}{
		"in order":               {handled: []int{0, 1, 2, 3}},
		"keys interleave freely": {handled: []int{1, 3, 0, 2}},
		"one missing":            {handled: []int{0, 1, 2}, problem: "3 messages were handled, not 4"},
		"one twice":              {handled: []int{0, 1, 2, 3, 3}, problem: "5 messages were handled, not 4"},
		"one in place of other":  {handled: []int{0, 1, 2, 2}, problem: "message 3 was not handled"},
		"out of order":           {handled: []int{2, 1, 0, 3}, problem: "message 2 overtook message 0 of its key"},
	} {
		t.Run(name, func(t *testing.T) {
			tally, err := createTally(4)
			require.NoError(t, err)
			defer tally.remove()
			for step, number := range c.handled {
				tally.record(number)
				tally.times[number].Store(int64(step + 1)) // the clock may be too coarse
			}
			if c.problem == "" {
				require.NoError(t, tally.check(4, 2))
			} else {
				require.EqualError(t, tally.check(4, 2), c.problem)
			}
		})
	}
}

func TestPayloadsHaveTheStatedSizeAndTheirNumber(t *testing.T) {
	msg := workload{}.message(1234)
	require.Len(t, msg.Payload, 256)
	number, err := numberOf(msg)
	require.NoError(t, err)
	require.Equal(t, 1234, number)
}
