package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheChecksCatchEachWrongOutcome(t *testing.T) {
	t.Parallel()
	told := history{accepted: []transfer{{From: 0, To: 1, Cents: 30}, {From: 1, To: 3, Cents: 5}}}
	right := func() outcome {
		o := outcome{balances: history{}.balances(), arrived: 2, repeats: 1}
		o.balances[0], o.balances[1], o.balances[3] = openingCents-30, openingCents+25, openingCents+5
		return o
	}
	require.NoError(t, right().compare(told))
	for problem, spoil := range map[string]func(*outcome){
		"account 1 has":         func(o *outcome) { o.balances[1] += 30 },
		"account 7 has 0":       func(o *outcome) { delete(o.balances, 7) },
		"3 transfers arrived":   func(o *outcome) { o.arrived++ },
		"dead letters":          func(o *outcome) { o.dead++ },
		"no message came twice": func(o *outcome) { o.repeats = 0 },
	} {
		got := right()
		spoil(&got)
		assert.ErrorContains(t, got.compare(told), problem)
	}
}
