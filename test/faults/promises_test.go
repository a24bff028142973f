package faults

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func job(e *Event) { e.Topic = Job }

func attempt(n uint8) func(*Event) { return func(e *Event) { e.Attempt = n } }

func inProcess(n int64) func(*Event) { return func(e *Event) { e.Tx = CallOf(n, 1) } }

func excused(e *Event) {
	if e.Kind == Succeeded {
		e.Kind = Excused
	}
}

// crash records a run that never ends.
func (s *story) crash(message int64, at Time, change ...func(*Event)) {
	s.run(message, at, at, change...)
	s.Events = s.Events[:len(s.Events)-1]
}

// batch records one call with some messages. Each has the key that it was published with.
func (s *story) batch(messages []int64, from, to Time, change ...func(*Event)) {
	for i, message := range messages {
		s.run(message, from, to, append(change, func(e *Event) {
			e.Place, e.Tx = uint8(i+1), CallOf(1, int64(from))
			for _, p := range s.Events {
				if p.Kind == Publishing && p.Message == message {
					e.Key = p.Key
				}
			}
		})...)
	}
}

// publishAll commits messages 1 to n, one after another, before the time 10.
func (s *story) publishAll(n int64) {
	for message := int64(1); message <= n; message++ {
		s.publish(message, Time(2*message-1), Time(2*message))
	}
}

// note, end and cancel are about message 1.
func (s *story) note(kind Kind, at Time) {
	s.Events = append(s.Events, Event{Kind: kind, Time: at, Message: 1})
}

func (s *story) end(ending Ending) { s.Endings[Delivery{Message: 1}] = ending }

func (s *story) cancel(at Time, found bool) {
	s.Cancels[1] = found
	s.note(CancelCommitted, at)
}

func TestCheckRates(t *testing.T) {
	// starts runs each message in an exchange of its own, which began at the time given, and records it later.
	starts := func(s *story, lag Time, times map[int64]Time) {
		s.Groups[0].Limits = Limits{Rate: 2, TenantRate: 1, Per: 100}
		for message, at := range times {
			s.publish(message, 1, 2, keyless)
			s.Claims[Claim{1, message}] = at
			s.run(message, at+lag, at+lag+1, keyless, func(e *Event) { e.Claim = message })
		}
	}
	checkTales(t, []tale{
		{"three in a span", OverRate, func(s *story) { starts(s, 1, map[int64]Time{1: 90, 2: 110, 3: 188}) }},
		{"three in just over a span", "", func(s *story) { starts(s, 1, map[int64]Time{1: 90, 2: 110, 3: 190}) }},
		{"two of a tenant", OverRate, func(s *story) { starts(s, 1, map[int64]Time{1: 90, 5: 110}) }},
		{"two with no tenant", "", func(s *story) { starts(s, 1, map[int64]Time{4: 90, 8: 110}) }},
		{"records too late to tell", "", func(s *story) { starts(s, 50, map[int64]Time{1: 90, 2: 110, 3: 150}) }},
	})
}

func TestCheckAttempts(t *testing.T) {
	// twice spends both attempts of a message, which then runs once more.
	twice := func(s *story, change ...func(*Event)) {
		s.publish(1, 1, 2)
		s.run(1, 10, 11, failing)
		s.run(1, 12, 13, append([]func(*Event){failing}, change...)...)
		s.run(1, 20, 21)
	}
	checkTales(t, []tale{
		{"a run too many", OverAttempts, func(s *story) { twice(s) }},
		{"after a requeue", "", func(s *story) {
			twice(s)
			s.Requeues[Delivery{Message: 1}] = []Time{15}
		}},
		{"after a requeue that came before them all", OverAttempts, func(s *story) {
			twice(s)
			s.Requeues[Delivery{Message: 1}] = []Time{5}
		}},
		{"after a shutdown", "", func(s *story) {
			twice(s, inProcess(7))
			s.Events = append(s.Events, Event{Kind: Terminating, Time: 12, Tx: CallOf(7, 0)})
		}},
		{"after a snooze", "", func(s *story) {
			s.publish(1, 1, 2)
			s.run(1, 10, 11, failing)
			s.run(1, 12, 13, excused)
			s.run(1, 20, 21)
		}},
		{"an only attempt again after a crash", OverAttempts, func(s *story) {
			s.publish(1, 1, 2, func(e *Event) { e.MaxAttempts = 1 })
			s.crash(1, 10)
			s.run(1, 20, 21, otherLease)
		}},
		{"in many batches within an attempt", "", func(s *story) {
			s.publish(1, 1, 2)
			s.batch([]int64{1}, 10, 11, failing, attempt(1))
			s.batch([]int64{1}, 14, 15, failing, attempt(1))
			s.batch([]int64{1}, 20, 21, attempt(2))
		}},
		{"a last attempt in two batches", OverAttempts, func(s *story) {
			s.publish(1, 1, 2)
			s.batch([]int64{1}, 10, 11, failing, attempt(2))
			s.batch([]int64{1}, 20, 21, attempt(2))
		}},
	})
}

func TestCheckOutcomes(t *testing.T) {
	failsOnce := func(s *story, ending Ending) {
		s.publish(1, 1, 2, job)
		s.run(1, 10, 11, failing, attempt(1))
		s.run(1, 12, 13, attempt(2))
		s.end(ending)
	}
	checkTales(t, []tale{
		{"a true account", "", func(s *story) { failsOnce(s, Ending{Outcome: succeededOutcome, Setbacks: 1, Blamed: 1}) }},
		{"a failure is missing", FalseOutcome, func(s *story) { failsOnce(s, Ending{Outcome: succeededOutcome}) }},
		{"a failure is made up", FalseOutcome, func(s *story) { failsOnce(s, Ending{Outcome: succeededOutcome, Setbacks: 2, Blamed: 2}) }},
		{"no outcome", FalseOutcome, func(s *story) { failsOnce(s, Ending{Setbacks: 1}) }},
		{"superseded by nothing", FalseOutcome, func(s *story) { failsOnce(s, Ending{Outcome: "superseded", Setbacks: 1}) }},
		{"a status that changed", FalseOutcome, func(s *story) {
			failsOnce(s, Ending{Outcome: succeededOutcome, Setbacks: 1})
			s.note(SaidCancelled, 11)
		}},
		{"discarded, and its key goes on", "", func(s *story) {
			s.publish(1, 1, 2, job)
			s.publish(2, 3, 4)
			s.note(Discarding, 10)
			s.end(Ending{Outcome: discardedOutcome, At: 11})
			s.run(2, 12, 13)
		}},
		{"overtaken before it was discarded", OutOfOrder, func(s *story) {
			s.publish(1, 1, 2, job)
			s.publish(2, 3, 4)
			s.run(2, 8, 9)
			s.note(Discarding, 10)
			s.end(Ending{Outcome: discardedOutcome, At: 11})
		}},
		{"discarded by nobody", FalseOutcome, func(s *story) {
			s.publish(1, 1, 2, job)
			s.end(Ending{Outcome: discardedOutcome, At: 11})
		}},
		{"cancelled by a transaction that rolled back", FalseOutcome, func(s *story) {
			s.publish(1, 1, 2, job)
			s.end(Ending{Outcome: cancelledOutcome, At: 11})
		}},
	})

	t.Run("succeeded without a run", func(t *testing.T) {
		s := newStory()
		s.publish(1, 1, 2, job)
		s.end(Ending{Outcome: succeededOutcome})
		assert.Equal(t, map[Anomaly]int{Lost: 1, FalseOutcome: 1}, Check(&s.History).Anomalies)
	})
}

func TestCheckCancels(t *testing.T) {
	// race runs a job with a transaction from 10 to 20.
	race := func(s *story, cancelAt Time, found, commits bool, outcome string) {
		s.publish(1, 1, 2, job, hasEffect)
		s.run(1, 10, 20, hasEffect)
		if commits {
			s.effect(10)
		}
		s.cancel(cancelAt, found)
		s.end(Ending{Outcome: outcome, At: cancelAt - 1})
	}
	checkTales(t, []tale{
		{"the cancel wins", "", func(s *story) { race(s, 15, true, false, cancelledOutcome) }},
		{"the job wins", "", func(s *story) { race(s, 21, true, true, succeededOutcome) }},
		{"the cancel comes late", "", func(s *story) { race(s, 30, false, true, succeededOutcome) }},
		{"both win", FalseOutcome, func(s *story) { race(s, 21, true, true, cancelledOutcome) }},
		{"it commits after its cancel", BadCancel, func(s *story) { race(s, 15, true, true, succeededOutcome) }},
		{"the cancel misses it", BadCancel, func(s *story) { race(s, 15, false, true, succeededOutcome) }},
		{"a cancel that the database forgot", BadCancel, func(s *story) {
			race(s, 30, true, true, succeededOutcome)
			clear(s.Cancels)
		}},
		{"it is leased after its cancel", BadCancel, func(s *story) {
			race(s, 5, true, false, cancelledOutcome)
			s.Claims[Claim{Lease: 1}] = 6
		}},
		{"with no transaction, it succeeds just after", "", func(s *story) {
			s.publish(1, 1, 2, job)
			s.run(1, 10, 20)
			s.cancel(15, true)
			s.end(Ending{Outcome: succeededOutcome})
		}},
	})
}

func TestCheckBatches(t *testing.T) {
	checkTales(t, []tale{
		{"a key's messages share a batch", "", func(s *story) {
			s.publishAll(4)
			s.batch([]int64{1, 2, 3}, 10, 20)
			s.batch([]int64{4}, 30, 40)
		}},
		{"a batch runs again in halves", "", func(s *story) {
			s.publishAll(2)
			s.batch([]int64{1, 2}, 10, 20, excused)
			s.batch([]int64{1}, 30, 40)
			s.batch([]int64{2}, 50, 60)
		}},
		{"its halves change places", OutOfOrder, func(s *story) {
			s.publishAll(2)
			s.batch([]int64{1, 2}, 10, 20, excused)
			s.batch([]int64{2}, 30, 40)
			s.batch([]int64{1}, 50, 60)
		}},
		{"one key in two batches at once", Overlap, func(s *story) {
			s.publishAll(2)
			s.batch([]int64{1, 2}, 10, 40, excused)
			s.batch([]int64{1, 2}, 20, 30)
		}},
		{"too large", BadBatch, func(s *story) {
			s.publishAll(4)
			s.batch([]int64{1, 2, 3, 4}, 10, 20)
		}},
		{"out of order within", BadBatch, func(s *story) {
			s.publishAll(2)
			s.batch([]int64{2, 1}, 10, 20, excused)
			s.batch([]int64{1, 2}, 30, 40)
		}},
		{"a key is split", BadBatch, func(s *story) {
			s.publishAll(2)
			s.publish(3, 5, 6, otherKey)
			s.batch([]int64{1, 3, 2}, 10, 20)
		}},
		{"a message is there twice", BadBatch, func(s *story) {
			s.publishAll(1)
			s.batch([]int64{1, 1}, 10, 20)
		}},
		{"a last attempt has company", BadBatch, func(s *story) {
			s.publishAll(2)
			s.batch([]int64{1, 2}, 10, 20, attempt(2))
		}},
		{"a part commits", BadBatch, func(s *story) {
			s.publishAll(2)
			s.batch([]int64{1, 2}, 10, 20, hasEffect)
			s.effect(10)
			s.batch([]int64{2}, 30, 40)
		}},
		{"its transaction never commits", NotOnce, func(s *story) {
			s.publishAll(2)
			s.batch([]int64{1, 2}, 10, 20, hasEffect)
		}},
	})
}
