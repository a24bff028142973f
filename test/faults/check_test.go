package faults

import (
	"encoding/binary"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// story builds a History of one group. Its messages have key 1 unless changed.
type story struct{ History }

func newStory() *story {
	return &story{History{
		Groups: []Group{{Topics: []Topic{Plain, Job}, MaxAttempts: 2, BatchSize: 3}},
		Claims: map[Claim]Time{}, Requeues: map[Delivery][]Time{}, Cancels: map[int64]bool{}, Endings: map[Delivery]Ending{},
	}}
}

// publish commits a message in a transaction of its own.
func (s *story) publish(message int64, at, committedAt Time, change ...func(*Event)) {
	e := Event{Kind: Publishing, Time: at, Message: message, Key: 1, Tx: message}
	for _, f := range change {
		f(&e)
	}
	s.Events = append(s.Events, e)
	if committedAt != never {
		s.Events = append(s.Events, Event{Kind: Committed, Time: committedAt, Message: message})
	}
	s.Ledger = append(s.Ledger, message)
}

// run records a successful run under lease 1, with a live context.
func (s *story) run(message int64, from, to Time, change ...func(*Event)) {
	for _, e := range []Event{{Kind: Started, Time: from}, {Kind: Succeeded, Time: to}} {
		e.Message, e.Key, e.Lease, e.Since, e.Live = message, 1, 1, from, true
		for _, f := range change {
			f(&e)
		}
		s.Events = append(s.Events, e)
	}
}

// effect commits a run of message 1.
func (s *story) effect(since Time) {
	s.Effects = append(s.Effects, Effect{Message: 1, Since: since})
}

func hasEffect(e *Event)  { e.HasEffect = true }
func keyless(e *Event)    { e.Key = 0 }
func otherKey(e *Event)   { e.Key = 2 }
func otherLease(e *Event) { e.Lease = 2 }
func firstTx(e *Event)    { e.Tx = 1 }
func cancelled(e *Event)  { e.Live = e.Kind == Started }

func failing(e *Event) {
	if e.Kind == Succeeded {
		e.Kind = Failed
	}
}

// tale is a story, and the only kind of anomaly in it, or "".
type tale struct {
	name string
	want Anomaly
	tell func(*story)
}

func TestCheck(t *testing.T) {
	checkTales(t, []tale{
		{"a run repeats in order", "", func(s *story) {
			s.publish(1, 1, 2)
			s.publish(2, 3, 4)
			s.run(1, 10, 11)
			s.run(2, 12, 13)
			s.run(1, 14, 15, otherLease)
			s.run(2, 16, 17, otherLease)
		}},
		{"never delivered", Lost, func(s *story) { s.publish(1, 1, 2) }},
		{"delivered to one group of two", Lost, func(s *story) {
			s.Groups = append(s.Groups, s.Groups[0])
			s.publish(1, 1, 2)
			s.run(1, 10, 11)
		}},
		{"only ever failed", Lost, func(s *story) {
			s.publish(1, 1, 2)
			s.run(1, 10, 11, failing)
		}},
		{"a commit that the database forgot", Lost, func(s *story) {
			s.publish(1, 1, 2)
			s.Ledger = nil
		}},
		{"in doubt, and committed", Lost, func(s *story) { s.publish(1, 1, never) }},
		{"in doubt, and not committed", "", func(s *story) {
			s.publish(1, 1, never)
			s.Ledger = nil
		}},
		{"rolled back, and delivered", Phantom, func(s *story) {
			s.publish(1, 1, never)
			s.Ledger, s.Events = nil, append(s.Events, Event{Kind: RolledBack, Message: 1})
			s.run(1, 10, 11)
		}},
		{"an effect from nowhere", Phantom, func(s *story) { s.effect(10) }},
		{"another key", Altered, func(s *story) {
			s.publish(1, 1, 2)
			s.run(1, 10, 11, otherKey)
		}},
		{"before its delay", Early, func(s *story) {
			s.publish(1, 1, 2, func(e *Event) { e.Delay = 10 })
			s.run(1, 10, 11)
		}},
		{"two runs of a tenant with one place", OverLimit, func(s *story) {
			s.Groups[0].Limits = Limits{Concurrency: 2, TenantConcurrency: 1}
			s.publish(1, 1, 2)
			s.publish(5, 3, 4, keyless)
			s.run(1, 10, 12)
			s.run(5, 11, 13, keyless)
		}},
		{"overtaken", OutOfOrder, func(s *story) {
			s.publish(1, 1, 2)
			s.publish(2, 3, 4)
			s.run(2, 10, 11)
			s.run(1, 12, 13)
		}},
		{"overtaken past an unordered neighbour", OutOfOrder, func(s *story) {
			s.publish(1, 1, 3)
			s.publish(2, 2, 4)
			s.publish(3, 5, 6)
			s.run(2, 10, 11)
			s.run(3, 12, 13)
			s.run(1, 14, 15)
		}},
		{"overtaken within a transaction in doubt", OutOfOrder, func(s *story) {
			s.publish(1, 1, never)
			s.publish(2, 1, never, firstTx)
			s.run(2, 10, 11)
			s.run(1, 12, 13)
		}},
		{"overtaken during a retry", OutOfOrder, func(s *story) {
			s.publish(1, 1, 2)
			s.publish(2, 3, 4)
			s.run(1, 10, 11, failing)
			s.run(2, 12, 13)
			s.run(1, 14, 15)
		}},
		{"overtaken after a commit that failed", OutOfOrder, func(s *story) {
			s.publish(1, 1, 2, hasEffect)
			s.publish(2, 3, 4)
			s.run(1, 10, 11)
			s.run(2, 12, 13)
			s.run(1, 14, 15)
			s.effect(14)
		}},
		{"transactions that overlap have no order", "", func(s *story) {
			s.publish(1, 1, 3)
			s.publish(2, 2, 4)
			s.run(2, 10, 11)
			s.run(1, 12, 13)
		}},
		{"other keys and none run side by side", "", func(s *story) {
			s.publish(1, 1, 2)
			s.publish(2, 3, 4, otherKey)
			s.publish(3, 5, 6, keyless)
			s.publish(4, 7, 8, keyless)
			s.run(4, 10, 20, keyless)
			s.run(3, 11, 20, keyless)
			s.run(2, 12, 20, otherKey)
			s.run(1, 13, 20)
		}},
		{"one key twice at once", Overlap, func(s *story) {
			s.publish(1, 1, 3)
			s.publish(2, 2, 4)
			s.run(1, 10, 13)
			s.run(2, 11, 12, otherLease)
		}},
		{"one keyless message twice at once", Overlap, func(s *story) {
			s.publish(1, 1, 2, keyless)
			s.run(1, 10, 13, keyless)
			s.run(1, 11, 12, keyless, otherLease)
		}},
		{"taken over before the expiry", Overlap, func(s *story) {
			s.publish(1, 1, 2)
			s.run(1, 10, 20)
			s.run(1, 12, 13, otherLease)
			s.Expiries = map[int64][]Expiry{1: {{Expired: 15}}}
		}},
		{"taken over after the expiry", "", func(s *story) {
			s.publish(1, 1, 2)
			s.run(1, 10, 20)
			s.run(1, 12, 13, otherLease)
			s.Expiries = map[int64][]Expiry{1: {{Expired: 11, Removed: 11}}}
		}},
		{"a cancelled run lingers", "", func(s *story) {
			s.publish(1, 1, 2)
			s.run(1, 10, 20, cancelled)
			s.run(1, 12, 13, otherLease)
		}},
		{"no effect", NotOnce, func(s *story) {
			s.publish(1, 1, 2, hasEffect)
			s.run(1, 10, 11)
		}},
		{"two effects", NotOnce, func(s *story) {
			s.publish(1, 1, 2, hasEffect)
			s.run(1, 10, 11)
			s.run(1, 12, 13)
			s.effect(10)
			s.effect(12)
		}},
		{"a failed run commits", Unfenced, func(s *story) {
			s.publish(1, 1, 2, hasEffect)
			s.run(1, 10, 11, failing)
			s.run(1, 12, 13)
			s.effect(10)
		}},
		{"a superseded run commits", Unfenced, func(s *story) {
			s.publish(1, 1, 2, hasEffect)
			s.run(1, 10, 20)
			s.effect(10)
			s.Expiries = map[int64][]Expiry{1: {{Expired: 11, Removed: 12}}}
		}},
		{"a run commits late, but before any takeover", "", func(s *story) {
			s.publish(1, 1, 2, hasEffect)
			s.run(1, 10, 20)
			s.effect(10)
			s.Expiries = map[int64][]Expiry{1: {{Expired: 11, Removed: 21}}}
		}},
		{"a lease starts anew after it expired unheard of", "", func(s *story) {
			s.publish(1, 1, 2, hasEffect)
			s.run(1, 10, 20, func(e *Event) { e.Claim = 2 })
			s.effect(10)
			s.Expiries = map[int64][]Expiry{1: {{Claim: 1, Expired: 5, Removed: 6}}}
		}},
		{"something is left", Stuck, func(s *story) { s.Unfinished = []string{"key 1"} }},
	})
}

func checkTales(t *testing.T, tales []tale) {
	for _, c := range tales {
		t.Run(c.name, func(t *testing.T) {
			s := newStory()
			c.tell(s)
			report := Check(&s.History)
			if c.want == "" {
				assert.Empty(t, report.Anomalies, report)
				return
			}
			assert.Equal(t, []Anomaly{c.want}, slices.Collect(maps.Keys(report.Anomalies)), report)
			assert.Contains(t, report.String(), string(c.want)+": ")
		})
	}
}

func TestRecordersShareAFile(t *testing.T) {
	require.Zero(t, os.Getpagesize()%binary.Size(Event{}), "a record must not cross a page")
	path := filepath.Join(t.TempDir(), "history")
	events := []Event{
		{Kind: Publishing, Time: 1, Message: 2, Key: 3, Tx: 4, Delay: 5, Topic: Job, MaxAttempts: 2, HasEffect: true},
		{Kind: Started, Time: 6, Message: 2, Attempt: 3, Place: 4, Group: 1, Lease: -7, Claim: 8, Since: 6, Live: true},
	}
	for _, e := range events {
		recorder, err := NewRecorder(path)
		require.NoError(t, err)
		require.NoError(t, recorder.Record(e))
		require.NoError(t, recorder.Close())
	}
	read, err := ReadEvents(path)
	require.NoError(t, err)
	assert.Equal(t, events, read)

	require.NoError(t, os.Truncate(path, 100))
	_, err = ReadEvents(path)
	assert.ErrorContains(t, err, "read event 2")
}
