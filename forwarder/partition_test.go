package forwarder

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
)

func partitionOf(id int32) forwarding.Partition { return forwarding.Partition{Topic: "t", ID: id} }

// enterPartition begins a send, and reports whether it may go to the partition.
func enterPartition(t *testing.T, h *health, now time.Time, id int32) (*attempt, bool) {
	t.Helper()
	a, err := h.begin(now, int64(id), "t")
	require.NoError(t, err)
	return a, h.enter(now, a, partitionOf(id))
}

func failPartition(h *health, now time.Time, a *attempt, id int32) error {
	return h.fail(now, a, &forwarding.OutageError{Err: errors.New("no leader"), TopicOnly: true, Partition: new(partitionOf(id))})
}

func TestProbesOfManyPartitionsLeaveMostSlotsFree(t *testing.T) {
	h, now := healthProbing(time.Second), time.Now()
	for id := range int32(500) {
		a, _ := enterPartition(t, h, now, id)
		require.ErrorContains(t, failPartition(h, now, a, id), "accepts partition")
	}
	now = now.Add(time.Minute)
	var probes []*attempt
	for id := range int32(500) {
		if a, ok := enterPartition(t, h, now, id); ok {
			probes = append(probes, a)
		} else {
			require.ErrorContains(t, h.refusal(a), "no leader")
			h.abandon(a)
		}
	}
	require.Len(t, probes, 32/4)
	_, ok := enterPartition(t, h, now, 500)
	assert.True(t, ok, "a sound partition")

	h.succeeded(probes[0])
	h.abandon(probes[0])
	for id, want := range map[int32]bool{0: true, 1: false} {
		_, ok := enterPartition(t, h, now, id)
		assert.Equal(t, want, ok, id)
	}
	assert.Equal(t, len(probes)-1, h.probes)
	assert.True(t, h.enter(now, probes[0], partitionOf(499)), "the gate of a send that has ended")
	assert.Equal(t, len(probes)-1, h.probes)
}

func TestTheTopicWaitsIfAPartitionCannot(t *testing.T) {
	h, now := healthProbing(time.Second), time.Now()
	ungated, err := h.begin(now, 1, "t")
	require.NoError(t, err)
	assert.ErrorContains(t, failPartition(h, now, ungated, 0), `accepts topic "t"`)

	h = healthProbing(time.Second)
	for id := range int32(maxCircuits + 1) {
		a, _ := enterPartition(t, h, now, id)
		err = failPartition(h, now, a, id)
	}
	assert.ErrorContains(t, err, `accepts topic "t"`)
}

func TestOneSweepCoversAllButTheOpenCircuits(t *testing.T) {
	h, now := healthProbing(time.Second), time.Now()
	for id := range int32(3) {
		a, _ := enterPartition(t, h, now, id)
		require.Error(t, failPartition(h, now, a, id))
	}
	sweepAt := func(after time.Duration) fetch {
		now = now.Add(after)
		want := h.wanted(now, vacancy{}, false)
		if want.limit > 0 {
			h.swept(now, want, 0, now)
		}
		return want
	}
	assert.Len(t, sweepAt(0).except, 2*3)
	assert.Zero(t, sweepAt(sweepEvery/2).limit)
	assert.Len(t, sweepAt(sweepEvery/2).except, 2*3, "another process may have died")

	for id := range int32(2) {
		a, _ := enterPartition(t, h, now, id)
		h.succeeded(a)
	}
	const open = `parked until destination "d" accepts partition 2 of topic "t"`
	assert.Equal(t, []string{open, open + " (lasting)"}, sweepAt(0).except)
	assert.Zero(t, sweepAt(time.Second).limit)
}
