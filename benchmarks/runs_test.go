package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRunsAtOnce(t *testing.T) {
	backToBack := runs{{start: 0, end: 10}, {start: 10, end: 20}, {start: 30, end: 40}}
	assert.Equal(t, 1, backToBack.mostAtOnce())
	assert.InDelta(t, 0.75, backToBack.meanAtOnce(), 1e-9)

	underALongOne := runs{{start: 0, end: 100}, {start: 10, end: 20}, {start: 30, end: 41}, {start: 40, end: 49}}
	assert.Equal(t, 3, underALongOne.mostAtOnce())
	assert.InDelta(t, 1.3, underALongOne.meanAtOnce(), 1e-9)
}

func TestStartsInASpan(t *testing.T) {
	even := runs{{start: 0}, {start: 50}, {start: 100}, {start: 150}, {start: 200}}
	assert.Equal(t, 2, even.mostStarts(100))
	assert.InDelta(t, 2, even.meanStarts(100), 1e-9)

	// Spans that began only at multiples of 100 would see two each.
	aroundAnEdge := runs{{start: 0}, {start: 99}, {start: 100}, {start: 198}}
	assert.Equal(t, 3, aroundAnEdge.mostStarts(100))
}

func TestATallyListsRunsByTheirStarts(t *testing.T) {
	tally, err := createTally(3)
	require.NoError(t, err)
	defer tally.remove()
	for step, number := range []int{2, 0} {
		tally.record(number)
		tally.recordEnd(number)
		tally.times[number].Store(int64(step + 1))
		tally.ends[number].Store(int64(step + 10))
	}
	assert.Equal(t, runs{{2, 1, 10, ownProcess}, {0, 2, 11, ownProcess}}, tally.runs(0, 3))

	require.NoError(t, tally.checkOnly([]int{0, 2}))
	require.EqualError(t, tally.checkOnly([]int{0, 1}), "message 1 is finished, and was not handled")
	tally.record(2)
	require.EqualError(t, tally.checkOnly([]int{0, 2}), "3 messages were handled, and 2 are finished")
}
