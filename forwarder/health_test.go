package forwarder

import (
	"errors"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder/internal/forwarding"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/wire"
	"github.com/watermill-outbox/outbox/subscriber"
)

func healthProbing(interval time.Duration) *health {
	return newHealth("d", &Config{ProbeInterval: interval, Subscriber: subscriber.Config{Concurrency: 32}}, watermill.NopLogger{})
}

func TestAWeekLongOutageSpendsNothingAndIsProbedThroughout(t *testing.T) {
	const interval = 5 * time.Minute
	h, now := healthProbing(interval), time.Now()
	last, sends := now, 0
	for i := range int64(7 * 24 * 60) {
		now = now.Add(time.Minute)
		a, err := h.begin(now, i%50, "t")
		if err == nil {
			last, sends = now, sends+1
			err = h.fail(now, a, errors.New("down"))
		}
		require.Equal(t, handling.Snooze, kindOf(err))
		require.LessOrEqual(t, now.Sub(last), interval)
	}
	assert.Less(t, sends, 7*24*60/2)
}

func TestRetryAfterPausesTheWholeDestination(t *testing.T) {
	h, now := healthProbing(time.Second), time.Now()
	limited, _ := h.begin(now, 1, "t")
	inFlight, _ := h.begin(now, 2, "t")
	require.Error(t, h.fail(now, limited, outbox.RetryAfter(Unavailable(errors.New("429")), time.Minute)))
	h.succeeded(inFlight)

	_, err := h.begin(now.Add(59*time.Second), 3, "other")
	require.ErrorContains(t, err, `parked until destination "d" recovers: 429`)
	_, err = h.begin(now.Add(time.Minute), 3, "other")
	require.NoError(t, err)
	_, err = h.begin(now.Add(time.Minute), 4, "other")
	assert.Error(t, err, "one probe at a time")
}

func TestAnOutageIsNamedEvenIfNoSlotIsFree(t *testing.T) {
	h, now := healthProbing(time.Second), time.Now()
	assert.ErrorIs(t, h.parkBusy(now, false, errBusy), errBusy)
	a, _ := h.begin(now, 1, "t")
	require.Error(t, h.fail(now, a, outbox.RetryAfter(Unavailable(errors.New("429")), time.Minute)))
	assert.ErrorContains(t, h.parkBusy(now, false, errBusy), "recovers: 429")
}

func TestLabelsTellAnOutageFromABlipAndFromABacklog(t *testing.T) {
	label := func(verdict error) string {
		asked, ok := errors.AsType[*handling.VerdictError](verdict)
		require.True(t, ok, verdict)
		return asked.WaitsFor
	}
	wait := func(verdict error) wire.Wait {
		w, _ := wire.ParseWait(label(verdict))
		return w
	}
	for name, cause := range map[string]error{
		"the message": errors.New("500"),
		"the whole":   &forwarding.OutageError{Err: errors.New("410"), Down: true},
		"a topic":     &forwarding.OutageError{Err: errors.New("no leader"), TopicOnly: true},
	} {
		h, start := healthProbing(5*time.Second), time.Now()
		send := func(second time.Duration) (time.Time, *attempt) {
			now := start.Add(second * time.Second)
			a, err := h.begin(now, 1, "t")
			require.NoError(t, err, name)
			return now, a
		}
		fail := func(second time.Duration) error {
			now, a := send(second)
			return h.fail(now, a, cause)
		}
		assert.False(t, wait(fail(0)).Lasting, name)
		assert.False(t, wait(fail(14)).Lasting, name)
		lasting := fail(20)
		assert.Equal(t, wire.Wait{Destination: "d", Lasting: true}, wait(lasting), name)
		if _, except := h.down(); name == "a topic" {
			assert.Contains(t, except, label(lasting), "a sweep must leave it parked")
		}

		_, a := send(30)
		h.succeeded(a)
		assert.Equal(t, wire.Wait{Destination: "d", Busy: true}, wait(h.parkBusy(start, false, errBusy)), name)
		assert.False(t, wait(fail(31)).Lasting, "%s: the next outage begins as a blip", name)
	}
}
