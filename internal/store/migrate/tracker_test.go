package migrate

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestProgressIsPacedAndOnlyWaitingSpendsPatience(t *testing.T) {
	var lines []string
	progress := Upgrade{Patience: time.Minute, Report: func(line string) { lines = append(lines, line) }}.track("Step")
	began := progress.movedAt
	note := func(seconds float64, state string, waiting bool) error {
		return progress.note(began.Add(time.Duration(seconds*float64(time.Second))), state, waiting)
	}
	require.NoError(t, errors.Join(
		note(0.5, "1%", false), note(1, "2%", false), note(1.5, "3%", false), note(100, "99%", false),
		note(101, "waiting", true), note(105, "waiting", true), note(159, "waiting", true)))
	assert.Equal(t, []string{"Step: 2%", "Step: 99%", "Step: waiting", "Step: waiting"}, lines)
	assert.ErrorIs(t, note(160, "waiting", true), errImpatient)
}
