//go:build model

package model

import (
	"slices"
	"strings"
	"time"
)

// reference is what the database should hold. It knows no cursor, snapshot or index. Where the SQL
// has a choice, as of what to lease, the model judges the choice and then follows it.
type reference struct {
	coverage
	now time.Duration
	// events puts publishes, commits, leases and requeues in one order.
	events        int
	lastID        int64
	messages      []*message // by id, without those that were rolled back or deleted
	subscriptions []*subscription
	uniqueKeys    map[string]uniqueKey
}

func (r *reference) nextEvent() int {
	r.events++
	return r.events
}

// transaction is an application's.
type transaction struct {
	committed int // the event, or 0
	// uniqueKeys are those that it has locked, as it sees them.
	uniqueKeys map[string]uniqueKey
}

// visibleTo takes nil for a reader outside any transaction.
func (tx *transaction) visibleTo(reader *transaction) bool { return tx.committed > 0 || tx == reader }

type message struct {
	id                       int64
	name, topic, key, tenant string
	priority                 int
	publishedAt, dueAt       time.Duration
	tx                       *transaction
	published                int // the event
	// job is its delivery in the queue, if it is a job.
	job *delivery
}

func (m *message) String() string { return m.name }

type subscription struct {
	id                 int32
	group, pattern     string
	serial, deadBlocks bool
	deliveries         []*delivery // by id
	leases             []*lease
	rules
}

func (s *subscription) String() string { return s.group }

func (s *subscription) isQueue() bool { return s.group == "jobs" }

func (s *subscription) matches(m *message) bool {
	prefix, wild := strings.CutSuffix(s.pattern, "*")
	return m.topic == s.pattern || wild && strings.HasPrefix(m.topic, prefix)
}

// visible lists the deliveries of committed messages.
func (s *subscription) visible() []*delivery {
	return filter(s.deliveries, func(d *delivery) bool { return d.tx.visibleTo(nil) })
}

// find returns nil unless the message is committed, retained and the subscription's.
func (s *subscription) find(id int64) *delivery {
	return first(s.deliveries, func(d *delivery) bool { return d.id == id && d.tx.visibleTo(nil) })
}

type state string

const (
	waiting state = "waiting"
	leased  state = "leased"
	dead    state = "dead"
	done    state = "done"
)

// delivery is a message in one subscription, from its publish to its deletion.
type delivery struct {
	*message
	sub   *subscription
	state state
	progress
	holding
	requests []*request
}

// progress is what a replay forgets.
type progress struct {
	runAt    time.Duration
	attempts int
	// failed is set by any verdict but success, and crashed by a takeover.
	failed, crashed bool
	// outcomes has how it ended. If two requests to end a job overlap, either may count.
	outcomes []string
	// admitted means that an exchange has said that the log has no more, since the commit.
	admitted bool
	// aside marks a dead letter that has let its key go on.
	aside bool
	// turn is the event of its first lease, and requeued that of its return to the tail of its key.
	turn, requeued int
}

// lane is what it runs in order with, or "".
func (d *delivery) lane() string {
	switch {
	case d.aside:
		return ""
	case d.sub.serial:
		return "*"
	}
	return d.key
}

// rivals lists the other unfinished deliveries of its lane.
func (d *delivery) rivals() []*delivery {
	return filter(d.sub.deliveries, func(other *delivery) bool {
		return other != d && other.state != done && d.lane() != "" && other.lane() == d.lane() && other.tx.visibleTo(nil)
	})
}

// precedes is the promised order within a lane. If transactions overlap, neither message precedes
// the other until one has been leased.
func (d *delivery) precedes(other *delivery) bool {
	switch {
	case d.turn > 0:
		return other.turn == 0 || d.turn < other.turn
	case other.requeued > 0:
		return d.requeued > 0 && d.requeued < other.requeued
	case d.requeued > 0:
		return d.requeued < other.published
	case d.tx == other.tx:
		return d.id < other.id
	}
	return d.tx.committed < other.published
}

func (r *reference) subscribe(s *subscription) {
	r.subscriptions = append(r.subscriptions, s)
	for _, m := range r.messages {
		s.receive(m)
	}
}

func (s *subscription) receive(m *message) {
	if s.matches(m) {
		d := &delivery{message: m, sub: s, state: waiting, progress: progress{runAt: m.dueAt}}
		s.deliveries = append(s.deliveries, d)
		if s.isQueue() {
			m.job = d
		}
	}
}

func (r *reference) publish(tx *transaction, m *message) {
	r.lastID++
	m.id, m.tx, m.published, m.publishedAt = r.lastID, tx, r.nextEvent(), r.now
	r.messages = append(r.messages, m)
	for _, s := range r.subscriptions {
		s.receive(m)
	}
}

func (r *reference) commit(tx *transaction) {
	tx.committed = r.nextEvent()
	for name, key := range tx.uniqueKeys {
		r.uniqueKeys[name] = key
	}
	r.endJobs()
}

// rollBack leaves the transaction's requests, which nobody will ever see.
func (r *reference) rollBack(tx *transaction) {
	for _, m := range filter(r.messages, func(m *message) bool { return m.tx == tx }) {
		r.saw(rolledBack, true)
		r.forget(m)
	}
}

func (r *reference) forget(m *message) {
	r.messages = without(r.messages, m)
	for _, s := range r.subscriptions {
		s.deliveries = filter(s.deliveries, func(d *delivery) bool { return d.message != m })
	}
}

// filter returns a new slice.
func filter[T any](all []T, keep func(T) bool) (kept []T) {
	for _, one := range all {
		if keep(one) {
			kept = append(kept, one)
		}
	}
	return kept
}

func without[T comparable](all []T, unwanted T) []T {
	return filter(all, func(one T) bool { return one != unwanted })
}

func first[T any](all []*T, wanted func(*T) bool) *T {
	if i := slices.IndexFunc(all, wanted); i >= 0 {
		return all[i]
	}
	return nil
}
