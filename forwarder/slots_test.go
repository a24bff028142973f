package forwarder

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fullSlots are four that a slow destination has all taken, with an empty line of four.
func fullSlots(t *testing.T) *slots {
	t.Helper()
	s := newSlots(4, 4, nil)
	s.sendTime = time.Hour
	for id := range int64(4) {
		require.NoError(t, s.acquire(t.Context(), id, nil))
	}
	return s
}

func TestNewMessagesGetOnlyHalfOfASlowDestinationsLine(t *testing.T) {
	s := fullSlots(t)
	for id := range int64(2) {
		require.True(t, s.mayQueue(10+id))
		s.admitted <- struct{}{}
	}
	require.ErrorIs(t, s.acquire(t.Context(), 20, nil), errBusy)
	assert.False(t, s.mayQueue(21))
	assert.True(t, s.mayQueue(20), "it has been parked since")
	assert.Equal(t, 2, s.vacancy().free)
}

func TestProbesWaitOnlyForAHangingDestination(t *testing.T) {
	s := fullSlots(t)
	assert.Equal(t, 4, s.vacancy().probes())
	s.movedAt = s.movedAt.Add(-3 * time.Hour)
	assert.Zero(t, s.vacancy().probes())
}

func TestABurstAfterAQuietSpellIsNoHang(t *testing.T) {
	s := newSlots(1, 1, nil)
	s.movedAt = s.movedAt.Add(-time.Hour)
	require.True(t, s.mayQueue(1))
	s.sending <- struct{}{} // and its goroutine has yet to go on
	assert.Less(t, s.still(), time.Hour)
}
