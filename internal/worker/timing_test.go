package worker

import (
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox/internal/store"
	"github.com/watermill-outbox/outbox/internal/wire"
)

const (
	interval  = time.Second
	leaseTime = 30 * time.Second
	took      = 5 * time.Millisecond // of each exchange
	never     = 24 * time.Hour
)

// clocked drives a timing with a clock of its own.
type clocked struct {
	timing
	now time.Time
}

func newClocked() *clocked { return &clocked{timing: newTiming(interval), now: beat} }

// exchange makes one when the poll is due, and returns it and the wait for the next.
func (c *clocked) exchange(demand wire.Demand, reply store.Reply) (*store.Exchange, time.Duration) {
	if c.pollAt.After(c.now) {
		c.now = c.pollAt
	}
	sent := c.now
	x := &store.Exchange{Claim: 1, LeaseTime: leaseTime, Demand: demand, Admit: c.admit(sent, demand.Room)}
	c.now = sent.Add(took)
	reply.NextDue = cmp.Or(reply.NextDue, never)
	c.succeeded(sent, c.now, x, &reply)
	return x, max(c.pollAt.Sub(c.now), 0)
}

var room = wire.Demand{Room: 100, Run: 10}

func claimed(n int) []wire.Claimed { return make([]wire.Claimed, n) }

func TestPollsSlowDownUntilTheyFallOnTheBeat(t *testing.T) {
	c := newClocked()
	c.woken()
	for want := quickPoll; want < interval; want *= 2 {
		_, wait := c.exchange(room, store.Reply{})
		require.Equal(t, want, wait)
		require.False(t, c.idle)
	}
	c.exchange(room, store.Reply{})
	assert.True(t, c.idle)
	assert.Zero(t, c.pollAt.Sub(beat)%interval)

	c.woken()
	assert.False(t, c.idle)
	_, wait := c.exchange(room, store.Reply{})
	assert.Equal(t, quickPoll, wait)
}

func TestWorkAndDueTimesBringThePollForward(t *testing.T) {
	for name, c := range map[string]struct {
		reply store.Reply
		want  time.Duration
	}{
		"work":            {store.Reply{Claimed: claimed(1)}, quickPoll},
		"more in the log": {store.Reply{More: true}, 0},
		"due soon":        {store.Reply{NextDue: 70 * time.Millisecond}, 70 * time.Millisecond},
		"due, but locked": {store.Reply{NextDue: time.Nanosecond}, quickPoll},
		"left to another": {store.Reply{Yielded: true, More: true}, yieldPause},
	} {
		slow := newClocked()
		slow.pollGap = interval
		_, wait := slow.exchange(room, c.reply)
		assert.Equal(t, c.want, wait, name)
		assert.False(t, slow.idle, name)
	}
}

func TestAdmissionGrowsWhileTheLogYieldsNothingToRun(t *testing.T) {
	c := newClocked()
	var admitted []int
	for _, leased := range []int{0, 0, 0, 0, 0, 0, 0, 100, 100} {
		x, _ := c.exchange(room, store.Reply{More: true, Claimed: claimed(leased)})
		admitted = append(admitted, x.Admit)
	}
	assert.Equal(t, []int{100, 200, 400, 800, 1600, 3200, maxAdmit, maxAdmit, 100}, admitted)
	assert.Zero(t, c.admit(c.now, 0), "a full worker admits nothing")
}

func TestContentionLeavesTheLogToTheLanesHolder(t *testing.T) {
	c := newClocked()
	c.exchange(room, store.Reply{More: true, Contended: true})
	assert.Equal(t, boostFactor*room.Room, c.admit(c.now, room.Room), "a slow holder is not waited for")

	c = newClocked()
	_, wait := c.exchange(wire.Demand{Room: 100, Run: briskRun}, store.Reply{More: true, Contended: true})
	assert.Zero(t, c.admit(c.now, room.Room))
	assert.LessOrEqual(t, wait, holdersShare*took)
	assert.Equal(t, boostFactor*room.Room, c.admit(c.now.Add(holdersShare*took), room.Room), "slow handlers must be overtaken")

	c = newClocked()
	c.exchange(wire.Demand{Room: 100, Run: quickRun}, store.Reply{More: true, Contended: true})
	assert.Equal(t, 100, c.admit(c.now.Add(holdersShare*took), 100), "quick ones need not be")
}

func TestRenewalCountsFromWhenTheExchangeWasSent(t *testing.T) {
	c := newClocked()
	c.exchange(room, store.Reply{Stalled: []int64{1}})
	assert.Equal(t, leaseTime/renewals, c.renewAt.Sub(beat))
	assert.Equal(t, stallPause, c.retryAt.Sub(c.now))
}

func TestErrorsArePacedAndForgotten(t *testing.T) {
	c := newClocked()
	var longest time.Duration
	for range 100 {
		c.failed(c.now)
		pause := c.retryAt.Sub(c.now)
		require.GreaterOrEqual(t, pause, firstErrorPause/2)
		require.LessOrEqual(t, pause, firstErrorPause/2+maxErrorPause)
		longest = max(longest, pause)
	}
	assert.Greater(t, longest, maxErrorPause/2)
	c.exchange(room, store.Reply{})
	c.failed(c.now)
	assert.LessOrEqual(t, c.retryAt.Sub(c.now), firstErrorPause/2+firstErrorPause)
}

func TestALateStartIsAllowedOnASlowLinkButNotAfterOneStall(t *testing.T) {
	timing, sent := newTiming(time.Second), time.Now()
	inTime := func(took time.Duration) bool {
		return timing.startBy(sent, sent.Add(took), &store.Reply{StartWithin: 15 * time.Millisecond}).After(sent.Add(took))
	}
	require.False(t, inTime(8*time.Second))
	require.False(t, inTime(20*time.Millisecond))
	for range 10 {
		inTime(100 * time.Millisecond)
	}
	require.True(t, inTime(100*time.Millisecond))
}
