package forwarder_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/watermill-outbox/outbox"
	"github.com/watermill-outbox/outbox/forwarder"
	"github.com/watermill-outbox/outbox/internal/handling"
	"github.com/watermill-outbox/outbox/internal/testkit/forwardtest"
	"github.com/watermill-outbox/outbox/internal/testkit/testdb"
	"github.com/watermill-outbox/outbox/retrymw"
	"github.com/watermill-outbox/outbox/subscriber"
)

var errDown = errors.New("connection refused")

func TestAnOutageParksProbesAndResumes(t *testing.T) {
	t.Parallel()
	const backlog = 2500
	db, down, up := testdb.New(t), &sink{rule: failing(errDown)}, &sink{}
	publishMany(db, "down", backlog)
	var handedOut atomic.Int64
	forwardtest.Run(t, db, []forwarder.Route{{Match: "down", To: to("down", down)}, {Match: "*", To: to("up", up)}}, forwarder.Config{
		Retry: retrymw.Config{MaxAttempts: 1, Hooks: retrymw.Hooks{Failed: func(retrymw.Event) { handedOut.Add(1) }}},
	})
	// If the first sends are slow to fail, some are parked for that.
	forwardtest.AwaitError(db, backlog-1, `parked until destination "down" recovers: `)
	forwardtest.AwaitError(db, 1, `parked until destination "down" recovers: connection refused`)
	assert.Less(t, down.called(), backlog/2, "the destination is backed off from as a whole")

	calls, before := down.called(), handedOut.Load()
	eventually(t, func() bool { return down.called() >= calls+12 })
	assert.Less(t, handedOut.Load()-before, int64(backlog/10), "the backlog stays parked while probes go on")
	publish(db, "up", "", "meanwhile")
	up.await(t, 1)

	down.mend()
	db.AwaitDrained()
	assert.Len(t, down.payloads(), backlog)
	assert.Empty(t, forwardtest.DeadLetters(db))
}

func TestAHangingDestinationHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	db, up, release := testdb.New(t), &sink{}, make(chan struct{})
	hung := &sink{rule: func(string, *message.Message) error { <-release; return nil }}
	publishMany(db, "hung", 200)
	publishMany(db, "up", 200)
	forwardtest.Run(t, db, []forwarder.Route{{Match: "hung", To: to("hung", hung)}, {Match: "*", To: to("up", up)}},
		forwarder.Config{Subscriber: subscriber.Config{Concurrency: 4}})
	up.await(t, 200)
	assert.Equal(t, 4, hung.called())

	close(release)
	db.AwaitDrained()
	assert.Len(t, hung.payloads(), 200)
}

func TestTimeoutEndsASend(t *testing.T) {
	t.Parallel()
	db, s := testdb.New(t), &sink{}
	s.rule = func(_ string, msg *message.Message) error {
		if s.called() > 2 {
			return nil
		}
		<-msg.Context().Done()
		return msg.Context().Err()
	}
	publish(db, "t", "k", "1")
	forwardtest.Run(t, db, forwardtest.AllTo(forwarder.Destination{Publisher: s, Timeout: 10 * time.Millisecond}),
		forwarder.Config{Retry: retrymw.Config{MaxAttempts: 1}})
	s.await(t, 1)
}

// There are enough bad messages to pass for an outage.
func TestMessagesAtFaultDieWhileOthersGetThrough(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	s := &sink{rule: func(topic string, _ *message.Message) error {
		switch topic {
		case "bad":
			return errors.New("status 500")
		case "refused":
			return outbox.Permanent(errors.New("too large"))
		case "limited":
			return forwarder.Unavailable(errors.New("status 429"))
		}
		return nil
	}}
	publish(db, "refused", "r", "")
	publish(db, "limited", "l", "")
	publishMany(db, "bad", 8)
	forwardtest.Run(t, db, allTo(to("s", s)), forwarder.Config{Retry: retrymw.Config{MaxAttempts: 2}})
	// The circuit may open before the refused message has had its turn.
	forwardtest.AwaitError(db, 1, "too large")
	eventually(t, func() bool { return s.called() >= 30 })
	require.Equal(t, []string{`destination "s": too large`}, forwardtest.DeadLetters(db), "nothing shows yet that the destination works")

	good := 0
	for deadline := time.Now().Add(testdb.Patience); len(forwardtest.DeadLetters(db)) < 9; {
		require.True(t, time.Now().Before(deadline))
		good++
		publish(db, "good", "", "")
		s.await(t, good)
	}
	assert.Equal(t, `destination "s": status 500`, forwardtest.DeadLetters(db)[1])
	assert.Zero(t, testdb.Value[int](db, `select attempts from outbox.deliveries where lane = 'l'`))
}

func TestGiveUpAfter(t *testing.T) {
	t.Parallel()
	db := testdb.New(t)
	publish(db, "t", "", "old")
	db.Exec(`update outbox.messages set published_at = now() - interval '2 hours'`)
	publish(db, "t", "", "new")
	forwardtest.Run(t, db, forwardtest.AllTo(forwarder.Destination{Publisher: &sink{rule: failing(errDown)}, GiveUpAfter: time.Hour}), forwarder.Config{})
	forwardtest.AwaitError(db, 2, "connection refused")
	assert.Equal(t, []string{`gave up after 1h0m0s: destination "sink": connection refused`}, forwardtest.DeadLetters(db))
}

func TestGiveUpAfterSparesWhatOnlyWaitedForASlot(t *testing.T) {
	t.Parallel()
	db, release := testdb.New(t), make(chan struct{})
	slow := to("slow", &sink{rule: func(string, *message.Message) error { <-release; return nil }})
	slow.GiveUpAfter = time.Nanosecond
	publishMany(db, "slow", 2)
	forwardtest.Run(t, db, []forwarder.Route{{Match: "slow", To: slow}, {Match: "*", To: to("other", &sink{})}},
		forwarder.Config{Subscriber: subscriber.Config{Concurrency: 1}})
	forwardtest.AwaitError(db, 1, "has not answered")
	close(release)
	require.Empty(t, forwardtest.DeadLetters(db))
	db.AwaitDrained()
}

func TestAPanickingProbeDoesNotEndProbing(t *testing.T) {
	t.Parallel()
	db, s := testdb.New(t), &sink{}
	s.rule = func(string, *message.Message) error {
		switch s.called() {
		case 1:
			return outbox.RetryAfter(forwarder.Unavailable(errDown), time.Millisecond)
		case 2:
			panic("oops")
		}
		return nil
	}
	publish(db, "t", "", "")
	forwardtest.Run(t, db, allTo(to("s", s)), forwarder.Config{})
	s.await(t, 1)
}

// redacted hides an error's text, as middleware may that keeps secrets out of logs.
type redacted struct{ error }

func (redacted) Error() string   { return "redacted" }
func (r redacted) Unwrap() error { return r.error }

func TestParkedMessagesResumeWhateverTheirErrorSays(t *testing.T) {
	t.Parallel()
	db, down := testdb.New(t), &sink{rule: failing(errDown)}
	publishMany(db, "t", 50)
	forwardtest.Run(t, db, allTo(to("down", down)), forwarder.Config{
		Middleware: []message.HandlerMiddleware{func(h message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				if _, err := h(msg); err != nil {
					return nil, redacted{err}
				}
				return nil, nil
			}
		}},
	})
	db.Await(`select count(*) >= 49 from outbox.deliveries where last_error = 'redacted' and due_at > now() + interval '10 min'`)
	down.mend()
	down.await(t, 50)
}

func TestOnlyParkedMessagesResume(t *testing.T) {
	t.Parallel()
	const label = `parked until destination "down" recovers`
	db, s := testdb.New(t), &sink{rule: failing(&handling.VerdictError{Kind: handling.Snooze, Delay: 20 * time.Minute, Err: errors.New(label)})}
	publish(db, "t", "snoozed", "snoozed")
	publish(db, "t", "old", "old")
	burst := func() {
		require.NoError(t, forwardtest.New(t, db, allTo(to("down", s)), forwarder.Config{}).Burst(t.Context()))
	}
	burst()
	db.Exec(`update outbox.deliveries set waits_for = null where lane = 'old'`) // as a forwarder of version 1 parks it
	s.mend()
	burst()
	assert.Equal(t, []string{"old"}, s.payloads())
}
